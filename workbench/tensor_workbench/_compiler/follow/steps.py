"""What one operator will give, known from its signature alone, so that it can hand back tensors before it has run."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tensor_workbench_kernels.sizes import Derivation

from ..._core.tensor import Tensor, storage_of
from ..._dispatch import keys as K
from ..._dispatch.operator import Operator
from ..cache.signatures import Form, Unplannable, form_of, is_form, takes_one
from ..eager.listing import Listing
from ..eager.operators import traced

TENSOR: Any = ((),)  # Stands where a signature has a form.


class Result(NamedTuple):
    form: Form
    own: bool  # Whether the operator made its memory, so that it is neither a leaf nor a view of one.


class Step(NamedTuple):
    """Tensors are numbered in the order in which they appear among the arguments."""

    call: tuple[Any, ...]  # The operator and its signature, without the forms.
    only: Result | None  # For the commonest kind: one new tensor, no write, and no tensor inside a list.
    results: Any  # A `Result`, the number of an argument, None, or a sequence of those.
    written: tuple[int, ...]
    owned: tuple[int, ...]  # Those that must be `own` results of earlier steps.
    is_noted: bool  # Not if it only hands back an argument.


def _blank(item: Any) -> Any:
    return item if type(item) is not tuple else TENSOR if is_form(item) else tuple(map(_blank, item))


def step(op: Operator, signature: Any, derivation: Derivation | None) -> Step | bool:
    """True if it must run at once, so that its error would be raised at its own line."""
    inputs, result = traced(op, signature, listing := Listing())
    if listing.can_fail:
        return True
    numbers = {id(each.tensor): i for i, each in enumerate(inputs)}
    made: set[int] = set()

    def described(value: Any) -> Any:
        if value is None or id(value) in numbers:
            return numbers.get(id(value))
        if type(value) is not Tensor:
            if not isinstance(value, tuple | list) or value is not result:
                raise Unplannable("an operator gives more than tensors")
            return getattr(type(value), "_make", type(value)), *map(described, value)
        if id(value) in made or storage_of(value).copies or (value._keys & K.AUTOGRAD and value._edge is None):
            raise Unplannable("an operator gives a leaf, a linked copy or one tensor twice")
        made.add(id(value))
        shape, strides, dtype, keys = form_of(value)
        return Result(
            (shape, strides, dtype, keys & ~K.RECORD), value._data.root.name[0] == "v" and not value._cut_from_graph
        )

    results = described(result)
    written = tuple(i for i, each in enumerate(inputs) if each.writes)
    owned = tuple(i for i, (_, x, edge, _) in enumerate(inputs) if x.asked or x._edge is not edge)  # type: ignore[attr-defined]
    direct = all(each.text[1:].isdigit() and takes_one(op.schema.parameters[int(each.text[1:])]) for each in inputs)
    only = results if type(results) is Result and direct and not (written or owned or listing.draws) else None
    return Step(
        (op, *_blank(signature)), only, results, written + (-1,) * listing.draws, owned, bool(made or listing.written)
    )


class Pending:
    """The `_data` of a tensor that is not computed yet. It answers what an array would of its layout."""

    __slots__ = ("name", "result", "segment")
    name: str
    result: Result
    segment: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.result[0][0]

    @property
    def strides(self) -> tuple[int, ...]:
        return self.result[0][1]

    @property
    def dtype(self) -> Any:
        return self.result[0][2]._numpy

    @property
    def ndim(self) -> int:
        return len(self.result[0][0])

    @property
    def size(self) -> int:
        return math.prod(self.result[0][0])
