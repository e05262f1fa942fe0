"""Simulated hours of search until GetOpen validates at 60 s: racing against fixed averages.

python benchmarks/racing.py

Pass is fixed to that of the 3v2 champion, so only the search's hours are counted. Each arm is tuned
over the same settings on five seeds, and is then measured on ten others.
"""

import itertools
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from keepaway.cluster.pool import InlinePool
from keepaway.problems.registry import load_problem
from keepaway.progress import Progress
from keepaway.reports.estimates import Estimate
from keepaway.scores import HOLD_TIME
from keepaway.settings.loading import load_training_settings
from keepaway.training.trainer import Trainer

TARGET_SECONDS = 60
MAX_HOURS = 100  # a seed that needs more has failed, and counts as this value
ARMS = [(False, n) for n in (4, 8, 16, 32, 64, 125)] + [(True, n) for n in (4, 8, 16, 32)]
TUNING_OVERRIDES = [{"search.elites": count} for count in (2, 4, 8)]
TUNING_SEEDS = range(100, 105)
SEEDS = range(10)
COMMON_OVERRIDES = {
    "pass.policy": "champion-3v2",
    "search.generations": 1,
    "search.starts": 1,
    "validation.episodes": 100,
    "budget.hours": 100 * MAX_HOURS,
}


def measure_hours_to_target(overrides: dict, seed: int) -> float:
    settings = load_training_settings("joint", COMMON_OVERRIDES | overrides | {"seed": seed})
    trainer = Trainer(settings, load_problem(settings, (), "cpu"), InlinePool(), Progress(False))
    hours = 0.0
    while hours < MAX_HOURS:
        previous_steps = trainer.spent_steps
        scores = trainer.step()
        if "validation" not in scores:
            hours += (trainer.spent_steps - previous_steps) / HOLD_TIME.steps_per_unit
        elif scores["validation"] >= TARGET_SECONDS:
            return hours
    return MAX_HOURS


def main() -> None:
    with ProcessPoolExecutor() as pool:

        def measure_hours(overrides: dict, seeds: range) -> list[float]:
            return list(pool.map(measure_hours_to_target, itertools.repeat(overrides), seeds))

        for racing, episodes in ARMS:
            arm = {"search.racing": racing, "search.episodes": episodes}
            means = [
                np.mean(measure_hours(arm | trial, TUNING_SEEDS)) for trial in TUNING_OVERRIDES
            ]
            best = TUNING_OVERRIDES[np.argmin(means)]
            hours = measure_hours(arm | best, SEEDS)
            estimate = Estimate.from_samples(hours)
            print(
                f"{'racing' if racing else 'fixed':<7}{episodes:>4} episodes, {best}:"
                f" {estimate.mean:.1f} ± {estimate.interval[1] - estimate.mean:.1f} hours,"
                f" median {np.median(hours):.1f}, {hours.count(MAX_HOURS)} failed",
                flush=True,
            )


if __name__ == "__main__":
    main()
