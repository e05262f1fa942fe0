"""The learning curves and final score of one run or `.kwy` log."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepaway.envs.interface import Outcome
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.intervals import compute_duration_interval
from keepaway.problems.registry import load_environment
from keepaway.reports.estimates import Estimate
from keepaway.scores import AVERAGE_REWARD, HOLD_TIME, MetricUnits, parse_summary
from keepaway.settings.keys import flatten_keys
from keepaway.storage.episode_files import read_kwy, read_kwy_header
from keepaway.storage.inputs import RunInputs
from keepaway.storage.policy_file import read_inputs
from keepaway.storage.run_record import RunRecord

GREEDY, EXPLORING = "greedy", "exploring"
MAX_WINDOW_EPISODES = 1000  # Averaged in each point of a log's curve, and in its final score.
MIN_WINDOW_COUNT = 20  # Unless the log has fewer episodes.


class RunCurves(NamedTuple):
    """The data of one run or log in a comparison."""

    path: Path
    units: MetricUnits
    inputs: RunInputs | None  # None for a log.
    # By GREEDY or EXPLORING. Shape (point count, 3), with columns cost, wall seconds and score.
    curves: dict[str, NDArray[np.float64]]
    final_score: Estimate | None  # Its interval is over episodes. None if unfinished.
    score_description: str  # How `final_score` was measured.
    perception: str | None = None
    opponent: str | None = None


def extract_run_curves(record: RunRecord) -> RunCurves:
    """Return a run's curves. The greedy curve is the exact score, or else the validation score."""
    curves: dict[str, list[tuple[float, float, float]]] = {}
    greedy_name = "exact" if "exact" in {point.curve for point in record.points} else "validation"
    for point in record.points:
        if record.result is not None and point.cost > record.result_cost:
            break  # The remaining points belong to an unfinished extension.
        if point.curve == greedy_name or point.curve not in ("best", "validation"):
            curve_type = GREEDY if point.curve == greedy_name else EXPLORING
            curves.setdefault(curve_type, []).append((point.cost, point.wall_seconds, point.score))
    environment = load_environment(record.settings.get("world", "keepaway"))
    units = environment.units
    final_score = None
    description = "final test" if units == AVERAGE_REWARD else "greedy, final test"
    if record.result is not None and "exact_score" in record.result:
        final_score = Estimate(record.result["exact_score"], np.inf, 1)
        description = "greedy, exact"
    elif record.result is not None:
        summary = parse_summary(record.result)
        final_score = Estimate.from_interval(*summary.estimate, summary.episodes)
    arrays = {curve_type: np.array(points) for curve_type, points in curves.items()}
    # A key that was added after the run was written counts as its default.
    defaults = environment.settings_model.model_validate({}).model_dump(mode="json")
    settings = flatten_keys(defaults) | record.settings
    perception = record.settings.get("task.perception")
    if units == HOLD_TIME:  # Runs of different simulator versions must not share a group.
        settings["simulator_version"] = record.metadata.get("simulator_version")
    inputs = read_inputs(record)._replace(settings=settings)
    return RunCurves(
        record.path, units, inputs, arrays, final_score, description, perception, record.opponent
    )


def read_log_curves(path: Path) -> RunCurves:
    """Return a log's windowed mean hold times.

    A log does not record whether its policy was learning, so the curve type is `EXPLORING`.
    """
    results = read_kwy(path)
    seconds = results.cycles / CYCLES_PER_SECOND
    count = len(seconds)
    window_count = min(count, max(MIN_WINDOW_COUNT, math.ceil(count / MAX_WINDOW_EPISODES)))
    starts = np.arange(window_count) * count // window_count
    window_sums = np.add.reduceat(seconds, starts)
    window_means = window_sums / np.diff(starts, append=count)
    curve = np.stack([window_sums.cumsum() / 3600, np.nan * window_sums, window_means], axis=1)

    last_seconds = seconds[-MAX_WINDOW_EPISODES:]
    interval = compute_duration_interval(last_seconds)
    score = Estimate.from_interval(float(last_seconds.mean()), *interval, len(last_seconds))
    description = "as logged, last episodes"
    if truncated_count := np.sum(results.outcomes[-MAX_WINDOW_EPISODES:] == Outcome.TRUNCATED):
        description += f", {truncated_count} stopped at a cap"
    header = read_kwy_header(path)
    perception = header.get("task.perception")
    opponent = header.get("opponent", "unknown")
    curves = {EXPLORING: curve}
    return RunCurves(path, HOLD_TIME, None, curves, score, description, perception, opponent)


def join_opponents(opponents: Iterable[str | None]) -> str | None:
    """Return the distinct opponent names as one string, for a statistic over several runs."""
    return " and ".join(dict.fromkeys(filter(None, opponents))) or None
