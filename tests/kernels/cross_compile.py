"""Plans and compiles every family of CPU kernels for another processor, and prints what made each. None is run."""

import contextlib
import json
import sys

import llvmlite.binding as llvm

import tensor_workbench as wb
import tensor_workbench.nn.functional as F
from tensor_workbench_kernels.cpu import chain, ir, jit, native, threads

AVX512 = "+avx,+avx2,+fma,+f16c,+avx512f,+avx512vl,+avx512bw,+avx512dq"
TARGETS = {
    "aarch64": jit.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
    "apple": jit.Target("arm64-apple-darwin", "apple-m1", ""),
    "avx512": jit.Target("x86_64-unknown-linux-gnu", "skylake-avx512", AVX512),
    "windows": jit.Target("x86_64-pc-windows-msvc", "haswell", "+avx,+avx2,+fma,+f16c"),
}


def families():
    def tensor(*shape, dtype=wb.float32):
        return wb.empty(shape, dtype=dtype, requires_grad=True)

    def image(*shape):
        return tensor(*shape).contiguous(memory_format=wb.channels_last)

    for dtype in (wb.float32, wb.float64, wb.float16, wb.bfloat16):
        x = tensor(64, 300, dtype=dtype)
        yield F.gelu(x).exp().tanh().log().sin().softmax(-1).sum(0) + x.long().floor_divide(3).amax(0)
    yield tensor(64, 300).cumsum(1) + wb.randn(64, 300) + tensor(300, 64).T.contiguous()
    yield tensor(64, 300).tan().atan().asin().sinh().erfc().lgamma().erfinv().exp2().flip(1)[:, ::2] % 3
    yield tensor(600, 600).T.contiguous()
    yield tensor(70, 90) @ tensor(90, 130)
    yield F.linear(tensor(3, 90), tensor(130, 90))
    yield tensor(4, 33, 20, dtype=wb.float64) @ tensor(4, 20, 17, dtype=wb.float64)
    yield F.conv2d(image(4, 64, 28, 28), tensor(64, 64, 3, 3), padding=1)
    yield F.conv2d(image(2, 8, 20, 20), tensor(24, 8, 5, 5), stride=2)
    yield F.conv2d(image(2, 32, 20, 20), tensor(32, 1, 3, 3), groups=32)
    yield F.conv2d(tensor(2, 3, 40, 40), tensor(2, 3, 3, 3), stride=2)
    yield wb.linalg.cholesky(tensor(4, 8, 8).detach()) * tensor(8)
    yield F.max_pool2d(image(2, 32, 20, 20), 3, 2)
    yield F.avg_pool2d(image(2, 32, 20, 20), 3, 2)
    yield F.scaled_dot_product_attention(*[tensor(2, 2, 256, 32)] * 3, is_causal=True)
    yield F.embedding(wb.tensor([1, 2] * 300), tensor(50, 64))


def nothing(symbol):
    function = ir.Function(symbol, 4)
    function.leave(function.constant(0))
    return ir.module(function)


def main(target):
    wb.set_num_threads(1)
    wb.set_jit_mode("always")
    threads.start()
    native.built_in("launcher", native._launcher)
    native.built_in("chain", chain._build)
    idle, built = jit.load("nothing", "nothing", nothing), {}

    def load(name, description, build):
        if description not in built:
            code = jit._compile(build("kernel"), "kernel")
            made_by = getattr(build, "func", build)
            built[description] = [f"{made_by.__module__}.{made_by.__name__}", len(code)]
        return idle

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    jit.target, jit.load = lambda: target, load
    jit._machine.cache_clear()
    load("", "launcher", native._launcher)
    load("", "chain", chain._build)
    load("", "worker", threads._worker)
    for result in families():
        with contextlib.suppress(IndexError):  # No kernel runs, so indices that were computed are rubbish.
            result.backward(result.detach())
    print(json.dumps(list(built.values())))


if __name__ == "__main__":
    main(TARGETS[sys.argv[1]])
