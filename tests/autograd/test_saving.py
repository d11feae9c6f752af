"""What autograd saves, which writes spoil it, and the state of a Function."""

import weakref

import pytest

import tensor_workbench as wb
from tensor_workbench.autograd import functional, graph
from tensor_workbench.utils.checkpoint import CheckpointError, checkpoint


def leaf(*values):
    return wb.tensor(values, dtype=wb.float64, requires_grad=True)


WRITES = {
    "slice": lambda x, column: x.data[:, column].fill_(7),
    "view": lambda x, column: x[:, column].data.mul_(2),
    "index": lambda x, column: x.data.__setitem__((slice(None), wb.tensor([column])), 7),
    "index_add": lambda x, column: x.data.index_add_(1, wb.tensor([column]), x.new_ones(2, 1)),
    "mask": lambda x, column: x.data.__setitem__((wb.arange(2) == column).expand(2, 2), 7),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_through_data_spoils_only_what_it_touches(write):
    x = leaf([1, 2], [3, 4])
    buffer = x * 1
    y = buffer[:, 0].square().sum()
    WRITES[write](buffer, 1)
    assert wb.autograd.grad(y, x, retain_graph=True)[0].tolist() == [[2, 0], [6, 0]]
    WRITES[write](buffer, 0), WRITES[write](buffer, 1)
    with pytest.raises(wb.AutogradError, match="modified"):
        y.backward()


def test_an_ordinary_write_among_those_through_data_is_caught():
    buffer = leaf(1, 2) * 1
    y = buffer[0].square()
    buffer.detach()[0] = 5
    buffer.data[1] = 7
    with pytest.raises(wb.AutogradError, match="modified"):
        y.backward()


def test_hooks_pack_what_is_saved_and_keep_second_derivatives():
    x, packed = leaf(1, 2), []

    def cubed(x):
        with graph.saved_tensors_hooks(lambda t: packed.append(t) or t.tolist(), lambda v: wb.tensor(v, dtype=x.dtype)):
            return (x * x).exp() * x

    assert wb.autograd.gradgradcheck(cubed, x) and len(packed) % 5 == 0 < len(packed)


def test_saving_copies_allows_writes_and_saving_on_the_cpu_does_not_hide_them():
    for block, allowed in ((graph.allow_mutation_on_saved_tensors(), True), (graph.save_on_cpu(), False)):
        x = leaf(3)
        with block:
            h = x * 1
            y = h * h
            h.zero_()
        if allowed:
            assert wb.autograd.grad(y, x)[0] == 6
        else:
            with pytest.raises(wb.AutogradError, match="modified"):
                y.backward()
    with graph.disable_saved_tensors_hooks("not here"), pytest.raises(RuntimeError, match="not here"):
        graph.save_on_cpu().__enter__()


def test_edges_stand_for_tensors_and_leaves_have_nodes():
    x = leaf(2)
    h = x * 3
    y, edge, seen = h * h, graph.get_gradient_edge(h), []
    assert wb.autograd.grad(y, edge, retain_graph=True)[0] == 12
    assert wb.autograd.grad(y, {"x": x}, retain_graph=True) == {"x": 36}
    node = edge.node.next_functions[0][0]
    assert node.variable is x and node is graph.get_gradient_edge(x).node
    node.register_hook(lambda inputs, outputs: seen.append(x.grad.item()))
    y.backward()
    assert seen == [36]


def test_a_hook_on_several_gradients_runs_once_a_pass():
    a, b, seen = leaf(2), leaf(3), []
    handle = graph.register_multi_grad_hook((a, b), lambda grads: seen.append([g and g.item() for g in grads]))
    (a * b).backward(), wb.autograd.grad(a * b, a), handle.remove(), (a * b).backward()
    assert seen == [[3, 2], [3, None]]


def test_a_retained_gradient_is_counted_once_after_all_hooks():
    y = leaf(1) * 1
    y.retain_grad(), y.register_hook(lambda g: g * 2), y.sum().backward(inputs=[y])
    assert y.grad == 2


def test_checkpoint_drops_activations_as_it_goes_and_stops_early():
    calls = []

    def layers(x):
        gone = weakref.ref(h := x * 2)
        h = h.sin()
        calls.append(gone())
        return h

    x = leaf(0)
    checkpoint(layers, x, determinism_check="none", debug=False).backward()
    assert calls == [None] and x.grad == 2
    checkpoint(layers, x, early_stop=False).backward()
    assert len(calls) == 3


def test_checkpoints_nest_and_may_take_gradients():
    def force(x):
        return wb.autograd.grad(checkpoint(lambda y: (y**4).sum(), x.sin()), x, create_graph=True)[0]

    assert wb.autograd.gradgradcheck(lambda x: checkpoint(force, x), leaf(1, 2))
    sizes = iter([1, 2])
    with pytest.raises(CheckpointError, match="repeat itself"):
        checkpoint(lambda x: x[: next(sizes)].exp(), leaf(1, 2)).backward()


class Triple(wb.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.calls, Triple.ctx = 0, ctx
        return x.mul_(3)

    @staticmethod
    def backward(ctx, grad):
        ctx.calls += 1
        return 3 * grad

    @staticmethod
    def jvp(ctx, tangent):
        return 3 * tangent


def tripling_a_view(x):
    h = x * 1
    part = Triple.apply(h[1:])
    return (h * h).sum() + part.sum()


def test_a_function_may_change_a_view():
    x = leaf(1, 2)
    assert wb.autograd.gradcheck(tripling_a_view, x, check_forward_ad=True, check_batched_grad=True)
    assert wb.func.grad(tripling_a_view)(x).tolist() == [2, 39]


def test_a_function_keeps_its_ctx():
    y = Triple.apply(leaf(1) * 1)
    y.backward(), y.backward()
    assert Triple.ctx.calls == 2 == y.grad_fn.next_functions[1][0].calls


@pytest.mark.parametrize("vectorize", [False, True])
def test_functional_derivatives_agree_with_the_transforms(vectorize):
    def f(a, b):
        return (a * b).sin().sum() * b[0]

    def slope(a, b):
        return wb.autograd.grad(f(a, b), (a, b), create_graph=True)

    inputs, v = (leaf(1, 2), leaf(3, 4)), (leaf(1, 0), leaf(0, 2))
    expected = wb.func.hessian(f, (0, 1))(*inputs)
    wb.testing.assert_close(functional.hessian(f, inputs, vectorize=vectorize), expected)
    wb.testing.assert_close(functional.jacobian(slope, inputs, vectorize=vectorize), expected)
    products = tuple(row[0] @ v[0] + row[1] @ v[1] for row in expected)
    wb.testing.assert_close(functional.hvp(f, inputs, v)[1], products)
    wb.testing.assert_close(functional.jvp(slope, inputs, v)[1], products)
    wb.testing.assert_close(wb.func.linearize(wb.func.grad(f, (0, 1)), *inputs)[1](*v), products)
    with pytest.raises(wb.AutogradError, match="does not depend"):
        functional.jacobian(lambda a, b: a, inputs, strict=True)


def test_gradcheck_finds_a_wrong_forward_mode():
    class Wrong(Triple):
        jvp = staticmethod(lambda ctx, tangent: tangent)

    assert not wb.autograd.gradcheck(
        lambda x: Wrong.apply(x * 1), leaf(1), check_forward_ad=True, raise_exception=False
    )
    assert wb.autograd.gradgradcheck(wb.sin, leaf(1), check_fwd_over_rev=True, gen_non_contig_grad_outputs=True)


def test_a_functions_alias_of_its_input_is_not_changed_behind_it():
    class Reverse(wb.autograd.Function):
        forward, backward = staticmethod(lambda ctx, x: x.view_as(x)), staticmethod(lambda ctx, grad: -grad)

    with pytest.raises(wb.AutogradError, match="clone"):
        Reverse.apply(leaf(1) * 1).relu_()


def test_a_dirty_tensor_counts_as_written_however_it_was():
    class Clear(wb.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            x.detach().numpy()[:] = 0
            return x

    y = leaf(1) * 1
    loss = (y * y).sum()
    Clear.apply(y)
    with pytest.raises(wb.AutogradError, match="modified"):
        loss.backward()


def test_an_input_can_be_returned_as_a_constant():
    class Stop(wb.autograd.Function):
        forward = staticmethod(lambda ctx, x: (ctx.mark_non_differentiable(x), x)[1])

    assert not Stop.apply(leaf(1)).requires_grad


def test_a_leaf_frozen_after_the_forward_pass_gets_no_gradient():
    x, w = leaf(2), leaf(3)
    loss = (x * w).sum()
    w.requires_grad_(False)
    loss.backward()
    assert w.grad is None and x.grad.item() == 3


def test_a_queued_callback_sees_the_finished_gradients():
    x, seen, queue = leaf(2), [], wb.autograd.Variable._execution_engine.queue_callback
    x.register_hook(lambda grad: queue(lambda: seen.append(x.grad.item())))
    (x * x).backward()
    assert seen == [4]
    with pytest.raises(wb.AutogradError, match="during a backward pass"):
        queue(print)


def test_backward_runs_on_the_parts_of_a_dual_tensor():
    x, fw = leaf(2), wb.autograd.forward_ad
    with fw.dual_level():
        y = fw.make_dual(x, wb.ones_like(x)) ** 3
        sum(fw.unpack_dual(y)).backward()
    assert x.grad.item() == 12 + 12
