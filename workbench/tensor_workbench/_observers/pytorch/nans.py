"""Shows PyTorch's values to the NaN hunt. A finite sum clears a result, so that NumPy sees only suspects."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..._base import kinds
from ..._base.events import Span
from ..nans import advice
from ..nans.births import SELECTS
from ..nans.hunt import Hunt
from ..nans.values import Step, Value

_NUMPY_HAS = (torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128)
_SUMS_ITSELF = frozenset({torch.float32, torch.float64, torch.bfloat16})
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_NUMBERS = ("number", "Tensor", "Scalar", "float")
_WRITE_NOTHING = ("resize", "set", "unsafe_view", "squeeze", "unsqueeze", "t", "transpose", "as_strided", "detach")
_SPOKEN = {"self": "input", "tensor1": "the numerator", "tensor2": "the divisor"}
_storage = torch._C._storage_id


class _Operator(NamedTuple):
    name: str
    writes: list[tuple[int, str]]  # The arguments that it changes, by position and name.
    parameters: list[str | None]  # The names of those that hold values.
    is_usual: bool  # It takes no list, reads its tensors' values, and changes at most its result.


@cache
def _plain(name: str) -> str:
    name = name.rpartition("::")[2].removeprefix("_foreach").strip("_")
    return name.removeprefix("native_").removesuffix("_forward").removeprefix("safe_")


def _called(node: Span) -> str:
    """The operator that a backward node is the derivative of."""
    forward = node.expanded()["forward"]
    return _plain(forward.name) if forward else node.name.partition("Backward")[0].lower()


def _describe(func: Any) -> _Operator | None:
    schema, name = func._schema, _plain(func._schema.name)
    if func.is_view or "empty" in name or name in _WRITE_NOTHING:
        return None
    is_norm = name.endswith("batch_norm")  # Its schema does not own up to the statistics that it updates.
    writes = [
        (i, argument.name)
        for i, argument in enumerate(schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write) or (is_norm and "running" in argument.name)
    ]
    is_blind = name.endswith("_like") or name.startswith("new_")  # It reads only its input's shape.
    spoken = _SPOKEN if name == "addcdiv" else {"self": "input"}
    parameters = [
        spoken.get(argument.name, argument.name)
        if any(kind in str(argument.type) for kind in _NUMBERS) and not (is_blind and argument.name == "self")
        else None
        for argument in schema.arguments
    ]
    takes_lists = any(
        word in str(argument.type) for argument in schema.arguments for word in ("List[Tensor", "List[Opt")
    )
    return _Operator(name, writes, parameters, not (is_blind or takes_lists or any(i for i, _ in writes)))


@contextmanager
def _unobserved() -> Iterator[None]:
    with _disable_current_modes(), torch._C._DisableFuncTorch(), torch._C.DisableTorchFunction():
        yield


def _array(x: Any) -> np.ndarray:
    # Through DLPack, since `.numpy()` would forbid resizing the memory for good.
    with _unobserved():
        dtype = x.dtype if x.dtype in _NUMPY_HAS else torch.complex64 if x.is_complex() else torch.float32
        return np.from_dlpack(x.detach().resolve_conj().resolve_neg().to("cpu", dtype))


class Checker:
    def __init__(self, hunt: Hunt) -> None:
        self.hunt = hunt
        self.known: dict[int, _Operator | None] = {}
        hunt.readers.append(self.values)

    def dense(self, given: Any, found: list[Any]) -> list[Any]:
        """Add the ordinary floating-point tensors that hold the numbers of a value."""
        kind = type(given)
        if kind in _PLAIN and given.layout is torch.strided and not given.is_nested:
            dtype = given.dtype
            is_inexact = dtype.is_floating_point or dtype.is_complex
            if is_inexact and torch._C._has_storage(given) and not (given.is_meta or given._is_zerotensor()):
                found.append(given)
        elif kind is list or kind is tuple or isinstance(given, tuple):
            for item in given:
                self.dense(item, found)
        elif isinstance(given, torch.Tensor):
            self.dense(self._insides(given), found)
        return found

    def _insides(self, x: Any) -> list[Any]:
        with _unobserved():
            if hasattr(x, "__tensor_flatten__"):
                return [part for name in x.__tensor_flatten__()[0] if (part := getattr(x, name)).numel()]
            if isinstance(x, torch.nn.parameter.UninitializedTensorMixin | torch._subclasses.FakeTensor):
                return []
            if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                inner = [value for value in vars(x).values() if isinstance(value, torch.Tensor)]
                if not inner and x.is_floating_point():
                    self.hunt.unseen.add(type(x).__name__)
                return inner
            x = x.detach()
            if x.layout is torch.sparse_coo:
                return [x._values()]
            if x.is_mkldnn:
                return [x.to_dense()]
            return [x.values() if x.is_nested or x.layout is not torch.strided else x.as_subclass(torch.Tensor)]

    def values(self, name: str, given: Any) -> Iterator[Value]:
        if isinstance(given, float | int) and not isinstance(given, bool):
            yield Value.number(name, given)
        found = self.dense(given, [])
        for i, x in enumerate(found):
            label = f"{name}[{i}]" if found[1:] else name
            yield Value(label, _storage(x), partial(_array, x), str(x.dtype).removeprefix("torch."), x.untyped_storage)

    def operator(self, span: Span, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        try:
            op = self.known[id(func)]
        except KeyError:
            op = self.known[id(func)] = _describe(func)
        if op is None:
            return
        parent, hunt = span.parent, self.hunt
        node = parent if parent is not None and parent.kind == "backward" else None
        if (node is not None or (span.layer is not None and span.layer.recomputed)) != hunt.in_pass:
            hunt.cross()
        if not (op.is_usual and self._is_plainly_quiet(op, node, args, result)):
            self._look_closely(op, span, node, func, args, kwargs, result)

    def _is_plainly_quiet(self, op: _Operator, node: Span | None, args: tuple[Any, ...], result: Any) -> bool:
        """The usual case, in as few calls of PyTorch as will do."""
        if type(result) not in _PLAIN or result.dtype not in _SUMS_ITSELF or not result.ndim:
            return False
        if result.is_meta or result._is_zerotensor():  # There is no memory to read.
            return False
        hunt = self.hunt
        try:
            if not math.isfinite(result.sum().item()):
                return False
            if not (hunt.carriers or hunt.gradients):
                return True
            if node is not None and _called(node) in SELECTS:
                return False
            inputs = [_storage(arg) for arg in args if isinstance(arg, torch.Tensor)]
            return hunt.is_quiet(inputs, (_storage(result),))
        except RuntimeError:  # It is sparse or nested.
            return False

    def _look_closely(
        self, op: _Operator, span: Span, node: Span | None, func: Any, args: Any, kwargs: dict[str, Any], result: Any
    ) -> None:
        hunt, outputs = self.hunt, self.dense(result, [])
        returned = len(outputs)
        for position, name in op.writes:
            written = args[position] if position < len(args) else kwargs.get(name)
            if written is not result:
                self.dense(written, outputs)
        if not outputs:
            return
        total = 0.0
        for x in outputs:
            total += (x if x.dtype in _SUMS_ITSELF else x.abs().float() if x.is_complex() else x.float()).sum().item()
        if op.name == "ones_like":
            hunt.seed = _storage(outputs[0])
        elif not outputs[0].ndim and torch.is_grad_enabled():
            hunt.scalar = total if returned == 1 else outputs[0].item()
        is_finite = math.isfinite(total)
        if is_finite and not (hunt.carriers or hunt.gradients):
            return
        name = op.name if node is None else _called(node)
        if is_finite and not (node is not None and name in SELECTS):
            given = [arg for arg, parameter in zip(args, op.parameters, strict=False) if parameter]
            if hunt.is_quiet([*map(_storage, self.dense(given, []))], [*map(_storage, outputs)]):
                return
        names = dict(zip((argument.name for argument in func._schema.arguments), op.parameters, strict=True))
        named = [
            *zip(op.parameters, args, strict=False),
            *((names[key], x) for key, x in kwargs.items() if key != "out"),
        ]
        step = Step(name, op.name, span, node is not None, torch.is_grad_enabled())
        if "_foreach_" in span.name and len(outputs) == len(args[0]) and not op.name.startswith("amp"):
            for i, x in enumerate(outputs):  # The tensors of its lists have nothing to do with each other.
                own = [(parameter, arg[i] if type(arg) is list else arg) for parameter, arg in named]
                hunt.observe(step, self._inputs(own), [*self.values("out", x)])
            return
        inputs = self._inputs(named)
        results = [value for x in outputs[returned:] + outputs[:returned] for value in self.values("out", x)]
        extras = returned - 1 if type(result) is tuple and node is None and returned else 0
        if extras:  # The result comes first, since a bad input spoils it as well as the statistics.
            results.insert(0, results.pop(len(outputs) - returned))
        for value in results if is_finite else ():
            value.is_bad = False
        in_fused_code = node is not None and node.name.startswith("Compiled")
        known = len(hunt.births)
        hunt.observe(step, inputs, results, extras)
        if in_fused_code:
            self._blame_fused_code(list(hunt.births.values())[known:], node)

    def _inputs(self, named: list[tuple[str | None, Any]]) -> list[Value]:
        return [value for parameter, arg in named if parameter for value in self.values(parameter, arg)]

    def _blame_fused_code(self, births: list[Any], call: Any) -> None:
        """What seemed to come from nowhere came from a fused kernel, which a mode does not see."""
        for birth in births:
            if birth.data["given"] and "holder" not in birth.data:
                birth.data |= {"given": False, "explanation": advice.COMPILED, "inputs": [], "index": []}
                birth.step = birth.step._replace(name=call.name, span=call)

    def compiled(self, span: Span[kinds.Call], arguments: dict[str, Any], result: Any) -> None:
        """Fused kernels hide their operators, so a compiled call is blamed as a whole for what they did."""
        hunt = self.hunt
        with _unobserved():
            results = torch.utils._pytree.tree_leaves(result)
            outputs = [v for v in self.values("out", results) if not (v.key in hunt.carriers and v.is_bad)]
            inputs = [value for name, argument in arguments.items() for value in self.values(name, argument)]
            if not any(value.is_bad for value in inputs):
                self._blame_fused_code([b for b in hunt.births.values() if b.step.span.parent is span], span)
            hunt.observe(Step(span.name, "compiled", span, False, torch.is_grad_enabled()), inputs, outputs)
