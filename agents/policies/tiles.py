"""Tile coding, and the greedy Pass policy of a table of tile weights.

Each feature has its own one-dimensional tilings, evenly offset. That is equivalent to one fine
grid, with as many cells in a tile as there are tilings, in which a value activates a window of
neighboring cells. A window is contiguous and needs no hashing.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from keepaway.agents.policies import spec
from keepaway.agents.policies.sparse_features import ActiveTiles
from keepaway.agents.user_code.declarations import FeatureRanges
from keepaway.agents.user_code.functions import UserFunction
from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.jit.simd import SIMD_WIDTH
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.decisions import DecisionContext, FeatureSource, write_features
from keepaway.envs.soccer.features.registry import FEATURE_SETS, list_feature_specs
from keepaway.envs.soccer.target_grid import find_best_index
from keepaway.errors import InputError

TILINGS = SIMD_WIDTH
MAX_TABLE_WEIGHTS = 250_000_000  # 1 GB, so that the policy file is within its size limit
TILE_SCALE = 0.1  # cycles; an action's value is the sum of some hundreds of tiles

Features = str | UserFunction  # the name of a built-in set, or a user's function


@dataclass(frozen=True, eq=False)
class PassTable(spec.WeightedPolicy):
    """Action values that are linear in tiles, in one table for the team or one for each keeper."""

    kind = "table"
    slots = ("pass",)

    weights: Float32Array  # [table, action, feature, cell]
    cells_per_unit: Float32Array  # [feature]
    tiling_count: int = TILINGS  # cells in a window
    features: Features = "classic"

    @staticmethod
    @kernel
    def select_action(context: DecisionContext, policy: spec.CompiledPolicy) -> int:
        """Return the greedy action. `compile` describes the parameters."""
        parameters, scores = policy.parameters, context.workspace.scores
        table_count, feature_count, window_count = policy.dimensions
        action_count = context.belief.keeper_count
        table_size = action_count * feature_count * window_count
        table_offset = feature_count + context.player % table_count * table_size
        features = context.workspace.features[:feature_count]
        write_features(context, policy.feature_source, features)
        for action in range(action_count):
            scores[action] = 0.0
        for feature in range(feature_count):
            window = compute_window_start(features[feature], parameters[feature], window_count)
            for action in range(action_count):
                row_offset = (action * feature_count + feature) * window_count
                scores[action] += parameters[table_offset + row_offset + window]
        return find_best_index(scores, action_count)

    @classmethod
    def zeros(cls, task: TaskConfig, features: Features, per_keeper: bool = False) -> Self:
        """Return a table that covers each feature's range. Larger values share the last window."""
        low, high, tile_widths = get_feature_ranges(task, features)
        cell_count = TILINGS * (math.ceil(((high - low) / tile_widths.astype(float)).max()) + 1)
        shape = task.keepers if per_keeper else 1, task.keepers, len(low), cell_count
        if math.prod(shape) > MAX_TABLE_WEIGHTS:
            raise InputError(
                f"the Pass table would have {math.prod(shape):,} weights, and the limit is"
                f" {MAX_TABLE_WEIGHTS:,}; use fewer or wider tiles in pass.features"
            )
        cells_per_unit = (TILINGS / tile_widths.astype(float)).astype(np.float32)
        return cls(np.zeros(shape, np.float32), cells_per_unit, features=features)

    @classmethod
    def from_archive(cls, reader: spec.ArchiveReader) -> Self:
        weights, cells_per_unit = map(reader.read_array, ("weights", "cells_per_unit"))
        features = reader.header["features"]
        tiling_count = int(reader.header["tilings"])
        if features not in list(FEATURE_SETS):  # a list, since a reference is unhashable
            features = reader.load_function(features, "features")
        tile_widths = get_feature_ranges(reader.task, features).tile_width
        has_all_features = cells_per_unit.shape == tile_widths.shape
        if isinstance(features, UserFunction) and not (
            has_all_features and np.allclose(tile_widths * cells_per_unit, tiling_count)
        ):
            raise InputError(f"{features} declares other features than {reader.path} learned with")
        keeper_count = reader.task.keepers
        shapes = [(count, keeper_count, len(tile_widths)) for count in (1, keeper_count)]
        if weights.shape[:-1] not in shapes or not has_all_features:
            raise ValueError(f"its Pass table does not fit {reader.task.team_sizes}")
        if not 1 <= tiling_count <= weights.shape[-1]:
            raise ValueError(f"its Pass table cannot have {tiling_count} tilings")
        return cls(weights, cells_per_unit, tiling_count, features)

    def to_archive(self, store_function: spec.FunctionWriter) -> spec.ArchiveEntry:
        function = self.get_user_function()
        features = store_function(function) if function else self.features
        arrays = {"weights": self.weights, "cells_per_unit": self.cells_per_unit}
        return spec.ArchiveEntry({"features": features, "tilings": self.tiling_count}, arrays)

    def compile(self) -> spec.CompiledPolicy:
        """The parameters are `cells_per_unit`, then the sums [table, action, feature, window]."""
        cumulative = np.cumsum(self.weights, axis=-1, dtype=np.float64)
        sums = cumulative[..., self.tiling_count - 1 :].copy()
        sums[..., 1:] -= cumulative[..., : -self.tiling_count]
        table_count, _, feature_count, window_count = sums.shape
        parameters = np.concatenate([self.cells_per_unit, sums.ravel()], dtype=np.float32)
        dimensions = table_count, feature_count, window_count
        return spec.CompiledPolicy(parameters, dimensions, compile_features(self.features))

    def get_display_name(self) -> str:
        return "learned values"

    def get_parameter_scale(self) -> Float32Array:
        return np.full(self.weights.size, TILE_SCALE, np.float32)

    def get_user_function(self) -> UserFunction | None:
        return self.features if isinstance(self.features, UserFunction) else None


class TileEncoder(NamedTuple):
    """The tiles of a `PassTable` as a `FeatureEncoder`."""

    cells_per_unit: Float32Array  # [feature]
    cell_count: int  # for each feature
    patterns: Float32Array = np.ones((1, TILINGS), np.float32)

    def write_active_tiles(self, features: Float32Array, active: ActiveTiles) -> None:
        active.row_count = len(self.cells_per_unit)
        active.tile_count = active.row_count * TILINGS
        window_count = self.cell_count - TILINGS + 1
        for index in range(active.row_count):
            start = compute_window_start(features[index], self.cells_per_unit[index], window_count)
            active.row_offsets[index] = index * self.cell_count + start
            active.pattern_indices[index] = 0


@inline_kernel
def compute_window_start(value: np.float32, cells_per_unit: np.float32, window_count: int) -> int:
    return max(0, min(int(value * cells_per_unit), window_count - 1))


def get_feature_ranges(task: TaskConfig, features: Features) -> FeatureRanges:
    if isinstance(features, UserFunction):
        assert isinstance(features.declaration, FeatureRanges)
        return features.declaration
    feature_specs = list_feature_specs(FEATURE_SETS[features], task)
    rows = [(feature.low, feature.high, feature.tile_width) for feature in feature_specs]
    return FeatureRanges(*np.array(rows, np.float32).T.copy())


def compile_features(features: Features) -> FeatureSource:
    if isinstance(features, UserFunction):
        return FeatureSource(callback_address=features.address)
    return FeatureSource(FEATURE_SETS[features].value)
