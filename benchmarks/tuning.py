"""Hyperparameter search for the built-in studies, and a test of the automatic transfer point.

python benchmarks/tuning.py grid | pass | transfer

Each method tries the same number of settings on the same problems. No study uses these seeds.
"""

import itertools
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from keepaway.data import STUDIES
from keepaway.reports.estimates import Estimate
from keepaway.settings.keys import flatten_keys
from keepaway.settings.loading import load_training_settings
from keepaway.studies.definition import expand_study
from keepaway.studies.sweep import compute_final_score


def expand_grid(section: str, **values: list) -> list[dict]:
    keys = [f"{section}.{name}" for name in values]
    return [dict(zip(keys, point, strict=True)) for point in itertools.product(*values.values())]


GRID_CHOICES = {
    "VF": expand_grid(
        "learner", step_size=[0.03, 0.1, 0.3], epsilon=[0.3, 1], step_halving=[5e4, 5e5]
    ),
    "PS": expand_grid(
        "search", episodes=[100, 300], population=[32, 100], added_variance=[0.03, 0.1, 0.3]
    ),
    "VF+PS": expand_grid(
        "search", episodes=[100, 300], initial_std=[0.3, 1], added_variance=[0.002, 0.01, 0.05]
    ),
}
_TD_CHOICES = expand_grid("pass", step_size=[0.06, 0.25], trace_decay=[0.3, 0.8])
PASS_CHOICES = {
    "Sarsa": _TD_CHOICES,
    "Q-learning": _TD_CHOICES,
    "Expected Sarsa": _TD_CHOICES,
    "true online Sarsa": _TD_CHOICES,
    "actor-critic": expand_grid("pass", actor_step_size=[0.003, 0.02], trace_decay=[0.3, 0.8]),
    "REINFORCE": expand_grid("pass", actor_step_size=[0.0005, 0.003], step_size=[0.003, 0.02]),
    "PS": expand_grid("search", episodes=[3, 10], elites=[4, 8]),
    "VF+PS": [
        {"pass.transfer": hours, "search.initial_std": std}
        for hours in (20, 60)
        for std in (0.3, 1)
    ],
}
TRANSFER_POINTS = [20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000, "auto"]


def sample_problems(study: str, variant: str, count: int, first_seed: int) -> list[dict]:
    """Return the variant's settings at `count` random grid points, each with its own seed."""
    runs = [run for run in expand_study(STUDIES[study], {"seeds": 1}) if run.variant == variant]
    run_indices = np.random.default_rng(first_seed).choice(len(runs), count)
    return [
        flatten_keys(runs[index].settings.model_dump()) | {"seed": first_seed + offset}
        for offset, index in enumerate(run_indices)
    ]


def compute_score(problem: dict, choice: dict) -> float:
    return compute_final_score(load_training_settings("joint", problem | choice))


def main() -> None:
    with ProcessPoolExecutor() as pool:

        def compute_scores(problems: list[dict], choice: dict) -> np.ndarray:
            return np.array(list(pool.map(compute_score, problems, itertools.repeat(choice))))

        if sys.argv[1] == "transfer":
            problems = sample_problems("grid-world", "VF+PS", 100, first_seed=1000)
            scores_by_transfer = {
                point: compute_scores(problems, {"learner.transfer": point})
                for point in TRANSFER_POINTS
            }
            for point, values in scores_by_transfer.items():
                difference = Estimate.from_samples(values - scores_by_transfer["auto"])
                margin = difference.interval[1] - difference.mean
                comparison = f"{difference.mean:+.3f} ± {margin:.3f} relative to auto"
                print(f"{point:>9}: {values.mean():.3f}, {comparison}")
            fixed_scores = [scores_by_transfer[point] for point in TRANSFER_POINTS[:-1]]
            best = np.max(fixed_scores, axis=0).mean()
            print(f"The best fixed point for each problem, in hindsight: {best:.3f}")
            return
        study, choices, count = {
            "grid": ("grid-world", GRID_CHOICES, 24),
            "pass": ("pass-methods", PASS_CHOICES, 2),
        }[sys.argv[1]]
        for variant in sys.argv[2:] or choices:
            problems = sample_problems(study, variant, count, first_seed=100)
            for choice in choices[variant]:
                mean_score = compute_scores(problems, choice).mean()
                print(f"{variant}: {mean_score:.3f} with {choice}", flush=True)


if __name__ == "__main__":
    main()
