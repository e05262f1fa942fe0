"""GetOpen by a small network that scores each of the 25 targets.

    score = w3 · f(w2 f(w1 (x − 1) + b1) + b2),  with f(z) = z / (1 + |z|)

P is the target, S the pass origin, M the deciding keeper, O its nearest teammate other than the
fastest keeper, and T1 and T2 the takers nearest to S. Distances are in tens of meters, and angles,
all at S, in radians. The inputs x, of which the first five depend on the target:

    P to S;  P to M;  least angle from P to a taker;  least angle from P to a keeper other than M
    and the fastest;  P to T1;  M to S;  O to S;  T1 to S;  O to T2;  least angle from O to a taker.

The rich set adds the distance from P to the center, whose weights follow `w3`. The stance set adds
the weights of `stance.py` after those.
"""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np

from keepaway.agents.policies import spec
from keepaway.agents.policies.stance import STANCE_WEIGHT_COUNT, select_turn_only_target
from keepaway.envs.jit import simd
from keepaway.envs.jit.decorators import inline_kernel, kernel, simd_kernel, unlikely
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.jit.simd import SimdVector, multiply_add
from keepaway.envs.soccer import target_grid
from keepaway.envs.soccer.decisions import WORK_ROWS, DecisionContext, refresh_cache_key
from keepaway.envs.soccer.features.classic import compute_min_taker_angle
from keepaway.envs.soccer.geometry import normalize, squared_norm
from keepaway.envs.soccer.perception.belief import BeliefState
from keepaway.envs.soccer.players.interception_order import get_fastest_keeper, get_pass_origin
from keepaway.envs.soccer.players.roles import GET_OPEN_TARGETS

INPUT_SETS = CLASSIC_INPUTS, RICH_INPUTS, STANCE_INPUTS = "classic", "rich", "stance"
INPUT_COUNT = 10
TARGET_INPUT_COUNT = 5
MAX_HIDDEN = WORK_ROWS

# The rich input less 1, from −2 to 1.
_CENTER_INPUTS = np.resize(6 * abs(GET_OPEN_TARGETS) - 2, simd.SIMD_WIDTH).astype(np.float32)
_CACHE_OWNER = 2


class _CacheRow(IntEnum):
    ORIGIN_DISTANCE = 0
    TAKER_ANGLE = 1
    TAKER_DISTANCE = 2


@dataclass(frozen=True, eq=False)
class GetOpenNetwork(spec.WeightedPolicy):
    kind = "network"
    slots = ("get_open",)

    hidden_size: int  # neurons in each of the two hidden layers
    weights: Float32Array  # flat, starting with those of `get_layer_shapes`
    inputs: str = CLASSIC_INPUTS

    @staticmethod
    @kernel
    def select_action(context: DecisionContext, policy: spec.CompiledPolicy) -> int:
        weights, activations = policy.parameters, context.workspace.rows
        hidden_size, stance_weight_count, _ = policy.dimensions
        hidden_size &= 255  # so that the compiler knows that no index below is negative
        # The offset of each layer in `weights`; that of w1 is 0.
        b1 = hidden_size * INPUT_COUNT
        w2 = b1 + hidden_size
        b2 = w2 + hidden_size * hidden_size
        w3 = b2 + hidden_size
        w_center = w3 + hidden_size
        w_stance = w_center + hidden_size

        target_inputs, shared_inputs = _compute_inputs(context)
        for neuron in range(hidden_size):
            row = neuron * INPUT_COUNT
            bias = weights[b1 + neuron]
            for index in range(INPUT_COUNT - TARGET_INPUT_COUNT):
                bias += weights[row + TARGET_INPUT_COUNT + index] * shared_inputs[index]
            total = multiply_add(weights[w_center + neuron], simd.load(_CENTER_INPUTS), bias)
            for index in range(TARGET_INPUT_COUNT):
                total = multiply_add(weights[row + index], target_inputs[index], total)
            simd.store(activations[neuron], _softsign(total))

        scores = simd.broadcast(0.0)
        for neuron in range(hidden_size):
            row = w2 + neuron * hidden_size
            total = simd.broadcast(weights[b2 + neuron])
            for index in range(hidden_size):
                total = multiply_add(weights[row + index], simd.load(activations[index]), total)
            scores = multiply_add(weights[w3 + neuron], _softsign(total), scores)
        simd.store(context.workspace.scores, scores)
        best = simd.argmax(scores)
        if unlikely(stance_weight_count > 0):
            return select_turn_only_target(context, best, weights[w_stance], weights[w_stance + 1])
        return best

    @classmethod
    def zeros(cls, hidden_size: int, inputs: str = RICH_INPUTS) -> Self:
        return cls(hidden_size, np.zeros(count_weights(hidden_size, inputs), np.float32), inputs)

    @classmethod
    def from_archive(cls, reader: spec.ArchiveReader) -> Self:
        hidden_size = int(reader.header["hidden"])
        weights = reader.read_array("weights")
        if (inputs := reader.header["inputs"]) not in INPUT_SETS:
            raise ValueError(f"its network has inputs of an unknown kind, {inputs}")
        expected_shape = (count_weights(hidden_size, inputs),)
        if not 1 <= hidden_size <= MAX_HIDDEN or weights.shape != expected_shape:
            raise ValueError(f"its GetOpen weights do not fit hidden={hidden_size}")
        return cls(hidden_size, weights, inputs)

    def to_archive(self, store_function: spec.FunctionWriter) -> spec.ArchiveEntry:
        header = {"inputs": self.inputs, "hidden": self.hidden_size}
        return spec.ArchiveEntry(header, {"weights": self.weights})

    def compile(self) -> spec.CompiledPolicy:
        stance_weight_count = STANCE_WEIGHT_COUNT if self.inputs == STANCE_INPUTS else 0
        parameters = np.array(self.extend_inputs().weights, np.float32)
        return spec.CompiledPolicy(parameters, (int(self.hidden_size), stance_weight_count, 0))

    def extend_inputs(self, inputs: str = RICH_INPUTS) -> Self:
        """Return the network with `inputs` if that set is larger. The added weights are 0."""
        added_count = count_weights(self.hidden_size, inputs) - len(self.weights)
        if added_count <= 0:
            return self
        weights = np.append(self.weights, np.zeros(added_count, np.float32))
        return replace(self, weights=weights, inputs=inputs)


def get_layer_shapes(hidden_size: int) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the classic network's layers, in the order of its weight vector."""
    return {
        "w1": (hidden_size, INPUT_COUNT),
        "b1": (hidden_size,),
        "w2": (hidden_size, hidden_size),
        "b2": (hidden_size,),
        "w3": (hidden_size,),
    }


def count_weights(hidden_size: int, inputs: str = CLASSIC_INPUTS) -> int:
    weight_count = sum(map(math.prod, get_layer_shapes(hidden_size).values()))
    if inputs != CLASSIC_INPUTS:
        weight_count += hidden_size
    return weight_count + STANCE_WEIGHT_COUNT if inputs == STANCE_INPUTS else weight_count


@simd_kernel
def _compute_inputs(
    context: DecisionContext,
) -> tuple[tuple[SimdVector, ...], tuple[np.float32, ...]]:
    """Return the five inputs that depend on the target, and the other five, all less 1."""
    belief, field_size = context.belief, context.belief.field_size
    origin, fastest_keeper = get_pass_origin(belief), get_fastest_keeper(belief)
    position = belief.players[context.player].position
    first_taker, second_taker = _find_two_nearest_takers(belief, origin)

    # The least angle is that to the player on whose direction a target has the longest projection.
    x, y = target_grid.compute_offsets(field_size, origin)
    cache = context.workspace.geometry_cache
    if refresh_cache_key(cache, _CACHE_OWNER, belief, origin):
        projections = simd.broadcast(-math.inf)
        distances = simd.sqrt(x * x + y * y)
        for taker in range(belief.keeper_count, belief.player_count):
            direction = normalize(belief.players[taker].position - origin)
            projections = simd.maximum(target_grid.dot(x, y, direction), projections)
        taker_angles = target_grid.arccos(projections, distances)
        taker_distances = target_grid.compute_distances(field_size, first_taker)
        simd.store(cache.rows[_CacheRow.ORIGIN_DISTANCE.value], distances)
        simd.store(cache.rows[_CacheRow.TAKER_ANGLE.value], taker_angles)
        simd.store(cache.rows[_CacheRow.TAKER_DISTANCE.value], taker_distances)
    projections = simd.broadcast(-math.inf)
    distances = simd.load(cache.rows[_CacheRow.ORIGIN_DISTANCE.value])
    nearest_teammate, min_squared_distance = position, math.inf
    for keeper in range(belief.keeper_count):
        if keeper != context.player and keeper != fastest_keeper:
            teammate = belief.players[keeper].position
            direction = normalize(teammate - origin)
            projections = simd.maximum(target_grid.dot(x, y, direction), projections)
            if squared_norm(teammate - position) < min_squared_distance:
                nearest_teammate, min_squared_distance = teammate, squared_norm(teammate - position)
    target_inputs = (
        multiply_add(distances, 0.1, -1.0),
        multiply_add(target_grid.compute_distances(field_size, position), 0.1, -1.0),
        simd.load(cache.rows[_CacheRow.TAKER_ANGLE.value]) - 1.0,
        target_grid.arccos(projections, distances) - 1.0,
        multiply_add(simd.load(cache.rows[_CacheRow.TAKER_DISTANCE.value]), 0.1, -1.0),
    )
    return target_inputs, (
        _scale_distance(position - origin),
        _scale_distance(nearest_teammate - origin),
        _scale_distance(first_taker - origin),
        _scale_distance(nearest_teammate - second_taker),
        np.float32(math.radians(compute_min_taker_angle(belief, origin, nearest_teammate)) - 1.0),
    )


@inline_kernel
def _scale_distance(offset: complex) -> np.float32:
    """Return the length of `offset` in tens of meters, less 1."""
    distance = np.float32(math.sqrt(np.float32(squared_norm(offset))))
    return distance * np.float32(0.1) - np.float32(1.0)


@inline_kernel
def _find_two_nearest_takers(belief: BeliefState, point: complex) -> tuple[complex, complex]:
    first = second = complex(math.inf, 0.0)
    for taker in range(belief.keeper_count, belief.player_count):
        position = belief.players[taker].position
        if squared_norm(position - point) < squared_norm(first - point):
            first, second = position, first
        elif squared_norm(position - point) < squared_norm(second - point):
            second = position
    return first, second


@simd_kernel
def _softsign(values: SimdVector) -> SimdVector:
    return values / (1.0 + abs(values))
