"""GPOMDP (Baxter and Bartlett, 2001) for a finite-state controller, with filtered traces.

With g the gradient of a step's log probability, the trace is

    z[t] = Σ taps[i] g[t − i] + Σ feedback[j] z[t − 1 − j]

and the estimate is the mean of (reward − mean reward) × z. Taps of [1] and a feedback of [β] give
the usual discounted trace. Filtering the rewards in reverse gives the same sum, with one scalar per
step instead of one per weight.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.tabular.controller import (
    FiniteStateController,
    Rollout,
    compute_average_reward,
)
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.tabular.pomdp import TabularPomdp

ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.99
FINITE_DIFFERENCE_STEP = 1e-4


class TraceFilter(NamedTuple):
    taps: tuple[float, ...]
    feedback: tuple[float, ...]


def estimate_gradient_sum(
    controller: FiniteStateController,
    weights: Float32Array,
    rollout: Rollout,
    trace_filter: TraceFilter,
) -> NDArray[np.float64]:
    """Return the gradient estimate multiplied by the rollout's step count."""
    step_count = len(rollout.rewards)
    taps, feedback = (np.array(coefficients, float) for coefficients in trace_filter)
    centered_rewards = np.zeros(step_count + len(taps))
    mean_reward = rollout.rewards.sum() / max(step_count, 1)
    np.subtract(rollout.rewards, mean_reward, out=centered_rewards[:step_count])
    filtered = np.zeros(step_count + len(feedback))
    sums = np.zeros(controller.weight_count)
    _sum_filtered_rewards(rollout.weight_indices, centered_rewards, taps, feedback, filtered, sums)
    distributions = controller.compute_probabilities(weights)
    for view, probabilities in zip(controller.split_weights(sums), distributions, strict=True):
        view -= probabilities * view.sum(axis=2, keepdims=True)
    return sums


def compute_exact_gradient(
    pomdp: TabularPomdp, controller: FiniteStateController, weights: Float32Array
) -> NDArray[np.float64]:
    """Return the gradient of `compute_average_reward`, by central differences."""
    differences = [
        compute_average_reward(pomdp, controller, weights + perturbation)
        - compute_average_reward(pomdp, controller, weights - perturbation)
        for perturbation in FINITE_DIFFERENCE_STEP * np.eye(controller.weight_count)
    ]
    return np.asarray(np.divide(differences, 2 * FINITE_DIFFERENCE_STEP))


def create_adam_state(weight_count: int) -> Float32Array:
    """Return Adam's initial state: the first moments, the second moments and the step count."""
    return np.zeros(2 * weight_count + 1, np.float32)


def apply_adam_step(step_size: float, vector: Float32Array, gradient: Float32Array) -> Float32Array:
    """Return `vector` after one step of gradient ascent with Adam (Kingma and Ba, 2015).

    `vector` is the weights followed by the state from `create_adam_state`. Adam's steps do not
    shrink with the gradient, which is tiny until the internal states differ.
    """
    weights, first_moment, second_moment = vector[:-1].reshape(3, -1)
    step_count = float(vector[-1]) + 1
    first_moment = ADAM_BETA1 * first_moment + (1 - ADAM_BETA1) * gradient
    second_moment = ADAM_BETA2 * second_moment + (1 - ADAM_BETA2) * gradient**2
    scale = np.sqrt(second_moment / (1 - ADAM_BETA2**step_count)) + 1e-6
    weights = weights + step_size * first_moment / (1 - ADAM_BETA1**step_count) / scale
    return np.concatenate([weights, first_moment, second_moment, [step_count]], dtype=np.float32)


@kernel
def _sum_filtered_rewards(
    weight_indices: NDArray[np.int32],
    rewards: NDArray[np.float64],
    taps: NDArray[np.float64],
    feedback: NDArray[np.float64],
    filtered: NDArray[np.float64],
    sums: NDArray[np.float64],
) -> None:
    """Filter `rewards` in reverse into `filtered`, and add each step's result to its two `sums`.

    `rewards` is zero-padded by `len(taps)` after the last step, and `filtered` by `len(feedback)`.
    """
    for step in range(len(weight_indices) - 1, -1, -1):
        total = 0.0
        for lag in range(len(taps)):
            total += taps[lag] * rewards[step + lag]
        for lag in range(len(feedback)):
            total += feedback[lag] * filtered[step + 1 + lag]
        filtered[step] = total
        sums[weight_indices[step, 0]] += total
        sums[weight_indices[step, 1]] += total
