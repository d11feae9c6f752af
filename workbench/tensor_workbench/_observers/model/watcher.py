"""Hears of each layer, operator and optimizer step of either library, and enters them in the books."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from threading import get_ident
from typing import Any

from ..._base import events, kinds
from ..._base.events import Data, Recorder, Span
from ..._base.layers import Layer
from ..._base.location import user_site
from ..._primitives.views import View
from ..._traces.model.facts import BACKWARD, FORWARD, OPTIMIZER, OUTPUT, SAVED
from ...compiler import is_compiling
from . import arithmetic
from .accounts import Account, Line, settings
from .books import Books
from .engine import Engine
from .flow import CONSTANT, Call, Graph, connect
from .following import Following, Reader, plans_for
from .library import Library, named_tensors, operands
from .memory import Operands
from .units import GATES, SQUASHES
from .variables import call_stack

_STEPS_WITH_CUTS = 3
_ACTIVATIONS = GATES | SQUASHES.keys()
_MOST_OUTPUTS = 8


@cache
def _plain(name: str) -> str:
    """`relu` for `aten::relu_` and `nn.relu`."""
    name = name.rpartition("::")[2].rpartition(".")[2].strip("_")
    return "attention" if name.startswith("scaled_dot_product") else name.replace("local_scalar_dense", "item")


def _is_a_function(layer: Layer, module: Any) -> bool:
    """A module that no model owns and that has no weights is part of its caller's own code."""
    return layer.path.endswith(">") and next(module.parameters(), None) is None


def _is_in_a_pass(span: Span | None) -> bool:
    while span is not None and span.kind != kinds.BACKWARD and (span.kind, span.name) != (kinds.TRANSFORM, "backward"):
        span = span.parent
    return span is not None


class ModelWatcher:
    """It follows one thread, and those on which PyTorch runs that thread's backward passes."""

    def __init__(self, recorder: Recorder, books: Books, thread: int) -> None:
        self.books, self.engine = books, Engine()
        self.pytorch: Library | None = None
        self.elsewhere = 0  # Calls of layers on other threads.
        self.compiled_functions: dict[str, None] = {}
        self._recorder, self.thread = recorder, thread
        self._call = books.top
        self._last_line: Line = None
        self._in_this_call = 0  # Of a compiled function, whose calls of models may have no lines to tell them apart.
        self._last_left: Account | None = None
        self.compiled_name = ""  # Of the latest function that was made to return its layers' tensors.
        self._plans: dict[str, Any] = {}
        self._following: Following | None = None
        self.catch_up: Callable[[], None] = lambda: None  # With the layers that PyTorch's compiled code has called.

    def move_to(self, thread: int, pytorch: Library | None) -> None:
        self.thread, self.pytorch = thread, pytorch
        self.books.renumber()
        self.books.clock.start()

    def finish(self) -> None:
        books = self.books
        books.clock.stop(books.outside, FORWARD)
        while self._call is not books.top:
            self._call = self._call.close(books.where)
        books.accounts.count_parameters()
        books.end_step(is_last=True)

    def _current(self, ending: Span | None = None) -> Call:
        """The innermost call that is running. Nobody tells of those that raise."""
        call = self._call
        while call.span is not None and call.span.end_ns and call.span is not ending:
            call = self._call = call.close(self.books.where)
        return call

    def _library(self, span: Span[kinds.Module]) -> Library | None:
        library = self.pytorch if "library" in span.expanded() else self.engine
        is_a_helper = library is self.pytorch and self.books.phase == BACKWARD and self._helps(span)
        return library if span.thread == self.thread or is_a_helper else None

    def layer_begins(self, span: Span[kinds.Module], module: Any, args: tuple[Any, ...], kwargs: Data) -> None:
        assert span.layer is not None
        books, library = self.books, self._library(span)
        if library is None:
            self.elsewhere += 1
            return
        if _is_a_function(span.layer.layer, module) and span.parent and span.parent.layer:
            if events.current() is self._recorder:
                span.layer = span.parent.layer
            return
        if span.layer.recomputed:
            books.stop(library, books.accounts.of(span.parent or span), BACKWARD)
        else:
            caller = self._current()
            books.stop(library, caller.account, FORWARD)
            tensors = named_tensors(args, library.Tensor) | named_tensors(kwargs, library.Tensor)
            self._enter(library, caller, span, module, tensors)
        books.clock.start()

    def _enter(self, library: Library, caller: Call, span: Span, module: Any, tensors: dict[str, Any]) -> None:
        assert span.layer is not None
        books, name, line = self.books, span.layer.layer.name, span.site
        opened = [] if name in books.accounts.by_name else books.accounts.open(self._recorder.layers, library)
        books.label_weights(opened)
        if (account := books.accounts.by_name.get(name)) is None:  # There are too many, and its caller pays.
            return
        books.scan(library, tensors.values(), caller.account, line)
        if books.compiled:
            account.probed, books.probed = True, books.probed or self.compiled_name
        if caller is books.top:
            self._in_this_call += 1
            place = call_stack(), self._in_this_call if books.compiled else 0
            books.model_begins(library, account, line, place, tensors.values())
        call = self._call = Call(account, span, caller)
        call.veiled = library is self.pytorch and bool(books.compiled or library.is_transforming())
        if not account.calls:
            account.caller, account.line, account.settings = caller.account, line, settings(module)
            call.graph = Graph()
            books.accounts.called.append(account)
        elif account.caller is not caller.account:
            account.share_with(caller.account)
        account.calls += 1
        call.vertex = caller.graph.add(account, "", line) if caller.graph else None
        call.drawn = caller.drawn or call.graph is not None
        for tensor in tensors.values() if call.drawn else ():
            if (buffer := books.see(library, tensor, line)) is not None:
                buffer.shape = list(tensor.shape)
        if books.values:
            books.values.weigh(opened)
            self._read_now_or_later(partial(books.values.layer_begins, library, call, module), tensors)

    def layer_ends(
        self, span: Span[kinds.Module], module: Any, args: tuple[Any, ...], kwargs: Data, result: Any
    ) -> None:
        assert span.layer is not None
        books, library = self.books, self._library(span)
        if library is None:
            return
        if span.layer.recomputed:
            books.stop(library, books.accounts.of(span), BACKWARD)
        else:
            call = self._current(span)
            books.stop(library, call.account, FORWARD)
            if call.span is span:
                self._leave(library, call, span.site, named_tensors(result, library.Tensor))
        books.clock.start()

    def _leave(self, library: Library, call: Call, line: Line, tensors: dict[str, Any]) -> None:
        books, account = self.books, call.account
        assert account.layer is not None
        outputs = [(tensor, books.see(library, tensor, line)) for tensor in tensors.values()]
        books.scan(library, tensors.values(), account, line)
        if call.graph is not None:
            account.outputs = [library.shape(tensor) for tensor, _ in outputs[:_MOST_OUTPUTS]]
        for tensor, buffer in outputs:
            if buffer is not None and buffer.use >= SAVED and (call.drawn or buffer.step is not None):
                if call.drawn:
                    connect(call, OUTPUT, buffer.source, buffer.shape or list(tensor.shape))
                    buffer.shape = list(tensor.shape)
                buffer.source = call, OUTPUT
        if books.values:
            self._read_now_or_later(partial(books.values.layer_ends, library, call), tensors)
            if call.veiled and (name := account.layer.kind.lower()) in _ACTIVATIONS:
                for output in tensors.values():
                    books.values.activated(library, name, output, call, self._last_left, line)
        self._last_left = account
        self._call = call.close(books.where)
        if self._call is books.top:
            books.accounts.count_parameters()
            if node := next(filter(None, map(library.node, tensors.values())), None):
                books.growth.graph_made(node)

    def operator(self, span: Span, op: Any, args: tuple[Any, ...], result: Any) -> None:
        if isinstance(op, View):
            self.engine.viewed(args[0], result)
        elif span.thread != self.thread:
            return
        elif span.end_ns and (span.parent is None or span.parent.kind != kinds.OP):
            self._operator(self.engine, span, args, result, arithmetic.declared(op), _is_in_a_pass(span))
        elif result is not None:
            self._operator(self.engine, span, args, result, arithmetic.declared(op), _is_in_a_pass(span), is_part=True)

    def plan(self, span: Span, op: Any, signature: Any, args: tuple[Any, ...], result: Any) -> None:
        if span.thread == self.thread:
            is_part = op is None or span.name != op.name or (span.parent is not None and span.parent.kind == kinds.OP)
            backward = op is None or _is_in_a_pass(span)
            formula = None if backward else lambda args, out: arithmetic.planned(op, signature)
            self._operator(self.engine, span, args, result, formula, backward, is_part)

    def torch_operator(self, span: Span, func: Any, args: tuple[Any, ...], kwargs: Data, result: Any) -> None:
        if self.pytorch is None or (span.thread != self.thread and not self._helps(span)):
            return
        if not func.is_view:
            self._operator(self.pytorch, span, args, result, arithmetic.PYTORCH.get(span.name), span.in_backward)
        # At the line of the operator before, it is autograd that detaches a result to save it.
        elif span.name == "aten::detach" and span.site != self._last_line and not span.in_backward:
            self._detached(self.pytorch, args[0], span.site)

    def _helps(self, span: Span) -> bool:
        """PyTorch runs a device's backward pass on a thread of its own."""
        return span.in_backward and bool(self.books.memory.devices - {"cpu", "meta"})

    def detached(self, span: Span | None, tensor: Any) -> None:
        if get_ident() == self.thread and (span is None or span.kind == kinds.MODULE):
            self._detached(self.engine, tensor, user_site())

    def _detached(self, library: Library, tensor: Any, line: Line) -> None:
        books = self.books
        if not books.values or books.values.reading or books.phase != FORWARD or books.memory.step >= _STEPS_WITH_CUTS:
            return
        call, buffer = self._current(), books.memory.find(library, tensor)
        if buffer is not None and tensor.requires_grad and (library.node(tensor) or call is not books.top):
            buffer.cut = books.values.cuts.cut(library, tensor, "detach", "detach", line, call.account)

    def _operator(
        self, library: Library, span: Span, args: Any, result: Any, formula: Any, backward: bool, is_part: bool = False
    ) -> None:
        """A part is a primitive inside the operator that the program called."""
        books, call, line = self.books, self._call, span.site
        if call.span is not None and call.span.end_ns:
            call = self._current()
        phase = BACKWARD if backward else OPTIMIZER if books.phase == OPTIMIZER and call is books.top else FORWARD
        if (phase == OPTIMIZER and args and result is args[0]) or (books.values and books.values.reading):
            return
        books.stop(library, books.accounts.of(span) if backward else call.account, phase)
        if backward and books.phase != BACKWARD:
            self.catch_up()
            books.in_backward(library)
        name, see, is_called = _plain(span.name), books.memory.see, phase == FORWARD and not is_part
        inputs = [(t, books.see(library, t, line)) for t in operands(args, library.Tensor)] if is_called else []
        if isinstance(result, library.Tensor):
            outputs = [(result, see(library, result, line, name))]
        else:
            outputs = [(t, see(library, t, line, name)) for t in operands(result, library.Tensor)]
        if library is self.engine and outputs and (node := library.node(outputs[0][0])) and node.span is span:
            for tensor in library.saved(node) if node.graph else ():  # A plan makes them out of sight.
                see(library, tensor, line, name)
        if formula is not None and phase == FORWARD and outputs and outputs[0][1] is not None:
            call.account.flops += formula(args, outputs[0][0])
        if is_called:
            self._last_line = line
            books.scan(library, [tensor for tensor, _ in inputs], call.account, line)
            if books.values and not books.compiled:
                self._read(library, call, name, line, inputs, outputs)
            elif books.values and self._following and name in _ACTIVATIONS and outputs and call is not books.top:
                activated = partial(self._activated, name, call, self._last_left, line)
                self._read_now_or_later(activated, {"": outputs[0][0]})
            if call.drawn and not books.compiled:
                self._draw(call, name, line, inputs, outputs)
        books.clock.start()

    def _activated(self, name: str, call: Call, feeder: Account | None, line: Line, tensors: dict[str, Any]) -> None:
        assert self.books.values is not None
        self.books.values.activated(self.engine, name, tensors[""], call, feeder, line)

    def _read(self, library: Library, call: Call, name: str, line: Line, inputs: Operands, outputs: Operands) -> None:
        books, values = self.books, self.books.values
        assert values is not None
        if books.memory.step < _STEPS_WITH_CUTS and books.models and not books.passed:
            values.cuts.follow(library, name, line, call.account, inputs, outputs)
        if name in _ACTIVATIONS and inputs and outputs and call is not books.top and not call.veiled:
            maker, vertex = (inputs[0][1] and inputs[0][1].source) or (None, None)
            feeder = maker.account if maker and vertex == OUTPUT else None if inputs[0][1] else self._last_left
            values.activated(library, name, outputs[0][0], call, feeder, line)

    def _draw(self, call: Call, name: str, line: Line, inputs: Operands, outputs: Operands) -> None:
        data = [(t, b) for t, b in inputs if b is not None and b.use >= SAVED and b.source is not CONSTANT]
        written = [(t, b) for t, b in outputs if b is not None and b.use >= SAVED] if name != "setitem" else data[:1]
        if call is self.books.top and (name == "ones_like" or not any(buffer.source for _, buffer in data)):
            return  # It prepares what the model is given, or what backward is.
        if len(data) == 1 and all(buffer is data[0][1] for _, buffer in written) and name not in _ACTIVATIONS:
            return  # A view, or a write that joins nothing.
        vertex = call.graph.add(None, name, line) if call.graph and data else None
        for tensor, buffer in data:
            connect(call, vertex, buffer.source, buffer.shape or list(tensor.shape))
        for tensor, buffer in written:
            buffer.source, buffer.shape = (call, vertex) if data else CONSTANT, list(tensor.shape)

    def _own(self, library: Library) -> Library:
        return library if library is self.pytorch else self.engine

    def optimizer_begins(self, library: Library, optimizer: Any) -> None:
        if get_ident() == self.thread:
            self.books.optimizer_begins(self._own(library), optimizer)

    def optimizer_ends(self, library: Library, optimizer: Any) -> None:
        if get_ident() == self.thread:
            self.books.optimizer_ends(self._own(library), optimizer)

    def loss_scaled(self, scale: float) -> None:
        if self.books.values and get_ident() == self.thread:
            self.books.values.scale = scale

    def _read_now_or_later(self, reader: Reader, tensors: dict[str, Any]) -> None:
        if self._following is None or not is_compiling():
            return reader(tensors)
        assert self.books.values is not None
        self.books.values.reading = True  # The copies are not the program's.
        try:
            self._following.later(reader, tensors)
        finally:
            self.books.values.reading = False

    def follow(self, name: str, function: Callable[..., Any], args: Any, kwargs: Data) -> Any:
        """Run a function of `wb.compile` compiled, and read its layers' values from its plans' results."""
        if name not in self._plans:
            self._plans[name] = plans_for(name)
        outer, following = self._following, Following(self._plans[name], self.engine)
        self._following, self.compiled_name = following, name
        try:
            with self.in_compiled_call():
                result = following.call(function, args, kwargs)
        finally:
            self._following = outer
            self.books.unfused += following.unfused
        if self.books.phase == FORWARD:
            self._as_one_operator(self.engine, name, user_site(), (args, kwargs), result)
        return result

    @contextmanager
    def in_compiled_call(self) -> Iterator[None]:
        books, is_ours = self.books, get_ident() == self.thread
        if is_ours and not books.compiled:
            books.clock.stop(self._current().account, FORWARD)
            books.clock.start()
            self._in_this_call = 0
        books.compiled += is_ours
        try:
            yield
        finally:
            books.compiled -= is_ours

    def torch_compiled(self, span: Span[kinds.Call], arguments: Data, result: Any) -> None:
        books, library = self.books, self.pytorch
        if library is None or books.compiled or span.thread != self.thread:
            return
        call = self._current()
        if span.expanded().get("outcome") == "compile":
            books.clock.leave_out(span.end_ns - span.start_ns)
        if call.account.layer and span.name in (call.account.layer.kind, "forward", "_call_impl"):
            call.account.compiled = True
        elif call is books.top and len(self.compiled_functions) < _MOST_OUTPUTS:
            self.compiled_functions[span.name] = None
        self._as_one_operator(library, span.name, span.site, arguments, result)

    def _as_one_operator(self, library: Library, name: str, line: Line, arguments: Any, result: Any) -> None:
        books, call = self.books, self._current()
        books.stop(library, call.account, FORWARD)
        given, returned = (named_tensors(value, library.Tensor).values() for value in (arguments, result))
        inputs = [(tensor, books.see(library, tensor, line)) for tensor in given]
        outputs = [(tensor, books.memory.see(library, tensor, line, name)) for tensor in returned]
        if call.drawn:
            self._draw(call, name, line, inputs, outputs)
        books.clock.start()
