"""Recurrent cells. Each is written once, for tensors and for expressions, so a whole sequence can be one primitive."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensor_workbench_kernels import expr as E

from ... import _primitives as P
from ..._autograd.engine import grad
from ..._autograd.function import Function
from ..._autograd.modes import enable_grad, is_grad_enabled
from ..._base import dtypes
from ..._core.tensor import Tensor, Tensors
from ..._dispatch import keys as K
from ..._primitives.linear import primitive_of, zeros
from ..joining import cat, stack
from ..registry import stage
from .linear_maps import linear

Values = Sequence[Any]


def _of(function: Any, x: Any) -> Any:
    return function(x) if isinstance(x, Tensor) else primitive_of(function).expression(x)  # type: ignore[attr-defined]


class Cell(NamedTuple):
    """`forward(state, from_input, from_hidden)` gives the new state, then what `backward` needs besides.

    `backward(grads, state, results)` gives the gradients of the gates from the hidden state, those that reach the old
    state by other ways, and that of the last gate from the input if it differs.
    """

    name: str
    gates: int
    states: int
    forward: Callable[..., Values]
    backward: Callable[..., Values]


def _lstm(state: Values, x: Values, y: Values) -> Values:
    admit, keep, candidate, emit = map(
        _of, (P.sigmoid, P.sigmoid, P.tanh, P.sigmoid), [a + b for a, b in zip(x, y, strict=True)]
    )
    cell = keep * state[1] + admit * candidate
    return emit * _of(P.tanh, cell), cell, admit, keep, candidate, emit


def _lstm_backward(grads: Values, state: Values, results: Values) -> Values:
    _, cell, admit, keep, candidate, emit = results
    squashed = _of(P.tanh, cell)
    g = grads[1] + grads[0] * emit * (1 - squashed * squashed)
    gates = [g * candidate * admit * (1 - admit), g * state[1] * keep * (1 - keep)]
    gates += [g * admit * (1 - candidate * candidate), grads[0] * squashed * emit * (1 - emit)]
    return *gates, E.constant(0, g.dtype), g * keep


def _gru(state: Values, x: Values, y: Values) -> Values:
    reset, keep = _of(P.sigmoid, x[0] + y[0]), _of(P.sigmoid, x[1] + y[1])
    candidate = _of(P.tanh, x[2] + reset * y[2])
    return candidate + keep * (state[0] - candidate), reset, keep, candidate, y[2]


def _gru_backward(grads: Values, state: Values, results: Values) -> Values:
    (g,), (_, reset, keep, candidate, from_hidden) = grads, results
    new = g * (1 - keep) * (1 - candidate * candidate)
    gates = new * from_hidden * reset * (1 - reset), g * (state[0] - candidate) * keep * (1 - keep), new * reset
    return *gates, g * keep, new


def _elman(name: str, function: Any, slope: Any) -> Cell:
    def backward(grads: Values, state: Values, results: Values) -> Values:
        return primitive_of(slope).expression(grads[0], results[0]), E.constant(0, grads[0].dtype)  # type: ignore[attr-defined]

    return Cell(name, 1, 1, lambda state, x, y: (_of(function, x[0] + y[0]),), backward)


_ELMAN = _elman("RNN_TANH", P.tanh, P.tanh_backward), _elman("RNN_RELU", P.relu, P.relu_backward)
CELLS = {
    x.name: x for x in (Cell("LSTM", 4, 2, _lstm, _lstm_backward), Cell("GRU", 3, 1, _gru, _gru_backward), *_ELMAN)
}


def step(cell: Cell, from_input: Tensor, from_hidden: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return recurrent_step(cell.name, from_input, from_hidden, state)


@stage
def recurrent_step(name: str, from_input: Tensor, from_hidden: Tensor, state: Tensors) -> tuple[Tensor, ...]:
    cell = CELLS[name]
    gates = (x.chunk(cell.gates, -1) if cell.gates > 1 else (x,) for x in (from_input, from_hidden))
    return tuple(cell.forward(state, *gates)[: cell.states])


@functools.cache
def _kernels(cell: Cell, keeps: bool = True) -> tuple[Any, int, Any, int]:
    """The cell for `recur` and its number of slots, forward and backward. Unless it `keeps`, it stores only states."""

    def recurrence(before: Values, product: Values, x: Values, bias: Values) -> Values:
        results = cell.forward(before, x, [a + b for a, b in zip(product, bias, strict=True)])
        return results if keeps else results[: cell.states]

    def recurrence_backward(later: Values, product: Values, g: Values, state: Values, results: Values) -> Values:
        hidden, *others = later[cell.gates : cell.gates + cell.states]
        return cell.backward([hidden + product[0] + g[0], *others], state, results)

    x = [E.constant(0, "f4")] * cell.gates
    results = cell.forward(x, x, x)
    return (
        recurrence,
        len(results) if keeps else cell.states,
        recurrence_backward,
        len(cell.backward(x[: cell.states], x, results)),
    )


def _step_by_step(cell: Cell, backwards: bool, x: Tensor, w: Tensor, bias: Tensor | None, *state: Tensor) -> Any:
    outputs, order = [], -1 if backwards else 1
    for from_input in x.unbind()[::order]:
        state = step(cell, from_input, linear(state[0], w, bias), state)
        outputs.append(state[0])
    return stack(outputs[::order]), *state


@stage
def recurrence(
    name: str, backwards: bool, keeps: bool, x: Tensor, w: Tensor, bias: Tensor | None, state: Tensors
) -> tuple[Tensor, ...]:
    """All that each step stored, the hidden state at each, and the last state."""
    cell = CELLS[name]
    (forward, slots, _, _), (batch, width) = _kernels(cell, keeps), state[0].shape
    first = cat([*state, zeros((batch, (slots - cell.states) * width), x)], -1) if slots > 1 else state[0]
    factor = w.T if batch == 1 or x.shape[0] < 4 else w.T.contiguous()
    added = zeros(x.shape, x) if bias is None else bias.expand(x.shape)
    results = P.recur(forward, width, backwards, first, factor, x, added)
    last = results[0 if backwards else -1].split(width, -1)[: cell.states]
    return results, *map(P.compact, (results[slice(-1) if backwards else slice(1, None), :, :width], *last))


@stage
def recurrence_backward(
    name: str, backwards: bool, needed: Any, results: Tensor, w: Tensor, g: Tensor, finals: Tensors
) -> tuple[Tensor | None, ...]:
    """A recurrence too, after which the weight's gradient is one product for all steps."""
    cell, width = CELLS[name], g.shape[-1]
    (_, _, backward, slots), (before, after) = _kernels(cell), (slice(-1), slice(1, None))[:: -1 if backwards else 1]
    size, carried = cell.gates * width, (cell.gates + cell.states) * width
    first = P.pad(cat(finals, -1), ((size, slots * width - carried),), "constant", 0)
    slopes = P.recur(backward, width, not backwards, first, w, g, results[before], results[after])
    gates, earliest = slopes[before, :, :size], slopes[-1 if backwards else 0]
    hidden, *others = earliest[:, size:carried].split(width, -1)
    return (
        cat([gates[..., :-width], slopes[before, :, carried:]], -1) if slots * width > carried else gates,
        gates.flatten(0, 1).T @ results[before, :, :width].flatten(0, 1) if needed[1] else None,
        gates.sum((0, 1)) if needed[2] else None,
        hidden + earliest[:, :size] @ w if needed[3] else None,
        *others,
    )


class Recurrence(Function):
    @staticmethod
    def forward(
        ctx: Any, cell: Cell, backwards: bool, x: Tensor, w: Tensor, bias: Tensor | None, *state: Tensor
    ) -> Any:
        results, *outputs = recurrence(cell.name, backwards, True, x, w, bias, state)
        ctx.save_for_backward(results, x, w, bias, *state)
        ctx.cell, ctx.backwards = cell, backwards
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, g: Tensor, *finals: Tensor) -> Any:
        (results, *operands), cell, needed = ctx.saved_tensors, ctx.cell, ctx.needs_input_grad[2:]
        if (higher := is_grad_enabled()) or K.keys_in((g, finals)) & K.WRAPPERS:
            with enable_grad():
                operands = [x.view_as(x) if wanted else x for x, wanted in zip(operands, needed, strict=True)]
                outputs = _step_by_step(cell, ctx.backwards, *operands)
            found = iter(grad(outputs, [*itertools.compress(operands, needed)], (g, *finals), create_graph=higher))
            return None, None, *[next(found) if wanted else None for wanted in needed]
        return None, None, *recurrence_backward(cell.name, ctx.backwards, needed, results, operands[1], g, finals)


def over_sequence(cell: Cell, backwards: bool, x: Tensor, w: Tensor, bias: Tensor | None, *state: Tensor) -> Any:
    """The hidden state at each step, then the last state. `x` is the input's part of each step's gates."""
    operands = [y for y in (x, w, bias, *state) if y is not None]
    keys = K.keys_in(operands)
    plain = not keys & (K.WRAPPERS | K.SUBCLASSES) and all(y.dtype is x.dtype for y in operands)
    if not (plain and x.numel() and x.dtype in (dtypes.float32, dtypes.float64)):
        return _step_by_step(cell, backwards, x, w, bias, *state)
    if is_grad_enabled() and any(y.requires_grad for y in operands):
        return Recurrence.apply(cell, backwards, x, w, bias, *state)
    return recurrence(cell.name, backwards, False, x, w, bias, state)[1:]
