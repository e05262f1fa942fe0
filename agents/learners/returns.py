"""One-step temporal-difference targets (Sutton and Barto, 2018, chapter 6).

A bootstrap value is a method's estimate of the next state's value. `action_values` is that state's
Q-values, of shape [action]. Every function is pure.
"""

import numpy as np
from numpy.typing import NDArray

from keepaway.envs.jit.decorators import ir_inline_kernel


@ir_inline_kernel
def compute_sarsa_bootstrap(action_values: NDArray[np.float64], next_action: int) -> float:
    """Return the value of the action that the behavior policy selected."""
    return float(action_values[next_action])


@ir_inline_kernel
def compute_q_learning_bootstrap(action_values: NDArray[np.float64], greedy_action: int) -> float:
    """Return the maximum action value. `greedy_action` must be an argmax of `action_values`."""
    return float(action_values[greedy_action])


@ir_inline_kernel
def compute_expected_sarsa_bootstrap(
    action_values: NDArray[np.float64], greedy_action: int, epsilon: float
) -> float:
    """Return the expected action value under the ε-greedy policy."""
    expected_value: float = (1.0 - epsilon) * action_values[greedy_action]
    for value in action_values:
        expected_value += epsilon / len(action_values) * value
    return expected_value


@ir_inline_kernel
def compute_td_error(value: float, reward: float, discount: float, bootstrap_value: float) -> float:
    """Return the TD target minus `value`.

    `reward` and `discount` cover the whole transition, which may last several steps.
    """
    return reward + discount * bootstrap_value - value
