"""Primitives given by an expression, from which every backend and the compiler generate their kernels.

The expression is a function of `Expr` operands. Its keyword-only parameters are static: each value gets a program of
its own. Where no derivative is given, gradients go through the expression's parts, which are primitives too.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels import numpy_target
from tensor_workbench_kernels.layout import Layout, memory_order

from .._base import dtypes
from .._base.errors import DTypeError
from .._core import layout
from .._core.layout import Ints
from .._core.primitive import Primitive
from .._core.tensor import Tensor
from .._dispatch.operator import operators
from . import batching

Call = Callable[..., Any]
# The parameters that follow the operands, by family. They shape the launch, not the program.
POINTWISE, ROWS, REDUCTION, FACTORY = (), ("axes",), ("axes", "keepdim"), ("shape", "device")


class Plan(NamedTuple):
    """How one call runs: the program, its iteration shape and row axes, and each result's shape and dtype."""

    program: E.Program
    shape: Ints
    axes: Ints
    results: tuple[tuple[Ints, dtypes.dtype], ...]


@functools.lru_cache(maxsize=4096)
def result_layouts(plan: Plan, operands: tuple[Layout | None, ...]) -> tuple[Layout, ...]:
    """Full-size results follow the operands' order in memory, unless a row is one axis or the last few."""
    _, shape, axes, results = plan
    layout.require_possible(shape)
    follows = not axes or (len(axes) > 1 and axes[0] != -len(axes))
    order = memory_order([x for x in operands if x], shape) if follows else None
    return tuple([Layout.dense(size, dtype._numpy, order if size == shape else None) for size, dtype in results])


class Formula(Primitive):
    def __init__(self, name: str, expression: Call, family: tuple[str, ...]) -> None:
        code = expression.__code__
        self.expression, self.family, self.arity = expression, family, code.co_argcount
        self.static = code.co_varnames[self.arity : self.arity + code.co_kwonlyargcount]
        roles = dict.fromkeys(code.co_varnames[: self.arity], "Operand") | dict.fromkeys(self.static + family, "Any")
        if "device" in roles:
            roles["device"] = "Device"
        parameters = [Parameter(n, Parameter.POSITIONAL_OR_KEYWORD, annotation=role) for n, role in roles.items()]
        super().__init__(name, self._infer, inspect.Signature(parameters))
        self.batch = batching.broadcasting(self.call)
        self._program = functools.cache(self._build)
        self._plan = functools.lru_cache(maxsize=512)(self._make_plan)
        if name not in numpy_target.FUNCTIONS and family != FACTORY:
            self.decomposition = self._decompose

    def plan(self, args: tuple[Any, ...]) -> Plan:
        n = self.arity
        return self._plan(
            tuple([(x._data.shape, x.dtype) if isinstance(x, Tensor) else None for x in args[:n]]), args[n:]
        )

    def signature(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments, with a layout for each tensor and None for each number."""
        return *[Layout.of(x._data) if isinstance(x, Tensor) else None for x in args[: self.arity]], *args[self.arity :]

    def plan_for(self, signature: Sequence[Any]) -> Plan:
        operands = tuple([x and (x.shape, dtypes.BY_NUMPY[x.dtype]) for x in signature[: self.arity]])
        return self._plan(operands, tuple(signature[self.arity :]))

    def layouts(self, *signature: Any) -> tuple[Layout, ...]:
        return result_layouts(self.plan_for(signature), signature[: self.arity])

    def _infer(self, *args: Any) -> Any:
        results = self.plan(args).results
        return results[0] if len(results) == 1 else list(results)

    def _make_plan(self, operands: tuple[Any, ...], rest: tuple[Any, ...]) -> Plan:
        static = rest[: len(self.static)]
        launch = dict(zip(self.family, rest[len(self.static) :], strict=True))
        tensors = [operand for operand in operands if operand]
        # Python numbers take the dtype of the first tensor that is not a mask.
        known = [dtype for _, dtype in tensors] or [value for value in static if isinstance(value, dtypes.dtype)]
        main = next((dtype for dtype in known if dtype is not dtypes.bool), dtypes.bool)
        kinds = tuple(operand[1] if operand else dtypes.for_computing(main) for operand in operands)
        numbers = frozenset(i for i, operand in enumerate(operands) if not operand and self.family == REDUCTION)
        program = self._program(kinds, main, static, numbers)
        shape = layout.broadcast(launch.get("shape", ()), *[shape for shape, _ in tensors])
        axes, kept = launch.get("axes", ()), launch.get("keepdim", True)
        row = tuple(1 if i in axes else n for i, n in enumerate(shape, -len(shape)) if kept or i not in axes)
        results = zip(program.outputs, program.per_row, strict=True)
        return Plan(program, shape, axes, tuple((row if r else shape, dtypes.BY_NUMPY[e.dtype]) for e, r in results))

    def _build(
        self, kinds: tuple[dtypes.dtype, ...], main: dtypes.dtype, static: tuple[Any, ...], numbers: frozenset[int]
    ) -> E.Program:
        operands = [E.operand(i, kind._numpy).to(dtypes.for_computing(kind)._numpy) for i, kind in enumerate(kinds)]
        values = [value._numpy if isinstance(value, dtypes.dtype) else value for value in static]
        result = self.expression(*operands, **dict(zip(self.static, values, strict=True)))
        outputs = result if isinstance(result, tuple) else (result,)
        if "dtype" not in self.static and main.is_floating_point:
            wide = dtypes.for_computing(main)._numpy
            outputs = tuple(e.to(main._numpy) if e.dtype == wide else e for e in outputs)
        program = E.Program(self.name.removeprefix("prim."), tuple(kind._numpy for kind in kinds), outputs, numbers)
        for node in program.nodes:
            mixed = {arg.dtype.name for arg in node.args[node.op == "where" :]}
            if len(mixed) > 1:
                raise DTypeError(f"the operands have dtypes {' and '.join(sorted(mixed))}; convert them with .to()")
        return program

    def _decompose(self, *args: Any) -> Any:
        plan = self.plan(args)
        like = next(x for x in args if isinstance(x, Tensor))
        values: dict[E.Expr, Any] = {}
        for node in plan.program.nodes:
            values[node] = _evaluate(node, [values[arg] for arg in node.args], args, plan, like)
        outputs = [
            values[node].reshape(shape) if per_row else values[node].expand(shape).contiguous()
            for node, per_row, (shape, _) in zip(plan.program.outputs, plan.program.per_row, plan.results, strict=True)
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _evaluate(node: E.Expr, inputs: list[Any], args: tuple[Any, ...], plan: Plan, like: Tensor) -> Any:
    """One node of an expression, as a call of the primitive of the same name."""
    if node.op in ("operand", "constant"):
        return args[node.value] if node.op == "operand" else node.value
    if not any(isinstance(x, Tensor) for x in inputs[node.op == "where" :]):
        inputs[-1] = like.new_full((), inputs[-1], dtype=dtypes.BY_NUMPY[node.args[-1].dtype])
    call = operators[f"prim.{node.op}"].call
    if node.op in E.REDUCTIONS:
        return call(inputs[0].expand(plan.shape), plan.axes, True)
    return call(inputs[0], dtypes.BY_NUMPY[node.dtype]) if node.op == "cast" else call(*inputs)


def formula(name: str, expression: Call, family: tuple[str, ...] = POINTWISE, **partials: Call) -> Call:
    """Declare a primitive by its expression. A pointwise or reducing one gets forward mode from its partials."""
    primitive = Formula(name, expression, family)
    primitive.differentiate(**partials)

    def pointwise_jvp(tangents: tuple[Any, ...], out: Tensor, *args: Any) -> Any:
        terms = [rule(tangents[i], args, out) for i, rule in primitive.partials.items() if tangents[i] is not None]
        return functools.reduce(Tensor.add, terms) if terms else None

    def reduction_jvp(tangents: tuple[Any, ...], out: Tensor, *args: Any) -> Tensor:
        weights = primitive.partials[0](out.new_ones(out.shape), args, out)
        return operators["prim.sum"].call(tangents[0] * weights, *args[-len(REDUCTION) :])

    if partials and family in (POINTWISE, REDUCTION):
        primitive.jvp = pointwise_jvp if family == POINTWISE else reduction_jvp
    return primitive.call


def unary(name: str, derivative: Call | None = None) -> Call:
    """A scalar function that the expression language has. `derivative` is `lambda g, x` or `lambda g, out`."""
    return formula(name, lambda x: E.call(name, x), POINTWISE, **({"x": derivative} if derivative else {}))


def binary(name: str, **partials: Call) -> Call:
    return formula(name, lambda x, y: E.call(name, x, y), POINTWISE, **partials)
