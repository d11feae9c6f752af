"""Summary charts of a profile, in plotly."""

from __future__ import annotations

from typing import Any

from .._base.errors import ArgumentTypeError
from .._traces.costs import Costs
from .._traces.trace import Trace

_COLOURS = {"Python": "#3b82f6", "Dispatch": "#a855f7", "Compile": "#e8790c", "Kernels": "#0fa37f"}
_COLOURS |= {"Communication": "#e5484d", "Other": "#a39500"}
_CLEAR, _GREY, _FAINT = "rgba(0,0,0,0)", "#848484", "rgba(128,128,128,0.2)"  # These suit light and dark themes.


def plot_profile(trace: Trace, top: int = 8) -> Any:
    """A plotly figure of a trace's time by activity, and the GB/s and GFLOP/s of its `top` costliest kernels."""
    from html import escape

    from plotly.subplots import make_subplots

    if not isinstance(trace, Trace):
        raise ArgumentTypeError(f"plot_profile() takes a trace, not {type(trace).__name__}")
    costs = Costs.of(trace)
    split = {name: ns / 1e6 for name, ns in costs.activities.items() if ns}
    kernels = [(name, cost) for (kind, name), cost in costs.names.items() if kind == "kernel" and cost.self_ns]
    kernels = sorted(kernels, key=lambda kernel: -kernel[1].self_ns)[:top]
    figure = make_subplots(
        rows=2,
        cols=3,
        specs=[[{"colspan": 3}, None, None], [{}, {}, {}]],
        row_heights=[0.3, 0.7],
        shared_yaxes=True,
        vertical_spacing=0.2,
        subplot_titles=["Time by activity, ms", "Kernel time, ms", "GB/s", "GFLOP/s"],
    )
    bars = {
        "orientation": "h",
        "cliponaxis": False,
        "texttemplate": "%{x:.3~r}",
        "hovertemplate": "%{y}: %{x:.4~r}<extra></extra>",
    }
    figure.add_bar(x=list(split.values()), y=list(split), marker_color=[_COLOURS[name] for name in split], **bars)
    columns = (
        [cost.self_ns / 1e6 for _, cost in kernels],
        [cost.bytes / cost.self_ns for _, cost in kernels],
        [cost.flops / cost.self_ns for _, cost in kernels],
    )
    names = [escape(name) for name, _ in kernels]  # Plotly reads labels as markup.
    for column, values in enumerate(columns, 1):
        figure.add_bar(x=values, y=names, marker_color=_COLOURS["Kernels"], row=2, col=column, **bars)
    figure.update_yaxes(autorange="reversed")
    figure.update_xaxes(gridcolor=_FAINT, zerolinecolor=_FAINT)
    figure.update_annotations(font_size=13)
    figure.update_layout(template="plotly_white", paper_bgcolor=_CLEAR, plot_bgcolor=_CLEAR, font_color=_GREY)
    return figure.update_layout(showlegend=False, height=480, margin={"t": 40, "b": 30})
