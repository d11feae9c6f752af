import functools
import warnings

import numpy as np
import pytest

import tensor_workbench as wb
import tensor_workbench.nn.functional as F
from tensor_workbench._core.primitive import Primitive
from tensor_workbench._dispatch.operator import operators
from tensor_workbench.dim import Dim
from tensor_workbench.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, stack_module_state, vjp, vmap
from tensor_workbench.testing import assert_close


def normal(*shape, seed=0):
    return wb.tensor(np.random.default_rng(seed).standard_normal(shape))


def test_every_primitive_that_makes_a_value_has_a_batching_rule():
    lacking = {name for name, op in operators.items() if isinstance(op, Primitive) and op.batch is None}
    assert lacking == {"prim.read", "prim.store", "prim.store_results", "prim.store_scatter"}


class Softplus(wb.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.exp().log1p()

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].sigmoid()

    @staticmethod
    def jvp(ctx, t):
        return t * ctx.saved_tensors[0].sigmoid()


def filled(x):
    out = wb.zeros_like(x)
    out[0] = x[1].sin()
    out += x * x[0]
    return out


STEPS = [
    lambda x: x.tanh() * x.flip(0),
    lambda x: x.softmax(0),
    lambda x: x.outer(x).tril().sum(1).sin(),
    lambda x: x[[1, 1]] * x.cumsum(0),
    lambda x: F.gelu(x @ normal(2, 2)),
    lambda x: F.conv2d(x.view(1, 1, 1, 2), x.view(1, 1, 1, 2), padding=(0, 1)).flatten()[:2].cos(),
    lambda x: F.layer_norm(wb.cat([x, x * x]), (4,))[1:3],
    lambda x: x.prod() + x,
    Softplus.apply,
    filled,
]
C, SCALES = normal(2, seed=1), wb.tensor([0.5, 1.0, -0.7], dtype=wb.float64)


def slope(f, x, direction, h=1e-3):
    near, far = (f(x + k * h * direction) - f(x - k * h * direction) for k in (1, 2))
    return (8 * near - far) / (12 * h)


def jacobian(f, x):
    return wb.stack([slope(f, x, e) for e in wb.eye(2, dtype=wb.float64)], 1)


def over_dim(f, x):
    i = Dim("i")
    return (f(x * SCALES[i]) * SCALES[i]).sum(i)


def looped(f, x):
    return sum(f(x * s) * s for s in SCALES)


# Each maps a function of a 2-vector to another such: by the transform, and by loops or finite differences.
TRANSFORMS = [
    (lambda f, x: SCALES @ vmap(f)(SCALES[:, None] * x), looped),
    (lambda f, x: vmap(f, 1, 1, chunk_size=2)(x[:, None] * SCALES) @ SCALES, looped),
    (over_dim, looped),
    (lambda f, x: grad(lambda v: f(v) @ C)(x), lambda f, x: C @ jacobian(f, x)),
    (lambda f, x: vjp(f, x)[1](x.cos())[0], lambda f, x: x.cos() @ jacobian(f, x)),
    (lambda f, x: jvp(f, (x,), (x.sin(),))[1], lambda f, x: slope(f, x, x.sin())),
    (lambda f, x: jacrev(f)(x) @ C, lambda f, x: slope(f, x, C)),
    (lambda f, x: jacfwd(f)(x).diagonal(), lambda f, x: jacobian(f, x).diagonal()),
]


@pytest.mark.parametrize("seed", range(48))
def test_random_nestings_agree_with_loops_and_finite_differences(seed):
    rng = np.random.default_rng(seed)
    first, second = (STEPS[i] for i in rng.integers(len(STEPS), size=2))

    def f(x):
        return second(first(x))

    x = normal(2, seed=seed) * 0.7
    for choice in rng.integers(len(TRANSFORMS), size=3):
        transform, reference = TRANSFORMS[choice]
        assert_close(transform(f, x), reference(f, x), rtol=1e-5, atol=1e-6)
        f = functools.partial(transform, f)
    tracked = x.clone().requires_grad_()
    assert_close(wb.autograd.grad(f(tracked) @ C, tracked)[0], C @ jacobian(f, x), rtol=1e-5, atol=1e-6)


def test_pytrees_and_axes():
    out = vmap(lambda d, k: {"y": d["a"] * d["b"] * k, "k": k}, ({"a": 0, "b": 1}, None), {"y": -1, "k": None})(
        {"a": normal(3, 2), "b": normal(2, 3)}, 2
    )
    assert_close(out["y"], normal(3, 2).T * normal(2, 3) * 2)
    assert out["k"] == 2


def test_jacobians_of_several_inputs_and_outputs():
    def f(a, b):
        return (a * b.sum(), b.exp()), a + 1

    a, b = normal(2), normal(3, 1)
    (reverse, aux), (forward, _) = (jac(f, (0, 1), has_aux=True)(a, b) for jac in (jacrev, jacfwd))
    assert_close(reverse, forward)
    assert reverse[0][1].shape == (2, 3, 1) and wb.equal(aux, a + 1)
    assert_close(hessian(lambda v: (v**3).sum())(a), wb.eye(2) * 6 * a)


def test_randomness():
    def draw(x):
        return x + wb.rand(4)

    with pytest.raises(RuntimeError, match="randomness='different'"):
        vmap(draw)(wb.zeros(3))
    for chunk_size in (None, 2):
        same, different = (vmap(draw, randomness=r, chunk_size=chunk_size)(wb.zeros(3)) for r in ("same", "different"))
        assert len({*same.flatten().tolist()}) == 4 and len({*different.flatten().tolist()}) == 12
    nested = vmap(vmap(draw, randomness="same"), randomness="different")(wb.zeros(2, 3))
    assert wb.equal(nested[:, 0], nested[:, 1]) and not wb.equal(nested[0], nested[1])


def test_errors_name_vmap_the_line_and_the_cure():
    line = r"test_transforms.py line \d+"
    with pytest.raises(ValueError, match=rf"vmap at {line}.*2 .*3 .*in_dims"):
        vmap(wb.add)(wb.ones(2), wb.ones(3))
    with pytest.raises(RuntimeError, match=rf"vmap: {line}.*wb.where"):
        vmap(lambda x: x if x > 0 else -x)(wb.ones(2))
    kept = []
    vmap(lambda x: kept.append(x) or x)(wb.ones(2))
    with pytest.raises(RuntimeError, match=rf"{line}.*escaped from the vmap at {line}.*return it"):
        kept[0].exp()


def test_writes_reach_outside_or_are_refused():
    x = wb.zeros(2, 3, 2)
    vmap(lambda row: row.view(-1)[::2].add_(1), 1)(x)
    assert x.sum((0, 1)).tolist() == [6, 0]
    total = wb.zeros(2)
    with pytest.raises(RuntimeError, match="outlives"):
        vmap(lambda row: total.add_(row).sum())(wb.ones(3, 2))
    assert total.tolist() == [0, 0]
    assert grad(lambda v: total.add_(v * 3).sum())(wb.ones(2)).tolist() == total.tolist() == [3, 3]


def test_no_grad_inside_and_outside_grad():
    def f(x):
        with wb.no_grad():
            constant = x * x
        return x * constant

    x = wb.tensor(3.0, requires_grad=True)
    with wb.no_grad():
        found = grad(f)(x)
    assert found.item() == 9 and not found.requires_grad


def test_per_sample_gradients_and_ensembles():
    def make():
        layers = wb.nn.Conv2d(2, 4, 2, groups=2), wb.nn.MaxPool2d(2), wb.nn.Flatten(), wb.nn.Linear(4, 3)
        return wb.nn.Sequential(*layers).double()

    model, xs, ys = make(), normal(5, 2, 3, 3), wb.tensor([0, 2, 1, 1, 0])

    def loss(parameters, x, y):
        return F.cross_entropy(functional_call(model, parameters, x[None]), y[None])

    parameters = dict(model.named_parameters())
    with wb.trace() as trace:
        found = vmap(grad(loss), (None, 0, 0))(parameters, xs, ys)
    assert not any("loops" in event.data for event in trace.events)
    for i in range(5):
        expected = wb.autograd.grad(loss(parameters, xs[i], ys[i]), list(parameters.values()))
        assert_close([g[i] for g in found.values()], list(expected))
    models = [make(), make()]
    out = vmap(lambda state: functional_call(model, state, xs))(stack_module_state(models))
    assert_close(out, wb.stack([m(xs) for m in models]))


def test_a_loop_fallback_warns_once_until_a_rule_is_registered():
    calls = []
    op = wb.library.custom_op("test::counted", lambda x: calls.append(x.shape) or x * 2, mutates_args=())
    with warnings.catch_warnings(record=True) as caught, wb.trace() as trace:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_close(vmap(op)(normal(3, 2)), normal(3, 2) * 2)
    assert [w.filename for w in caught] == [__file__] and calls == [(2,)] * 6
    assert [e.data["loops"] for e in trace.events if "loops" in e.data] == [3, 3]
    op.register_vmap(lambda info, in_dims, x: (op(x), in_dims[0]))
    i = Dim("i")
    assert_close(vmap(op)(normal(3, 2)), op(normal(3, 2)[i]).order(i))
    assert calls[6:] == [(3, 2)] * 2
    op.remove()


def test_a_function_that_leaves_the_library_brings_its_own_rule():
    class Sine(wb.autograd.Function):
        forward = staticmethod(lambda x: wb.tensor(np.sin(x.detach().numpy())))
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
        backward = staticmethod(lambda ctx, g: g * ctx.saved_tensors[0].cos())
        vmap = staticmethod(lambda info, in_dims, x: (Sine.apply(x), in_dims[0]))

    x = normal(3)
    assert_close(vmap(grad(Sine.apply))(x), x.cos())
    assert_close(grad(lambda v: vmap(Sine.apply)(v).sum())(x), x.cos())


def test_functional_call_replaces_plain_attributes_and_reports_assignments():
    class Counting(wb.nn.Module):
        def __init__(self):
            super().__init__()
            self.mask, self.count = wb.ones(2), wb.nn.Buffer(wb.zeros(()))

        def forward(self):
            self.count = self.count + 1
            return self.mask

    model, state = Counting(), {"mask": wb.zeros(2), "count": wb.tensor(4.0), "other": wb.ones(1)}
    assert wb.func.functional_call(model, state).tolist() == [0, 0] and state["count"] == 5
    assert model.mask.tolist() == [1, 1] and model.count == 0 and not hasattr(model, "other")


def test_batch_norm_without_statistics_runs_under_vmap():
    model = wb.func.replace_all_batch_norm_modules_(wb.nn.Sequential(wb.nn.BatchNorm1d(2)))
    x = wb.randn(3, 4, 2)
    assert wb.allclose(wb.vmap(model)(x)[1], model(x[1]), atol=1e-5)
    wb.vmap(lambda row: row + wb.func.debug_unwrap(row).sum(0))(x)


def test_rearrange():
    x = wb.randn(2, 6, 4, 5)
    assert wb.equal(
        wb.func.rearrange(x, "b (h d) ... -> h 1 (b ...) d", h=2),
        x.view(2, 2, 3, 20).permute(1, 0, 3, 2).reshape(2, 1, 40, 3),
    )
    with pytest.raises(wb.ShapeError):
        wb.func.rearrange(x, "b (h d) ... -> b h d ...", h=4)
