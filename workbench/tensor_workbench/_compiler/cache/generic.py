"""One plan for a family of signatures that differ only in their numbers.

The numbers that were seen to vary become unknowns, and planning runs on those. What comes out is turned into code that
takes a signature, checks it against the plan's guards, and makes a copy of the plan with its own numbers filled in.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

from tensor_workbench_kernels import sizes
from tensor_workbench_kernels.expr import Expr, Program
from tensor_workbench_kernels.sizes import Derivation, is_unknown

from ..._base.dtypes import dtype
from ..._core.tensor import Tensor
from ..._dispatch.operator import Operator
from ..source import Kernels, listed

Numbers = tuple[Any, ...]
_MOST_CANDIDATES = 48


class Shared:
    """A part of a plan that is the same for every size, whatever it holds."""

    __slots__ = ()


_NEVER_COPIED = (Shared, Kernels, Operator, Program, Expr, dtype, Tensor, Derivation, type)


def _is_number(item: Any) -> bool:
    return type(item) is float or (type(item) is int and item >= sizes.SMALLEST)


def skeleton(signature: Any, numbers: list[Any]) -> Any:
    """What a family shares. The numbers that it leaves out are added to the list."""
    if type(signature) is tuple:
        if len(signature) == 4 and isinstance(signature[2], dtype) and type(signature[0]) is tuple:  # Keys are no size.
            return skeleton(signature[0], numbers), skeleton(signature[1], numbers), signature[2], str(signature[3])
        return tuple([skeleton(item, numbers) for item in signature])
    if _is_number(signature):
        numbers.append(signature)
        return _Gap(type(signature))
    return signature


class _Gap(frozenset[type]):
    def __new__(cls, kind: type) -> _Gap:
        return super().__new__(cls, (kind,))


def filled(outline: Any, signature: Any, numbers: Iterator[Any]) -> Any:
    """The signature with other numbers."""
    if type(outline) is tuple:
        return tuple([filled(*pair, numbers) for pair in zip(outline, signature, strict=True)])
    return next(numbers) if type(outline) is _Gap else signature


def generalised(history: Sequence[Numbers], derivation: Derivation) -> list[Any]:
    """The latest numbers, with unknowns for those that vary. One that always followed from others is computed."""
    known: dict[Numbers, Any] = {}
    free: list[Numbers] = []
    numbers = []
    floats: dict[Numbers, Any] = {}
    for column in zip(*history, strict=True):
        table = known if type(column[-1]) is int else floats
        if len(set(column)) > 1 and column not in table:
            found = _related(column, known, free) if table is known else None
            free += [column] * (found is None and table is known)
            table[column] = derivation.unknown(column[-1]) if found is None else found
        numbers.append(table.get(column, column[-1]))
    return numbers


def _related(column: Numbers, known: dict[Numbers, Any], free: list[Numbers]) -> Any:
    """A known size plus a constant, times one, or times one and an unknown: a length, a stride or a folded batch."""
    candidates = list(known)[:_MOST_CANDIDATES]
    for other, factor in itertools.chain(zip(candidates, itertools.repeat(None)), itertools.product(candidates, free)):
        product = other if factor is None else tuple(map(operator.mul, other, factor))
        scale = column[-1] // product[-1]
        if all(a == scale * b for a, b in zip(column, product, strict=True)):
            return scale * known[other] * (1 if factor is None else known[factor])
        if factor is None and len(set(map(operator.sub, column, other))) == 1:
            return known[other] + (column[-1] - other[-1])
    return None


def match(derivation: Derivation, variable: str, pattern: Any, bound: set[int]) -> None:
    """Add the lines that take the unknowns from a signature, and check the rest of it."""
    if not is_unknown(pattern):
        derivation.require(f"type({variable}) is tuple and len({variable}) == {len(pattern)}")
        fixed = [i for i, item in enumerate(pattern) if not sizes.unknowns_in(item)]
        if fixed:
            take = operator.itemgetter(*fixed)
            taken = f"{derivation.constant(take)}({variable})" if len(fixed) > 1 else f"{variable}[{fixed[0]}]"
            derivation.require(f"{taken} == {derivation.constant(take(pattern))}")
        for i in sorted(set(range(len(pattern))) - set(fixed)):
            item = f"{variable}[{i}]"
            match(derivation, item if is_unknown(pattern[i]) else derivation.assign(item), pattern[i], bound)
    elif id(pattern) in bound or not any(pattern is unknown for unknown in derivation.unknowns):
        derivation.require(f"{variable} == {pattern.text}")
    else:
        bound.add(id(pattern))
        derivation.lines.append((pattern.text, variable))
        kind = type(sizes.sample(pattern)).__name__
        derivation.require(
            f"type({pattern.text}) is {kind}" + f" and {pattern.text} >= {sizes.SMALLEST}" * (kind == "int")
        )


def _closure(function: FunctionType, defaults: Any, cells: tuple[CellType, ...]) -> FunctionType:
    made = FunctionType(function.__code__, function.__globals__, None, defaults, cells)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def _with_attributes(kind: type, items: tuple[Any, ...], names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    made: Any = tuple.__new__(kind, items) if issubclass(kind, tuple) else object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(made, name, value)
    return made


def _attributes(value: Any) -> dict[str, Any]:
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__"]
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


class Copier:
    """Writes the code that makes an object again, with numbers in place of its unknowns. What has none is shared."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation
        self.seen: dict[int, tuple[Any, str]] = {}

    def text(self, value: Any) -> str:
        return self.changing(value) or self.derivation.constant(value)

    def changing(self, value: Any) -> str:
        """A variable for the copy, or nothing if none is needed."""
        if is_unknown(value):
            return value.text
        if type(value) in (int, str, float, type(None)):
            return ""
        if id(value) not in self.seen:
            self.seen[id(value)] = value, ""  # In a cycle an unknown may stay, and then raises when it is used.
            expression = self.expression(value)
            self.seen[id(value)] = value, expression and self.derivation.assign(expression)
        return self.seen[id(value)][1]

    def calling(self, function: Any, *args: Any) -> str:
        changes = any([self.changing(arg) for arg in args])  # noqa: C419
        return f"{self.derivation.constant(function)}({', '.join(map(self.text, args))})" if changes else ""

    def expression(self, value: Any) -> str:
        kind = type(value)
        if kind is tuple:
            return listed(map(self.text, value)) if any([self.changing(item) for item in value]) else ""  # noqa: C419
        if isinstance(value, tuple) and not hasattr(value, "__dict__"):
            return self.calling(tuple.__new__, kind, tuple(value))
        if kind in (list, set, frozenset, dict):
            return self.calling(kind, tuple(value.items() if kind is dict else value))
        if kind is slice:
            return self.calling(slice, value.start, value.stop, value.step)
        if kind is MethodType:
            return self.calling(MethodType, value.__func__, value.__self__)
        if kind is functools.partial:
            if value.keywords:
                return self.calling(
                    lambda f, args, named: kind(f, *args, **named), value.func, value.args, value.keywords
                )
            return self.calling(kind, value.func, *value.args)
        if kind is CellType:
            return "" if value == CellType() else self.calling(CellType, value.cell_contents)
        if kind is FunctionType:
            parts = value.__defaults__, value.__closure__
            return self.calling(MethodType(_closure, value), *parts) if any(parts) else ""
        if kind.__module__.startswith("tensor_workbench") and not isinstance(value, _NEVER_COPIED):
            found = _attributes(value)
            return self.calling(
                _with_attributes,
                kind,
                tuple(value) if isinstance(value, tuple) else (),
                tuple(found),
                tuple(found.values()),
            )
        return ""


def derive(
    make: Callable[[Any, Derivation | None], Any], outline: Any, signature: Any, history: Sequence[Numbers]
) -> Callable[[Any], Any] | None:
    """A function from a signature to its plan, or to None if this plan does not serve it. None if nothing varied."""
    derivation = Derivation()
    pattern = filled(outline, signature, iter(generalised(history, derivation)))
    if not derivation.unknowns:
        return None
    match(derivation, "signature", pattern, set())
    with derivation:
        result = Copier(derivation).text(make(pattern, derivation))
    return derivation.function(["signature"], result, guarded=True)


def evaluator(derivation: Derivation, value: Any) -> tuple[list[int], Callable[..., Any]]:
    """Which unknowns `value` depends on, and a function from their values, if the guards hold, to a copy of it."""
    needed = derivation.needed(text := Copier(derivation).text(value))
    return needed, derivation.function([derivation.unknowns[i].text for i in needed], text, guarded=False)
