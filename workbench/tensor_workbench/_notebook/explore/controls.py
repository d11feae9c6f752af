"""The controls, and the run that they describe."""

from __future__ import annotations

import copy
import sys
import uuid
import warnings
from collections.abc import Callable
from typing import Any

from ..._base.errors import ArgumentError, ArgumentTypeError
from ..._base.location import user_site
from ..._traces.trace import Trace, trace
from .belongings import left_alone, reachable
from .examples import Axis, resized, tied_axes

_DTYPES = ("float16", "float32", "float64")
_GRAD_MODES = ("no_grad", "forward", "backward")
_TIGHT = {"description_width": "initial"}


def explore(fn: Callable[..., Any], /, *inputs: Any, **sizes: int | tuple[int, int] | range) -> Any:
    """Controls for sizes, dtype, grad mode and compile, above the trace of `fn` that they give.

    Each input is a shape, such as `("batch", 64)`, for which a random tensor is made, or an example tensor, which is
    cut or repeated to the sizes chosen; anything else is passed as it is. Each named size takes its start, or
    `(low, high)`, from the keyword of its name. A keyword that no shape uses is passed to `fn`. A module or a tensor
    of real PyTorch makes the run PyTorch's. Your tensors and their gradients are left as they were.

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


def _callers_line() -> Callable[[Callable[[], Any]], Any]:
    """A function that calls another as if from the user's line, for a widget's callback has no such line above it."""
    call = lambda run: run()  # noqa: E731
    if site := user_site():
        code, offset = site
        line = next((n for start, end, n in code.co_lines() if start <= offset < end and n), code.co_firstlineno)
        call.__code__ = call.__code__.replace(co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=line)
    return call


def _library(roots: Any) -> Any:
    import tensor_workbench

    torch: Any = sys.modules.get("torch")
    ours = (tensor_workbench.Tensor, tensor_workbench.nn.Module)
    found = reachable(roots, ours + ((torch.Tensor, torch.nn.Module) if hasattr(torch, "__file__") else ()))
    return torch if found and not isinstance(found[0], ours) else tensor_workbench


class _Explorer:
    def __init__(self, fn: Callable[..., Any], inputs: tuple[Any, ...], sizes: dict[str, Any]) -> None:
        import ipywidgets

        self.fn, self.inputs, self.from_user = fn, inputs, _callers_line()
        self.library = _library([fn, *inputs])
        self.variants = dict[tuple[str, bool], list[Any]]()
        self.display_id, self.shown, self.revision = uuid.uuid4().hex, False, 0
        named = [n for given in inputs if _is_shape(given) for n in given if isinstance(n, str)]
        self.keywords = [name for name in sizes if name not in named]
        self.sliders = {name: _slider(name, sizes.get(name, 8)) for name in dict.fromkeys([*named, *sizes])}
        examples = {i: given for i, given in enumerate(inputs) if isinstance(given, self.library.Tensor)}
        floats = [str(x.dtype).rpartition(".")[2] for x in examples.values() if x.is_floating_point()]
        dtypes, dtype = tuple(dict.fromkeys([*_DTYPES, *floats])), next(iter(floats), "float32")
        narrow = {"layout": {"width": "auto", "margin": "2px 20px 6px 0"}, "style": _TIGHT}
        self.modes = {
            "dtype": ipywidgets.Dropdown(options=dtypes, value=dtype, description="dtype", **narrow),
            "grad": ipywidgets.Dropdown(options=_GRAD_MODES, value="forward", description="grad mode", **narrow),
            "compile": ipywidgets.Checkbox(False, description="compile", indent=False, **narrow),
        }
        self.slider_of: dict[Axis, Any] = {}
        for axes in tied_axes({i: example.shape for i, example in examples.items()}, self._works):
            position, axis = axes[0]
            name = f"arg{position}[{axis}]"
            self.sliders[name] = _slider(name, examples[position].shape[axis])
            self.slider_of |= dict.fromkeys(axes, self.sliders[name])
        self.output = ipywidgets.Output()
        controls = [*self.sliders.values(), *self.modes.values()]
        self.row = ipywidgets.HBox(controls, layout={"flex_flow": "row wrap"})
        self.box = type("Explorer", (ipywidgets.VBox,), {"_ipython_display_": self._display})([self.row, self.output])
        self.box.controls = self.sliders | self.modes
        for control in controls:
            control.observe(self.redraw, "value")
        self.redraw()

    def _variant(self, dtype: str, compiled: bool) -> list[Any]:
        """The function and its inputs, with each module copied to `dtype`.

        They are kept from one run to the next, so that a compiled function's guards see each change.
        """
        wb, given = self.library, [self.fn, *self.inputs]
        owners = {
            i: x for i, each in enumerate(given) if isinstance(x := getattr(each, "__self__", each), wb.nn.Module)
        }
        key = (dtype if owners else "", compiled)
        if key not in self.variants:
            # A tensor with a history, such as an activation that a module kept, cannot be copied.
            memo = {id(x): x.detach() for x in reachable(owners, (wb.Tensor,)) if not x.is_leaf}
            for i, owner in owners.items():
                copy.deepcopy(owner, memo).to(getattr(wb, dtype))
                given[i] = copy.deepcopy(given[i], memo)
            self.variants[key] = [wb.compile(given[0]) if compiled else given[0], *given[1:]]
        return self.variants[key]

    def _run(self, axes: dict[Axis, int], recorded: list[Trace]) -> None:
        wb = self.library
        dtype, grad, compiled = (control.value for control in self.modes.values())
        sizes = {name: slider.value for name, slider in self.sliders.items()}
        generator = wb.Generator().manual_seed(0)

        def made(position: int, given: Any) -> Any:
            if _is_shape(given):
                given = wb.randn([sizes.get(n, n) for n in given], generator=generator)
            elif isinstance(given, wb.Tensor):
                given = resized(wb, given, [axes.get((position, axis), n) for axis, n in enumerate(given.shape)])
            else:
                return given
            return (
                given.to(getattr(wb, dtype)).requires_grad_(grad != "no_grad") if given.is_floating_point() else given
            )

        fn, *inputs = self._variant(dtype, compiled)
        args = [made(position, given) for position, given in enumerate(inputs)]

        def run() -> None:
            result = fn(*args, **{name: sizes[name] for name in self.keywords})
            if grad == "backward":
                tracked = [x for x in reachable(result, (wb.Tensor,)) if x.grad_fn is not None]
                if not tracked:
                    raise ArgumentError("the function returned no tensor with a history, so there is no backward pass")
                tracked[0].sum().backward(retain_graph=shares_a_graph)

        with (
            left_alone(wb, [self.fn, self.inputs, fn, inputs]) as shares_a_graph,
            wb.set_grad_enabled(grad != "no_grad"),
            trace(view="guards" if compiled else "dispatch") as current,
        ):
            recorded.append(current)
            self.from_user(run)

    def _works(self, axes: dict[Axis, int]) -> bool:
        try:
            with warnings.catch_warnings(action="error", category=UserWarning):  # A loss only warns as it broadcasts.
                self._run(axes, [])
        except Exception:
            return False
        return True

    def redraw(self, change: Any = None) -> None:
        recorded: list[Trace] = []
        try:
            self._run({axis: slider.value for axis, slider in self.slider_of.items()}, recorded)
        except Exception as error:  # A callback has no cell to raise into.
            recorded = recorded or [Trace()]
            recorded[0].meta.setdefault("warnings", []).append(f"The run raised {type(error).__name__}: {error}")
        self.box.trace = recorded[0]
        self.revision += 1
        self._publish(update=True)

    def _display(self) -> None:
        """The trace is an ordinary output, which the notebook saves; what a widget holds is gone with its kernel."""
        from IPython.display import display

        display(self.row)
        self.shown = True
        self._publish(update=False)

    def _publish(self, update: bool) -> None:
        from IPython.display import display

        bundle = self.box.trace._repr_mimebundle_()
        if self.shown:
            # After a reload JupyterLab has forgotten the display's id, so the extension finds the output by this.
            metadata = {"tensor-workbench": {"explorer": self.display_id, "revision": self.revision}}
            display(bundle, raw=True, metadata=metadata, display_id=self.display_id, update=update)
        else:  # It may be put inside another widget.
            self.output.outputs = ({"output_type": "display_data", "data": bundle, "metadata": {}},)


def _is_shape(given: Any) -> bool:
    return isinstance(given, tuple) and all(isinstance(n, (int, str)) for n in given)
