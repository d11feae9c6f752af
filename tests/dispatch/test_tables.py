import itertools

import numba
import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench.library import Library, dispatch_table, fallthrough_kernel

KEYS = ["CPU", "Meta", "Autograd", "CompositeImplicitAutograd", "CompositeExplicitAutograd"]


@pytest.fixture
def lib():
    with Library("test", "DEF") as library:
        library.define("f(Tensor x, float k=2.0) -> Tensor")
        yield library


def named(key):
    def kernel(x, k):
        return key

    kernel.__name__ = kernel.__qualname__ = key
    return kernel


def expected(present):
    """Who serves CPU, Meta and Autograd: the rules, written out independently."""
    implicit, explicit = KEYS[3:]
    cpu, meta = (next((k for k in (own, explicit, implicit) if k in present), None) for own in ("CPU", "Meta"))
    composite = implicit in present and not {"CPU", explicit} & present
    return cpu, meta, "Autograd" if "Autograd" in present else implicit if composite else None


def served():
    entries = {entry["key"]: entry for entry in dispatch_table("test::f")}
    return tuple(
        entries[key]["kernel"] if entries[key]["kernel"] in KEYS else None for key in ("CPU", "Meta", "Autograd")
    )


def test_every_order_of_registration_and_removal(lib):
    for order in itertools.permutations(KEYS):
        handles = {}
        for key in order:
            handles[key] = lib.impl("f", named(key), key)
            assert served() == expected(set(handles))
        for key in order[2:] + order[:2]:  # Over all orders, every order of removal too.
            handles.pop(key).remove()
            cpu = expected(set(handles))[0]
            assert served() == expected(set(handles))
            if cpu:
                assert wb.ops.test.f(wb.ones(1)) == cpu


def test_a_missing_kernel_names_the_cure(lib):
    with pytest.raises(NotImplementedError, match=r"test::f.*no CPU kernel.*register_kernel"):
        wb.ops.test.f(wb.ones(1))


def test_a_composite_stops_serving_autograd_once_a_backend_kernel_exists(lib):
    x = wb.ones(2, requires_grad=True)
    lib.impl("f", lambda x, k: x * k)
    wb.ops.test.f(x).sum().backward()
    assert x.grad.tolist() == [2, 2]
    with lib.impl("f", lambda x, k: x * k, "CPU"), pytest.raises(RuntimeError, match="register_autograd"):
        wb.ops.test.f(x).sum().backward()
    wb.ops.test.f(x, 3.0).sum().backward()
    assert x.grad.tolist() == [5, 5]


def test_fallthrough_and_fallback(lib):
    lib.fallback(lambda op, x, k: (op.name, k), "CPU")
    assert wb.ops.test.f(wb.ones(1)) == ("test::f", 2.0)
    lib.impl("f", lambda x, k: x * k, "CPU")
    lib.impl("f", fallthrough_kernel, "Autograd")
    assert not wb.ops.test.f(wb.ones(1, requires_grad=True)).requires_grad


def test_a_closed_library_disarms_its_handles(lib):
    lib.impl("f", lambda x, k: x)
    handle = wb.ops.test.f
    lib.close()
    with pytest.raises(wb.DispatchError, match=r"Library\('test'"):
        handle(wb.ones(1))
    with pytest.raises(wb.DispatchError, match="closed"):
        lib.define("g(Tensor x) -> Tensor")


def test_running_a_cell_again_replaces_its_kernel():
    cell = "@wb.library.custom_op('cell::f', mutates_args=())\ndef f(x): return x * {}"
    scope = {"wb": wb}
    exec(cell.format(2), scope)
    first = scope["f"]
    exec(cell.format(3), scope)
    assert first(wb.ones(1)).item() == scope["f"](wb.ones(1)).item() == 3
    assert sum(map(len, first._operator.registrations.values())) == 1
    scope["f"].remove()
    with pytest.raises(wb.DispatchError, match="cell::f"):
        first(wb.ones(1))


def test_a_numba_kernel_with_a_derivative():
    cube = wb.library.custom_op("test::cube", numba.njit(lambda x: x * x * x), mutates_args=())
    cube.register_autograd(
        lambda ctx, g: 3 * g * ctx.saved_tensors[0] ** 2,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    x = wb.tensor([1.0, 2.0], dtype=wb.float64, requires_grad=True)
    with wb.trace() as trace:
        assert cube(x).tolist() == [1, 8]
    assert [e.data["engine"] for e in trace.events if e.kind == "kernel"] == ["numba"]
    assert wb.autograd.gradcheck(cube, x) and wb.autograd.gradgradcheck(cube, x)
    assert wb.func.grad(lambda v: cube(v).sum())(x).tolist() == [3, 12]
    cube.remove()


def test_overriding_a_built_in_is_reversible():
    with Library("aten", "IMPL") as library:
        library.impl("neg", lambda x: x + 100, "CPU")
        assert (-wb.ones(1)).item() == 101
    assert (-wb.ones(1)).item() == -1


@pytest.mark.parametrize("schema", ["f", "f(Tensor) -> Tensor", "f(Tensor x, Tensor x) -> Tensor", "f(int n=?) -> ()"])
def test_a_bad_schema_is_refused(lib, schema):
    with pytest.raises(wb.DispatchError, match="schema"):
        lib.define(schema)


class Log(wb.library.DispatchMode):
    def __init__(self):
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func.name)
        return func(*args, **kwargs)


def test_modes_nest_and_see_the_backward_pass():
    x = wb.ones(2, requires_grad=True)
    with Log() as outer, Log() as inner:
        x.sin().sum().backward()
    assert outer.seen == inner.seen and {"prim.sin", "prim.cos"} <= set(inner.seen)
    np.testing.assert_allclose(x.grad.numpy(), np.cos(1), rtol=1e-6)


def test_keys_can_be_excluded_and_included():
    x = wb.ones(2, requires_grad=True)
    with Log() as mode, wb.library.exclude_keys("Python", "Autograd"):
        assert not (x * 2).requires_grad
    assert mode.seen == []
    with wb.library.include_keys("Python"), wb.trace() as trace:
        x.exp()
    assert ("Python", "included locally") in [(s["key"], s["why"]) for s in trace.events[1].data["route"]]
    with pytest.raises(wb.DispatchError):
        wb.library.exclude_keys("Transform")


def test_a_subclass_intercepts_and_keeps_its_gradient():
    seen = []

    class Logged(wb.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            seen.append(func.name)
            out = func(*args, **kwargs)
            return out.as_subclass(cls) if isinstance(out, wb.Tensor) else out

    x = wb.ones(2, requires_grad=True)
    y = (x.as_subclass(Logged) * 3).sum()
    y.backward()
    assert type(y) is Logged and seen[:2] == ["prim.mul", "prim.sum"]
    assert x.grad.tolist() == [3, 3]


def test_an_interrupt_leaves_no_mode_or_level():
    def interrupted(x):
        Log().__enter__()
        wb.no_grad().__enter__()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), wb.trace():
        wb.vmap(wb.func.grad(interrupted))(wb.ones(2))
    with wb.trace() as trace:
        assert (wb.rand(1, requires_grad=True) * 2).requires_grad
    assert {s["key"] for e in trace.events for s in e.data.get("route", ())} == {"CPU", "Autograd"}


def test_meta_computes_shapes_without_data():
    model = wb.nn.Sequential(wb.nn.Conv2d(3, 4, 3), wb.nn.Flatten(), wb.nn.Linear(144, 5)).to("meta")
    out = model(wb.zeros(10**9, 3, 8, 8, device="meta"))
    out.sum().backward()
    assert out.shape == (10**9, 5) and model[0].weight.grad.is_meta
    with pytest.raises(RuntimeError, match="no data"):
        out.sum().item()
    with pytest.raises(wb.DeviceError, match="meta and cpu"):
        out + wb.ones(5)


def test_a_subclass_keeps_its_type_and_can_override_functions():
    class Degrees(wb.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func is wb.sin:
                args = (args[0] * (np.pi / 180),)
            return super().__torch_function__(func, types, args, kwargs)

    x = wb.tensor([45.0], requires_grad=True)
    y = (x.as_subclass(Degrees) * 2).sin()
    y.max(0).values.backward()
    assert type(y) is Degrees and y.item() == 1 and type(x.grad) is wb.Tensor
    assert type(wb.nn.Parameter(x) * 2) is wb.Tensor
