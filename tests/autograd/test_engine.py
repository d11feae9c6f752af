import gc
import weakref

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench.autograd import Function, GradcheckError, grad, gradcheck, gradgradcheck


def leaf(*shape, seed=0):
    return wb.tensor(np.random.default_rng(seed).standard_normal(shape), requires_grad=True)


def test_gradients_of_any_order():
    x = wb.tensor(2.0, requires_grad=True)
    y, found = x**5, []
    for _ in range(5):
        (y,) = grad(y, x, create_graph=True)
        found.append(y.item())
    assert found == [80, 160, 240, 240, 120]


def test_leaves_never_share_a_grad():
    a, b, seed = leaf(2), leaf(2), wb.ones(2, dtype=wb.float64)
    for _ in range(2):
        (a + b).backward(seed)
    assert a.grad.tolist() == b.grad.tolist() == [2, 2] and seed.tolist() == [1, 1]


def test_a_modified_saved_tensor_names_the_line_that_saved_it():
    x = leaf(2) * 1
    y = x.sin()
    x.add_(1)
    with pytest.raises(RuntimeError, match=r"test_engine.py line \d+ \(`y = x.sin\(\)`\)"):
        y.sum().backward()


def test_a_second_backward_needs_retain_graph():
    y = leaf(2).exp().sum()
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_inputs_and_unused_inputs():
    a, b = leaf(2), leaf(2)
    (a * b).sum().backward(inputs=[a])
    assert b.grad is None and wb.equal(a.grad, b)
    with pytest.raises(RuntimeError, match="allow_unused"):
        grad(a.sum(), [a, b])
    assert grad(a.sum(), [a, b], allow_unused=True)[1] is None


def test_hooks_change_gradients_and_can_be_removed():
    x = leaf(2)
    h = x * 2
    h.retain_grad()
    h.register_hook(lambda g: g * 10)
    x.register_hook(lambda g: g * 1000).remove()
    x.register_hook(lambda g: g + 1)
    h.sum().backward()
    assert x.grad.tolist() == [21, 21] and h.grad is not None


def test_no_cycle_keeps_a_buffer_alive():
    gc.disable()
    try:
        y = leaf(2).exp()
        z = y[1:].tanh()
        buffers = [weakref.ref(t._data) for t in (y, z)]
        del y, z
        assert [buffer() for buffer in buffers] == [None, None]
    finally:
        gc.enable()


def test_grad_modes():
    x = leaf(1)

    @wb.no_grad()
    def generate():
        yield (x * 2).requires_grad

    with wb.no_grad():
        assert not (x * 2).requires_grad
        with wb.enable_grad():
            assert (x * 2).requires_grad
    items = generate()
    assert next(items) is False and wb.is_grad_enabled()
    assert not wb.no_grad(lambda: x * 2)().requires_grad
    with wb.set_grad_enabled(False):
        assert not wb.is_grad_enabled()
    assert wb.is_grad_enabled()


def test_a_leaf_changes_in_place_only_under_no_grad():
    x = leaf(2)
    for target in (x, x[0]):
        with pytest.raises(RuntimeError, match="leaf"):
            target.add_(1)
    with wb.no_grad():
        x[0] = 5
    assert x[0].item() == 5


VIEWS = [
    lambda t: t[1:],
    lambda t: t.T,
    lambda t: t.diagonal(),
    lambda t: t.view(-1)[::2],
    lambda t: t[:, 1],
    lambda t: t.T[None, :2].squeeze(0),
    lambda t: t,
]
WRITES = [
    lambda view, w: view.mul_(w),
    lambda view, w: view.copy_(w.sin()),
    lambda view, w: view.tanh_(),
    lambda view, w: view.zero_(),
    lambda view, w: view.__setitem__([1, 0], w * w),
]


def mutating_program(seed):
    def program(x, w):
        rng = np.random.default_rng(seed)
        base = x * 1 if seed % 2 else wb.zeros(3, 3, dtype=x.dtype)
        views = [view(base) for view in VIEWS]
        for _ in range(3):
            WRITES[rng.integers(len(WRITES))](views[rng.integers(len(views))], w)
        views[0].add_(x[0] * w)
        return sum((view * view).sum() * (i + 1) for i, view in enumerate(views))

    return program


@pytest.mark.parametrize("seed", range(16))
def test_writes_through_views_in_every_mode(seed):
    f, x, w = mutating_program(seed), leaf(3, 3, seed=seed), leaf(seed=seed + 1)
    assert gradcheck(f, (x, w)) and gradgradcheck(f, (x, w))
    expected = grad(f(x, w), (x, w))
    for transform in (wb.func.grad, wb.func.jacfwd):
        wb.testing.assert_close(transform(f, (0, 1))(x, w), expected)
    xs, ws = wb.stack([x, x * 2], 1).detach(), wb.stack([w, -w]).detach()
    looped = wb.stack([f(xs[:, i], ws[i]) for i in range(2)])
    wb.testing.assert_close(wb.vmap(f, (1, 0))(xs, ws), looped)
    wb.testing.assert_close(wb.vmap(wb.func.grad(f, 1), (1, 0))(xs, ws)[0], expected[1])


class ScaledExp(Function):
    @staticmethod
    def forward(ctx, x, scale):
        y = (x * scale).exp()
        ctx.save_for_backward(y)
        ctx.scale = scale
        sign = x.sign()
        ctx.mark_non_differentiable(sign)
        return y, sign

    @staticmethod
    def backward(ctx, g, _):
        return g * ctx.saved_tensors[0] * ctx.scale, None


def test_a_function_differentiates_twice():
    x = leaf(3)
    assert not ScaledExp.apply(x, 2.0)[1].requires_grad
    assert gradcheck(ScaledExp.apply, (x, 2.0)) and gradgradcheck(ScaledExp.apply, (x, 2.0))


def test_gradcheck_catches_a_wrong_derivative():
    class Wrong(Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, g: g * 3)

    with pytest.raises(GradcheckError, match="3 by backward and 2 by finite differences"):
        gradcheck(Wrong.apply, leaf(2))


def test_a_function_that_returns_too_few_gradients():
    class Short(Function):
        forward = staticmethod(lambda ctx, x, y: x * y)
        backward = staticmethod(lambda ctx, g: g)

    with pytest.raises(RuntimeError, match="1 gradients for 2 arguments"):
        Short.apply(leaf(), leaf()).backward()


def test_a_retained_grad_follows_a_write():
    y = leaf(2) * 1
    y.retain_grad()
    y.mul_(2).sum().backward()
    assert y.grad.tolist() == [1, 1]


def test_a_view_from_no_grad_cannot_gain_a_history():
    h = leaf(2) * 1
    with wb.no_grad():
        view = h[:1]
    with pytest.raises(RuntimeError, match="no_grad"):
        view.mul_(leaf(1))


def test_batched_seeds_and_the_functional_spellings():
    x, functional = leaf(3), wb.autograd.functional
    expected = wb.eye(3) * x.detach().cos()
    wb.testing.assert_close(grad(x.sin(), x, wb.eye(3).double(), is_grads_batched=True)[0], expected)
    wb.testing.assert_close(functional.jacobian(wb.sin, x), expected)
    wb.testing.assert_close(functional.hessian(lambda v: -v.cos().sum(), x), expected)
    for product in (functional.vjp, functional.jvp):
        assert wb.allclose(product(wb.sin, x, x)[1], expected @ x)
    assert functional.jacobian(wb.sin, x, create_graph=True).requires_grad
