"""`update` for a formula of many arguments that runs again and again, as an optimizer's does."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, cast

from tensor_workbench_kernels import memory
from tensor_workbench_kernels.numpy_target import quietly

from .._autograd.write import _note_if_data, update
from .._backends import jit
from .._backends.registrar import Step, remember
from .._base import events, kinds
from .._base.events import recorders
from .._core.tensor import Tensor, count_write
from .._dispatch import local
from .._dispatch.keys import CPU
from .._primitives.formula import Formula
from .._primitives.linear import primitive_of

_steps: dict[Any, Step] = {}


class Updates:
    """Calls of a formula that differ only in their tensors.

    `shared` holds the arguments, with `...` for each tensor. The first call with some layouts goes through `update`,
    which checks them. While nothing watches or wraps the operators, later ones go straight to its kernel.
    """

    def __init__(self, formula: Callable[..., Any], shared: tuple[Any, ...]) -> None:
        self.formula, self.args, state = formula, list(shared), local.get()
        self.places = [place for place, arg in enumerate(shared) if arg is ...]
        self.arity = cast(Formula, primitive_of(formula)).arity
        self.recorder = events.current() if recorders else None
        is_watched = self.recorder is not None and not self.recorder.sees_plans
        is_plain = not (is_watched or state.added & state.allowed or any(isinstance(arg, Tensor) for arg in shared))
        self.allowed = state.allowed if is_plain else 0
        self.key: tuple[Any, ...] = (formula, shared[self.arity :], tuple(self.places), jit.threshold)
        self.operands: dict[Step, list[Any]] = {}  # The numbers, converted for each kernel.

    def run(self, targets: tuple[Tensor, ...], *tensors: Tensor) -> None:
        """Each target is one of `tensors`."""
        keys, key, arrays, owners = 0, self.key, [], set()
        for x in tensors:
            keys |= x._keys
        if keys & self.allowed == CPU:
            for x in tensors:
                arrays.append(data := x._data)
                key += data.shape, data.strides, x.dtype
                if data.base is not None:
                    data = memory.owner(data) if data.flags.writeable else None
                if data is not None and not (x._storage and x._storage.copies):
                    owners.add(id(data))
        is_apart = len(owners) == len(tensors)
        if not is_apart or (step := _steps.get(key)) is None:
            return self._checked(targets, tensors, key if is_apart else None)
        operands = self.operands.get(step) or self._operands_for(step)
        for place, data in zip(self.places, arrays, strict=True):
            operands[place] = data
        for x in targets:
            count_write(x)
        start = self.recorder and perf_counter_ns()
        quietly().run(step.evaluate, *operands, *[x._data for x in targets])
        if self.recorder and start:
            name = step.op.name.removeprefix("prim.")
            self.recorder.note(kinds.KERNEL, name, Step.describe, step, start, self.recorder.innermost())
        for x in targets:
            _note_if_data(x)

    def _checked(self, targets: tuple[Tensor, ...], tensors: tuple[Tensor, ...], key: Any) -> None:
        args = self.args.copy()
        for place, x in zip(self.places, tensors, strict=True):
            args[place] = x
        update(self.formula, targets, *args)
        op: Any = primitive_of(self.formula)
        if key and op.plan(tuple(args)).results == tuple((x._data.shape, x.dtype) for x in targets):
            remember(_steps, key, Step(op, CPU, tuple(args), targets))

    def _operands_for(self, step: Step) -> list[Any]:
        operands = self.operands[step] = self.args[: self.arity]
        for place, convert in step.numbers:
            operands[place] = quietly().run(convert, operands[place])
        return operands
