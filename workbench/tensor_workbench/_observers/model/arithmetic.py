"""The floating-point operations in products, convolutions and attention: two for each multiply and add."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from ..._compiler.eager.listing import Listing
from ..._compiler.eager.operators import traced
from ..._core.primitive import Structured
from ..._core.tensor import Tensor

Formula = Callable[[Any, Any], int]  # Of an operator's arguments and its result.


def _product(first: int) -> Formula:
    return lambda args, out: int(2 * out.numel() * args[first].shape[-1])


def _convolution(args: Any, out: Any) -> int:
    return int(2 * out.numel() * math.prod(args[1].shape[1:]))


def _transposed(args: Any, out: Any) -> int:
    return int(2 * args[0].numel() * math.prod(args[1].shape[1:]))


def _attention(args: Any, out: Any) -> int:
    query, key, value = args[:3]
    return int(2 * math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1]))


def _through(rows: Any, weights: Any) -> int:
    """Each row goes once through each matrix."""
    matrices = [weight for weight in weights if getattr(weight, "ndim", 0) == 2]
    return int(2 * (rows.numel() // rows.size(-1)) * sum(matrix.numel() for matrix in matrices))


def _fused_attention(query: Any, key: Any, weights: Any) -> int:
    return _through(query, weights) + (0 if query.is_nested else int(4 * query.numel() * key.shape[-2]))


def _recurrent(args: Any, out: Any) -> int:
    return _through(args[0], args[2] if isinstance(args[2], list) and args[2][0].ndim == 2 else args[3])


def _einsum(args: Any, out: Any) -> int:
    terms = args[0].replace(" ", "").partition("->")[0].split(",")
    sizes, batch = dict[str, int](), 1
    for term, operand in zip(terms, args[1], strict=True):
        front, _, back = term.partition("...")
        stop = operand.ndim - len(back)
        sizes |= dict(zip(front + back, (*operand.shape[: len(front)], *operand.shape[stop:]), strict=True))
        batch = max(batch, math.prod(operand.shape[len(front) : stop]))
    return int(2 * batch * math.prod(sizes.values())) if len(terms) == 2 else 0


@cache
def declared(op: Any) -> Formula | None:
    """What one of our primitives says that it costs."""
    if not isinstance(op, Structured):
        return None
    return lambda args, out: op.flops(out._data, *(x._data if isinstance(x, Tensor) else x for x in args))


@lru_cache(maxsize=4096)
def planned(op: Any, signature: Any) -> int:
    """What the primitives that an operator's plan stands for say that they cost."""
    traced(op, signature, listing := Listing())
    lines = [line for line in listing.lines if isinstance(line.op, Structured)]
    return sum(line.op.flops(line.results[0], *line.signature) for line in lines)


_BACKENDS = ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
# Inference mode hands over composite operators whole, so those are here too.
_ATEN: dict[str, Formula] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "matmul", "linear", "_scaled_mm"), _product(0)),
    **dict.fromkeys(("addmm", "baddbmm", "addmv", "_addmm_activation"), _product(1)),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolution),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), _transposed),
    **dict.fromkeys(
        ("scaled_dot_product_attention", *(f"_scaled_dot_product_{name}" for name in _BACKENDS)), _attention
    ),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recurrent),
    "convolution": lambda args, out: (_transposed if args[6] else _convolution)(args, out),
    "einsum": _einsum,
    "mkldnn_rnn_layer": lambda args, out: _through(args[0], args[1:3]),
    "_cudnn_rnn": lambda args, out: _through(args[0], args[1]),
    "_native_multi_head_attention": lambda args, out: _fused_attention(args[0], args[1], args[5:9]),
    "_transformer_encoder_layer_fwd": lambda args, out: _fused_attention(args[0], args[0], args[3:18]),
}
PYTORCH = {f"aten::{name}": formula for name, formula in _ATEN.items()}
