"""Generated functions. Constants are bound to them, not written in their text, so that all sizes share code."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from tensor_workbench_kernels.backend import Launch
from tensor_workbench_kernels.cpu import chain
from tensor_workbench_kernels.numpy_target import quietly
from tensor_workbench_kernels.sizes import is_unknown

from .._base import events, kinds
from .._base.errors import WorkbenchError
from .._base.events import recorders
from .._base.location import user_site
from .._core import tensor as core
from .._core.node import Node

MISS: Any = object()  # What a generated function returns if its plan does not apply. It has then changed nothing.
_HELPERS: dict[str, Any] = {
    f.__name__: f
    for f in (core.Tensor, core.Storage, core.link_view, core.count_write, Node, user_site, WorkbenchError)
}
_HELPERS |= {"new": object.__new__, "ndarray": np.ndarray, "quietly": quietly, "MISS": MISS, "recorders": recorders}


@functools.lru_cache(maxsize=2048)
def _function(text: str) -> FunctionType:
    exec(compile(text, "<tensor_workbench plan>", "exec"), scope := dict(_HELPERS))
    return scope.pop("run")


class Kernel(NamedTuple):
    place: int  # Among its function's constants. The kernels of a chain have the same.
    name: str
    operators: list[str]
    launch: Launch
    bytes: int  # 0, like `flops`, where it depends on sizes that are not known yet.
    flops: int

    def observed(self, run: Callable[..., Any], *args: Any) -> Any:
        if (recorder := events.current()) is None:
            return run(*args)
        span = recorder.begin(kinds.KERNEL, self.name, (Kernel.describe, self, sum([x.nbytes for x in args])))
        try:
            return run(*args)
        finally:
            recorder.end(span)

    def describe_in(self, chained: Any, number: int) -> kinds.Kernel:
        return self.describe(0 if self.bytes else chain.bytes_given(chained, number))

    def describe(self, given: int) -> kinds.Kernel:
        engine = "blas" if self.name == "matmul" and self.launch.engine == "numpy" else self.launch.engine
        work: kinds.Kernel = {"bytes": self.bytes or given, "flops": self.flops or None}
        return {"engine": engine, "source": self.launch.source, "operators": self.operators, **work}


class Kernels(list[Kernel]):
    """The first constant of every generated function."""


def described(function: Any) -> kinds.Kernel:
    """The kernels of a generated function as one, which is how a profile shows an operator's plan."""
    kernels, (moved, flops), *_ = function.__self__
    return {
        "engine": "plan" if kernels else "view",
        "operators": [name for kernel in kernels for name in kernel.operators],
        "bytes": moved or sum(kernel.bytes for kernel in kernels),
        "flops": flops or sum(kernel.flops for kernel in kernels) or None,
    }


def _observed_chain(kernels: list[Kernel], chained: Any, *args: Any) -> None:
    if (recorder := events.current()) is None:
        return chained(*args)
    coming, spans = enumerate(kernels), list[Any]()

    def end() -> None:
        if spans:
            recorder.end(spans.pop())

    def begin() -> None:
        end()
        number, kernel = next(coming)
        spans.append(recorder.begin(kinds.KERNEL, kernel.name, (Kernel.describe_in, kernel, chained, number)))

    try:
        chain.announcing(chained, begin)(*args)
    finally:
        end()


def observed(function: Any) -> Callable[..., Any]:
    """A generated function, with an event for each kernel that does not report itself."""
    constants = list(function.__self__)
    for place, sharing in itertools.groupby(constants[0], operator.attrgetter("place")):
        first, *others = sharing
        if others:
            constants[place] = functools.partial(_observed_chain, [first, *others], constants[place])
        elif first.launch.engine:
            constants[place] = MethodType(first.observed, constants[place])
    return MethodType(function.__func__, tuple(constants))


class Source:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.values: list[Any] = []
        self._names: dict[int, str] = {}
        self.kernels = Kernels()
        self.work = [0, 0]  # The bytes and operations of an operator's plan, for the sizes that it is bound to.
        self.constant(self.kernels)
        self.constant(self.work)

    def constant(self, value: Any) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self.values)}"
            self.values.append(value)
        return self._names[id(value)]

    def kernel(self, run: Any, name: str, operators: list[str], launch: Launch, moved: int, flops: int) -> str:
        """A constant that is a kernel: one of a launch's functions."""
        return self.running(run, [(name, operators, launch, moved, flops)])

    def running(self, run: Any, kernels: Iterable[tuple[str, list[str], Launch, int, int]]) -> str:
        """A constant that runs these kernels."""
        for name, operators, launch, *amounts in kernels:
            work = [0 if is_unknown(amount) else amount or 0 for amount in amounts]
            self.kernels.append(Kernel(len(self.values), name, operators, launch, work[0], work[1]))
        self._names[-len(self.values)] = f"c{len(self.values)}"  # Not shared, since two kernels may be one ufunc.
        self.values.append(run)
        return f"c{len(self.values) - 1}"

    def function(self, parameters: Iterable[str]) -> Callable[..., Any]:
        """A method whose `__self__` is the tuple of its constants."""
        unpacking = f"[{', '.join(self._names.values())}] = constants"
        text = "\n    ".join([f"def run({', '.join(['constants', *parameters])}):", unpacking, *self.lines])
        return MethodType(_function(text), tuple(self.values))


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def listed(items: Iterable[str]) -> str:
    """The text of a tuple."""
    return f"({''.join(f'{item}, ' for item in items)})"
