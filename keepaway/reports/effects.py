"""A study's final scores over its grid: the main effect of each key, and wins by variant."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from keepaway.reports.estimates import Estimate
from keepaway.reports.plot_style import (
    add_legend,
    create_panels,
    format_table,
    get_line_style,
    save_figure,
)
from keepaway.reports.series import join_opponents
from keepaway.scores import MetricUnits
from keepaway.storage.directories import write_csv

ALL_OTHERS = "all the others"  # A value of the "against" column.
TIE_TOLERANCE = 1e-9
_INTERVAL = ("ci95_low", "ci95_high")
_POINT_COUNTS = ("above", "level", "below")
_WIN_COLUMNS = ("variant", "against", *_POINT_COUNTS, "mean_difference", *_INTERVAL, "opponent")
_EFFECT_COLUMNS = ("key", "value", "variant", "mean", *_INTERVAL, "opponent")

type Effects = dict[str, dict[str, Estimate]]  # For one grid key: by variant, then by value.


class FinalScore(NamedTuple):
    """The final score of one run of a study."""

    variant: str
    grid_point: dict[str, Any]
    seed: int
    score: float
    opponent: str | None = None


def write_effects(
    runs: Sequence[FinalScore], units: MetricUnits, directory: Path
) -> tuple[str, list[dict[str, Any]]]:
    """Write the effects table and figure and `wins.csv`. Return a summary and the wins' rows.

    `runs` must be ordered by variant, then grid point, then seed.
    """
    if keys := list(runs[0].grid_point):
        _write_effects_table(runs, keys, directory)
        paired_runs = _remove_seed_effect(runs)
        paired_effects = {key: _compute_effects(paired_runs, key) for key in keys}
        save_figure(_create_effects_figure(paired_effects, units), directory / "effects")
    if not (wins := _count_wins(runs)):
        return "", []
    write_csv(directory / "wins.csv", [_WIN_COLUMNS, *wins])
    table = [["Variant", "Against", "Points above", "Tied", "Below", "Mean difference"]]
    table += [[*map(str, row[:5]), f"{row[5]:+.3g}"] for row in wins if row[1] == ALL_OTHERS]
    summary = format_table(table) if keys else ""  # Without a grid, it would repeat the scores.
    return summary, [dict(zip(_WIN_COLUMNS, row, strict=True)) for row in wins]


def _write_effects_table(runs: Sequence[FinalScore], keys: list[str], directory: Path) -> None:
    rows: list[Sequence[object]] = [_EFFECT_COLUMNS]
    for key in keys:
        opponents = _group_values(
            ((run.variant, str(run.grid_point[key])), run.opponent) for run in runs
        )
        for variant, estimates in _compute_effects(runs, key).items():
            for value, estimate in estimates.items():
                opponent = join_opponents(opponents[variant, value])
                rows.append([key, value, variant, estimate.mean, *estimate.interval, opponent])
    write_csv(directory / "effects.csv", rows)


def _group_values[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _compute_group_means[Key](pairs: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    return {key: sum(values) / len(values) for key, values in _group_values(pairs).items()}


def _remove_seed_effect(runs: Sequence[FinalScore]) -> Sequence[FinalScore]:
    """Keep each mean, and remove the variance that the variants share in a seed (Morey, 2008).

    In the grid world the seed selects the instance, and instances differ far more than methods.
    """
    variant_count = len({run.variant for run in runs})
    if variant_count == 1:
        return runs
    seed_means = _compute_group_means(((str(run.grid_point), run.seed), run.score) for run in runs)
    residuals = [run.score - seed_means[str(run.grid_point), run.seed] for run in runs]
    groups = [(str(run.grid_point), run.variant) for run in runs]
    means = _compute_group_means(zip(groups, (run.score for run in runs), strict=True))
    residual_means = _compute_group_means(zip(groups, residuals, strict=True))
    correction = (variant_count / (variant_count - 1)) ** 0.5
    return [
        run._replace(score=means[group] + correction * (residual - residual_means[group]))
        for run, group, residual in zip(runs, groups, residuals, strict=True)
    ]


def _compute_effects(runs: Sequence[FinalScore], key: str) -> Effects:
    """Return the score at each value of `key`. A sample is one seed's mean over the other keys."""
    seed_means = _compute_group_means(
        ((run.variant, str(run.grid_point[key]), run.seed), run.score) for run in runs
    )
    samples = _group_values((group[:2], mean) for group, mean in seed_means.items())
    effects: Effects = {}
    for (variant, value), means in samples.items():
        effects.setdefault(variant, {})[value] = Estimate.from_samples(means)
    return effects


def _count_wins(runs: Sequence[FinalScore]) -> list[list[Any]]:
    """Return the rows of `wins.csv`.

    Each grid point is counted by its mean over seeds. The interval is over seeds.
    """
    variants = list(dict.fromkeys(run.variant for run in runs))
    if len(variants) == 1:
        return []
    shape = len(variants), -1, len({run.seed for run in runs})
    scores = np.reshape([run.score for run in runs], shape)  # [variant, grid point, seed]
    rows = []
    for variant, variant_scores in zip(variants, scores, strict=True):
        other_variants = [name for name in variants if name != variant]
        for against in *other_variants, ALL_OTHERS:
            names = other_variants if against == ALL_OTHERS else [against]
            other_scores = scores[[variants.index(name) for name in names]]
            margins = variant_scores.mean(axis=1) - other_scores.mean(axis=2).max(axis=0)
            masks = margins > TIE_TOLERANCE, abs(margins) <= TIE_TOLERANCE, margins < -TIE_TOLERANCE
            counts = [int(mask.sum()) for mask in masks]
            differences = variant_scores - _cross_validate_best(other_scores)
            estimate = Estimate.from_samples(differences.mean(axis=0))
            compared = variant, *names
            opponent = join_opponents(run.opponent for run in runs if run.variant in compared)
            rows.append([variant, against, *counts, estimate.mean, *estimate.interval, opponent])
    return rows


def _cross_validate_best(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each grid point and seed, the score of the variant best on the other seeds.

    `scores` has shape [variant, grid point, seed]. Selecting by the reported score itself would
    bias it upward. Tied variants are averaged; with one seed, all variants tie.
    """
    other_seed_totals = scores.sum(axis=2, keepdims=True) - scores
    is_best = other_seed_totals >= other_seed_totals.max(axis=0) - TIE_TOLERANCE
    return np.asarray(np.average(scores, axis=0, weights=is_best))


def _create_effects_figure(effects_by_key: dict[str, Effects], units: MetricUnits) -> Figure:
    figure, panels = create_panels(len(effects_by_key))
    lines = {}
    for axes, (key, effects) in zip(panels, effects_by_key.items(), strict=True):
        for index, (variant, estimates) in enumerate(effects.items()):
            means = np.array([estimate.mean for estimate in estimates.values()])
            lows = np.array([estimate.interval[0] for estimate in estimates.values()], float)
            x = np.arange(len(estimates)) + 0.04 * (index - (len(effects) - 1) / 2)
            line = axes.errorbar(x, means, means - lows, marker="o", ms=4, **get_line_style(index))
            lines[variant or "runs"] = line
        axes.set_xticks(range(len(estimates)), list(estimates), parse_math=False)
        axes.set(xlabel=key, ylabel=units.score_label)
    title = "Final scores, averaged over the other keys. Bars are paired 95% intervals over seeds"
    add_legend(figure, lines, title)
    return figure
