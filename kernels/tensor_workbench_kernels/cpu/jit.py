"""From LLVM IR to an address in this process, by way of the disk cache and of llvmlite, Numba's code generator."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..lazy import cached_property
from ..locks import at_fork
from . import cache

_lock = threading.RLock()
_addresses: dict[str, int] = {}
_symbols: list[tuple[int, int, str]] = []
_held_for_fork = contextlib.ExitStack()
# Entered around each kernel's arrival in this process, with its name and "disk" or "miss". The engine replaces it.
on_compile: Callable[[str, str], contextlib.AbstractContextManager[Any]] = lambda name, cache: contextlib.nullcontext()  # noqa: E731


def _before_fork() -> None:
    """A child must not inherit a compile that is half done, nor a finaliser's call into LLVM on another thread."""
    _held_for_fork.enter_context(_lock)
    if library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        _held_for_fork.enter_context(library._lock)


def _after_fork() -> None:
    _held_for_fork.pop_all().close()


at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


@dataclass(frozen=True)
class Target:
    """The processor to compile for. Numba's NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override what is detected."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @cached_property
    def registers(self) -> int:
        """For vectors."""
        return 32 if self.has("avx512f") or self.is_arm else 16

    @cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @cached_property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


@functools.cache
def _llvm() -> Any:
    with _lock:  # A child would wait for ever on an import that is half done.
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def target() -> Target:
    llvm, cpu = _llvm(), os.environ.get("NUMBA_CPU_NAME")
    detected = ""
    with contextlib.suppress(RuntimeError):  # On some systems LLVM cannot tell, and goes by the processor's name.
        detected = "" if cpu else llvm.get_host_cpu_features().flatten()
    features = os.environ.get("NUMBA_CPU_FEATURES", detected)
    return Target(llvm.get_process_triple(), cpu or llvm.get_host_cpu_name(), features)


def _new_machine() -> Any:
    host = target()
    family = _llvm().Target.from_triple(host.triple)
    relocation = "static" if host.is_x86 else "default"
    return family.create_target_machine(host.cpu, host.features, opt=2, reloc=relocation, jit=True)


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> Any:
    llvm = _llvm()
    return llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), _new_machine())


@functools.cache
def _environment() -> bytes:
    """Everything but a kernel's own description that decides its code. Each Numba release has its own llvmlite."""
    import llvmlite

    here = Path(__file__).parent
    # A Numba kernel's description has a digest of its own source.
    generators = [path for path in sorted(here.glob("*.py")) if not path.name.startswith(("loops", "structured"))]
    sources = [path.read_bytes() for path in (*generators, here.with_name("rewrite.py"))]
    objects = sys.implementation.cache_tag, tuple.__basicsize__  # Launchers read Python's own objects.
    return hashlib.sha256(b"".join([repr((target(), llvmlite.__version__, objects)).encode(), *sources])).digest()


def _compile(text: str, symbol: str) -> bytes:
    llvm = _llvm()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target().triple, str(_machine().target_data)
        for function in module.functions:
            if function.name != symbol and not function.is_declaration:
                function.linkage = "internal"
        for variable in module.global_variables:
            variable.linkage = "external" if variable.is_declaration else "internal"
        module.verify()
        # The loops arrive vectorised and hoisted, so tidying is all that is left to do.
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(module, llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options(1)))
        return _machine().emit_object(module)


def provide(*names: str) -> None:
    """Let kernels call these functions of the interpreter or the C library."""
    for name in names:
        if sys.platform == "win32" and name == "sched_yield":
            function = ctypes.windll.kernel32.SwitchToThread
        else:
            function = getattr(ctypes.pythonapi, name)
        _llvm().add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)


def load(name: str, description: str, build: Callable[[str], str]) -> int:
    """The address of a function. `description` identifies its code; `build(symbol)` gives the IR that defines it."""
    with _lock:
        key = hashlib.sha256(_environment() + description.encode()).hexdigest()[:40]
        if key not in _addresses:
            symbol, code = f"wb_{key}", cache.read(key)
            with on_compile(name, "miss" if code is None else "disk"):
                if code is None:
                    code = _compile(build(symbol), symbol)
                    cache.write(key, code)
                object_file = _llvm().ObjectFileRef.from_data(code)
                size = sum(section.size() for section in object_file.sections() if section.is_text())
                _engine().add_object_file(object_file)
                _engine().finalize_object()
                _addresses[key] = _engine().get_function_address(symbol)
                _symbols.append((_addresses[key], size, name))
        return _addresses[key]


@functools.lru_cache(maxsize=4096)
def kernel(name: str, build: Callable[..., str], *variant: Any) -> int:
    """`load`, for the IR that `build(*variant, symbol)` gives. The variant's `repr` must say all of it."""
    return load(name, repr((build.__module__, build.__name__, variant)), functools.partial(build, *variant))


def symbols() -> list[tuple[int, int, str]]:
    """The address, size and name of every kernel in this process."""
    return list(_symbols)
