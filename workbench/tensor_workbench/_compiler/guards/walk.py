"""The transitive walk over everything that a call can reach.

Code is read for the variables and attribute names that it mentions. Containers are followed whole. Of any other
object, the walk follows the attributes that some reachable code names, until no new name turns up. If all of that is
understood, the call is a function of it, and of tensor contents.
"""

from __future__ import annotations

import abc
import enum
import sys
import types
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._base import dtypes
from ..._base.location import Site
from ..._core.layout import Size
from ..._core.tensor import Tensor, fresh
from ..._dispatch import operator as dispatcher
from ..._dispatch.keys import AUTOGRAD, SUBCLASSES, WRAPPERS
from ..._ops.random import default_generator
from ...distributed._groups import ProcessGroup, group
from ...optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from ..routine.tracing import user_kernels
from . import trust
from .code import Load, reads
from .notes import ARGUMENTS, PARTIAL, Fact, Loose, Place, is_plain_tuple, requiring
from .objects import HOLDERS, Namespace, ObjectWalk
from .privacy import last_name, redacted

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]  # A function, its arguments and its keyword arguments.
_MAX_FACTS = 200_000
_ENOUGH_TO_EXPLAIN = 4000  # Facts, for a call that cannot replay anyway.
_TENSOR_HOOKS = frozenset(("_hooks", "_accumulate_hooks"))
_LABELS = frozenset(("__name__", "__qualname__", "__doc__"))
_READS_RATES = frozenset(("param_groups", "state_dict"))
_USES_HISTORY = frozenset(("backward", "grad", "grad_fn", "register_hook", "retain_grad"))


class Walk(ObjectWalk):
    """Notes the state that a call depends on."""

    def __init__(self, call: Call, gradients: bool = True, earlier: dict[int, Any] | None = None) -> None:
        super().__init__(earlier or {})
        self.called: set[str] = set()  # The library's functions and the operators that were reached.
        self.stored: set[str] = set()
        self.rate_holders: set[int] = set()

        counter = Place(self.constant(default_generator._counter), "the default generator")
        self.objects[id(default_generator._counter)] = default_generator._counter, counter
        self.tensors.append(default_generator._counter)
        self.tensor_places.append(counter)
        self.arguments(*call)
        self.settle()
        self.labels()
        self.settle()
        # Gradients come last, because a call may change them and nothing else.
        self.before_gradients = len(self.facts), len(self.objects), len(self.tensors)
        done = 1
        while gradients and PARTIAL not in self.facts and done < len(self.tensors):
            for tensor, at in zip(self.tensors[done:], self.tensor_places[done:], strict=True):
                self.follow(tensor._grad, f"{at.variable}._grad", f"{at.path}.grad", at)
            done = len(self.tensors)
            self.settle()
        self.finish()

    def arguments(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inner, bound = _underlying(function)
        code = inner and inner.__code__
        names = list(code.co_varnames[bound : code.co_argcount]) if code else []
        paths = names[: len(args)] + [f"args[{i}]" for i in range(len(args) - len(names))]
        call = self.note(Place("", ARGUMENTS), "call", f"({', '.join([*paths, *(f'{k}=' for k in kwargs)])})")
        self.unpack("args", args, paths, call, args)
        self.require(f"tuple(kwargs) == {self.constant(tuple(kwargs))}" if kwargs else "not kwargs")
        if any(type(key) is not str for key in kwargs):
            self.forbid(call, "a keyword's name is not a plain string", "Convert it with str().")
        elif kwargs:
            self.unpack("kwargs.values()", kwargs.values(), list(kwargs), call, kwargs)
        name = function.__name__ if type(function) in (types.FunctionType, types.MethodType) else "self"
        self.queue.append((function, Place(self.constant(function), name, "", code and (code, 0))))

    def settle(self) -> None:
        while PARTIAL not in self.facts:
            while self.queue:
                value, at = self.queue.popleft()
                if len(self.facts) > _MAX_FACTS:
                    self.forbid(at, "the function can reach too many objects", "Pass in only what it needs.")
                if self.reasons and len(self.facts) > _ENOUGH_TO_EXPLAIN:
                    self.note(Place("", PARTIAL), "value", "")
                    return self.queue.clear()
                if not self.atom(value, at):
                    self.visit(value, at)
            for namespace in self.namespaces[:]:
                self.expand(namespace)
            self.registrations()
            if not self.queue:
                if not self.optimizers:
                    return None
                self.optimizer(*self.optimizers.pop())

    def optimizer(self, optimizer: Any, at: Place) -> None:
        """Optimizers come late: parameters are then named by their model, and all the code has been read."""
        readers = [cls for cls in self.classes if cls.__module__.endswith("lr_scheduler")]
        self.words.update(key for table in (*optimizer.param_groups, *optimizer.state.values()) for key in _keys(table))
        if trust.passes_rate_on(optimizer) and not readers and _READS_RATES.isdisjoint(self.names):
            self.rate_holders |= {id(optimizer.param_groups), *map(id, optimizer.param_groups)}
            for options in optimizer.param_groups:
                kinds = {(parameter.dtype, parameter.is_cpu) for parameter in options["params"]}
                if isinstance(options.get("lr"), float) and len(kinds) == 1:
                    [(dtype, on_cpu)] = kinds
                    if on_cpu and dtype.is_floating_point:
                        self.rate_dtypes[id(options)] = dtypes.for_computing(dtype)
        for hooks in (_global_optimizer_pre_hooks, _global_optimizer_post_hooks):
            if hooks:
                fix = "Remove the hook, or register it on the optimizers that need it."
                self.forbid(Place("", "global optimizer hooks"), "a global hook must see each step", fix)
            self.require(f"not {self.constant(hooks)}")
        self.attributes(optimizer, at)
        self.expand(self.namespaces[-1])

    def labels(self) -> None:
        """The names and docstrings of classes and functions, which no namespace holds."""
        for name in sorted(_LABELS & self.names.keys()):
            owners = [
                (cls, Place(self.constant(cls), cls.__name__)) for cls in self.classes if trust.role(cls) == "user"
            ]
            for owner, at in (*owners, *self.objects.values()):
                if isinstance(owner, type | types.FunctionType):
                    self.follow(getattr(owner, name), f"{at.variable}.{name}", f"{at.path}.{name}", at)

    def finish(self) -> None:
        if not self.reasons:
            self.close()
        if self.rates and (self.rate_holders & self.aliased or not _READS_RATES.isdisjoint(self.names)):
            reason = "it can reach an optimizer's parameter group by another name, and so read its learning rate"
            self.forbid(Place("", "param_groups"), reason, "Reach the group through `param_groups`.")
        if not _USES_HISTORY.isdisjoint({*self.names, *self.called}):
            for tensor, at in zip(self.tensors, self.tensor_places, strict=True):
                if tensor._edge is not None:
                    fix = "Compute it inside the compiled function, or detach it."
                    self.forbid(at, f"`{at.path}` has a history from outside, which a backward pass would follow", fix)
        self.redact()

    def redact(self) -> None:
        words = self.words | self.names.keys()
        shown = set(map(repr, words))
        shown.update(
            repr(fact.token) for path, fact in self.facts.items() if "\0" in fact.text and last_name(path) in words
        )
        self.facts = {
            redacted(path, shown): Fact(kind, redacted(text, shown), token, redacted(parent, shown))
            for path, (kind, text, token, parent) in self.facts.items()
        }
        self.loose = {redacted(path, shown): each for path, each in self.loose.items()}
        self.paths = {key: redacted(at.path, shown) for key, (_, at) in self.objects.items()}
        self.tensor_paths = [redacted(at.path, shown) for at in self.tensor_places]
        for reason in self.reasons:
            reason.update({key: redacted(reason[key], shown) for key in ("reason", "source")})

    def visit(self, value: Any, at: Place) -> None:
        kind = type(value)
        if issubclass(kind, Tensor):
            self.tensor(value, at)
        elif is_plain_tuple(value):
            self.plain_tuple(value, at)
        elif trust.is_compiled(value):
            self.parts(value, at, ("__wrapped__",))
        elif kind is types.FunctionType:
            self.function(value, at)
        elif kind is types.ModuleType:
            self.module(value, self.pin(value, at))
        elif kind in HOLDERS:
            self.parts(value, at, HOLDERS[kind])
        elif trust.is_pure(value):
            self.pin(value, at)
            if value is type:
                self.names.setdefault("__class__", at.site)
            elif value is repr or value is str or value is format:
                self.names.setdefault("__repr__", at.site)
            elif kind is np.ufunc:  # On an object, it calls the method of its own name.
                self.names.setdefault(value.__name__, at.site)
        elif kind is types.BuiltinFunctionType and type(value.__self__) in (str, *trust.SEQUENCES, *trust.MAPPINGS):
            self.parts(value, at, ("__name__", "__self__"))
        elif issubclass(kind, type):
            self.constructed.add(value)
            self.cls(value, self.pin(value, at), value)
            if isinstance(value, abc.ABCMeta) and self.once("<abstract classes>"):
                token = f"{self.constant(abc.get_cache_token)}()"
                self.follow(abc.get_cache_token(), token, "registrations with abstract classes", at)
        elif (operator := trust.operator_of(value)) is not None:
            self.called.add(operator.name)
            self.labelled(value, self.pin(value, at))
        elif kind is ProcessGroup:  # Its members never change, but this rank may leave it.
            self.pin(value, at, "object")
            self.follow(value.rank(), f"{at.variable}.rank()", f"{at.path}.rank()", Place("", at.path))
        elif issubclass(kind, enum.Enum):
            self.require(f"{at.variable} is {self.constant(value)}")
            at = self.note(at, "value", f"{kind.__name__}.{value._name_}", id(value))
            self.follow(value._value_, f"{at.variable}._value_", f"{at.path}.value", at)
            if trust.role(kind) == "user":
                self.members(kind, at)
                self.attributes(value, at)
        elif kind in (tuple, Size) or self.first_sight(value, at):
            self.instance(value, at)

    def plain_tuple(self, value: tuple[Any, ...], at: Place) -> None:
        """A layer has many of these, so their items are looked at only if the tuple is another."""
        opening = len(self.lines)
        self.lines.append(f"if {at.variable} is not {self.constant(value)}:")
        self.container(value, tuple, at)
        for item, place in reversed([self.queue.pop() for _ in value]):
            self.atom(item, place)
            if place.path in self.loose:
                self.loose[place.path].lines[opening] = "if True:"
        self.lines[opening + 1 :] = [f" {line}" for line in self.lines[opening + 1 :]]

    def tensor(self, tensor: Tensor, at: Place) -> None:
        if not self.first_sight(tensor, at):
            return
        keys, data, v = fresh(tensor)._keys, tensor._data, at.variable
        leaf = tensor._edge is None
        at = self.note(at, "tensor", "a tensor", (type(tensor), keys, tensor.dtype, data.shape, data.strides, leaf))
        self.objects[id(tensor)] = tensor, at
        self.tensors.append(tensor)
        self.tensor_places.append(at)
        kind = (
            f"type({v}) is {self.constant(type(tensor))} and {v}._keys == {keys} and "
            f"{v}.dtype is {self.constant(tensor.dtype)}"
            + (f" and {v}._edge is {'' if leaf else 'not '}None" if keys & AUTOGRAD else "")
            + ("" if tensor.__dict__ else f" and not {v}.__dict__")
        )
        form = f"((d := {v}._data).shape, d.strides, {v}.dtype, {keys})"
        self.loose[at.path] = Loose(v, {len(self.lines): requiring(kind)}, form, len(self.tensors) - 1)
        layout = f"d.shape == {tuple(data.shape)} and d.strides == {tuple(data.strides)}"
        if at.parent != ARGUMENTS and type(data) is np.ndarray:  # It will probably be the very same array.
            self.require(f"{kind} and ((d := {v}._data) is {self.constant(weakref.ref(data))}() or {layout})")
        else:
            self.require(f"{kind} and {layout.replace('d.', f'(d := {v}._data).', 1)}")
        if keys & WRAPPERS:
            fix = "Apply vmap, grad or the dims inside the compiled function."
            self.forbid(at, f"`{at.path}` belongs to a transform, or has first-class dims", fix)
        elif keys & SUBCLASSES:
            self.forbid(at, f"`{at.path}` is a subclass whose operators run in Python", "Pass a plain tensor.")
        self.cls(type(tensor), at, tensor)
        self.slots(tensor, at, trust.user_bases(type(tensor)))
        if tensor.__dict__:
            self.namespace(tensor.__dict__, at, _TENSOR_HOOKS)

    def function(self, function: types.FunctionType, at: Place) -> None:
        code, v = function.__code__, at.variable
        home = function.__globals__.get("__name__", "")
        trusted = trust.is_ours(home) or code.co_filename.startswith("<tensor_workbench")
        if trust.is_our_function(function):
            if trust.has_effects(function.__module__, function.__name__):
                return self.refuse(function, at)
            self.called.add(getattr(function.__dict__.get("_operator"), "name", function.__name__))
        elif not trusted and trust.is_standard(home):
            trusted = trust.is_plain(home) and home != "argparse"
            if not trusted:
                return self.refuse(function, at)
        if trust.is_our_function(function):
            self.beneath(function, at)
        if trusted and not function.__closure__:
            at = self.pin(function, at)
            return self.labelled(function, at) if self.once(function) else None
        if not self.first_sight(function, at):
            return None
        if v[0] == "v":
            self.require(f"{v}.__globals__ is {self.constant(function.__globals__)}")
            self.require(f"type({v}) is {self.constant(types.FunctionType)}")
        self.require(f"{v}.__code__ is {self.constant(code)}")
        at = self.note(at, "function", function.__name__, (id(code), id(function.__globals__), code))
        self.objects[id(function)] = function, at
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self.follow(getattr(function, name), f"{v}.{name}", f"{at.path}.{name}", at)
        loads: Mapping[Load, Any]
        if trusted := trusted or trust.is_generated(function):
            loads = dict.fromkeys((Load(name, False, ()) for name in code.co_freevars), at.site)
        else:
            loads = self.code(code, at)
        self.labelled(function, at)
        for load, site in loads.items():
            self.load(function, load, Place(v, f"{at.path}.{load.name}" if trusted else load.name, at.path, site))
        return None

    def code(self, code: types.CodeType, at: Place) -> Mapping[Load, Site | None]:
        found = reads(code)
        self.stored |= found.stored
        self.words |= found.words
        for name, site in found.attributes.items():
            self.names.setdefault(name, site)
        for what, site in found.obstacles.items():
            fix = "Do that outside the compiled function, or keep the state in a tensor and update it in place."
            self.forbid(at._replace(site=site), f"`{code.co_name}` {what}", fix)
        for name, site in found.imports.items():
            for module in dict.fromkeys((name.partition(".")[0], name)):
                if module in sys.modules:
                    self.follow(sys.modules[module], f"{self.constant(sys.modules)}[{module!r}]", module, at, site)
                else:
                    fix = "Import it outside the function."
                    self.forbid(at._replace(site=site), f"`{code.co_name}` imports `{name}`", fix)
        return found.loads

    def module(self, module: types.ModuleType, at: Place) -> None:
        if "__getattr__" in vars(module) and not trust.is_our_function(module.__getattr__):
            fix = "Import the names that the function uses from it."
            self.forbid(at, f"`{at.path}` is a module that computes its attributes", fix)
        elif self.once(module):
            self.namespaces.append(Namespace(vars(module), at._replace(variable=self.constant(vars(module)))))

    def registrations(self) -> None:
        """Users' kernels and rules run inside operators: all those on built-in ones, and those on custom ones named."""
        for index, (name, kernel) in enumerate(user_kernels(dispatcher.epoch)):
            _, custom, short = name.partition("::")
            if (not custom or name in self.called or short.partition(".")[0] in self.names) and self.once(index):
                self.queue.append((kernel, Place(self.constant(kernel), f"<{name or 'fallback'} kernel>")))
        if not self.called.isdisjoint(("get_rank", "get_world_size", "is_initialized")) and self.once("<world>"):
            self.follow(group.WORLD, f"{self.constant(group)}.WORLD", "the process group", Place("", ""))
        if not self.called.isdisjoint(("manual_seed", "initial_seed")) and self.once("<seed>"):
            seed = f"{self.constant(default_generator)}._seed"
            self.follow(default_generator._seed, seed, "wb.initial_seed()", Place("", ""))


def _keys(table: Any) -> list[Any]:
    return list(table) if isinstance(table, dict) else []


def _underlying(function: Any) -> tuple[Any, int]:
    """The Python function whose parameters name the arguments, and how many of them are already bound."""
    bound = 0
    for _ in range(16):
        if type(function) is types.MethodType:
            function, bound = function.__func__, 1
        elif type(function) is not types.FunctionType:
            function, bound = getattr(type(function), "forward", type(function).__call__), 1
        elif "__wrapped__" in function.__dict__:
            function = function.__dict__["__wrapped__"]
        else:
            return function, bound
    return None, 0
