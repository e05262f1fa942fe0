"""One-step Sarsa with a constant step size and discounting: an example of a `Learner`."""

import numpy as np
from pydantic import Field

from keepaway.agents.learners.interface import Learner
from keepaway.agents.learners.segment import SegmentStatistics
from keepaway.agents.policies.sparse_features import (
    MAX_ROWS,
    ActiveTiles,
    sum_active_weights,
    update_active_weights,
)
from keepaway.envs.config import StrictModel
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.jit.simd import SIMD_WIDTH
from keepaway.envs.rng import RngState, RngStream, sample_index, sample_uniform, seed_rng


class DiscountSettings(StrictModel):
    discount: float = Field(default=1.0, gt=0, le=1)  # per decision


class OneStepSarsa(Learner):
    used_keys = "step_size", "epsilon"
    settings_model = DiscountSettings

    def __init__(self, settings, domain):
        self._hyperparameters = settings.step_size, settings.epsilon, settings.discount
        self._domain = domain

    def collect_segment(self, fixed_policy, weights, segment):
        shape = self._domain.weight_shape
        # Tiles are read and written in SIMD rows, which may extend past the last tile.
        tables = np.pad(weights.reshape(shape), [(0, 0), (0, 0), (0, SIMD_WIDTH)])
        tiles = ActiveTiles.zeros(), ActiveTiles.zeros()
        buffers = np.zeros(MAX_ROWS, np.float32), tiles, RngState.zeros()
        with self._domain.open_environment(fixed_policy) as (env, encoder):
            totals = _run_segment(env, encoder, segment, self._hyperparameters, tables, *buffers)
        return tables[..., : shape[2]].ravel(), SegmentStatistics(*totals)


@kernel
def _run_segment(env, encoder, segment, hyperparameters, tables, features, tiles, rng):
    step_size, epsilon, discount = hyperparameters
    current_tiles, previous_tiles = tiles
    remaining_steps = segment.step_count
    total_reward = 0.0
    episode_count = terminated_count = 0
    while remaining_steps > 0:
        seed_rng(rng, segment.rng_key, episode_count, RngStream.LEARNER)
        max_steps = min(segment.max_episode_steps, remaining_steps)
        step = env.reset(segment.rng_key, episode_count, max_steps, features)
        previous_row = tables[0, 0]
        has_previous = False
        while True:
            total_reward += step.reward
            remaining_steps -= step.duration
            encoder.write_active_tiles(features, current_tiles)
            table = tables[step.agent % len(tables)]
            action, value = _select_action(table, current_tiles, encoder.patterns, epsilon, rng)
            if has_previous:
                target = step.reward + (0.0 if step.terminated else discount * value)
                error = target - sum_active_weights(previous_row, previous_tiles, encoder.patterns)
                increment = step_size * error / previous_tiles.tile_count
                update_active_weights(
                    previous_row, previous_tiles, encoder.patterns, 1.0, increment
                )
            if step.terminated or step.truncated:
                break
            previous_row = table[action]
            has_previous = True
            current_tiles, previous_tiles = previous_tiles, current_tiles
            step = env.step(action, features)
        episode_count += 1
        terminated_count += step.terminated
    return total_reward, episode_count, terminated_count


@kernel
def _select_action(table, tiles, patterns, epsilon, rng):
    """Return an ε-greedy action and its value."""
    action = sample_index(rng, len(table))
    value = sum_active_weights(table[action], tiles, patterns)
    if sample_uniform(rng, 0.0, 1.0) >= epsilon:
        for candidate in range(len(table)):
            candidate_value = sum_active_weights(table[candidate], tiles, patterns)
            if candidate_value > value:
                action, value = candidate, candidate_value
    return action, value
