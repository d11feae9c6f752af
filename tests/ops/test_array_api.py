"""`wb.array_api` against the standard's reference implementation, and under real clients."""

import inspect
import itertools
import math
import os
import subprocess
import sys

import numpy as np
import optree
import pytest

import tensor_workbench as wb
from support import require

xp, strict = wb.array_api, require("array_api_strict")
rng = np.random.default_rng(0)
X, Y, CUBE = rng.standard_normal((3, 4)), rng.standard_normal(4).astype(np.float32), rng.standard_normal((2, 3, 3))
INTS, SPD, COMPLEX = rng.integers(0, 4, (3, 4)), CUBE @ CUBE.mT + np.eye(3), X + 1j * Y
SPECIAL = np.array([0.0, -0.0, 0.5, -1.5, 2.5, 7, np.inf, -np.inf, np.nan])
SAMPLES = [SPECIAL, np.array(1.5, np.float32), np.array(3, np.int16), np.arange(1, 10, dtype=np.uint8), SPECIAL > 0]
NOT_STANDARD = {"Device", "ArrayAPIStrictFlags", "__version__"}


def call(name, *args, **kwargs):
    return pytest.param(name, args, kwargs, id=name)


def evaluate(lib, name, args, kwargs):
    args, kwargs = optree.tree_map(lambda x: lib.asarray(x) if isinstance(x, np.ndarray) else x, (args, kwargs))
    for part in name.split("."):
        lib = getattr(lib, part)
    return lib(*args, **kwargs)


def assert_agree(name, args, kwargs):
    with np.errstate(all="ignore"):
        expected = evaluate(strict, name, args, kwargs)
    actual = evaluate(xp, name, args, kwargs)
    assert getattr(actual, "_fields", None) == getattr(expected, "_fields", None)
    for got, want in zip(optree.tree_leaves(actual), optree.tree_leaves(expected), strict=True):
        got, want = (np.abs(x) if "eigh" in name or "svd" in name else x for x in map(np.from_dlpack, (got, want)))
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)


def functions(module):
    return [name for name in module.__all__ if name not in NOT_STANDARD and "strict" not in name]


@pytest.mark.parametrize("part", ["", "linalg", "fft"])
def test_every_name_is_there_with_its_keywords(part):
    ours, theirs = (getattr(lib, part, lib) for lib in (xp, strict))
    assert set(functions(theirs)) <= set(ours.__all__)
    for name in filter(lambda name: inspect.isfunction(getattr(theirs, name)), functions(theirs)):
        given = inspect.signature(getattr(ours, name)).parameters
        for wanted in inspect.signature(getattr(theirs, name)).parameters.values():
            assert wanted.name in given or wanted.kind in (wanted.POSITIONAL_ONLY, wanted.VAR_POSITIONAL), name


@pytest.mark.parametrize("name", sorted(set(xp._elementwise.FUNCTIONS) - {"where", "matmul"}))
def test_elementwise_functions(name):
    if "x2" in inspect.signature(getattr(strict, name)).parameters:
        cases = [*itertools.product(SAMPLES, [*SAMPLES, 2, True]), (2, SAMPLES[0]), (SPECIAL[:, None], SPECIAL)]
    else:
        cases = [(x,) for x in (*SAMPLES, COMPLEX)]
    if name == "floor_divide":  # NumPy departs from the standard at infinities, which have a test of their own.
        cases = [
            tuple(np.nan_to_num(x, nan=np.nan, posinf=9, neginf=-9) if np.ndim(x) else x for x in args)
            for args in cases
        ]
    defined = []
    for args in cases:
        try:
            with np.errstate(all="ignore"):
                evaluate(strict, name, args, {})
            defined.append(args)
        except (TypeError, ValueError):
            continue  # The standard leaves this mix of dtypes open.
    assert defined
    for args in defined:
        assert_agree(name, args, {})


CALLS = [
    *[
        call(name, X, axis=axis, keepdims=keepdims)
        for name in (
            "sum",
            "prod",
            "max",
            "min",
            "mean",
            "std",
            "var",
            "all",
            "any",
            "count_nonzero",
            "linalg.vector_norm",
        )
        for axis, keepdims in ((None, True), (0, False), ((), False))
    ],
    *[
        call(name, INTS.astype(np.uint8), axis=1)
        for name in ("sum", "prod", "any", "argmax", "argmin", "sort", "argsort")
    ],
    *[call(name, INTS, axis=0, include_initial=True) for name in ("cumulative_sum", "cumulative_prod")],
    *[call(name, INTS) for name in ("unique_all", "unique_counts", "unique_inverse", "nonzero", "unstack", "flip")],
    *[call(name, X) for name in ("zeros_like", "ones_like", "matrix_transpose", "linalg.svdvals", "linalg.pinv")],
    *[call(f"linalg.{name}", SPD) for name in ("cholesky", "det", "eigh", "eigvalsh", "inv", "slogdet", "qr", "svd")],
    *[call(f"linalg.{name}", CUBE, offset=1) for name in ("trace", "diagonal")],
    *[call(f"fft.{name}", COMPLEX, n=5, axis=0, norm="ortho") for name in ("fft", "ifft", "irfft", "hfft")],
    *[call(f"fft.{name}", COMPLEX, s=(3, 4), axes=(1, 0)) for name in ("fftn", "ifftn", "irfftn")],
    *[call(f"fft.{name}", X) for name in ("rfft", "rfftn", "ihfft", "fftshift", "ifftshift")],
    call("arange", 5, 1),
    call("arange", 1, 9, 3),
    call("full", (2,), 3),
    call("full_like", X, fill_value=2),
    call("meshgrid", X[0], X[:, 0]),
    call("tril", X, k=1),
    call("triu", X, k=-1),
    call("broadcast_arrays", X, Y),
    call("broadcast_to", Y, shape=(2, 4)),
    call("concat", [X, Y], axis=None),
    call("stack", [Y, X[0]], axis=-1),
    call("expand_dims", X, axis=(0, -1)),
    call("squeeze", X[None], axis=0),
    call("moveaxis", CUBE, 0, -1),
    call("permute_dims", CUBE, axes=(2, 0, 1)),
    call("repeat", X, np.array([1, 0, 2]), axis=0),
    call("reshape", X, shape=(2, -1), copy=True),
    call("roll", X, shift=1, axis=(0, 1)),
    call("tile", X, (2,)),
    call("take", X, np.array([-1, 0], np.int8), axis=0),
    call("take_along_axis", X, INTS - 2),
    call("where", X > 0, Y, np.array(2.0)),
    call("clip", X, max=0.5),
    call("diff", X, n=2, axis=0, append=X),
    call("searchsorted", np.sort(Y), X, side="right"),
    call("isin", INTS, 2),
    call("argsort", INTS, descending=True),
    call("matmul", X, Y),
    call("vecdot", COMPLEX, Y),
    call("tensordot", CUBE, X, axes=1),
    call("linalg.cross", CUBE, X[:, 0]),
    call("linalg.outer", Y, X[0]),
    call("linalg.solve", np.stack([SPD[0]] * 3), CUBE[0]),
    call("linalg.matrix_power", SPD, -2),
    call("linalg.matrix_rank", X, rtol=0.5),
    call("linalg.matrix_norm", CUBE, ord="nuc", keepdims=True),
]


@pytest.mark.parametrize(("name", "args", "kwargs"), CALLS)
def test_other_functions(name, args, kwargs):
    assert_agree(name, args, kwargs)


def test_dtypes_promote_as_the_standard_says():
    ours, theirs = (lib.__array_namespace_info__().dtypes() for lib in (xp, strict))
    assert ours.keys() == theirs.keys()
    for a, b in itertools.product(ours, ours):
        assert xp.can_cast(ours[a], ours[b]) == strict.can_cast(theirs[a], theirs[b]), (a, b)
        try:
            expected = strict.result_type(theirs[a], theirs[b])
        except TypeError:
            continue
        assert theirs[xp.result_type(ours[a], ours[b])._name] == expected
    assert xp.finfo(xp.zeros(1, dtype=xp.complex64)).dtype is xp.float32


def test_creation_and_copying():
    assert xp.linspace(0, 1, 4, endpoint=False).tolist() == [0, 0.25, 0.5, 0.75]
    assert xp.eye(2, 3, k=1).tolist() == [[0, 1, 0], [0, 0, 1]]
    assert xp.asarray(X, copy=False).data_ptr() == X.ctypes.data != xp.asarray(X, copy=True).data_ptr()
    assert xp.asarray(bytearray(b"ab")).tolist() == [97, 98]
    for data, dtype in ((X, xp.float32), ([1], None)):
        with pytest.raises(ValueError, match="needs a copy"):
            xp.asarray(data, dtype=dtype, copy=False)


def test_einops_keeps_gradients():
    require("einops")
    from einops.array_api import rearrange, reduce

    x = wb.arange(24.0).view(2, 3, 4).requires_grad_()
    assert rearrange(x, "a b c -> c (a b)").equal(x.permute(2, 0, 1).flatten(1))
    reduce(x, "a b (c two) -> a c", "mean", two=2).sum().backward()
    assert x.grad.allclose(wb.full_like(x, 1 / 6))


CLIENT = """
import numpy as np, sklearn, tensor_workbench as wb
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import MinMaxScaler

X, y = load_iris(return_X_y=True)
for model in (PCA(2, svd_solver="full"), LinearDiscriminantAnalysis(), Ridge(solver="svd"), MinMaxScaler()):
    use = "predict" if hasattr(model, "predict") else "transform"
    expected = getattr(model.fit(X, y), use)(X)
    with sklearn.config_context(array_api_dispatch=True):
        actual = getattr(model.fit(wb.tensor(X), wb.tensor(y)), use)(wb.tensor(X))
    assert isinstance(actual, wb.Tensor), model
    np.testing.assert_allclose(actual, expected, atol=1e-9)
"""


def test_scikit_learn_runs_on_tensors():
    # SciPy reads its switch once, on import.
    subprocess.run([sys.executable, "-c", CLIENT], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True)


def test_floor_division_of_infinities():
    xp, inf = wb.array_api, math.inf
    x, y = wb.tensor([inf, inf, -inf, 2, 2, -2, inf]), wb.tensor([2, -2, 2, inf, -inf, inf, inf])
    assert str(xp.floor_divide(x, y).tolist()) == "[inf, -inf, -inf, 0.0, -0.0, -0.0, nan]"


def test_complex_expm1_at_special_values():
    inf, nan = math.inf, math.nan
    cases = {
        (-0.0, 0): (0, 0), (1, inf): (nan, nan), (inf, 0): (inf, 0), (-inf, 2): (-1, 0), (inf, 2): (-inf, inf),
        (-inf, inf): (-1, 0), (-inf, nan): (-1, 0), (nan, 0): (nan, 0), (nan, 1): (nan, nan), (1e-20, 0): (1e-20, 0),
    }  # fmt: skip
    found = wb.array_api.expm1(wb.view_as_complex(wb.tensor(list(cases), dtype=wb.float64)))
    np.testing.assert_allclose(wb.view_as_real(found), list(cases.values()))
    assert not found[0].real.signbit()


def test_dlpack_has_the_standards_signature():
    assert list(inspect.signature(wb.ones(1).__dlpack__).parameters) == ["stream", "max_version", "dl_device", "copy"]
    x = wb.ones(2)
    np.from_dlpack(x, copy=True)[0], np.from_dlpack(x)[1] = 5, 7
    assert x.tolist() == [1, 7]


@pytest.mark.parametrize(
    "index",
    [np.s_[::-1], np.s_[None, 1, 4:0:-2], np.s_[..., -1:-9:-3], np.s_[::-2, [0, 2], 1::-1], np.s_[0:2:-1]],
    ids=str,
)
def test_negative_steps_read_and_write_as_numpys(index):
    expected = np.arange(60.0).reshape(3, 5, 4)
    x = wb.tensor(expected)
    assert x[index].tolist() == expected[index].tolist()
    seen, mirror = x[::-1], expected[::-1]
    x[index] += x[index] * 2
    expected[index] += expected[index] * 2
    seen[0, 1] = mirror[0, 1] = -1
    assert x.tolist() == expected.tolist() and seen.tolist() == mirror.tolist()
