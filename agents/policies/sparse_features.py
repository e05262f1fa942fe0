"""Sparse binary features, grouped in rows of SIMD_WIDTH adjacent weights for vector access."""

from typing import Annotated, Protocol

from keepaway.envs.jit import simd
from keepaway.envs.jit.decorators import inline_kernel, inline_kernel_method
from keepaway.envs.jit.records import Array, Float32Array, Record

MAX_ROWS = 256


class ActiveTiles(Record):
    """The tiles that contain one state."""

    tile_count: int
    row_count: int
    row_offsets: Annotated[Array[int], MAX_ROWS]  # [row]: the index of its first weight.
    pattern_indices: Annotated[Array[int], MAX_ROWS]  # [row]: into `FeatureEncoder.patterns`.


class FeatureEncoder(Protocol):
    """A named tuple that maps an environment's features to active tiles."""

    @property
    def patterns(self) -> Float32Array:
        """Lane masks, of shape [pattern, lane]: 1 for an active tile, and otherwise 0."""

    @inline_kernel_method
    def write_active_tiles(self, features: Float32Array, active: ActiveTiles) -> None:
        """Write the tiles that contain `features` to `active`."""


@inline_kernel
def sum_active_weights(weights: Float32Array, active: ActiveTiles, patterns: Float32Array) -> float:
    """Return the sum of the active tiles' weights."""
    total = simd.broadcast(0.0)
    for row in range(active.row_count):
        pattern = simd.load(patterns[active.pattern_indices[row]])
        total = simd.multiply_add(pattern, simd.load(weights[active.row_offsets[row] :]), total)
    return float(simd.reduce_sum(total))


@inline_kernel
def update_active_weights(
    weights: Float32Array,
    active: ActiveTiles,
    patterns: Float32Array,
    scale: float,
    increment: float,
) -> None:
    """Set each active tile's weight to `scale` × weight + `increment`, in place."""
    for row in range(active.row_count):
        window = weights[active.row_offsets[row] :]
        values = simd.load(window)
        pattern = simd.load(patterns[active.pattern_indices[row]])
        simd.store(window, simd.where(pattern, simd.multiply_add(scale, values, increment), values))
