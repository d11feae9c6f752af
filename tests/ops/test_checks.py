"""Bad values raise at their own line, wherever the operator runs."""

import traceback

import pytest

import tensor_workbench as wb
from tensor_workbench._ops.checks import check


def root(x):
    check((x * 2).exp() >= 1, "x must not be negative")
    return x.sqrt()


def by_dims(x):
    i = wb.dim.dims(1)
    return root(x[i]).order(i)


RUNS = {
    "eager": lambda: root,
    "compiled": lambda: wb.compile(root),
    "vmap": lambda: wb.vmap(root),
    "grad": lambda: wb.func.grad(lambda x: root(x).sum()),
    "dims": lambda: by_dims,
}


@pytest.mark.parametrize("how", RUNS)
def test_a_check_raises_at_its_line(how):
    run = RUNS[how]()
    for _ in range(4):
        assert run(wb.ones(3)).isfinite().all()
    with pytest.raises(wb.ArgumentError, match="must not be negative") as caught:
        run(wb.tensor([1.0, -1.0, 4.0]))
    assert f'{__file__}", line {root.__code__.co_firstlineno + 1}' in "".join(traceback.format_exception(caught.value))


def test_a_check_passes_where_there_are_no_values():
    assert root(wb.empty(3, device="meta")).is_meta and root(wb.empty(0)).shape == (0,)


F, T = wb.nn.functional, wb.tensor
HALF, BYTES, TABLE, MASK = wb.ones(2).half(), T([1, 2]).byte(), wb.ones(3, 2), T([True, False])
LOGS = wb.zeros(2, 1, 3).log_softmax(2)
REFUSED = {
    "full": lambda: wb.full((2,), 1e9, dtype=wb.float16),
    "fill": lambda: wb.ones(2).bfloat16().fill_(wb.finfo(wb.float32).min),
    "masked_fill": lambda: HALF.masked_fill(MASK, -1e9),
    "masked_fill by a tensor": lambda: BYTES.masked_fill(MASK, T(300)),
    "scatter": lambda: HALF.scatter(0, T([0]), 1e9),
    "pad": lambda: F.pad(HALF, (2, 0), value=1e9),
    "setitem": lambda: wb.ones(2).__setitem__(0, 1e39),
    "where": lambda: wb.where(MASK, BYTES, 300),
    "clamp": lambda: BYTES.clamp(min=300),
    "pow": lambda: BYTES**256,
    "randint": lambda: wb.randint(300, (2,), dtype=wb.uint8),
    "randperm": lambda: wb.randperm(5000, dtype=wb.float16),
    "uniform": lambda: HALF.clone().uniform_(0, 1e9),
    "repeats": lambda: HALF.repeat_interleave(T([1, 2]), output_size=2),
    "negative repeats": lambda: HALF.repeat_interleave(T([3, -1]), output_size=2),
    "histc": lambda: T([1.0, wb.inf]).histc(),
    "cov": lambda: TABLE.cov(fweights=T([0, 0])),
    "complex norm": lambda: wb.linalg.vector_norm(T([1j]), dtype=wb.float32),
    "bce input": lambda: F.binary_cross_entropy(T([1.5]), T([1.0])),
    "bce target": lambda: F.binary_cross_entropy(T([0.5]), T([255.0])),
    "bce weight": lambda: F.binary_cross_entropy(T([0.5]), T([1.0]), T([1.0, 2.0])),
    "first offset": lambda: F.embedding_bag(T([0, 1]), TABLE, T([1])),
    "falling offsets": lambda: F.embedding_bag(T([0, 1]), TABLE, T([0, 2, 1])),
    "last offset": lambda: F.embedding_bag(T([0, 1]), TABLE, T([0, 3])),
    "ctc lengths": lambda: F.ctc_loss(LOGS, T([1]), [2], [2]),
    "ctc batch": lambda: F.ctc_loss(LOGS, T([[1]]), [2, 2], [1]),
    "ranking": lambda: F.margin_ranking_loss(TABLE[:, 0], TABLE[:, :1], TABLE[:, 0]),
    "variance": lambda: F.gaussian_nll_loss(TABLE[0], TABLE[0], TABLE),
    "eps": lambda: F.batch_norm(TABLE, None, None, training=True, eps=-1),
}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_input_is_not_a_plausible_number(name):
    with pytest.raises(wb.WorkbenchError):
        REFUSED[name]()


def test_bounds_beyond_an_integer_dtype_do_not_wrap():
    assert BYTES.clamp(-5, 300).tolist() == F.hardtanh(BYTES, -300, 300).tolist() == [1, 2]


def test_out_gives_its_dtype_and_takes_the_shape():
    assert wb.sum(wb.full((4,), 6e4).half(), 0, out=wb.empty((), dtype=wb.float64)) == 24e4
    with pytest.warns(UserWarning, match="resized"):
        assert wb.ones(3, out=wb.zeros(2, dtype=wb.int64)).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "function", [wb.xlogy, lambda x, y: wb.special.xlog1py(x, y - 1), lambda x, y: x + wb.special.entr(y)]
)
def test_a_masked_logarithm_of_zero_has_no_gradient(function):
    x, y = T([0.5, 0.5], requires_grad=True), T([0.0, 2.0], requires_grad=True)
    wb.where(y > 0, function(x, y), 0).sum().backward()
    assert x.grad[0] == y.grad[0] == 0
