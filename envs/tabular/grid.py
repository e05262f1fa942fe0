"""The parameterized grid world and its exact solution. `docs/small-worlds.md` defines it.

Nonterminal cells are indexed row by row from the southwest, so every move increases the index.
"""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from keepaway.envs.config import StrictModel
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.rng import KeyPurpose, derive_key, sample_uniform_array
from keepaway.envs.tabular.pomdp import TERMINAL_STATE, TabularPomdp

NORTH, EAST = 0, 1
_REWARD_STREAM, _TILE_STREAM = 0, 1  # The RNG streams of an instance.


class GridConfig(StrictModel):
    size: int = Field(default=10, ge=3, le=64)  # s
    action_noise: float = Field(default=0.3, ge=0, le=1)  # p
    expressiveness: float = Field(default=1.0, gt=0, le=1)  # χ
    state_noise: int = Field(default=0, ge=0, le=10)  # σ

    @property
    def side_length(self) -> int:
        """The number of nonterminal cells in a row or column."""
        return self.size - 1

    def __str__(self) -> str:
        noise = f"p = {self.action_noise:g}, χ = {self.expressiveness:g}, σ = {self.state_noise}"
        return f"the grid world with s = {self.size}, {noise}"


def build_grid_pomdp(grid: GridConfig, instance: int) -> TabularPomdp:
    """Build the grid world whose random rewards are seeded by `instance`."""
    side = grid.side_length
    cells = np.arange(side**2)
    y, x = np.divmod(cells, side)
    north_cells = np.where(y + 1 < side, cells + side, TERMINAL_STATE)
    east_cells = np.where(x + 1 < side, cells + 1, TERMINAL_STATE)
    moves = np.stack([north_cells, east_cells], axis=1)
    successors = np.stack([moves, moves[:, ::-1]], axis=2)
    rng_key = derive_key(instance, KeyPurpose.INSTANCE)
    rewards = sample_uniform_array(rng_key, _REWARD_STREAM, 2 * len(cells)).reshape(-1, 2)
    shifts = np.arange(-grid.state_noise, grid.state_noise + 1)
    observed_y, observed_x = (np.clip(axis[:, None] + shifts, 0, side - 1) for axis in (y, x))
    observations = (observed_y[:, :, None] * side + observed_x[:, None, :]).reshape(len(cells), -1)
    return TabularPomdp(cells, successors, float(grid.action_noise), rewards, observations)


def build_tile_coverage(grid: GridConfig, instance: int) -> NDArray[np.bool_]:
    """Return the mask, of shape [cell, tile], of the cells that each tile covers.

    Tiles have the minimum width that can cover every cell. A lattice at a random offset covers the
    grid, and the remaining tiles take other positions at random. A tile may overhang the edge.
    """
    side = grid.side_length
    tile_count = max(1, round(grid.expressiveness * side**2))
    width = math.ceil(side / math.isqrt(tile_count))
    lattice = np.arange(math.ceil(side / width)) * width  # Tile corners on one axis.
    corners = np.arange(1 - width, side)  # All possible corners on one axis.
    rng_key = derive_key(instance, KeyPurpose.INSTANCE)
    draws = sample_uniform_array(rng_key, _TILE_STREAM, 2 + len(corners) ** 2)
    shifts = (draws[:2] * (len(lattice) * width - side + 1)).astype(int)
    sort_keys = draws[2:].reshape(len(corners), -1)
    sort_keys[np.ix_(*(np.isin(corners, lattice - shift) for shift in shifts))] = -1
    rows, columns = np.divmod(np.sort(np.argsort(sort_keys, axis=None)[:tile_count]), len(corners))
    offsets = np.arange(side)[:, None] - corners
    is_inside = (offsets >= 0) & (offsets < width)  # [coordinate, corner]
    return np.asarray(is_inside[:, None, rows] & is_inside[None, :, columns]).reshape(side**2, -1)


def compute_optimal_return(pomdp: TabularPomdp) -> float:
    """Return the optimal return with full observability, averaged over the start cells."""
    cell_count = len(pomdp.rewards)
    return _solve_values(pomdp, np.full(cell_count, np.nan), np.zeros(cell_count + 1))


def compute_exact_return(pomdp: TabularPomdp, east_probabilities: NDArray[np.float64]) -> float:
    """Return the mean return of the policy given by `east_probabilities[observed cell]`."""
    probabilities_by_cell = east_probabilities[pomdp.observation_table].mean(axis=1)
    return _solve_values(pomdp, probabilities_by_cell, np.zeros(len(pomdp.rewards) + 1))


@kernel
def _solve_values(
    pomdp: TabularPomdp, east_probabilities: NDArray[np.float64], values: NDArray[np.float64]
) -> float:
    """Write each cell's value to `values` by backward induction, and return their mean.

    A probability of NaN selects the greedy action. `values[TERMINAL_STATE]` stays 0.
    """
    total = 0.0
    noise = pomdp.branch_probability
    for cell in range(len(east_probabilities) - 1, -1, -1):
        north_value = values[pomdp.successors[cell, NORTH, 0]]
        east_value = values[pomdp.successors[cell, EAST, 0]]
        north_q = pomdp.rewards[cell, NORTH] + (1.0 - noise) * north_value + noise * east_value
        east_q = pomdp.rewards[cell, EAST] + (1.0 - noise) * east_value + noise * north_value
        probability = east_probabilities[cell]
        if math.isnan(probability):
            probability = 1.0 if east_q > north_q else 0.0
        values[cell] = north_q + probability * (east_q - north_q)
        total += values[cell]
    return total / len(east_probabilities)
