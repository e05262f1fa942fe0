import io
import tracemalloc
from pkgutil import resolve_name

import cmaes
import numpy as np
import pytest

from keepaway.agents.learners.interface import OPTIMIZERS
from keepaway.agents.learners.racing import Race, plan_rounds
from keepaway.agents.learners.search import OptimizerConfig

OPTIMUM = np.linspace(-4, 4, 10)


def create_optimizer(method, initial_weight=0.0, scale=1.0, added_variance=0.04):
    initial_weights = np.full(10, initial_weight, np.float32)
    config = OptimizerConfig(32, elite_count=8, initial_std=1.0, added_variance=added_variance)
    optimizer_class = resolve_name(OPTIMIZERS[method])
    return optimizer_class(initial_weights, np.full_like(initial_weights, scale), config, 0)


def run_search(optimizer, generation_count, optimum=OPTIMUM, scale=1):
    for _ in range(generation_count):
        candidates = optimizer.ask()
        distances = (((candidates - optimum) / scale) ** 2).sum(axis=1)
        rng = np.random.default_rng(optimizer.generation)
        optimizer.tell(candidates, rng.normal(-distances, 0.3))
    return optimizer


def test_cross_entropy_refits_to_elites():
    optimizer = create_optimizer("cross-entropy", added_variance=0.25)
    candidates = optimizer.ask()
    optimizer.tell(candidates, np.arange(32.0))
    assert optimizer.mean == pytest.approx(candidates[24:].mean(axis=0), abs=1e-6)
    assert optimizer.std**2 == pytest.approx(candidates[24:].var(axis=0) + 0.25, abs=1e-6)


@pytest.mark.parametrize("method", OPTIMIZERS)
def test_optimizer_finds_distant_optimum_with_noise_at_any_scale(method):
    assert run_search(create_optimizer(method), 100).mean == pytest.approx(OPTIMUM, abs=0.4)
    scaled_optimum = 5000 + 100 * OPTIMUM
    optimizer = run_search(create_optimizer(method, 5000, 100), 100, scaled_optimum, 100)
    assert optimizer.mean == pytest.approx(scaled_optimum, abs=40)


@pytest.mark.parametrize("method", OPTIMIZERS)
def test_optimizer_resumes_exactly(method):
    original = run_search(create_optimizer(method), 3)
    state = original.state_dict()
    expected = run_search(original, 4).ask()
    file = io.BytesIO()
    np.savez(file, **state)  # after the search, so that a modification in place is detected
    file.seek(0)
    resumed = create_optimizer(method)
    resumed.load_state_dict(dict(np.load(file)))
    assert (run_search(resumed, 4).ask() == expected).all()


@pytest.mark.parametrize(
    ("method", "expected"), [("cross-entropy", 8), ("genetic", 8), ("antithetic", 16), ("cma", 16)]
)
def test_optimizer_elite_count_matches_its_update(method, expected):
    assert create_optimizer(method).elite_count == expected


def test_full_cma_update_matches_library():
    optimizer = create_optimizer("cma")
    reference = cmaes.CMA(np.zeros(10), 1.0, population_size=32)
    for _ in range(15):  # on a slope, sigma grows fast enough to stall the covariance path
        candidates = optimizer.ask()
        fitness = candidates.astype(float) @ OPTIMUM
        optimizer.tell(candidates, fitness)
        reference.tell(list(zip(candidates.astype(float), -fitness, strict=True)))
    state = optimizer.state_dict()
    assert state["_centre"] == pytest.approx(reference.mean, rel=1e-9)
    assert state["_sigma"] == pytest.approx(reference._sigma, rel=1e-9)
    assert state["_covariance"] == pytest.approx(reference._C, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(
    ("method", "weight_count", "max_copies"),
    [("cross-entropy", 2000, 2), ("antithetic", 2000, 2), ("genetic", 2000, 2), ("cma", 100, 12)],
)
def test_optimizer_memory_is_proportional_to_generation(method, weight_count, max_copies):
    weights = np.zeros(weight_count, np.float32)
    config = OptimizerConfig(2000, elite_count=200, initial_std=1.0, added_variance=0.04)
    optimizer = resolve_name(OPTIMIZERS[method])(weights, weights + 1, config, 0)
    tracemalloc.start()
    try:
        candidates = optimizer.ask()
        optimizer.tell(candidates, np.arange(2000.0))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < max_copies * candidates.nbytes


def test_tell_rejects_non_finite_fitness():
    with pytest.raises(FloatingPointError, match="not finite"):
        create_optimizer("cross-entropy").tell(np.zeros((32, 10)), np.full(32, np.nan))


def test_race_removes_round_bias():
    race = Race(3, 1)
    race.record_round(
        np.array([0, 0, 1, 1, 2, 2]), np.array([-1, -1.2, -2, -2.2, -3, -3.2]), np.ones(6)
    )
    race.record_round(np.array([1, 1, 2, 2]), np.array([8, 7.8, 7, 6.8]), np.ones(4))
    assert race.estimate_fitness()[0] == pytest.approx([-1.1, -2.1, -3.1], abs=0.05)


def test_race_selects_better_elites_than_uniform_allocation():
    """Hold times are exponential, and censored at 120 s."""
    rng = np.random.default_rng(0)

    def compute_elite_log_fitness(true_fitness, plan):
        race = Race(32, 8)
        indices = np.arange(32)
        for round_index, (_, episode_count, candidate_count) in enumerate(plan):
            if round_index > 0:
                indices = race.select_uncertain_candidates(candidate_count)
            durations = rng.exponential(true_fitness[indices.repeat(episode_count)])
            race.record_round(
                indices.repeat(episode_count), durations.clip(max=120), durations < 120
            )
        return np.log(true_fitness[np.argsort(-race.estimate_fitness()[0])[:8]]).mean()

    gains = []
    for _ in range(200):
        true_fitness = 50 * rng.lognormal(0, 0.25, 32)
        racing_score = compute_elite_log_fitness(true_fitness, plan_rounds(32, 24))
        gains.append(racing_score - compute_elite_log_fitness(true_fitness, [(0, 24, 32)]))
    assert sum(size * count for _, size, count in plan_rounds(32, 24)) == 32 * 24
    assert np.mean(gains) > 2 * np.std(gains) / 200**0.5
