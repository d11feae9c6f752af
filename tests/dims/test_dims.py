import gc
import inspect
import tracemalloc

import numpy as np
import optree
import pytest

import operator_table as table
import tensor_workbench as wb
from tensor_workbench import dim as D
from tensor_workbench._dispatch.operator import operators
from tensor_workbench.dim import DimensionBindError, DimensionMismatchError, dimlists, dims
from tensor_workbench.testing import assert_close


def normal(*shape, seed=0):
    return wb.tensor(np.random.default_rng(seed).standard_normal(shape))


A, B = normal(3, 4), normal(4, 5, seed=1)


def test_names_and_count_come_from_the_assignment():
    rows, columns, depth = dims()
    lone = dims()
    shared, other = dims(sizes=[2, None])
    left, right = dimlists()
    holder = {}
    first, holder["x"] = dims()
    names = [rows, columns, depth, lone, (lambda: shared)(), other, left, right, first, holder["x"]]
    assert list(map(repr, names)) == [
        "rows",
        "columns",
        "depth",
        "lone",
        "shared",
        "other",
        "*left",
        "*right",
        "first",
        "d1",
    ]
    scope = {"dims": dims}
    exec("p, q = dims()", scope)
    assert repr(scope["q"]) == "q" and shared.size == 2 and not other.is_bound
    with pytest.raises(SyntaxError):
        print(dims())


def test_sizes_bind_once_and_a_failure_binds_nothing():
    i, j = dims(sizes=[None, 7])
    with pytest.raises(DimensionBindError, match=r"'j'.*7.*4"):
        A[i, j]
    assert not i.is_bound
    with pytest.raises(DimensionBindError, match=r"3.*4"):
        A[i, i]


def test_binding_and_ordering():
    i, j = dims()
    x = A[i, j]
    assert x.dims == (i, j) and x.shape == () and "dims=(i, j) sizes=(3, 4)" in repr(x)
    assert_close(x.order(j, i), A.T)
    assert_close(x.order([j, i]), A.T.reshape(-1))
    assert_close(A[..., j].order(j), A.T)
    assert_close(A[i].order(0, i), A.T)
    assert_close(x.order(j)[1:3].order(i), A[:, 1:3])
    with pytest.raises(DimensionMismatchError, match="dim j"):
        A[i].order(j)
    with pytest.raises(DimensionMismatchError, match="order"):
        x.item()


def test_dims_as_values_and_indices():
    i, j = dims(sizes=[3, 4])
    assert_close(wb.where(i <= j, A[i, j], 0).order(i, j), A.triu())
    assert_close((i == j).order(i, j), wb.eye(3, 4).bool())
    assert_close(A[i, 3 - j].order(i, j), A.flip(1))
    assert_close(A[:, :3][i, i].order(i), A.diagonal())
    assert_close(A[i, :3][i].order(i), A.diagonal())
    assert_close(B[wb.tensor([3, 0, 3])[i]].order(i), B[[3, 0, 3]])


def test_a_dim_wherever_an_axis_goes():
    i, j = dims()
    x = A[i, j]
    assert_close(x.cumsum(j).order(i, j), A.cumsum(1))
    assert_close(x.sort(dim=i).indices.order(i, j), A.argsort(0))
    assert_close(x.max(j).values.order(i), A.amax(1))
    assert_close(x.topk(2, dim=j).values.order(i), A.topk(2).values)
    assert_close((x - x.mean(j, keepdim=True)).order(i, j), A - A.mean(1, True))
    assert_close(A[i].var((i, 0)), A.var())
    assert_close(A[i].sum(0).order(i), A.sum(1))
    assert_close(x.flip(j).order(i, j), A.flip(1))


def test_splitting_flattening_and_lists():
    i, a, b = dims(sizes=[None, 2, None])
    assert_close(A[i, (a, b)].order(b, [i, a]), A.view(3, 2, 2).permute(2, 0, 1).reshape(2, 6))
    batch = dimlists()
    x = normal(2, 3, 4)
    assert_close(x[batch, :].sum(batch), x.sum((0, 1)))
    assert len(batch) == 2 and wb.equal(x[batch].order(batch), x)
    p, q = dims()
    with pytest.raises(DimensionBindError, match="infer"):
        A[:, (p, q)]


def test_index_expand_stack_split_and_cat():
    i, j, k, s, p, q, whole = dims(sizes=[None, None, 2, None, 1, None, None])
    x = A[i, j]
    assert_close(x.index(i, 1).order(j), A[1])
    assert_close(x.index([i, j], [2, 3]), A[2, 3])
    assert_close(x.expand(k).order(k, i, j), A.expand(2, 3, 4))
    assert_close(D.stack([x, A[0, j]], s).order(s, i, j), wb.stack([A, A[0].expand(3, 4)]))
    left, right = x.split([p, q], dim=j)
    assert_close(right.order(i, q), A[:, 1:])
    assert_close(left.order(i, p), A[:, :1])
    assert_close(D.cat([x, x], j, whole).order(i, whole), wb.cat([A, A], 1))


def test_assignment():
    i, j = dims()
    out = wb.zeros(4, 3, dtype=wb.float64)
    out[j, i] = A[i, j]
    out[j, i] += j
    assert_close(out, A.T + wb.arange(4)[:, None])
    out[wb.tensor([2, 0, 1])[i], 0] = A[i, 0]
    assert_close(out[:3, 0], A[[1, 2, 0], 0])
    with pytest.raises(DimensionMismatchError, match="dim i"):
        out[j, 0] = A[i, j]


def test_modules_and_dropout_batch_implicitly():
    i = dims()
    model = wb.nn.Sequential(wb.nn.Linear(4, 6), wb.nn.LayerNorm(6), wb.nn.ReLU(inplace=True)).double()
    assert_close(model(A[i]).order(i), model(A))
    masks = wb.nn.functional.dropout(wb.ones(3, 64)[i]).order(i)
    assert not wb.equal(masks[0], masks[1])


def product(a, b):
    i, j, k = dims()
    return (a[i, k] * b[k, j] / 2).sum(k).order(i, j)


def test_a_product_and_a_sum_are_one_matmul_with_no_buffer():
    a = wb.ones(200, 200)
    product(a, a)
    tracemalloc.start()
    with wb.trace() as trace:
        assert product(a, a)[0, 0] == 100
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200**3 and [e.name for e in trace.events if e.kind == "kernel"].count("matmul") == 1


def test_delayed_products_have_eager_meaning():
    i, j, k, m = dims()
    a, c = A.clone().requires_grad_(), normal(5, 2)
    assert_close((A[i, k] * B[k, j] * c[j, m]).mean((k, j)).order(i, m), A @ B @ c / 20)
    assert_close((A[i, k] * B[k, j]).exp().order(i, k, j), (A[..., None] * B).exp())
    with wb.no_grad():
        untracked = a[i, k] * B[k, j]
    assert not untracked.sum(k).requires_grad
    a = A.clone()
    delayed = a[i, k] * B[k, j]
    a.zero_()
    assert_close(delayed.sum(k).order(i, j), A @ B)


def test_dims_under_autograd_and_transforms():
    assert wb.autograd.gradcheck(product, (A.clone().requires_grad_(), B.clone().requires_grad_()))
    assert_close(wb.func.jacfwd(product)(A, B), wb.func.jacrev(lambda a: a @ B / 2)(A))
    assert_close(wb.vmap(product, (0, None))(wb.stack([A, -A]), B)[1], -A @ B / 2)
    i = dims()
    assert_close(wb.func.grad(lambda row: row.sin().sum())(A[i]).order(i), A.cos())
    assert_close(wb.vmap(lambda v: v * i)(A[i]).order(i), A * wb.arange(3)[:, None])
    assert_close(wb.func.jacrev(wb.sin)(A[i]).order(i), wb.eye(4) * A.cos()[:, None])
    assert_close(wb.func.jacfwd(wb.sin)(A[i]).order(i), wb.eye(4) * A.cos()[:, None])
    assert_close(wb.func.grad(lambda w: (w * A[i]).sum().sum(i))(A[0]), A.sum(0))


def test_an_index_orders_dims_as_it_names_them():
    table, ids = wb.randn(5, 4, 3), wb.tensor([1, 2])
    i, j, k = dims()
    assert list(map(str, table[ids[i], j, k].dims)) == ["i", "j", "k"]
    assert list(map(str, table[:, j, ids[i]].dims)) == ["j", "i"]
    assert wb.equal(table[ids[i], j].order(i, j), table[ids])


def test_nothing_waits_for_the_garbage_collector():
    def work():
        x, (i, j, k) = wb.randn(3, 4), dims(3)
        (x[i, j] * x[k, j]).sum(j).softmax(k).order(i, k).half().std()
        wb.func.jvp(wb.sin, (x,), (x,)), wb.linalg.multi_dot([x, x.T, x])

    for _ in range(8):  # The first calls compile kernels and make plans.
        work()
    gc.collect(), gc.disable()
    try:
        work()
        assert gc.collect() == 0
    finally:
        gc.enable()


def one_axis(row):
    """The row's call by name, and the name of the one axis that it gives."""
    op = getattr(row.resolve(wb), "_operator", None)
    if (
        op is None
        or row.before
        or row.after
        or row.name in table.DATA_DEPENDENT
        or not isinstance(row.args[0], np.ndarray)
    ):
        return None
    if {"axis", "keepdims"} & set(row.kwargs):
        return None
    call = op.schema.signature.bind(*row.args, **row.kwargs)
    named = [name for name in op.schema.axes if name in call.arguments]
    return (op, call, named[0]) if len(named) == 1 and type(call.arguments[named[0]]) is int else None


ALONG_ONE_AXIS = [row for row in table.ROWS if one_axis(row)]


@table.over(ALONG_ONE_AXIS)
def test_a_dim_stands_for_an_axis(row):
    op, call, name = one_axis(row)
    axis, first, i = call.arguments[name] % row.args[0].ndim, row.args[0], dims(1)

    def run(convert, along):
        given = {key: convert(x) if isinstance(x, np.ndarray) else x for key, x in call.arguments.items()}
        bound = inspect.BoundArguments(call.signature, given | {name: along})
        return optree.tree_leaves(op.call(*bound.args, **bound.kwargs))

    def leading(x):
        return wb.tensor(x).movedim(axis, 0) if x.ndim == first.ndim else wb.tensor(x)

    actual = run(lambda x: leading(x)[i] if x.shape == first.shape else leading(x), i)
    for got, want in zip(actual, run(leading, 0), strict=True):
        wb.testing.assert_close((got.order(i) if got.dims else got).squeeze(), want.squeeze())


def test_every_parameter_that_names_an_axis_takes_a_dim():
    places = {"unsqueeze", "stack", "tile", "tensordot", "segment_reduce"}  # New axes, counts, or axes of two tensors.
    lacking = {
        name
        for name, op in operators.items()
        if op.public
        and "::" not in name
        and set(op.schema.names) & {"dim", "dims", "axis", "dim1"} - set(op.schema.axes)
    }
    assert lacking == places
