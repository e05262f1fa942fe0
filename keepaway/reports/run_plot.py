"""The learning curve figure of a single run."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from keepaway.scores import MetricUnits
from keepaway.storage.run_record import MetricPoint

_STYLES: dict[str, dict[str, Any]] = {
    "get-open": {"label": "GetOpen candidates", "color": "#e69f00", "marker": ".", "ls": "none"},
    "search": {"label": "candidates", "color": "#e69f00", "marker": ".", "ls": "none"},
    "pass": {"label": "Pass, exploring", "color": "#56b4e9", "marker": ".", "ls": "none"},
    "exploring": {"label": "exploring", "color": "#56b4e9", "marker": ".", "ls": "none", "ms": 3},
    "exact": {"label": "greedy, exactly", "color": "#000000", "lw": 1},
    "validation": {"label": "validation", "color": "#0072b2", "marker": "o", "ms": 3},
}
_TEST_COLORS = ("#009e73", "gray")


def render_curve_png(
    title: str,
    units: MetricUnits,
    points: Sequence[MetricPoint],
    test_scores: Mapping[str, tuple[float, ...]],
) -> bytes:
    """Return a PNG image of the learning curves and the final test scores.

    `test_scores` maps a label to (mean, low, high): first the best policy, then the baseline.
    """
    figure = Figure(figsize=(8, 4.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    for curve, style in _STYLES.items():
        if coordinates := [(point.cost, point.score) for point in points if point.curve == curve]:
            axes.plot(*zip(*coordinates, strict=True), **style)
    for (name, (mean, low, high)), color in zip(test_scores.items(), _TEST_COLORS, strict=True):
        axes.axhline(mean, color=color, label=f"{name}, final test: {mean:.4g}")
        if high - low < 10 * abs(mean):  # A very wide interval would flatten the curves.
            axes.axhspan(low, high, color=color, alpha=0.15, linewidth=0)
    axes.set(xlabel=units.cost_label, ylabel=units.score_label, xlim=(0, None))
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
