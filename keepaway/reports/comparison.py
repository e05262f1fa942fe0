"""The curves, final scores and pairwise differences of groups of runs."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keepaway.reports.curves import XAxis, compute_mean_curves, create_curves_figure
from keepaway.reports.estimates import Estimate, compute_difference_interval
from keepaway.reports.grouping import RunGroup
from keepaway.reports.plot_style import format_table, save_figure
from keepaway.reports.series import join_opponents
from keepaway.result import Result
from keepaway.scores import MetricUnits
from keepaway.storage.directories import write_csv

MAX_PAIRWISE_GROUP_COUNT = 50  # With more groups, each is compared only with the first.

# CSV columns. Those of scores and differences are also the keys of the result's rows.
_INTERVAL = ("ci95_low", "ci95_high", "interval_over")
_SCORE_COLUMNS = ("label", "runs", "mean", *_INTERVAL, "score", "perception", "opponent")
_DIFFERENCE_COLUMNS = ("label", "minus", "difference", *_INTERVAL, "opponent")
_CURVE_COLUMNS = ("label", "score", "against", "x", "mean", *_INTERVAL[:2], "seeds", "opponent")

type Row = dict[str, Any]


class Comparison(NamedTuple):
    """A text summary, and the rows of `scores.csv` and `differences.csv`."""

    summary: str
    scores: list[Row]
    differences: list[Row]


def create_result(comparison: Comparison, directory: Path) -> Result:
    return Result(
        f"{comparison.summary}\nCurves and tables are in {directory}",
        scores=comparison.scores,
        differences=comparison.differences,
        folder=str(directory),
    )


def write_comparison(
    groups: Sequence[RunGroup], directory: Path, summarize_differences: bool = True
) -> Comparison:
    """Write the curves (CSV, PNG and PDF), `scores.csv` and `differences.csv`."""
    units = groups[0].members[0].units
    curves = [curve for group in groups for curve in compute_mean_curves(group)]
    opponents = {group.label: group.opponent for group in groups}
    x_names = {XAxis.COST: units.cost, XAxis.WALL_TIME: "wall_s"}
    rows = (
        [curve.label, curve.curve_type, x_names[curve.x_axis], x, mean]
        + (["", ""] if math.isnan(margin) else [mean - margin, mean + margin])
        + [curve.seed_count, opponents[curve.label]]
        for curve in curves
        for x, mean, margin in np.column_stack([curve.x, curve.mean, curve.margin]).tolist()
    )
    write_csv(directory / "curves.csv", itertools.chain([_CURVE_COLUMNS], rows))
    save_figure(create_curves_figure(curves, units), directory / "curves")

    scores, differences = _compute_score_tables(groups)
    write_csv(directory / "scores.csv", [_SCORE_COLUMNS, *map(dict.values, scores)])
    write_csv(directory / "differences.csv", [_DIFFERENCE_COLUMNS, *map(dict.values, differences)])
    summary = _format_scores(scores, differences if summarize_differences else [], units)
    for member in (member for group in groups for member in group.members):
        if member.final_score is None:
            summary += f"\nUnfinished, so included only in the curves: {member.path}"
    return Comparison(summary, scores, differences)


def _compute_score_tables(groups: Sequence[RunGroup]) -> tuple[list[Row], list[Row]]:
    """Return the score rows and difference rows of the groups that have a finished run."""
    scores: list[Row] = []
    estimates = []
    for group in groups:
        if not (final_scores := group.final_scores):
            continue
        estimate = final_scores[0]
        sample_unit = "episodes"
        if len(final_scores) > 1:
            estimate = Estimate.from_samples([score.mean for score in final_scores])
            sample_unit = "seeds"
        conditions = group.members[0].score_description, group.members[0].perception, group.opponent
        cells = group.label, len(final_scores), estimate.mean, *estimate.interval, sample_unit
        scores.append(dict(zip(_SCORE_COLUMNS, cells + conditions, strict=True)))
        estimates.append(estimate)

    differences = []
    pairs = itertools.combinations(zip(scores, estimates, strict=True), 2)
    pair_limit = len(scores) - 1 if len(scores) > MAX_PAIRWISE_GROUP_COUNT else None
    for (baseline_row, baseline), (row, estimate) in itertools.islice(pairs, pair_limit):
        values = (
            row["label"],
            baseline_row["label"],
            estimate.mean - baseline.mean,
            *compute_difference_interval(estimate, baseline),
            " and ".join(dict.fromkeys([row["interval_over"], baseline_row["interval_over"]])),
            join_opponents([row["opponent"], baseline_row["opponent"]]),
        )
        differences.append(dict(zip(_DIFFERENCE_COLUMNS, values, strict=True)))
    return scores, differences


def _format_scores(scores: Sequence[Row], differences: Sequence[Row], units: MetricUnits) -> str:
    """Return a text table of `scores`, with each group's difference from the first group."""

    def format_interval(row: Row) -> str:
        template = " ({ci95_low:.4g} to {ci95_high:.4g}, over {interval_over})"
        return "" if row["ci95_low"] is None else template.format(**row)

    difference_title = "Difference from first" if differences else ""
    table = [["", "Runs", f"Mean {units.score_label} (95% interval)", difference_title, "Score"]]
    difference_cells = (f"{row['difference']:+.3g}{format_interval(row)}" for row in differences)
    for index, row in enumerate(scores):
        mean = f"{row['mean']:.4g}{format_interval(row)}"
        difference = next(difference_cells, "") if index else ""
        description = row["score"]
        description += f", {row['perception']} perception" if row["perception"] else ""
        description += f", against {row['opponent']} takers" if row["opponent"] else ""
        table.append([row["label"], str(row["runs"]), mean, difference, description])
    return format_table(table)
