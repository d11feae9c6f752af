"""Numbers that stand for any size, so that a plan made once serves them all.

Planning code runs on them as it does on integers. Each has a sample value, which decides every branch, and each
decision that might go otherwise becomes a guard. They are not `int`s, so nothing can read one unseen: whatever needs
the true value pins it, by a guard like any other.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
Terms = dict[tuple[int, ...], int]  # A polynomial: the coefficient of each sorted product of atoms.
SMALLEST = 2  # Sizes of 0 and 1 broadcast or vanish, so they are never unknown.
_MOST_LINES = 2_000_000
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}
_ARITHMETIC |= {"//": operator.floordiv, "%": operator.mod}


class Derivation:
    """Straight-line code, from the unknown numbers to all that was computed from them, with its guards in between."""

    def __init__(self) -> None:
        self.lines: list[tuple[str, str]] = []  # A variable and its expression. A guard has no variable.
        self.constants: dict[str, Any] = {}
        self.atoms: list[tuple[str, int, int | None]] = []  # The variable, its sample, and its least value if known.
        self.unknowns: list[Unknown] = []
        self._variables: dict[str, str] = {}
        self._atoms: dict[str, Size] = {}
        self._closed = False
        self.slack = 1  # See `rough`.
        self.pinned_at: tuple[CodeType, int] | None = None  # Where foreign code led to the latest pin.
        self.is_foreign: Callable[[str], bool] | None = None

    def __enter__(self) -> None:
        deriving.append(self)

    def __exit__(self, *exception: object) -> None:
        self._closed = True
        deriving.remove(self)

    @contextlib.contextmanager
    def exposed(self, is_foreign: Callable[[str], bool]) -> Iterator[None]:
        """In this block, code from the files that `is_foreign` names may hold unknowns, and even use them as keys."""
        try:
            self.is_foreign = is_foreign
            yield
        finally:
            self.is_foreign = None

    def unknown(self, sample: float) -> Any:
        name = f"u{len(self.unknowns)}"
        self.unknowns.append(self.atom(name, sample, SMALLEST) if type(sample) is int else Real(self, name, sample))
        return self.unknowns[-1]

    def atom(self, variable: str, sample: int, least: int | None) -> Size:
        if variable not in self._atoms:
            self.atoms.append((variable, sample, least))
            self._atoms[variable] = Size(self, {(len(self.atoms) - 1,): 1}, sample)
        return self._atoms[variable]

    def assign(self, expression: str) -> str:
        if expression not in self._variables:
            self._variables[expression] = name = f"e{len(self.lines)}"
            self.lines.append((name, expression))
        return self._variables[expression]

    def require(self, condition: str, holds: bool = True) -> bool:
        condition = condition if holds else f"not {condition}"
        if condition not in self._variables:
            if self._closed:
                raise RuntimeError("an unknown size was left in a plan")
            if len(self.lines) > _MOST_LINES:
                raise RuntimeError("a loop depends on an unknown size")
            self._variables[condition] = ""
            self.lines.append(("", condition))
        return holds

    def constant(self, value: Any) -> str:
        if value is None or type(value) in (int, bool):
            return f"({value})"
        self.constants[name := f"c{id(value)}"] = value
        return name

    def text(self, value: Any) -> str:
        """An expression for numbers, or nested tuples of them."""
        if is_unknown(value):
            return value.text
        if not isinstance(value, tuple) or not unknowns_in(value):
            return self.constant(value)
        items = self.assign(f"({''.join(f'{self.text(item)}, ' for item in value)})")
        new = self.constant(tuple.__new__)
        return items if type(value) is tuple else self.assign(f"{new}({self.constant(type(value))}, {items})")

    def needed(self, result: str) -> list[int]:
        """The places of the unknowns that an expression depends on."""
        names = set(_NAMES.findall(result))
        for name, text in reversed(self.lines):
            if name in names:
                names.update(_NAMES.findall(text))
        return [i for i, unknown in enumerate(self.unknowns) if unknown.text in names]

    def function(self, parameters: Sequence[str], result: str, guarded: bool) -> Callable[..., Any]:
        """The lines that the result needs. If `guarded`, it returns None where a guard does not hold."""
        expressions, body, done = {name: text for name, text in self.lines if name}, [], set(parameters)

        def compute(text: str) -> None:
            for name in _NAMES.findall(text):
                if name not in done:
                    done.add(name)
                    compute(expressions[name])
                    body.append(f"{name} = {expressions[name]}")

        for guard in [text for name, text in self.lines if not name] * guarded:  # First, so that a miss is quick.
            compute(guard)
            body.append(f"if not ({guard}): return")
        compute(result)
        lines = [" try:", *[f"  {line}" for line in body], f"  return {result}", " except OverflowError: return"]
        source = "\n".join([f"def derive({', '.join(parameters)}):", *lines])
        exec(compile(source, "<tensor_workbench sizes>", "exec"), scope := dict(self.constants))
        return scope.pop("derive")


_NAMES = re.compile(r"\b[eu]\d+\b")


def _by_value(name: str) -> Callable[..., Any]:
    """A method of numbers that unknowns have no form of, or one that is given a number of another class."""

    def method(self: Unknown, *others: Any) -> Any:
        if not (hasattr(self.sampled, name) and all(isinstance(x, int | float | complex) for x in others)):
            return NotImplemented
        return getattr(pinned(self), name)(*map(pinned, others))

    return method


def _comparison(sign: str, negated: bool = False) -> Callable[[Any, Any], Any]:
    name = "__ne__" if negated else f"__{_TESTS[sign].__name__}__"

    def compare(self: Unknown, other: Any) -> Any:
        return self.compare(sign, other) != negated if type(other) in _NUMBERS else _by_value(name)(self, other)

    return compare


def _arithmetic(sign: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def compute(self: Unknown, other: Any) -> Any:
        if type(other) not in _NUMBERS:
            return _by_value(f"__{'r' * reflected}{_ARITHMETIC[sign].__name__}__")(self, other)
        a, b = (other, self) if reflected else (self, other)
        if type(a) in _INTEGERS and type(b) in _INTEGERS:
            if sign in ("+", "-", "*"):
                return _polynomial(self.derivation, _combined(sign, _terms(a), _terms(b)))
            if sign == "**" and type(b) is int and 0 <= b <= 4:
                return math.prod([a] * b)
            if sign in ("//", "%"):
                return _divide(self.derivation, a, b)[sign == "%"]
        value, owner = _ARITHMETIC[sign](sample(a), sample(b)), self.derivation
        if sign in ("/", "//", "%", "**"):  # A guard keeps the derived code from raising.
            operator.gt(a if sign == "**" else b, 0) or bool(a if sign == "**" else b)
        if type(value) is not float:
            return _ARITHMETIC[sign](pinned(a), pinned(b))
        return Real(owner, owner.assign(f"{owner.text(a)} {sign} {owner.text(b)}"), value)

    return compute


def _dunders(names: str) -> list[str]:
    return [f"__{name}__" for name in names.split()]


class Unknown:
    __slots__ = ("_hash", "derivation", "sampled")
    derivation: Derivation
    sampled: Any
    _hash: int
    text: Any

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", True)
    __pow__, __rpow__ = _arithmetic("**"), _arithmetic("**", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("==", True)
    __and__, __rand__, __or__, __ror__, __xor__, __rxor__ = map(_by_value, _dunders("and rand or ror xor rxor"))
    __lshift__, __rlshift__, __rshift__, __rrshift__ = map(_by_value, _dunders("lshift rlshift rshift rrshift"))
    __invert__, __round__, __trunc__, __floor__, __ceil__ = map(_by_value, _dunders("invert round trunc floor ceil"))
    __divmod__, __rdivmod__ = map(_by_value, _dunders("divmod rdivmod"))

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_" or not (hasattr(int, name) or hasattr(float, name)):
            raise AttributeError(name)
        return getattr(pinned(self), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` answers as it would for the number."""
        return type(self.sampled)

    def compare(self, sign: str, other: Any) -> bool:
        owner = self.derivation
        return owner.require(f"{self.text} {sign} {owner.text(other)}", _TESTS[sign](self.sampled, sample(other)))

    def __hash__(self) -> int:
        """Unlike the number's, so that none of our caches of plain numbers ever answers for this one."""
        is_foreign = self.derivation.is_foreign
        return hash(pinned(self)) if is_foreign and is_foreign(sys._getframe(1).f_code.co_filename) else self._hash

    def __bool__(self) -> bool:
        return not self.compare("==", 0)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __int__(self) -> int:
        return int(pinned(self))

    def __float__(self) -> float:
        return float(pinned(self))

    def __repr__(self) -> str:
        return repr(pinned(self))

    def __format__(self, specification: str) -> str:
        return format(pinned(self), specification)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(pinned(self), dtype)


class Real(Unknown):
    """A float, or whatever else a deferred call gave."""

    __slots__ = ("text",)

    def __init__(self, derivation: Derivation, text: str, value: Any) -> None:
        self.derivation, self.text, self.sampled = derivation, text, value
        self._hash = hash((id(derivation), text))

    def __call__(self, *args: Any) -> Any:
        """So that it can stand in a partial or a method."""
        raise RuntimeError("an unknown function was left in a plan")


class Size(Unknown):
    """An integer, as a polynomial: equal sizes are then seen to be equal, and most comparisons need no guard."""

    __slots__ = ("terms",)

    def __init__(self, derivation: Derivation, terms: Terms, value: int) -> None:
        self.derivation, self.terms, self.sampled = derivation, terms, value
        self._hash = hash((id(derivation), frozenset(terms.items())))

    def __index__(self) -> int:
        return pinned(self)

    @property
    def text(self) -> str:
        atoms = self.derivation.atoms
        products = [[str(k)] * (k != 1 or not m) + [atoms[a][0] for a in m] for m, k in sorted(self.terms.items())]
        text = " + ".join("*".join(factors) for factors in products)
        return text if text.isidentifier() else self.derivation.assign(text)

    def compare(self, sign: str, other: Any) -> bool:
        if type(other) not in _INTEGERS:
            return super().compare(sign, other)
        holds, owner = _TESTS[sign](self.sampled, sample(other)), self.derivation
        gap = _primitive(owner, _combined("-", self.terms, _terms(other)))
        low, high = _least(owner, gap), -_least(owner, {m: -k for m, k in gap.items()})
        if low == high or low > 0 or high < 0 or (sign != "==" and _TESTS[sign](low, 0) == _TESTS[sign](high, 0)):
            return holds
        bound = -gap.pop((), 0)
        return owner.require(f"{_polynomial(owner, gap).text} {sign} {bound}", holds)

    def __divmod__(self, other: Any) -> Any:
        return _divide(self.derivation, self, other) if type(other) in _INTEGERS else super().__divmod__(other)

    def __rdivmod__(self, other: Any) -> Any:
        return _divide(self.derivation, other, self) if type(other) in _INTEGERS else super().__rdivmod__(other)


_INTEGERS = frozenset({int, bool, Size})
_NUMBERS = _INTEGERS | {float, Real}


def is_unknown(value: Any) -> bool:
    return type(value) is Size or type(value) is Real


def sample(value: Any) -> Any:
    """The value at hand, with no guard: for what is only shown, or only affects speed."""
    return value.sampled if is_unknown(value) else value


def rough(size: Any) -> Any:
    """A size for a choice that only affects speed. With slack, the choice stands for sizes up to that factor away.

    Otherwise each threshold in each kernel would divide the sizes again, and each part would need a plan of its own.
    """
    if type(size) is not Size or (slack := size.derivation.slack) == 1:
        return size
    operator.ge(size, -(-size.sampled // slack)) and operator.le(size, size.sampled * slack)
    return size.sampled


def surely_equal(a: Any, b: Any) -> bool:
    """Whether numbers, or nested tuples of them, are equal at every size. It adds no guard."""
    if isinstance(a, tuple) and deriving:
        return len(a) == len(b) and all(map(surely_equal, a, b))
    return _terms(a) == _terms(b) if Size in (type(a), type(b)) else a == b


def pinned(value: Any) -> Any:
    if is_unknown(value):
        frame: Any = (is_foreign := value.derivation.is_foreign) and sys._getframe()
        while frame and not is_foreign(frame.f_code.co_filename):
            frame = frame.f_back
        if frame:
            value.derivation.pinned_at = frame.f_code, frame.f_lasti
        value.compare("==", value.sampled)
    return sample(value)


def unknowns_in(value: Any) -> list[Unknown]:
    """Those in nested tuples."""
    if is_unknown(value):
        return [value]
    return [found for item in value for found in unknowns_in(item)] if isinstance(value, tuple) else []


def deferred(function: F, least: int | None = None) -> F:
    """Call a pure function of numbers and tuples when the sizes are known, so that its branches need no guards."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if not (deriving and (found := unknowns_in(args))):
            return function(*args)
        owner = found[0].derivation
        variable = owner.assign(f"{owner.constant(function)}({', '.join(map(owner.text, args))})")
        return _stand_ins(owner, variable, function(*samples(args)), least)

    return cast(F, call)


def counting(function: F) -> F:
    """`deferred`, for a function whose integers are all positive."""
    return deferred(function, least=1)


largest = deferred(max)
deriving: list[Derivation] = []  # Those under way, in any thread. While there is none, `deferred` need not look.


def samples(value: Any) -> Any:
    return tuple.__new__(type(value), map(samples, value)) if isinstance(value, tuple) else sample(value)


def _stand_ins(owner: Derivation, variable: str, value: Any, least: int | None) -> Any:
    if type(value) is tuple:
        return tuple(_stand_ins(owner, owner.assign(f"{variable}[{i}]"), item, least) for i, item in enumerate(value))
    if type(value) is bool or value is None:
        owner.require(f"{variable} is {value}")
        return value
    return owner.atom(variable, value, least) if type(value) is int else Real(owner, variable, value)


def as_float(number: Any) -> Any:
    return number * 1.0 if is_unknown(number) else float(number)


def _terms(value: Any) -> Terms:
    return value.terms if type(value) is Size else {(): int(value)} if value else {}


def _combined(sign: str, a: Terms, b: Terms) -> Terms:
    if sign == "*":
        total: Terms = {}
        for m, k in a.items():
            for n, j in b.items():
                product = tuple(sorted(m + n)) if m and n else m or n
                total[product] = total.get(product, 0) + k * j
    else:
        total = dict(a)
        for n, j in b.items():
            total[n] = total.get(n, 0) + (j if sign == "+" else -j)
    return total if all(total.values()) else {m: k for m, k in total.items() if k}


def _polynomial(owner: Derivation, terms: Terms) -> Any:
    if not any(terms):
        return terms.get((), 0)
    return Size(owner, terms, sum([k * math.prod([owner.atoms[a][1] for a in m]) for m, k in terms.items()]))


def _without(product: tuple[int, ...], factors: tuple[int, ...]) -> tuple[int, ...] | None:
    left = list(product)
    for factor in factors:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)


def _primitive(owner: Derivation, terms: Terms) -> Terms:
    """Without the positive factors that all terms share, which cannot change its sign."""
    for atom in next(iter(terms), ()):
        if owner.atoms[atom][2] and all(atom in m for m in terms):
            terms = {_without(m, (atom,)) or (): k for m, k in terms.items()}
    common = math.gcd(*terms.values())
    return {m: k // common for m, k in terms.items()}


def _least(owner: Derivation, terms: Terms) -> float:
    total = 0
    for m, k in terms.items():
        bounds: Any = [owner.atoms[a][2] for a in m]
        if m and (k < 0 or None in bounds):
            return -math.inf
        total += k * math.prod(bounds)
    return total


def _divide(owner: Derivation, a: Any, b: Any) -> tuple[Any, Any]:
    """Exact where the polynomials divide, or leave a remainder that is surely in range. Otherwise two new atoms."""
    whole, rest = divmod(sample(a), sample(b))
    top, bottom = _terms(a), _terms(b)
    lead, scale = max(bottom.items(), key=lambda term: (len(term[0]), term[0]))
    shares = {_without(m, lead): k // scale for m, k in top.items() if not (m and k % scale)}
    quotients: Any = ({m: k for m, k in shares.items() if m is not None and k}, _terms(whole))
    for quotient in quotients:
        left = _combined("-", top, _combined("*", quotient, bottom))
        room = _combined("-", bottom, left)
        if _least(owner, _primitive(owner, left)) >= 0 and _least(owner, _primitive(owner, room)) > 0:
            return _polynomial(owner, quotient), _polynomial(owner, left)
    positive = b > 0 or not b  # Either way, a guard keeps the divisor from zero.
    x, y = owner.text(a), owner.text(b)
    return (
        owner.atom(owner.assign(f"{x} // {y}"), whole, 0 if positive and _least(owner, top) >= 0 else None),
        owner.atom(owner.assign(f"{x} % {y}"), rest, 0 if positive else None),
    )
