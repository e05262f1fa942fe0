"""Gradient estimates for finite-state controllers, against exact gradients."""

import numpy as np
import pytest

from keepaway.agents.tabular.controller import (
    FiniteStateController,
    compute_average_reward,
    run_rollout,
)
from keepaway.agents.tabular.gpomdp import (
    TraceFilter,
    compute_exact_gradient,
    estimate_gradient_sum,
)
from keepaway.envs.tabular.mazes import build_heaven_hell, build_load_unload
from keepaway.envs.tabular.pomdp import TabularEnvironment

POMDP = build_load_unload()
CONTROLLER = FiniteStateController.sample_topology(POMDP, state_count=3, link_count=2, rng_key=1)
WEIGHTS = np.random.default_rng(0).normal(0, 0.7, CONTROLLER.weight_count).astype(np.float32)


def test_average_reward_matches_hand_computed_values():
    """The observations are the unloading end, the middle and the loading end."""
    memoryless = FiniteStateController.sample_topology(
        POMDP, state_count=1, link_count=1, rng_key=0
    )
    reflecting_weights = np.array([0, 0, 0, 0, 50, 0, 0, 50, 0.0])  # Moves away from each end.
    assert compute_average_reward(POMDP, memoryless, reflecting_weights) == pytest.approx(1 / 16)

    controller = FiniteStateController.sample_topology(
        POMDP, state_count=2, link_count=2, rng_key=0
    )
    weights = np.zeros(controller.weight_count)
    links, actions = controller.split_weights(weights)
    links[0, 0, 1] = links[1, 0, 0] = links[0, 2, 0] = links[1, 2, 1] = links[:, 1, 0] = 50
    actions[0, :, 0] = actions[1, :, 1] = 50
    assert compute_average_reward(POMDP, controller, weights) == pytest.approx(1 / 4)


@pytest.mark.parametrize("build_pomdp", [build_load_unload, build_heaven_hell])
def test_rollout_mean_reward_matches_exact_average(build_pomdp):
    pomdp = build_pomdp()
    controller = FiniteStateController.sample_topology(
        pomdp, state_count=3, link_count=2, rng_key=1
    )
    weights = np.random.default_rng(1).normal(0, 1, controller.weight_count).astype(np.float32)
    environment = TabularEnvironment.from_pomdp(pomdp)
    rollout = run_rollout(environment, controller, weights, 1, 0, step_count=2_000_000)
    expected = compute_average_reward(pomdp, controller, weights)
    assert rollout.rewards.mean() == pytest.approx(expected, abs=5e-4)


def test_gradient_estimate_matches_forward_trace():
    rollout = run_rollout(TabularEnvironment.from_pomdp(POMDP), CONTROLLER, WEIGHTS, 1, 0, 300)
    distributions = CONTROLLER.compute_probabilities(WEIGHTS)
    gradients = np.zeros((302, CONTROLLER.weight_count))
    for gradient, weight_indices in zip(gradients[2:], rollout.weight_indices, strict=True):
        gradient[weight_indices] = 1
        views = CONTROLLER.split_weights(gradient)
        for view, probabilities in zip(views, distributions, strict=True):
            view -= probabilities * view.sum(axis=2, keepdims=True)
    z = np.zeros_like(gradients)
    for t in range(2, 302):
        z[t] = gradients[t - 1] + 0.5 * gradients[t - 2] + 0.6 * z[t - 1] + 0.2 * z[t - 2]
    expected = (rollout.rewards - rollout.rewards.mean()) @ z[2:]
    trace_filter = TraceFilter(taps=(0, 1, 0.5), feedback=(0.6, 0.2))
    actual = estimate_gradient_sum(CONTROLLER, WEIGHTS, rollout, trace_filter)
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(("delay", "taps"), [(0, (1,)), (5, (0,) * 5 + (1,))])
def test_gradient_estimate_approaches_exact_gradient(delay, taps):
    step_count = 5_000_000
    expected = compute_exact_gradient(POMDP, CONTROLLER, WEIGHTS)
    environment = TabularEnvironment.from_pomdp(POMDP, delay)
    rollout = run_rollout(environment, CONTROLLER, WEIGHTS, 2, 0, step_count)
    trace_filter = TraceFilter(taps, feedback=(0.995,))
    actual = estimate_gradient_sum(CONTROLLER, WEIGHTS, rollout, trace_filter) / step_count
    assert np.linalg.norm(actual - expected) < 0.15 * np.linalg.norm(expected)


def test_gradient_breaks_state_symmetry_only_with_sparse_links():
    def measure_asymmetry(link_count):
        """Return the range of the action gradient over internal states with equal weights."""
        controller = FiniteStateController.sample_topology(POMDP, 4, link_count, rng_key=3)
        weights = np.zeros(controller.weight_count, np.float32)
        action_weights = controller.split_weights(weights)[1]
        action_weights[:] = np.random.default_rng(2).normal(size=action_weights.shape[1:])
        gradient = controller.split_weights(compute_exact_gradient(POMDP, controller, weights))[1]
        return np.ptp(gradient[:, 1], axis=0).max()

    assert measure_asymmetry(link_count=4) < 1e-9 < 1e-4 < measure_asymmetry(link_count=2)
