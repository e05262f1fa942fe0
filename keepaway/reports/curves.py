"""Learning curves averaged over the seeds of a group, and their figure."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from scipy.special import stdtrit

from keepaway.reports.grouping import RunGroup
from keepaway.reports.plot_style import MAX_LINE_COUNT, add_legend, get_line_style
from keepaway.reports.series import EXPLORING, GREEDY
from keepaway.scores import MetricUnits

INTERPOLATION_POINT_COUNT = 100
_TITLES = {GREEDY: "Greedy", EXPLORING: "Exploring, while learning or as logged"}


class XAxis(IntEnum):
    """The quantity on the x axis. Each value is a column index in `RunCurves.curves`."""

    COST = 0
    WALL_TIME = 1


class MeanCurve(NamedTuple):
    """The mean score over the seeds of one group, as a function of `x`."""

    label: str
    curve_type: str  # GREEDY or EXPLORING.
    x_axis: XAxis
    seed_count: int
    x: NDArray[np.float64]
    mean: NDArray[np.float64]
    margin: NDArray[np.float64]  # Half-width of the 95% interval over seeds; NaN for one seed.


def compute_mean_curves(group: RunGroup) -> Iterator[MeanCurve]:
    """Yield the group's mean curve for each curve type and x axis that has data.

    The seeds are interpolated onto one grid, which starts at the latest of their first points. A
    finished run keeps its last score while slower runs continue; an unfinished run ends the curve.
    """
    for curve_type, x_axis in itertools.product(_TITLES, XAxis):
        members = [
            member
            for member in group.members
            if curve_type in member.curves and not np.isnan(member.curves[curve_type][0, x_axis])
        ]
        curves = [member.curves[curve_type] for member in members]
        if not (seed_count := len(curves)):
            continue
        if seed_count == 1:
            x = curves[0][:, x_axis]
            mean = curves[0][:, -1]
            margin = np.nan * x
        else:
            unfinished_ends = [
                member.curves[curve_type][-1, x_axis]
                for member in members
                if member.final_score is None or member.inputs is None  # A log may end anywhere.
            ]
            start = max(curve[0, x_axis] for curve in curves)
            end = min(unfinished_ends, default=max(curve[-1, x_axis] for curve in curves))
            is_log_scale = x_axis == XAxis.COST and members[0].units.spans_decades
            point_count = INTERPOLATION_POINT_COUNT if start <= end else 0
            x = (np.geomspace if is_log_scale else np.linspace)(start, end, point_count)
            scores = np.array([np.interp(x, curve[:, x_axis], curve[:, -1]) for curve in curves])
            mean = scores.mean(axis=0)
            margin = stdtrit(seed_count - 1, 0.975) * scores.std(axis=0, ddof=1) / seed_count**0.5
        yield MeanCurve(group.label, curve_type, x_axis, seed_count, x, mean, margin)


def plot_curve(axes: Axes, curve: MeanCurve, style_index: int) -> Line2D:
    """Plot the mean and its confidence band, and return the line."""
    (line,) = axes.plot(curve.x, curve.mean, **get_line_style(style_index))
    band = curve.mean - curve.margin, curve.mean + curve.margin
    axes.fill_between(curve.x, *band, color=line.get_color(), alpha=0.15, linewidth=0)
    return line


def create_curves_figure(curves: Sequence[MeanCurve], units: MetricUnits) -> Figure:
    """Return a figure with a row for each curve type and a column for each x axis."""
    all_labels = list(dict.fromkeys(curve.label for curve in curves))
    labels = all_labels[:MAX_LINE_COUNT]
    rows = sorted({curve.curve_type for curve in curves}, key=list(_TITLES).index) or [GREEDY]
    columns = sorted({curve.x_axis for curve in curves}) or [XAxis.COST]
    height = 3.4 * len(rows) + 0.25 * len(labels) + 0.6
    figure = Figure(figsize=(4 + 3.5 * len(columns), height), dpi=120, layout="constrained")
    panels = figure.subplots(len(rows), len(columns), sharey=True, sharex="col", squeeze=False)
    legend_entries = {}
    for curve in (curve for curve in curves if curve.label in labels):
        axes = panels[rows.index(curve.curve_type), columns.index(curve.x_axis)]
        line = plot_curve(axes, curve, labels.index(curve.label))
        seeds_text = f"{curve.seed_count} seeds" if curve.seed_count > 1 else "1 run, no interval"
        legend_entries[curve.label] = textwrap.fill(f"{curve.label} ({seeds_text})", 110), line
    for curve_type, x_axis in itertools.product(rows, columns):
        axes = panels[rows.index(curve_type), columns.index(x_axis)]
        x_label = units.cost_label if x_axis == XAxis.COST else "wall time (s)"
        axes.set(title=_TITLES[curve_type], xlabel=x_label, ylabel=units.score_label)
        is_log_scale = x_axis == XAxis.COST and units.spans_decades
        axes.set_xscale("log") if is_log_scale else axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelbottom=True)
    # The y limits depend only on the means, because a band over few seeds can be far wider.
    means = np.concatenate([[0.0], *(curve.mean for curve in curves)])
    padding = 0.3 * np.ptp(means) or 1.0
    panels[0, 0].set_ylim(means.min() - padding if means.min() < 0 else 0, means.max() + padding)
    title = "Bands are 95% intervals over seeds"
    if len(all_labels) > len(labels):
        title += f". These are the first {len(labels)} of {len(all_labels)} groups"
    add_legend(figure, dict(legend_entries.values()), title, column_count=1)
    return figure
