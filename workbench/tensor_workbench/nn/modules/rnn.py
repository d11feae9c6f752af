"""Recurrent layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from ... import _ops as ops
from ..._base.errors import ArgumentError, ShapeError
from ..._core.tensor import Tensor
from ..._ops.nn.recurrence import CELLS, over_sequence, step
from .. import functional as F
from .. import init
from .._module import Module
from ..utils.rnn import PackedSequence
from ._bases import empty_parameter

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]
__dir__ = __all__.copy

State = tuple[Tensor, ...]


class _Recurrence(Module):
    _gates: ClassVar[int] = 1
    _states: ClassVar[int] = 1
    nonlinearity = "tanh"

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if hidden_size < 1:
            raise ArgumentError(f"hidden_size must be positive, got {hidden_size}")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    @property
    def mode(self) -> str:
        return {4: "LSTM", 3: "GRU"}.get(self._gates, f"RNN_{self.nonlinearity.upper()}")

    def _choose(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ArgumentError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
        self.nonlinearity = nonlinearity

    def _add_weights(self, suffix: str, inputs: int, outputs: int, device: Any, dtype: Any) -> None:
        rows = self._gates * self.hidden_size
        shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, outputs), "bias_ih": (rows,), "bias_hh": (rows,)}
        for name, shape in shapes.items():
            self.register_parameter(name + suffix, empty_parameter(shape, device, dtype, self.bias or "weight" in name))

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _initial(self, input: Tensor, hx: Any, shapes: list[tuple[int, ...]]) -> State:
        """The checked state, which is zero if none is given."""
        name = type(self).__name__
        if input.shape[-1] != self.input_size:
            raise ShapeError(f"{name} takes {self.input_size} features, got shape {list(input.shape)}")
        if hx is None:
            return tuple(ops.zeros(shape, dtype=input.dtype, device=input.device) for shape in shapes)
        state = (hx,) if isinstance(hx, Tensor) else tuple(hx)
        if (given := [tuple(part.shape) for part in state]) != shapes:
            raise ShapeError(f"{name} needs a hidden state of shapes {shapes} for this input, got {given}")
        return state


class _Lstm(_Recurrence):
    _gates, _states = 4, 2


class _Gru(_Recurrence):
    _gates = 3


class RNNCellBase(_Recurrence):
    """One step of a recurrence."""

    _shown = ("input_size", "hidden_size", "bias")

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, hidden_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ShapeError(f"{type(self).__name__} takes 1 or 2 dimensions, got shape {list(input.shape)}")
        state = self._initial(input, hx, [(*input.shape[:-1], self.hidden_size)] * self._states)
        from_input = F.linear(input, self.weight_ih, self.bias_ih)
        state = step(CELLS[self.mode], from_input, F.linear(state[0], self.weight_hh, self.bias_hh), state)
        return state if self._states > 1 else state[0]


class RNNBase(_Recurrence):
    """A stack of recurrences over a sequence. A call returns the top layer's outputs, and every layer's last state."""

    _shown = ("input_size", "hidden_size", "num_layers", "batch_first", "dropout", "bidirectional")

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True, batch_first: bool = False,
        dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias)
        if num_layers < 1 or not 0 <= dropout <= 1:
            raise ArgumentError(f"num_layers must be positive and dropout from 0 to 1, got {num_layers} and {dropout}")
        if not 0 <= proj_size < (hidden_size if self._states > 1 else 1):
            raise ArgumentError(f"proj_size is for an LSTM, and must be below its hidden_size, got {proj_size}")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        width = proj_size or hidden_size
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, width * (1 + bidirectional) if layer else input_size, width, device, dtype)
                projection = empty_parameter((proj_size, hidden_size), device, dtype, proj_size > 0)
                self.register_parameter("weight_hr" + suffix, projection)
        self.reset_parameters()

    @property
    def _all_weights(self) -> list[list[str]]:
        names = [name for name, parameter in self._parameters.items() if parameter is not None]
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[name for name in names if name.endswith(suffix)] for suffix in suffixes]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer in each direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def flatten_parameters(self) -> None:
        """A hint for cuDNN, with nothing to do here."""

    def _scan(self, suffix: str, rows: Tensor, sizes: list[int], state: State) -> tuple[Tensor, State]:
        """One layer in one direction. `rows` holds `sizes[t]` rows for step `t`: the sequences still running then."""
        w_ih, w_hh = getattr(self, "weight_ih" + suffix), getattr(self, "weight_hh" + suffix)
        b_ih, b_hh, w_hr = (getattr(self, name + suffix, None) for name in ("bias_ih", "bias_hh", "weight_hr"))
        order = -1 if suffix.endswith("reverse") else 1
        outputs, gates = [], F.linear(rows, w_ih, b_ih)
        if w_hr is None and sizes[0] == sizes[-1]:
            steps = gates.view(len(sizes), sizes[0], gates.shape[-1])
            output, *last = over_sequence(CELLS[self.mode], order < 0, steps, w_hh, b_hh, *state)
            return output.flatten(0, 1), tuple(last)
        for from_input in gates.split(sizes)[::order]:
            running = from_input.shape[0]
            live = state if running == sizes[0] else tuple(part[:running] for part in state)
            live = step(CELLS[self.mode], from_input, F.linear(live[0], w_hh, b_hh), live)
            if w_hr is not None:
                live = (F.linear(live[0], w_hr), live[1])
            outputs.append(live[0])
            if running < sizes[0]:
                live = tuple(ops.cat([new, old[running:]]) for new, old in zip(live, state, strict=True))
            state = live
        return ops.cat(outputs[::order]), state

    def _stack(self, rows: Tensor, sizes: list[int], state: State) -> tuple[Tensor, State]:
        initial, finals = zip(*(part.unbind() for part in state), strict=True), []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                rows = F.dropout(rows, self.dropout, self.training)
            scans = [self._scan(suffix, rows, sizes, next(initial)) for suffix in self._suffixes(layer)]
            rows = ops.cat([output for output, _ in scans], -1) if self.bidirectional else scans[0][0]
            finals += [final for _, final in scans]
        return rows, tuple(ops.stack(parts) for parts in zip(*finals, strict=True))

    def _state_shapes(self, *batch: int) -> list[tuple[int, ...]]:
        widths = (self.proj_size or self.hidden_size, self.hidden_size)[: self._states]
        return [(self.num_layers * (1 + self.bidirectional), *batch, width) for width in widths]

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        output: Any
        if isinstance(input, PackedSequence):
            sizes = input.batch_sizes.tolist()
            state = self._initial(input.data, hx, self._state_shapes(sizes[0]))
            rows, state = self._stack(input.data, sizes, _reordered(state, input.sorted_indices))
            output, state = input._replace(data=rows), _reordered(state, input.unsorted_indices)
        else:
            swap = self.batch_first and input.ndim == 3
            if input.ndim not in (2, 3) or not input.shape[swap]:
                shape = list(input.shape)
                raise ShapeError(f"{type(self).__name__} takes 2 or 3 dimensions and at least one step, got {shape}")
            steps = input.transpose(0, 1) if swap else input
            length, *batch, _ = steps.shape
            state = self._initial(input, hx, self._state_shapes(*batch))
            state = state if batch else tuple(part.unsqueeze(1) for part in state)
            rows, state = self._stack(steps.reshape(-1, self.input_size), [math.prod(batch)] * length, state)
            output = rows.view(length, *batch, rows.shape[-1])
            output = output.transpose(0, 1) if swap else output
            state = state if batch else tuple(part.squeeze(1) for part in state)
        return output, state if self._states > 1 else state[0]


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else tuple(part.index_select(1, order) for part in state)


class RNN(RNNBase):
    """Elman recurrences: `h = tanh(W x + U h + b)`, or the same with ReLU."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh", bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )
        self._choose(nonlinearity)


class LSTM(_Lstm, RNNBase):
    """Long short-term memory layers, whose state is a pair `(hidden, cell)`."""


class GRU(_Gru, RNNBase):
    """Gated recurrent unit layers."""


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self._choose(nonlinearity)


class LSTMCell(_Lstm, RNNCellBase):
    """One step of an `LSTM`."""


class GRUCell(_Gru, RNNCellBase):
    """One step of a `GRU`."""
