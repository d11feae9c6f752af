"""wb.compile beside torch.compile and jax.jit."""

import math
import time

from harness import Workload
from models import mlp_step


def compiled(function, *shapes):
    """`function(xp, *arrays)`, where `xp` has the names that the libraries share."""

    def setup(lib):
        xp, arrays = lib.t.numpy if lib.is_jax else lib.t, [lib.randn(*s, seed=i) for i, s in enumerate(shapes)]
        fast = lib.compile(lambda *arrays: function(xp, *arrays))
        return lambda: fast(*arrays)

    return setup


def tiny(lib):
    fast, x, y = lib.compile(lambda x, y: x * y + 1), lib.randn(16), lib.randn(16, seed=1)
    return lambda: fast(x, y)


def gelu_chain(xp, x, bias):
    x = x + bias
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(xp, x):
    weights = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(xp, x, weight, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * weight + bias


def distances(xp, x, y):
    return xp.sqrt(((x[:, None] - y[None]) ** 2).sum(axis=-1))


def adam(xp, p, g, mean, root):
    mean, square = 0.9 * mean + 0.1 * g, 0.999 * root * root + 0.001 * g * g
    return p - 1e-3 * mean / (xp.sqrt(square) + 1e-8), mean, square


def per_sample_gradients(lib):
    t = lib.t
    xp, transforms = (t.numpy, t) if lib.is_jax else (t, t.func)
    weights = {"first": lib.randn(64, 128) / 8, "bias": lib.randn(128), "second": lib.randn(128, 10) / 11}
    x, y = lib.randn(128, 64, seed=1), lib.randn(128, 10, seed=2)

    def loss(weights, x, y):
        return ((xp.tanh(x @ weights["first"] + weights["bias"]) @ weights["second"] - y) ** 2).mean()

    fast = lib.compile(transforms.vmap(transforms.grad(loss), (None, 0, 0)))
    return lambda: fast(weights, x, y)


BIG, ROW = (4096, 1024), (1024,)
FUSED = {
    "GELU chain": compiled(gelu_chain, BIG, ROW),
    "softmax": compiled(softmax, BIG),
    "layer norm": compiled(layer_norm, BIG, ROW, ROW),
    "sum": compiled(lambda xp, x: x.sum(), BIG),
    "pairwise distances": compiled(distances, (1024, 64), (1024, 64)),
    "Adam update": compiled(adam, *[(1024, 1024)] * 4),
}
STEPS = {
    "MLP train step": (mlp_step, {"inductor": 1.3}),
    "per-sample gradients": (per_sample_gradients, {"inductor": 1.5, "jax": None}),
}
SETUPS = {"tiny function": tiny, **FUSED, **{name: setup for name, (setup, _) in STEPS.items()}}
WORKLOADS = [
    Workload("warm tiny function", tiny, {"inductor": 5.0, "jax": 1.0}, "wb.compile"),
    *(
        Workload(f"warm {name}", setup, {"inductor": 0.9, "jax": None}, "wb.compile", mean=("fused kernels", 1.4))
        for name, setup in FUSED.items()
    ),
    *(Workload(f"warm {name}", setup, peers, "wb.compile") for name, (setup, peers) in STEPS.items()),
    *(Workload(f"cold {name}", setup, {"inductor": 3.0}, "wb.compile", "compile") for name, setup in SETUPS.items()),
]


def planning_seconds(operators):
    """The first call of a chain whose kernels already exist."""
    import tensor_workbench as wb

    def chain(x, weight):
        for _ in range(operators // 5):
            x = (x @ weight + x).tanh().softmax(-1) * 2
        return x

    start = time.perf_counter()
    wb.compile(chain)(wb.ones(8, 8), wb.ones(8, 8))
    return time.perf_counter() - start


def other_figures(wanted):
    if wanted in "planning time":
        planning_seconds(100)
        small, large = (min(planning_seconds(n + 5 * i) for i in range(3)) for n in (1000, 10_000))
        figure = f"{large:.2f} s, {large / small:.1f}× the time"
        yield "Planning time, 10,000 operators against 1,000", figure, "linear (≤ 13×)", large / small <= 13
