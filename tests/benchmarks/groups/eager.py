"""Eager operators and train steps beside PyTorch's."""

from harness import Workload
from models import mlp_step

WITHIN_HALF = 1 / 1.5


def tiny(function, requires_grad):
    def setup(lib):
        x, y = lib.randn(16).requires_grad_(requires_grad), lib.randn(16, seed=1)
        return function(lib.t, x, y)

    return setup


def large(function):
    def setup(lib):
        x, weight = lib.randn(4096, 1024), lib.randn(1024, seed=1)
        return lambda: function(lib.t, x, weight)

    return setup


TINY = {
    "add": lambda t, x, y: lambda: x + y,
    "mul": lambda t, x, y: lambda: x * y,
    "exp": lambda t, x, y: lambda: t.exp(x),
    "relu": lambda t, x, y: lambda: t.relu(x),
    "sum": lambda t, x, y: lambda: x.sum(),
}
LARGE = {
    "exp": lambda t, x, w: x.exp(),
    "tanh": lambda t, x, w: x.tanh(),
    "GELU": lambda t, x, w: t.nn.functional.gelu(x),
    "sum": lambda t, x, w: x.sum(),
    "softmax": lambda t, x, w: x.softmax(-1),
    "layer norm": lambda t, x, w: t.nn.functional.layer_norm(x, (1024,), w, w),
}


def both_passes(make, *shape):
    def setup(lib):
        layer, x = lib.seeded(make(lib.t.nn)), lib.randn(*shape).requires_grad_()

        def call():
            y = layer(x)
            return lib.t.autograd.grad((y[0] if isinstance(y, tuple) else y).square().sum(), [x, *layer.parameters()])

        return call

    return setup


# Work with no target, where PyTorch has hand-tuned kernels.
WEAK_SPOTS = {
    "LSTM, forward and backward": both_passes(lambda nn: nn.LSTM(200, 200, 2), 35, 20, 200),
    "Depthwise convolution, forward and backward": both_passes(
        lambda nn: nn.Conv2d(64, 64, 3, padding=1, groups=64), 32, 64, 28, 28
    ),
    "sort, 4M floats": large(lambda t, x, w: x.sort().values),
    "rfft, 4M floats": large(lambda t, x, w: t.fft.rfft(x)),
    "Indexing one element": tiny(lambda t, x, y: lambda: x[3], False),
}
WORKLOADS = [
    *(
        Workload(f"{name}, 16 elements{', with a gradient' * grad}", tiny(function, grad), {"torch": WITHIN_HALF})
        for grad in (False, True)
        for name, function in TINY.items()
    ),
    *(Workload(f"{name}, 4M floats", large(function)) for name, function in LARGE.items()),
    Workload("MLP train step", mlp_step),
    Workload("MLP train step, peak memory", mlp_step, {"torch": WITHIN_HALF}, measure="memory"),
    Workload("MLP train step, traced", mlp_step, {"wb": WITHIN_HALF}, ours="wb traced"),
    Workload("Import and first step, empty cache", mlp_step, {"torch": None}, measure="cold start", limit=10),
    Workload("Import and first step, warm cache", mlp_step, {"torch": None}, measure="warm start", limit=3),
    *(Workload(name, setup, {"torch": None}) for name, setup in WEAK_SPOTS.items()),
]
