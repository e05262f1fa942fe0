"""Greedy and softmax action selection, from arrays of shape [action]."""

import math

import numpy as np
from numpy.typing import NDArray

from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.rng import RngState, sample_index, sample_uniform


@inline_kernel
def select_greedy_action(values: NDArray[np.float64], rng: RngState) -> int:
    """Return an argmax of `values`, breaking ties uniformly at random."""
    best_action = 0
    tie_count = 1
    for action in range(1, len(values)):
        if values[action] > values[best_action]:
            best_action = action
            tie_count = 1
        elif values[action] == values[best_action]:
            tie_count += 1
            if sample_index(rng, tie_count) == 0:
                best_action = action
    return best_action


@kernel
def softmax(preferences: NDArray[np.float64]) -> None:
    """Convert `preferences` to probabilities, in place."""
    max_preference = -math.inf
    for preference in preferences:
        max_preference = max(max_preference, preference)
    total = 0.0
    for action in range(len(preferences)):
        preferences[action] = math.exp(preferences[action] - max_preference)
        total += preferences[action]
    for action in range(len(preferences)):
        preferences[action] /= total


@inline_kernel
def sample_categorical(probabilities: NDArray[np.float64], rng: RngState) -> int:
    """Sample an index with the given probabilities, using one RNG draw."""
    remainder = sample_uniform(rng, 0.0, 1.0)
    index = 0
    for probability in probabilities[:-1]:
        remainder -= probability
        index += remainder >= 0.0  # Branch-free search.
    return index
