"""Sparse eligibility traces for tables of linear weights. A trace includes its step size.

Few traces are nonzero at a time, so an update visits only the active blocks: those groups of
SIMD_WIDTH weights whose traces were incremented recently.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.policies.sparse_features import ActiveTiles, update_active_weights
from keepaway.envs.jit import simd
from keepaway.envs.jit.decorators import inline_kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.jit.simd import SIMD_WIDTH

MIN_TRACE_SCALE = 0.03


class Traces(NamedTuple):
    values: Float32Array  # [table, weight]
    block_scales: Float32Array  # [table, block]: the decay since the last increment; 0 if inactive.
    active_blocks: NDArray[np.int64]  # [table, index]: valid up to `active_block_count`.
    active_block_count: NDArray[np.int64]  # [table]

    @classmethod
    def zeros(cls, table_count: int, weight_count: int) -> Self:
        block_shape = table_count, weight_count // SIMD_WIDTH
        return cls(
            values=np.zeros((table_count, weight_count), np.float32),
            block_scales=np.zeros(block_shape, np.float32),
            active_blocks=np.zeros(block_shape, np.int64),
            active_block_count=np.zeros(table_count, np.int64),
        )


@inline_kernel
def increment_traces(
    traces: Traces,
    table_index: int,
    offset: int,
    active: ActiveTiles,
    patterns: Float32Array,
    scale: float,
    increment: float,
) -> None:
    """Set each active tile's trace to `scale` × trace + `increment`, and activate its block.

    `offset` is the index of tile 0 within the table's weights.
    """
    update_active_weights(traces.values[table_index, offset:], active, patterns, scale, increment)
    block_scales = traces.block_scales[table_index]
    active_blocks = traces.active_blocks[table_index]
    block_count = traces.active_block_count[table_index]
    for row in range(active.row_count):
        row_offset = offset + active.row_offsets[row]
        for block_index in (row_offset // SIMD_WIDTH, (row_offset + SIMD_WIDTH - 1) // SIMD_WIDTH):
            if block_scales[block_index] == 0.0:
                active_blocks[block_count] = block_index
                block_count += 1
            block_scales[block_index] = 1.0
    traces.active_block_count[table_index] = block_count


@inline_kernel
def apply_td_error(
    traces: Traces, table_index: int, weights: Float32Array, td_error: float, decay: float
) -> None:
    """Add `td_error` × trace to `weights` in place, then multiply the traces by `decay` (γλ).

    A block whose scale falls below `MIN_TRACE_SCALE` is zeroed and removed from `active_blocks`.
    """
    block_scales = traces.block_scales[table_index]
    active_blocks = traces.active_blocks[table_index]
    kept_count = 0
    for block_index in active_blocks[: traces.active_block_count[table_index]]:
        weight_block = weights[block_index * SIMD_WIDTH :]
        trace_block = traces.values[table_index, block_index * SIMD_WIDTH :]
        updated = simd.multiply_add(td_error, simd.load(trace_block), simd.load(weight_block))
        simd.store(weight_block, updated)

        block_decay = decay if block_scales[block_index] * decay >= MIN_TRACE_SCALE else 0.0
        simd.store(trace_block, simd.load(trace_block) * block_decay)
        block_scales[block_index] *= block_decay
        active_blocks[kept_count] = block_index  # Branch-free compaction.
        kept_count += block_decay > 0.0
    traces.active_block_count[table_index] = kept_count
