"""Linear action values over the grid world's tiles: online learning and greedy rollouts."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.learners import online
from keepaway.agents.learners.segment import SegmentStatistics, TrainingSegment
from keepaway.agents.policies.sparse_features import ActiveTiles, sum_active_weights
from keepaway.agents.rollouts.plan import EpisodeResults, RolloutPlan
from keepaway.envs.interface import TERMINATED, Outcome
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.jit.simd import SIMD_WIDTH
from keepaway.envs.rng import RngState, RngStream, sample_uniform, seed_rng
from keepaway.envs.tabular.grid import EAST, NORTH
from keepaway.envs.tabular.pomdp import TabularEnvironment, TabularPomdp


class GridTileEncoder(NamedTuple):
    """The `FeatureEncoder` that maps an observed cell to the tiles that cover it."""

    tile_count: int  # Over the whole grid.
    active_tile_counts: NDArray[np.int64]  # [cell]
    first_rows: NDArray[np.int64]  # [cell + 1]: a cell's rows end where the next cell's begin.
    row_offsets: NDArray[np.int64]  # [row]: the index of its first weight.
    patterns: Float32Array  # [row, lane]

    @classmethod
    def from_coverage(cls, coverage: NDArray[np.bool_]) -> Self:
        """Build the encoder from a mask of shape [cell, tile]."""
        cell_count, tile_count = coverage.shape
        padded = np.pad(coverage, [(0, 0), (0, -tile_count % SIMD_WIDTH)])
        blocks = padded.reshape(cell_count, -1, SIMD_WIDTH)
        cells, block_indices = np.nonzero(blocks.any(axis=2))
        first_rows = np.searchsorted(cells, np.arange(cell_count + 1))
        row_offsets = block_indices * SIMD_WIDTH
        patterns = blocks[cells, block_indices].astype(np.float32)
        return cls(tile_count, coverage.sum(axis=1), first_rows, row_offsets, patterns)

    def write_active_tiles(self, features: Float32Array, active: ActiveTiles) -> None:
        cell = int(features[0])
        first_row = self.first_rows[cell]
        active.tile_count = self.active_tile_counts[cell]
        active.row_count = self.first_rows[cell + 1] - first_row
        for row in range(active.row_count):
            active.row_offsets[row] = self.row_offsets[first_row + row]
            active.pattern_indices[row] = first_row + row


def train_tile_segment(
    pomdp: TabularPomdp,
    encoder: GridTileEncoder,
    weights: Float32Array,
    segment: TrainingSegment,
    hyperparameters: online.TdHyperparameters,
) -> tuple[Float32Array, SegmentStatistics]:
    """Call `train_segment` with one table of weights."""
    environment = TabularEnvironment.from_pomdp(pomdp)
    shape = 1, pomdp.action_count, encoder.tile_count
    inputs = shape, weights, hyperparameters, segment
    return online.train_segment(_run_loop, environment, encoder, *inputs)


def compute_east_probabilities(
    encoder: GridTileEncoder, weights: Float32Array
) -> NDArray[np.float64]:
    """Return each candidate's greedy policy, as [candidate, observed cell]. A tie gives 0.5.

    `weights` has shape [candidate, action × tile].
    """
    padded = np.zeros((len(weights), 2, encoder.tile_count + SIMD_WIDTH), np.float32)
    padded[..., : encoder.tile_count] = weights.reshape(len(weights), 2, -1)
    probabilities = np.zeros((len(weights), len(encoder.active_tile_counts)))
    features = np.zeros(1, np.float32)
    _write_east_probabilities(encoder, padded, features, ActiveTiles.zeros(), probabilities)
    return probabilities


def run_stochastic_policy(
    pomdp: TabularPomdp, east_probabilities: NDArray[np.float64], plan: RolloutPlan
) -> EpisodeResults:
    """Run `plan`, with `east_probabilities[candidate, observed cell]` as the policies."""
    max_count = int(plan.episode_counts.sum())
    dtypes = np.int32, np.int8, np.int32, np.float64
    columns: list[Any] = [np.zeros(max_count, dtype) for dtype in dtypes]
    environment = TabularEnvironment.from_pomdp(pomdp)
    features = np.zeros(1, np.float32)
    count = _run_plan(environment, east_probabilities, plan, features, RngState.zeros(), *columns)
    return EpisodeResults(*(column[:count] for column in columns))


@kernel
def _run_loop(
    environment: TabularEnvironment,
    encoder: GridTileEncoder,
    hyperparameters: online.TdHyperparameters,
    segment: TrainingSegment,
    learner: online.LearnerState,
) -> tuple[float, int, int]:
    """Specialize `run_learning_loop` to the grid world, so that Numba can cache it."""
    return online.run_learning_loop(environment, encoder, hyperparameters, segment, learner)


@kernel
def _write_east_probabilities(
    encoder: GridTileEncoder,
    weights: Float32Array,
    features: Float32Array,
    active: ActiveTiles,
    probabilities: NDArray[np.float64],
) -> None:
    for cell in range(probabilities.shape[1]):
        features[0] = cell
        encoder.write_active_tiles(features, active)
        for candidate in range(len(weights)):
            north = sum_active_weights(weights[candidate, NORTH], active, encoder.patterns)
            east = sum_active_weights(weights[candidate, EAST], active, encoder.patterns)
            probabilities[candidate, cell] = (east > north) + 0.5 * (east == north)  # Branch-free.


@kernel
def _run_plan(
    environment: TabularEnvironment,
    east_probabilities: NDArray[np.float64],
    plan: RolloutPlan,
    features: Float32Array,
    rng: RngState,
    step_counts: NDArray[np.int32],
    outcomes: NDArray[np.int8],
    candidates: NDArray[np.int32],
    returns: NDArray[np.float64],
) -> int:
    """Write one entry per episode to the last four arrays, and return the episode count."""
    result_count = 0
    for candidate, first_episode, episode_count in plan.batches:
        remaining_steps = plan.step_budget
        for episode_index in range(first_episode, first_episode + episode_count):
            if remaining_steps <= 0:
                break
            seed_rng(rng, plan.rng_key, episode_index, RngStream.POLICY)
            max_steps = min(plan.max_episode_steps, remaining_steps)
            step = environment.reset(plan.rng_key, episode_index, max_steps, features)
            episode_return = 0.0
            while not (step.terminated or step.truncated):
                draw = sample_uniform(rng, 0.0, 1.0)
                action = EAST if draw < east_probabilities[candidate, int(features[0])] else NORTH
                step = environment.step(action, features)
                episode_return += step.reward
            step_counts[result_count] = environment.episode_state.step_count
            returns[result_count] = episode_return
            outcomes[result_count] = TERMINATED if step.terminated else Outcome.TRUNCATED
            candidates[result_count] = candidate
            remaining_steps -= environment.episode_state.step_count
            result_count += 1
    return result_count
