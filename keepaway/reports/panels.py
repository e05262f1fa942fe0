"""A study's learning curves, with a panel for each grid point and a line for each variant."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from keepaway.reports.curves import XAxis, compute_mean_curves, plot_curve
from keepaway.reports.grouping import RunGroup
from keepaway.reports.plot_style import add_legend, create_panels, get_line_style, save_figure
from keepaway.reports.series import GREEDY

MAX_PANEL_COUNT = 12
MIN_BAND_SEED_COUNT = 5  # With fewer seeds, confidence bands would cover the panel.


def write_panels(groups: Mapping[str, Mapping[str, RunGroup]], directory: Path) -> None:
    """Write `panels.png` and `panels.pdf` from `groups`, keyed by grid point and then variant.

    A group without a greedy curve is plotted as a horizontal line at its mean final score.
    """
    figure, panels = create_panels(min(len(groups), MAX_PANEL_COUNT), share_y=False)
    lines = {}
    for axes, (point_label, variants) in zip(panels, groups.items(), strict=False):
        max_score = 0.0
        for index, (variant, group) in enumerate(variants.items()):
            curve = next(compute_mean_curves(group), None)  # Any greedy curve by cost is first.
            if curve and (curve.curve_type, curve.x_axis) == (GREEDY, XAxis.COST):
                if curve.seed_count < MIN_BAND_SEED_COUNT:
                    curve = curve._replace(margin=np.nan * curve.margin)
                lines[variant] = plot_curve(axes, curve, index)
                max_score = float(curve.mean.max(initial=max_score))
            else:
                mean = float(np.mean([score.mean for score in group.final_scores]))
                lines[variant] = axes.axhline(mean, **get_line_style(index))
                max_score = max(max_score, mean)
        units = group.members[0].units
        axes.set_title(textwrap.fill(point_label, 48), parse_math=False, fontsize=10)
        axes.set(xlabel=units.cost_label, ylabel=units.score_label)
        if max_score > 0:  # A band over few seeds can be far wider than the range of the means.
            axes.set_ylim(-0.03 * max_score, 1.15 * max_score)
        axes.set_xscale("log") if units.spans_decades else axes.set_xlim(left=0)
    seed_count = len(group.members)
    title = f"Means over {seed_count} seeds" if seed_count > 1 else "One seed"
    if seed_count >= MIN_BAND_SEED_COUNT:
        title += ". Bands are 95% intervals"
    add_legend(figure, lines, title)
    save_figure(figure, directory / "panels")
