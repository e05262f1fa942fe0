"""Monte Carlo checks of interval coverage and of the bias of differences."""

import functools
from pathlib import Path

import numpy as np
import pytest
from helpers import REFERENCE, evaluate_episodes

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.plan import EpisodeResults
from keepaway.envs.soccer.config import TaskConfig
from keepaway.problems.soccer_backend import KeepawayBackend
from keepaway.reports.effects import FinalScore, write_effects
from keepaway.reports.estimates import Estimate, compute_difference_interval
from keepaway.scores import HOLD_TIME, ReturnSummary

SAMPLE_COUNT = 2000


@functools.cache
def load_cycles(name):
    """Return a population of episode lengths. Taker stamina gives the champion's a long tail."""
    if name == "server":
        return np.loadtxt(REFERENCE / "3v2_20m_vision_hand_cycles.txt", np.int32).ravel()
    if name == "capped champion":
        return np.minimum(load_cycles("champion"), 300)
    return np.array(
        [cycles for cycles, _ in evaluate_episodes("champion-3v2", episodes=1000, seed=7)]
    )


def summarize_cycles(cycles):
    return KeepawayBackend(TaskConfig(), PolicyProfile()).summarize_results(
        EpisodeResults(cycles, 0 * cycles), 36_000, wall_seconds=1
    )


def draw_samples(population, size):
    return np.random.default_rng(size).choice(population, (SAMPLE_COUNT, size))


@pytest.mark.parametrize("episode_count", [10, 30, 300])
@pytest.mark.parametrize("name", ["server", "champion", "capped champion"])
def test_hold_time_interval_covers_mean(name, episode_count):
    population = load_cycles(name)
    samples = draw_samples(population, episode_count)
    intervals = [summarize_cycles(sample).ci95_s for sample in samples]
    coverage = np.mean([low <= population.mean() / 10 <= high for low, high in intervals])
    assert coverage >= 0.93
    assert coverage <= 0.98 or episode_count < 300  # The interval is not too conservative.


@pytest.mark.parametrize("sign", [1, -1])
def test_return_interval_covers_skewed_mean(sign):
    population = sign * load_cycles("server").astype(float)
    intervals = []
    for returns in draw_samples(population, 10):
        intervals.append(ReturnSummary.from_scores(returns, 10, wall_seconds=1).ci95_return)
    assert np.mean([low <= population.mean() <= high for low, high in intervals]) >= 0.93


def test_difference_interval_covers_difference():
    champion_cycles = load_cycles("champion")
    server_cycles = load_cycles("server")
    expected = (champion_cycles.mean() - server_cycles.mean()) / 10
    intervals = [
        compute_difference_interval(
            *(Estimate.from_interval(*summarize_cycles(sample).estimate, 10) for sample in pair)
        )
        for pair in zip(
            draw_samples(champion_cycles, 10), draw_samples(server_cycles, 10), strict=True
        )
    ]
    assert np.mean([low <= expected <= high for low, high in intervals]) >= 0.93


def compute_mean_differences(scores):
    """Return each variant's difference from all others. `scores` has shape [variant, seed]."""
    runs = [
        FinalScore(str(index), {}, seed, score) for (index, seed), score in np.ndenumerate(scores)
    ]
    _, rows = write_effects(runs, HOLD_TIME, Path())
    return [row["mean_difference"] for row in rows if row["against"] == "all the others"]


@pytest.mark.parametrize("seed_count", [1, 3])
def test_mean_difference_is_unbiased_for_identical_variants(seed_count):
    studies = np.random.default_rng(0).normal(size=(150, 5, seed_count))
    # The maximum of four noisy means would give −1.03 / √seed_count.
    assert np.mean([compute_mean_differences(scores) for scores in studies]) == pytest.approx(
        0, abs=0.1
    )


def test_mean_difference_uses_best_other_variant():
    assert compute_mean_differences(np.array([[1.0, 2], [5, 6], [8, 9]])) == [-7, -3, 3]
