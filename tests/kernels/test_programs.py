"""Generated loop nests against NumPy, over random shapes, strides, broadcasts and row axes."""

import ctypes
import mmap

import numpy as np
import pytest

from launching import prepare, run, structured
from tensor_workbench_kernels import cpu, numpy_target, reference
from tensor_workbench_kernels.expr import Program, call, constant, operand, position, where

F32, I64 = np.dtype("f4"), np.dtype("i8")
x, y = operand(0, F32), operand(1, F32)
shifted = call("exp", x + y - call("amax", x + y))
centred = x - call("sum", x) / call("sum", constant(1, F32))
PROGRAMS = {
    "pointwise": (x * y + 1, where(x < y, position(), -1), y.to("f2"), constant(2, "u1")),
    "sums": (call("sum", x * y) * 2, call("amin", y), x + position().to(F32), call("sum", (x > 0).to(I64))),
    "softmax": (shifted / call("sum", shifted), call("log", call("sum", shifted))),
    "norm": (centred / call("sqrt", call("sum", centred * centred) + 1) * y, call("amax", call("tanh", centred))),
    "places": (call("argmax", x), call("argmin", x + y), call("prod", where(x > 2, 1, -constant(1, "i1")))),
}
PROGRAMS = {name: Program(name, (F32, F32), outputs) for name, outputs in PROGRAMS.items()}


def sample(rng, shape, broadcast=0.0):
    sizes = [1 if rng.random() < broadcast else n for n in shape]
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
    steps = rng.choice([1] * 8 + [2, 3, 5, -1], len(shape))
    array = np.asarray(rng.integers(-4, 5, [sizes[d] * abs(steps[d]) for d in order]), F32)
    array = array.transpose(np.argsort(order))[(..., *(slice(None, None, step) for step in steps))]
    return np.broadcast_to(array, shape) if broadcast and rng.random() < 0.2 else array


def agree(program, operands, shape, axes=(), out=None):
    expected = numpy_target.run(program, operands, shape, axes)
    results = run(program, operands, shape, axes, out)
    for got, wanted in zip(results, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-6, err_msg=f"{shape} {axes}")
    return results


@pytest.mark.parametrize("name", PROGRAMS)
def test_random_layouts(name, rounds=30):
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        shape = tuple(rng.choice([1, 2, 3, 16, 17, 70], rng.integers(0, 4)).tolist())
        axes = tuple(axis for axis in range(-len(shape), 0) if rng.random() < 0.5)
        agree(PROGRAMS[name], [sample(rng, shape, 0.1), sample(rng, shape, 0.4)], shape, axes)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((100_003,), (-1,)), ((3, 50_001), (-1,)), ((1001, 130), (-2,)), ((1001, 130), (-1,)), ((37, 5, 700), (-3, -1))],
)
def test_threaded_and_split_rows(name, shape, axes):
    rng = np.random.default_rng(1)
    a = rng.integers(-4, 5, shape).astype(F32)
    agree(PROGRAMS[name], [a, a[(0,) * (len(shape) - 1)]], shape, axes)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4", "f8"])
def test_reductions_of_special_values(dtype):
    rng, value = np.random.default_rng(2), operand(0, dtype)
    names = ("sum", "prod", "amax", "amin", "argmax", "argmin")
    program = Program("all", (np.dtype(dtype),), tuple(call(name, value) for name in names))
    a = rng.integers(0, 2, (41, 41)).astype(dtype)
    a[0], a[:, 0] = 0, 0
    if a.dtype.kind == "f":
        a[1], a[:, 1], a[2, 20], a[2, 37], a[40, 40] = -np.inf, -np.inf, np.nan, np.nan, np.nan
    for axes in ((-1,), (-2,)):
        agree(program, [a], a.shape, axes)


@pytest.mark.parametrize(("shape", "axes"), [((10_000_000,), (-1,)), ((200_000, 64), (-2,))])
def test_long_sums_are_accurate(shape, axes):
    (total,) = run(Program("sum", (F32,), (call("sum", x),)), [np.full(shape, 0.1, F32)], shape, axes)
    np.testing.assert_allclose(total, shape[0] * 0.1, rtol=2e-7)


@pytest.mark.parametrize("width", [3, 70])
def test_all_pairs_of_rows(width):
    rng, outputs = np.random.default_rng(4), (call("sum", (x - y) * (x - y)), call("argmax", x * y))
    a, b = sample(rng, (2, 101, 1, width)), rng.integers(-4, 5, (131, width)).astype(F32)
    agree(Program("pairs", (F32, F32), outputs), [a, b], (2, 101, 131, width), (-1,))


def random_program(rng):
    """Values stay small, and every function is smooth, so that rounding errors do not grow."""
    nodes = [x / 4, y / 4, call("sin", position().to(F32))]
    for _ in range(rng.integers(3, 14)):
        a, b = nodes[-int(rng.integers(1, 4))], nodes[rng.integers(len(nodes))]
        choices = [(a + b) / 2, a * b, call("tanh", a), call("exp", a - 1), call("amax", a)]
        choices += [call("sum", a) / call("sum", constant(1, F32))]
        nodes.append(choices[rng.integers(len(choices))])
    return Program("random", (F32, F32), (nodes[-1], *(nodes[i] for i in rng.integers(0, len(nodes), 2))))


def fenced(array, at_end):
    """A copy that touches a page whose access would end the process."""
    page, size = mmap.PAGESIZE, -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(whole.ctypes.data + offset), page, 0)
    copy = np.ndarray(array.shape, array.dtype, whole, page + at_end * (size - array.nbytes))
    copy[...] = array
    return copy


def test_random_programs_stay_within_their_arrays(rounds=40):
    rng = np.random.default_rng(5)
    for _ in range(rounds):
        shape = tuple(rng.choice([1, 3, 17, 67], rng.integers(1, 4)).tolist())
        axes = tuple(axis for axis in range(-len(shape), 0) if rng.random() < 0.5)
        program, at_end = random_program(rng), rng.random() < 0.8
        operands = [fenced(sample(rng, shape, chance).T, at_end).T for chance in (0.0, 0.4)]
        operands[0] = fenced(operands[0], at_end) if rng.random() < 0.7 else operands[0]
        out = [fenced(result, at_end) for result in numpy_target.run(program, operands, shape, axes)]
        for array in out:
            array[...] = np.nan
        agree(program, operands, shape, axes, out)


def test_products_stay_within_their_arrays():
    rng = np.random.default_rng(6)
    for _ in range(60):
        (m, k, n), at_end = rng.choice([1, 5, 17, 67, 259], 3), rng.random() < 0.8
        a, b = (
            fenced(z, at_end) if rng.random() < 0.5 else fenced(z.T, at_end).T
            for z in (sample(rng, (m, k)), sample(rng, (k, n)))
        )
        out = fenced(np.full((m, n), np.nan, F32), at_end)
        cpu.prepare_matmul(a, b).into(a, b, out)
        np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize("at_end", [False, True])
def test_copied_factors_and_convolutions_stay_within_their_arrays(at_end):
    rng = np.random.default_rng(7)
    wide, b = fenced(sample(rng, (53, 1024)), at_end), fenced(sample(rng, (1021, 139)), at_end)
    np.testing.assert_array_equal(structured(cpu, "matmul", wide[:, 3:], b), wide[:, 3:] @ b)
    np.testing.assert_array_equal(structured(cpu, "matmul", wide.T[3:], b[:53]), wide.T[3:] @ b[:53])
    for inputs, outputs, stride in [(3, 5, 1), (31, 137, 2), (17, 9, 3)]:
        window = ((stride, 1), (0, 0), (1, 2), 1)
        x, w = (fenced(sample(rng, shape), at_end) for shape in ((5, inputs, 9, 21), (outputs, inputs, 3, 3)))
        y = fenced(np.sign(structured(reference, "conv", x, w, *window)), at_end)
        for name, args in {
            "conv": (x, w),
            "conv_input_grad": (y, w, (9, 21)),
            "conv_weight_grad": (y, x, (3, 3)),
        }.items():
            np.testing.assert_array_equal(*(structured(backend, name, *args, *window) for backend in (cpu, reference)))


@pytest.mark.parametrize("at_end", [False, True])
def test_kernels_for_channels_last_stay_within_their_arrays(at_end):
    rng = np.random.default_rng(8)
    for inputs, outputs, groups in [(48, 32, 1), (1, 21, 21), (5, 19, 1)]:
        window = ((1, 1), (1, 2), (1, 1), groups)
        x, y = (
            fenced(sample(rng, (3, 13, width, n)), at_end).transpose(0, 3, 1, 2)
            for width, n in ((9, inputs * groups), (11, outputs))
        )
        w = fenced(sample(rng, (outputs, inputs, 3, 3)), at_end)
        calls = {
            "conv": (x, w, *window),
            "conv_input_grad": (y, w, (13, 9), *window),
            "conv_weight_grad": (y, x, (3, 3), *window),
        }
        calls |= {"window_max": (y, (3, 3), (2, 2), (1, 1), (1, 1), (7, 6)), "compact": (y,), "flip": (y, (-3,))}
        for name, args in calls.items():
            np.testing.assert_allclose(*(structured(backend, name, *args) for backend in (cpu, reference)), 0, 0.05)


def test_empty_shapes():
    a = np.zeros((0, 3), F32)
    agree(PROGRAMS["pointwise"], [a, a], a.shape)
    agree(Program("sum", (F32,), (call("sum", x), call("prod", x))), [a], a.shape, (-2,))


@pytest.mark.parametrize("name", ["softmax", "norm"])
def test_outputs_may_be_operands_and_strided(name):
    rng = np.random.default_rng(3)
    for axis in (-1, -2):
        whole = rng.standard_normal((50, 74)).astype(F32)
        untouched, a = whole[:, 1::2].copy(), whole[:, ::2]
        assert agree(PROGRAMS[name], [a, np.float32(2)], a.shape, (axis,), [a, None])[0] is a
        np.testing.assert_array_equal(whole[:, 1::2], untouched)


@pytest.mark.parametrize("size", [10, 100_000])
def test_an_output_per_row_may_read_what_is_constant_along_it(size):
    program, a = Program("mean", (F32, F32), (call("sum", x) / y,)), np.ones((2, size), F32)
    out = np.empty((2, 1), F32)
    run(program, [a, np.array([[1], [2]], F32)], a.shape, (-1,), [out])
    assert out.tolist() == [[size], [size / 2]]
    with pytest.raises(ValueError, match="varies along the row"):
        run(program, [a, a], a.shape, (-1,), [out])


def test_batch_sizes_share_a_kernel():
    arrays = [np.ones((batch, 24), F32) for batch in range(2, 5000, 50)]
    assert len({prepare(PROGRAMS["norm"], [a, a[0]], a.shape, (-1,))[0].source for a in arrays}) == 1


def test_a_launch_refuses_other_layouts():
    a = np.ones((4, 6), F32)
    launch, _ = prepare(Program("twice", (F32,), (x + x,)), [a], a.shape)
    assert launch.run(a + 1).sum() == 96
    frozen = np.broadcast_to(a, a.shape)
    for args in ((a[:3], a), (a.T.copy().T, a), (a.astype("f2"), a), (1.0, a), (np.float32(1), a), (a, frozen), (a,)):
        with pytest.raises(ValueError, match="layout"):
            launch.into(*args)
    with pytest.raises(ValueError, match="broadcast"):
        run(PROGRAMS["pointwise"], [a, a[:3]], a.shape)
    with pytest.raises(TypeError, match="float64"):
        run(PROGRAMS["pointwise"], [a, a.astype("f8")], a.shape)


def test_complex_arithmetic_runs_as_pairs_of_reals():
    rng, z, w = np.random.default_rng(8), operand(0, "c8"), operand(1, "c8")
    program = Program("complex", (z.dtype, w.dtype), (z * call("conj", w) - z, call("abs", z), call("imag", w)))
    a, b = (sample(rng, (9, 50)) + 1j * sample(rng, (9, 50)) for _ in range(2))
    for other in (b, b[0, ::-1], b[0, 0]):
        assert prepare(program, [a, other], a.shape)[0].engine == "numba"
        agree(program, [a, other], a.shape)
