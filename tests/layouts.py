"""Operands in every layout, and operators whose results' strides are compared between executors."""

import numpy as np

import tensor_workbench as wb

POINTWISE = [lambda x, y: x + y, lambda x, y: y * x, lambda x, y: x < y, lambda x, y: x.exp(), lambda x, y: 2 - y]
POINTWISE += [lambda x, y: x.clone(), lambda x, y: x.double(), lambda x, y: y.relu()]
OTHERS = [lambda x, y: x.softmax(0), lambda x, y: x.sum(0), lambda x, y: x.amax(1, True), lambda x, y: x.cumsum(1)]
OTHERS += [lambda x, y: x @ x.mT, lambda x, y: x.argsort(0), lambda x, y: wb.cat([x, x], 1), lambda x, y: x.flip(0)]


def operands(library, seed, device="cpu"):
    """Small and large, with axes in any order, gaps, broadcasts and sizes of 1."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3] if seed % 4 else [1, 20, 31], 3).tolist()

    def one(sizes):
        order, step = rng.permutation(3).tolist(), int(rng.choice([1, 1, 2]))
        whole = library.ones([sizes[axis] * step for axis in order], device=device)
        return whole.permute(np.argsort(order).tolist())[::step, ::step, ::step]

    return one(shape), one([n if rng.random() < 0.7 else 1 for n in shape])


def everything(x, y):
    return [function(x, y) for function in POINTWISE + OTHERS]
