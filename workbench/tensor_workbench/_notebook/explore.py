"""Controls that run a function again, and redraw its trace, whenever they change."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any

from .._base.errors import ArgumentError, ArgumentTypeError
from .._traces.trace import Trace, trace

_DTYPES = ("float16", "float32", "float64")
_GRAD_MODES = ("no_grad", "forward", "backward")
_TIGHT = {"description_width": "initial"}


def explore(fn: Callable[..., Any], /, *inputs: Any, **sizes: int | tuple[int, int] | range) -> Any:
    """Controls for sizes, dtype, grad mode and compile, above the trace of `fn` that they give.

    Each input is a shape, such as `("batch", 64)`, for which a random tensor is made, or an example tensor, whose
    equal sizes share a slider; anything else is passed as it is. Each named size takes its start, or `(low, high)`,
    from the keyword of its name. A keyword that no shape uses is passed to `fn`. A module or an example
    tensor of real PyTorch makes the run PyTorch's.

        wb.explore(lambda x, w: (x @ w).relu(), ("batch", "n"), ("n", 10), batch=32, n=(1, 512))

    The widget that is returned has the controls by name in `.controls`, and the latest trace in `.trace`.
    """
    if not callable(fn):
        raise ArgumentTypeError(f"explore(): fn must be a function or a module, not {type(fn).__name__}")
    return _Explorer(fn, inputs, sizes).box


def _slider(name: str, given: Any) -> Any:
    import ipywidgets

    if isinstance(given, range) and given:
        low, high, step, value = given[0], given[-1], given.step, given[len(given) // 2]
    elif isinstance(given, tuple) and len(given) == 2 and all(isinstance(n, int) for n in given):
        low, high, step, value = given[0], given[1], 1, sum(given) // 2
    elif isinstance(given, int):
        low, high, step, value = min(given, 1), max(4 * given, 16), 1, given
    else:
        raise ArgumentTypeError(f"explore(): {name} must be an int, a pair (low, high) or a range, not {given!r}")
    if not 0 <= low <= high:
        raise ArgumentError(f"explore(): {name} must run upwards from 0 or more, not from {low} to {high}")
    return ipywidgets.IntSlider(value, low, high, step, description=name, continuous_update=False, style=_TIGHT)


class _Explorer:
    def __init__(self, fn: Callable[..., Any], inputs: tuple[Any, ...], sizes: dict[str, Any]) -> None:
        import ipywidgets

        import tensor_workbench

        torch = sys.modules.get("torch")
        is_pytorch = torch and any(isinstance(given, torch.Tensor | torch.nn.Module) for given in (fn, *inputs))
        self.library: Any = torch if is_pytorch else tensor_workbench
        self.fn, self.variants = fn, dict[tuple[str, bool], Any]()
        self.examples: dict[int, str] = {}
        self.inputs = [self._as_shape(given, position, sizes) for position, given in enumerate(inputs)]
        named = [n for given in self.inputs if _is_shape(given) for n in given if isinstance(n, str)]
        self.keywords = [name for name in sizes if name not in named]
        self.sliders = {name: _slider(name, sizes.get(name, 8)) for name in dict.fromkeys([*named, *sizes])}
        narrow = {"layout": {"width": "auto", "margin": "2px 20px 6px 0"}, "style": _TIGHT}
        self.modes = {
            "dtype": ipywidgets.Dropdown(options=_DTYPES, value="float32", description="dtype", **narrow),
            "grad": ipywidgets.Dropdown(options=_GRAD_MODES, value="forward", description="grad mode", **narrow),
            "compile": ipywidgets.Checkbox(False, description="compile", indent=False, **narrow),
        }
        self.output = ipywidgets.Output()
        controls = [*self.sliders.values(), *self.modes.values()]
        self.box = ipywidgets.VBox([ipywidgets.HBox(controls, layout={"flex_flow": "row wrap"}), self.output])
        self.box.controls = self.sliders | self.modes
        for control in controls:
            control.observe(self.redraw, "value")
        self.redraw()

    def _as_shape(self, given: Any, position: int, sizes: dict[str, Any]) -> Any:
        if not isinstance(given, self.library.Tensor) or not given.is_floating_point() or not given.ndim:
            return given
        names = [self.examples.setdefault(n, f"arg{position}[{axis}]") for axis, n in enumerate(given.shape)]
        sizes.update(zip(names, given.shape, strict=True))
        return tuple(names)

    def _function(self, dtype: str, compiled: bool) -> Any:
        """Kept from one run to the next, so that a compiled function's guards see each change."""
        wb = self.library
        is_module = isinstance(self.fn, wb.nn.Module)
        key = (dtype if is_module else "", compiled)
        if key not in self.variants:
            # The user's module keeps its dtype and its gradients.
            fn = copy.deepcopy(self.fn).to(getattr(wb, dtype)) if is_module else self.fn  # type: ignore[attr-defined]
            self.variants[key] = wb.compile(fn) if compiled else fn
        return self.variants[key]

    def _run(self, recorded: list[Trace]) -> None:
        wb = self.library
        dtype, grad, compiled = (control.value for control in self.modes.values())
        sizes = {name: slider.value for name, slider in self.sliders.items()}
        generator = wb.Generator().manual_seed(0)

        def made(shape: tuple[Any, ...]) -> Any:
            values = wb.randn([sizes.get(n, n) for n in shape], generator=generator, dtype=getattr(wb, dtype))
            return values.requires_grad_(grad != "no_grad")

        args = [made(given) if _is_shape(given) else given for given in self.inputs]
        fn = self._function(dtype, compiled)
        with wb.set_grad_enabled(grad != "no_grad"), trace(view="guards" if compiled else "dispatch") as current:
            recorded.append(current)
            result = fn(*args, **{name: sizes[name] for name in self.keywords})
            if grad == "backward":
                first = result[0] if isinstance(result, (tuple, list)) else result
                first.sum().backward()

    def redraw(self, change: Any = None) -> None:
        recorded: list[Trace] = []
        outputs: list[dict[str, Any]] = []
        try:
            self._run(recorded)
        except Exception as error:  # A callback has no cell to raise into.
            outputs.append({"output_type": "stream", "name": "stderr", "text": f"{type(error).__name__}: {error}\n"})
        self.box.trace = recorded[0] if recorded else None
        for current in recorded:
            outputs.append({"output_type": "display_data", "data": current._repr_mimebundle_(), "metadata": {}})
        self.output.outputs = tuple(outputs)


def _is_shape(given: Any) -> bool:
    return isinstance(given, tuple) and all(isinstance(n, (int, str)) for n in given)
