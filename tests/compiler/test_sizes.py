"""Code that is run once on unknown sizes, and then gives the right answer for every size that its guards admit."""

import functools
import operator
import random

import pytest

from tensor_workbench._compiler.cache.generic import derive, skeleton
from tensor_workbench_kernels import sizes

STEPS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max, operator.lt, operator.eq]


def binder(function, *signatures):
    history = [[] for _ in signatures]
    outline, *_ = map(skeleton, signatures, history)
    return derive(lambda signature, _: [function(*signature)], outline, signatures[-1], [*map(tuple, history)])


@pytest.mark.parametrize("seed", range(4))
def test_random_arithmetic_is_right_wherever_its_guards_hold(seed):
    rng, served = random.Random(seed), 0
    for _ in range(60):
        program = [(rng.choice(STEPS), rng.randrange(n), rng.randrange(n)) for n in range(7, 15)]

        def run(*values, program=program):
            values = [*values, -3, 0, 1, 4]
            for step, a, b in program:
                divides = step in (operator.floordiv, operator.mod)
                values.append(step(values[a], values[b] or 5 if divides else values[b]))
            return tuple(values)

        bind = binder(run, *[tuple(rng.randint(2, 12) for _ in range(3)) for _ in range(4)])
        for signature in [tuple(rng.randint(2, 12) for _ in range(3)) for _ in range(30)]:
            if (found := bind(signature)) is not None:
                served += 1
                assert found == [run(*signature)]
    assert served > 400


def test_strides_follow_from_sizes_and_need_no_guard():
    bind = binder(lambda b, n, stride: (stride // n, stride * b > stride), (3, 5, 40), (4, 7, 56), (9, 2, 16))
    assert bind((100, 1000, 8000)) == [(8, True)] and bind((3, 5, 41)) is None and bind((1, 5, 40)) is None


@pytest.mark.parametrize("leak", [lambda n: len(range(n)), lambda n: len((0,) * n), lambda n: int(f"{n}"), float])
def test_whatever_needs_the_value_pins_it(leak):
    bind = binder(leak, (3,), (5,))
    assert (bind((5,)), bind((6,))) == ([5], None)


def test_closures_and_deferred_calls_are_made_again_for_each_size():
    halved = sizes.deferred(lambda n: n // 2 if n % 2 == 0 else 3 * n + 1)
    bind = binder(lambda n: functools.partial(lambda k: (n + k, slice(n)), halved(n)), (4,), (6,))
    assert [bind((n,))[0]() for n in (10, 7)] == [(15, slice(10)), (29, slice(7))]
