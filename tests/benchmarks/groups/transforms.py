"""vmap and first-class dims beside torch.func and functorch.dim."""

import importlib

from harness import Workload


def dim_module(lib):
    return importlib.import_module("functorch.dim" if lib.variant == "torch" else "tensor_workbench.dim")


def vmap_call(lib):
    x, mapped = lib.randn(4, 4), lib.t.func.vmap(lambda row: row)
    return lambda: mapped(x)


def dims_operators(lib):
    i, j = dim_module(lib).dims(2)
    x, y = lib.randn(4, 4)[i, j], lib.randn(4, 4, seed=1)[i, j]

    def ten_operators():
        out = x
        for _ in range(5):
            out = (out + y).sin()
        return out.order(i, j)

    return ten_operators


def per_sample_gradients(lib):
    t, nn = lib.t, lib.t.nn
    model = lib.seeded(nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)))
    parameters = {name: p.detach() for name, p in model.named_parameters()}
    xs, ys = lib.randn(64, 64), lib.labels(10, 64)

    def loss(parameters, x, y):
        return nn.functional.cross_entropy(t.func.functional_call(model, parameters, x[None]), y[None])

    gradients = t.func.vmap(t.func.grad(loss), (None, 0, 0))
    return lambda: gradients(parameters, xs, ys)["0.weight"]


def attention(lib):
    """Batch 8, 8 heads, length 256, width 512: in dims, or else by matmul and softmax."""
    q, k, v = (lib.randn(8, 256, 512, seed=seed) for seed in range(3))

    def in_dims():
        batch, query, key, head, feature = dim_module(lib).dims(sizes=[None, None, None, 8, None])
        scores = (q[batch, query, [head, feature]] * k[batch, key, [head, feature]]).sum(feature) / 8
        mixed = (scores.softmax(key) * v[batch, key, [head, feature]]).sum(key)
        return mixed.order(batch, query, [head, feature])

    def positional():
        queries, keys, values = (x.view(8, 256, 8, 64).transpose(1, 2) for x in (q, k, v))
        scores = queries @ keys.mT / 8
        return (scores.softmax(-1) @ values).transpose(1, 2).reshape(8, 256, 512)

    return in_dims if lib.variant == "wb dims" else positional


WORKLOADS = [
    Workload("vmap, call overhead", vmap_call, {"torch": 2.0}),
    Workload("dims, ten small operators", dims_operators, {"torch": 3.0}),
    Workload("Per-sample gradients, eager", per_sample_gradients),
    Workload("Attention in dims", attention, {"wb": 1 / 1.2, "torch": None}, ours="wb dims"),
    Workload("Attention in dims, peak memory", attention, {"wb": 1 / 1.2}, ours="wb dims", measure="memory"),
]
