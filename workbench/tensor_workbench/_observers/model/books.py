"""All that is kept count of during a run, and the steps, backward passes and updates that divide it."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ..._dispatch import local
from ..._traces.model.facts import BACKWARD, FORWARD, GRADIENT, OPTIMIZER, PARAMETER, SAVED, STATE, Where
from .accounts import Account, Accounts, Clock, Line
from .flow import Call, Graph
from .growth import GrowthWatch
from .library import Library, Removable, operands
from .memory import Buffer, Memory
from .values import Values

_MOST_NODES, _MOST_HOOKS = 1_000_000, 10_000


class Books:
    """Each stretch of time is charged to whatever ends it: an operator's layer, or the layer that calls or returns."""

    def __init__(self, where: Callable[[Line], Where], values: bool) -> None:
        self.where = where
        self.accounts, self.clock = Accounts(), Clock()
        self.outside = self.accounts.outside
        self.memory = Memory(self.clock, self.outside)
        self.growth = GrowthWatch(self.memory)
        self.values = Values(self.accounts, self.clock, where) if values else None
        self.top = Call(self.outside, None, None, Graph(), drawn=True)
        self.phase, self.passes, self.updates = FORWARD, 0, 0
        self.compiled = 0  # How many calls of compiled functions are running.
        self.probed = ""  # The first that was made to return its layers' tensors.
        self.unfused = 0  # The segments of ours among those that got no plan.
        # In this step: the models called, the first first, and from where, and what has been trained.
        self.models: Counter[Account] = Counter()
        self.passed = False
        self._trained: set[Account] = set()
        self._places: set[tuple[Account, object]] = set()
        self._steps_since_pass = 0
        self._first_node: dict[Library, int] = {}
        self._scanned: set[int] = set()
        self._hooks: deque[Removable] = deque()

    def stop(self, library: Library, account: Account, phase: int) -> None:
        """Stop the clock, which the caller must start again."""
        memory = self.memory
        if "cuda" in memory.devices:
            library.wait()
        if not self.compiled:
            self.clock.stop(account, phase)
        if memory.freed:
            memory.collect()
        memory.running, memory.phase = account, phase
        if library not in self._first_node:
            self._first_node[library] = 0
            self.growth.libraries.append(library)

    def see(self, library: Library, tensor: Any, line: Line) -> Buffer | None:
        """Memory that no operator made is taken to be older than the recording in the first step, and new after it."""
        is_new = self.memory.step or self.compiled or self.phase == BACKWARD
        return self.memory.see(library, tensor, line if is_new else None)

    def scan(self, library: Library, tensors: Iterable[Any], account: Account, line: Line) -> None:
        """Note what the new nodes behind these tensors have saved. They were made by the layer that is running."""
        scanned, first = self._scanned, self._first_node[library]
        stack = [node for node in map(library.node, tensors) if node is not None]
        while stack and len(scanned) < _MOST_NODES:
            node = stack.pop()
            if (number := library.number(node)) < first or number in scanned:
                continue
            scanned.add(number)
            for tensor in library.saved(node):
                self.memory.save(library, tensor, account, line, account.compiled)
            if library.is_users(node):  # It may take its time and call no operator.
                self._hooks.append(node.register_hook(partial(self._node_ends, library, account)))
                if len(self._hooks) > _MOST_HOOKS:
                    self._hooks.popleft().remove()
            stack += library.sources(node)

    def _node_ends(self, library: Library, account: Account, gradients: Any, given: Any) -> None:
        self.stop(library, account, BACKWARD)
        self.in_backward(library)
        self.clock.start()

    def remove_hooks(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        if self.values:
            self.values.remove_hooks()

    def label_weights(self, accounts: list[Account]) -> None:
        for account in accounts:
            assert account.library is not None
            for _, buffer in account.weights("_buffers"):
                self.memory.label(account.library, buffer, PARAMETER, account)
            for _, parameter in account.weights():
                self._label_parameter(account.library, parameter, account)

    def _label_parameter(self, library: Library, parameter: Any, account: Account) -> None:
        if parameter.is_leaf and (gradient := parameter.grad) is not None:
            self.memory.label(library, gradient, GRADIENT, account)
        self.memory.label(library, parameter, PARAMETER, account)

    def model_begins(self, library: Library, model: Account, line: Line, place: object, inputs: Iterable[Any]) -> None:
        """A step ends when the program comes round to a call again, or calls a model that it has since trained.

        A model that is given its own results is unrolling one step. `place` is the line with all its callers.
        """
        models = self.models
        if self.phase == BACKWARD:  # The pass raised.
            self.phase = FORWARD
        site = line and (line[0] if isinstance(line[0], str) else id(line[0]), line[1])
        if line is not None and not isinstance(line[0], str):
            self.growth.code = line[0]
        if models[model] and (self.passed or not any(library.node(x) or self._is_owed(x) for x in inputs)):
            is_after_a_pass = self.passed and not library.is_transforming()  # A transform's own pass ends nothing.
            recurs = (model, place) in self._places or (is_after_a_pass and (model, site) in self._places)
            if model is next(iter(models)):
                ends = recurs or (bool(self._trained) and not self._trained.isdisjoint(model.with_parts()))
            else:
                ends = recurs and bool(model.parts or model.weights()) and (bool(self._trained) or models[model] > 1)
            if ends:
                local.settle()  # What a compiled call owes belongs to the step that ends.
                self.end_step()
        self.models[model] += 1
        if len(self._places) < _MOST_HOOKS:
            self._places.update([(model, place), (model, site)])

    def _is_owed(self, tensor: Any) -> bool:
        """Whether it may get a history once its compiled call has run."""
        return bool(self.compiled and tensor.requires_grad)

    def renumber(self) -> None:
        """PyTorch numbers the nodes of each thread from 0."""
        self._first_node = dict.fromkeys(self._first_node, 0)
        self._scanned.clear()

    def end_step(self, is_last: bool = False) -> None:
        if not self.memory.step:
            self.top.close(self.where)
            for account in self.accounts.by_name.values():
                account.first_step = list(account.ns), account.made
        if not self.passed and (is_last or not self.memory.step):
            self.label_weights(self.accounts.weighted)
        self.growth.step_ended(self.memory.end_step(), is_last)
        if self.values:
            self.values.end_step()
        self.models, self.passed, self._trained, self._places = Counter(), False, set(), set()
        self._steps_since_pass += 1
        self._first_node = {library: library.next_number() for library in self._first_node}
        self._scanned.clear()

    def in_backward(self, library: Library) -> None:
        if self.phase == BACKWARD:
            return
        if not library.after_backward(partial(self._backward_ends, library, self.phase, self.memory.by_use[SAVED])):
            return
        if self.passed and not self.models:
            self.end_step()
        self.phase = BACKWARD
        self.top.close(self.where)
        if self.values:
            self.values.backward_begins()

    def _backward_ends(self, library: Library, phase: int, saved_before: int) -> None:
        self.stop(library, self.outside, BACKWARD)
        self.phase, self.passed = phase, True
        self.passes += 1
        self.label_weights(self.accounts.weighted)
        if self._steps_since_pass > 1 and saved_before:
            left = sum(buffer.bytes for buffer in list(self.memory.buffers.values()) if buffer.use == SAVED)
            if left < saved_before / 2:
                self.growth.graphs_used()
        self._steps_since_pass = 0
        if self.values:
            self.values.backward_ends()
        self.clock.start()

    def optimizer_begins(self, library: Library, optimizer: Any) -> None:
        self.stop(library, self.outside, FORWARD)
        self.phase = OPTIMIZER
        self.clock.start()

    def optimizer_ends(self, library: Library, optimizer: Any) -> None:
        self.stop(library, self.outside, OPTIMIZER)
        self.phase, self.passed = FORWARD, True
        self.updates += 1
        parameters = self._label_state(library, optimizer)
        if self.values:
            self.values.optimizer_steps(set(map(id, parameters)))
            self.values.has_strays |= any(
                p.requires_grad and p.grad is None and self.accounts.owner(p) is None for p in parameters
            )
        self.clock.start()

    def _label_state(self, library: Library, optimizer: Any) -> list[Any]:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for parameter in parameters:
            if (owner := self.accounts.owner(parameter)) is None:
                self._label_parameter(library, parameter, self.outside)
            self._trained.add(owner or self.outside)
            for state in operands(list(optimizer.state.get(parameter, {}).values()), library.Tensor):
                is_its_own = owner is not None and state.numel() <= parameter.numel()  # L-BFGS keeps all under one.
                self.memory.label(library, state, STATE, owner if owner and is_its_own else self.outside)
        return parameters
