"""Each family of kernels compiles and assembles for real cards. This needs Numba-CUDA, but no device."""

import functools
import re

import numpy as np
import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels import numpy_target
from tensor_workbench_kernels.cuda import array, launch, runtime, schedule

require("numba_cuda")
from tensor_workbench_kernels.cuda import ptx  # noqa: E402

F = wb.nn.functional
VECTOR_LOAD, VECTOR_STORE = (rf"{access}\.global\.(v4\.[fub]32|v2\.[fub]64)" for access in ("ld", "st"))
SHUFFLE, BARRIER = r"shfl\.sync\.bfly", r"bar(rier)?\.sync"
HUGE_ANGLES = {"cvt.rn.f64.s64", "mul.f64", "cvt.rn.f32.f64"}  # NVIDIA's sinf has these, for angles beyond 100,000.
FLOAT_ONLY = "div sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
FLOAT_ONLY += " atan2 hypot copysign nextafter erf erfc erfinv lgamma"
BINARY = "div atan2 hypot copysign nextafter add sub mul pow floor_divide remainder fmod maximum minimum eq ne lt le"
INTEGER_ONLY = "bitwise_and bitwise_or bitwise_xor shift_left shift_right"


def x(*shape, dtype=wb.float32):
    return wb.ones(shape, dtype=dtype).cuda()


def index(*shape):
    return wb.zeros(shape, dtype=wb.int64).cuda()


def every_function(dtype, without=""):
    """One kernel with each function that the dtype has."""
    a, b = (E.operand(i, dtype) for i in range(2))
    absent = f"{without} {f'{INTEGER_ONLY} bitwise_not' if a.dtype.kind == 'f' else FLOAT_ONLY} where complex".split()
    names = [name for name in numpy_target.FUNCTIONS if name not in absent and name not in E.REDUCTIONS]
    outputs = [E.call(name, a, b) if name in f"{BINARY} {INTEGER_ONLY}".split() else E.call(name, a) for name in names]
    operand = array.upload(np.ones(3, dtype))
    launch.run(E.Program("functions", (a.dtype, b.dtype), tuple(outputs)), [operand, operand], (3,))


def scattered(mode, dtype=wb.float32):
    return lambda: x(8, dtype=dtype).scatter_reduce(0, index(4), x(4, dtype=dtype), mode)


def backward(function, *shape):
    return lambda: function(x(*shape).requires_grad_()).sum().backward()


def fused():
    wb.compile(lambda a, w: F.layer_norm(F.gelu(a + w), (1024,), w, w) * 0.5)(x(4, 1024), x(1024))


def train_step():
    model = wb.nn.Sequential(wb.nn.Linear(8, 128), wb.nn.LayerNorm(128), wb.nn.Dropout()).cuda()
    optimizer = wb.optim.AdamW(model.parameters())
    wb.compile(lambda a, y: (F.cross_entropy(model(a), y).backward(), optimizer.step()))(x(64, 8), index(64))


# The work, and what one of its kernels must contain.
FAMILIES = {
    "pointwise": (lambda: x(64) * 0.1 + x(64), [VECTOR_LOAD, VECTOR_STORE]),
    "broadcast": (lambda: x(8, 64) + x(64), [VECTOR_LOAD, VECTOR_STORE]),
    "strided": (lambda: wb.where(x(5, 7, dtype=wb.bool), x(7, 5).T, 0.5), [r"ld\.global\.u8"]),
    "float16": (lambda: x(64, dtype=wb.float16).tanh(), [VECTOR_LOAD, VECTOR_STORE, r"cvt\.rn\.f16\.f32"]),
    "bfloat16": (lambda: x(64, dtype=wb.bfloat16) * 2, [VECTOR_LOAD, VECTOR_STORE]),
    "complex": (lambda: x(3, dtype=wb.complex64) / x(3, dtype=wb.complex64), []),
    "float32 functions": (lambda: every_function(np.float32), []),
    "float64 functions": (lambda: every_function(np.float64), []),
    "int64 functions": (lambda: every_function(np.int64), []),
    "uint8 functions": (lambda: every_function(np.uint8), []),
    "bool functions": (lambda: every_function(np.bool_, "sub neg sign pow shift_left shift_right"), []),
    "mean": (lambda: x(4, 256).mean(-1), [VECTOR_LOAD, SHUFFLE]),
    "column sum": (lambda: x(200, 64).sum(0), []),
    "long sum": (lambda: x(1 << 17).sum(), [VECTOR_LOAD, SHUFFLE, BARRIER]),
    "argmax": (lambda: x(2, 2001).argmax(-1), [SHUFFLE, BARRIER]),
    "any": (lambda: x(2, 2001, dtype=wb.bool).any(-1), [SHUFFLE, BARRIER]),
    "softmax": (lambda: x(4, 2048).softmax(-1), [VECTOR_LOAD, VECTOR_STORE, SHUFFLE, BARRIER]),
    "layer norm": (lambda: F.layer_norm(x(4, 128), (128,), x(128), x(128)), [VECTOR_LOAD, VECTOR_STORE, SHUFFLE]),
    "scan": (lambda: x(2, 40).cumsum(-1), [r"shfl\.sync\.up"]),
    "gather": (lambda: x(8, 4).gather(0, index(2, 4)), []),
    "scatter": (lambda: x(8).scatter(0, index(600), x(600)), [r"(atom|red)\.global\.max\.s64"]),
    "rows written in place": (lambda: x(2048, 4).index_copy_(0, index(2), x(2, 4)), [r"st\.global\.[fub]32"]),
    "check left on the device": (lambda: wb.compile(lambda a, i: a[i])(x(8), index(4)).cpu(), [r"st\.global\.u8"]),
    "sampling": (lambda: F.grid_sample(x(1, 2, 4, 4), x(1, 3, 3, 2) * 0.5, align_corners=True), []),
    "scatter sum": (scattered("sum"), [r"(atom|red)\.global\.add\.f32"]),
    "scatter max": (scattered("amax"), [r"atom\.global\.cas\.b32"]),
    "scatter product": (scattered("prod", wb.int64), [r"atom\.global\.cas\.b64"]),
    "max pooling": (lambda: F.max_pool2d(x(1, 1, 6, 6), 3, padding=1), []),
    "mean pooling": (backward(lambda x: F.avg_pool2d(x, 3, 2), 1, 1, 6, 6), [r"(atom|red)\.global\.add\.f32"]),
    "running maximum": (lambda: x(2, 40).cummax(-1), [r"shfl\.sync\.up"]),
    "padding": (lambda: F.pad(x(2, 6, 6), (1, 2, 2, 1), "reflect"), []),
    "recurrence": (backward(lambda x: wb.nn.LSTM(4, 8).cuda()(x)[0], 3, 2, 4), [r"ex2\.approx"]),
    "long argmax": (lambda: x(1 << 17).argmax(), [VECTOR_LOAD, SHUFFLE, BARRIER]),
    "long softmax": (lambda: x(1, 1 << 17).softmax(-1), [VECTOR_LOAD, VECTOR_STORE]),
    "short rows": (lambda: x(4, 10).log_softmax(-1), [SHUFFLE]),
    "normal": (lambda: wb.randn(64, device="cuda"), [VECTOR_STORE]),
    "fused group": (fused, [VECTOR_LOAD, VECTOR_STORE, SHUFFLE]),
    "fused train step": (train_step, [VECTOR_LOAD, VECTOR_STORE, r"sqrt\.rn\.f32"]),
    "random": (lambda: wb.rand(64, device="cuda"), [VECTOR_STORE]),
}


@pytest.fixture
def sources(monkeypatch):
    """The kernels that are launched."""
    seen, call = {}, schedule.Launch.__call__
    monkeypatch.setattr(schedule.Launch, "__call__", lambda self, *x: seen.setdefault(self.source) or call(self, *x))
    return seen


@functools.cache
def assembled(source, capability):
    """PTX, and the assembler's report."""
    text = ptx.translate(source, capability)
    return text, ptx.assemble(text, capability, "-verbose", "-Xptxas=-v", "-no-cache")[1]


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("family", FAMILIES)
def test_family_assembles(family, capability, sources):
    work, patterns = FAMILIES[family]
    work()
    texts = [assembled(source, capability)[0] for source in sources]
    assert any(all(re.search(pattern, text) for pattern in patterns) for text in texts)
    for source, text in zip(sources, texts, strict=True):
        (parameters,) = re.findall(r"\.entry \w+\(([^)]*)\)", text)
        sizes = [8 * np.dtype(kind.replace("pointer", "int64")).itemsize for _, kind in source.parameters]
        assert list(map(int, re.findall(r"\.param \.[ubsf](\d+)", parameters))) == sizes
        allowed = HUGE_ANGLES if re.search(r"libdevice\.(sin|cos|tan)f", source.text) else set()
        assert set(re.findall(r"\S+\.f64\S*", text)) <= allowed or "float64" in family, source.text
        # The subroutines of NVIDIA's library are its own affair.
        own = re.findall(
            r"properties for (?!__internal_)\w+\n.* (\d+) bytes spill stores", assembled(source, capability)[1]
        )
        assert own == ["0"], source.text


@pytest.mark.parametrize(("dtype", "suffix"), [(wb.float32, "f32"), (wb.float64, "f64")])
def test_a_product_is_rounded_before_it_is_added(dtype, suffix, sources):
    """Else the largest scaled score, less the rounded maximum, would not be zero."""
    wb.compile(lambda a, scale: (scores := a * scale) - scores.amax(-1, True))(
        x(4, 64, dtype=dtype), x(64, dtype=dtype)
    )
    (text,) = [assembled(source, (8, 0))[0] for source in sources]
    # Neither the compiler nor the assembler may fuse an instruction that names its rounding.
    assert set(re.findall(rf"\b(?:fma|mad|mul)\S*\.{suffix}", text)) == {f"mul.rn.{suffix}"}


def test_a_kernel_is_compiled_once(sources, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSOR_WORKBENCH_CACHE", str(tmp_path))
    x(4).neg()
    (source,) = sources
    first = ptx.compiled(source, (8, 0))
    assert first[1].startswith(b"\x7fELF") and first[0].encode() in first[1]
    monkeypatch.setattr(ptx.cuda, "compile_ptx", None)
    assert ptx.compiled(source, (8, 0)) == first


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Of a stream that was never made.
def test_cupy_accepts_each_call_up_to_where_it_needs_a_card(sources):
    """With no driver, a call whose names and arguments are right fails with CUDA's own error."""
    cupy = require("cupy")
    from tensor_workbench_kernels.cuda import hardware

    with pytest.raises(runtime.Unavailable, match="no GPU was found"):
        hardware.Driver(cautious=False)
        pytest.skip("there is a card, so run tier 3")
    x(4).neg()
    driver = object.__new__(hardware.Driver)
    vars(driver).update(device=cupy.cuda.Device(0), pool=cupy.get_default_memory_pool())
    vars(driver).update(cautious=False, capability=(8, 0))
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(1 << 20, 64, None, device_id=0), 0)
    view = driver.view(array.Array(runtime.Buffer(64, memory), (2, 3), np.dtype("f4"), (4, 8), 8))
    assert (view.data.ptr, view.shape, view.strides) == ((1 << 20) + 8, (2, 3), (4, 8))
    with driver.raising():
        default, host = driver.stream(default=True), np.zeros(8, np.uint8)
    calls = [(driver.alloc, 8), (driver.mem_info,), (driver.reserved,), (driver.release,), (driver.synchronize,)]
    calls += [(driver.upload, memory, host), (driver.download, memory, 8, host), (driver.adopt, view)]
    calls += [(driver.stream, False), (driver.event, True), (default.synchronize,), (default.use,)]
    for function, *args in [*calls, (driver.load, *sources)]:
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            function(*args)
