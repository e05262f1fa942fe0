"""A player's observation and the game's state as float32 vectors. See `docs/environments.md`.

An observation is the one-hot `Decision`, a `BallObservation`, a `PlayerObservation` for each
player, and the classic features. A state is a `GlobalState`, and a `PlayerState` for each player.
"""

from enum import IntEnum
from typing import Self

import numpy as np

from keepaway.envs.jit.decorators import kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.features.classic import write_classic_features
from keepaway.envs.soccer.features.layout import compute_feature_layout
from keepaway.envs.soccer.features.registry import FeatureSet, list_feature_specs
from keepaway.envs.soccer.geometry import clamp
from keepaway.envs.soccer.perception.belief import (
    BeliefState,
    compute_distance_rank,
    get_opponent_range,
    get_team_range,
)
from keepaway.envs.soccer.players.interception_order import get_pass_origin
from keepaway.envs.soccer.players.roles import Decision
from keepaway.envs.soccer.server.referee import STUCK_BALL_CLEARANCE, TAKE_CYCLES
from keepaway.envs.soccer.server.world import BALL_MAX_SPEED, MAX_CAPACITY, MAX_STAMINA
from keepaway.envs.soccer.state import GameState

# The bound on the magnitude of each value of a quantity. None depends on the field size.
_POSITION = None, None
_VELOCITY = 2 * BALL_MAX_SPEED, 2 * BALL_MAX_SPEED  # Noise is added after the speed limit.
_DIRECTION = 1.0, 1.0
_FRACTION = (1.0,)


class ComponentBlock(IntEnum):
    """Consecutive components, each declared by its bounds. Its value is its offset in the block."""

    bounds: tuple[float | None, ...]

    def __new__(cls, *bounds: float | None) -> Self:
        member = int.__new__(cls, cls.count_values())
        member._value_, member.bounds = cls.count_values(), bounds
        return member

    @classmethod
    def count_values(cls) -> int:
        return sum(len(member.bounds) for member in cls)

    @classmethod
    def list_bounds(cls, task: TaskConfig) -> list[float]:
        position_bound = task.field + STUCK_BALL_CLEARANCE
        return [bound or position_bound for member in cls for bound in member.bounds]


class BallObservation(ComponentBlock):
    POSITION = _POSITION
    VELOCITY = _VELOCITY
    PASS_ORIGIN = _POSITION


class PlayerObservation(ComponentBlock):
    POSITION = _POSITION
    VELOCITY = _VELOCITY
    BODY = _DIRECTION


class GlobalState(ComponentBlock):
    BALL_POSITION = _POSITION
    BALL_VELOCITY = _VELOCITY
    POSSESSION = _FRACTION  # Of the cycles that the takers need to win the ball.
    ELAPSED_TIME = _FRACTION  # Of the episode's maximum length.


class PlayerState(ComponentBlock):
    POSITION = _POSITION
    VELOCITY = _VELOCITY
    BODY = _DIRECTION
    STAMINA = _FRACTION
    EFFORT = _FRACTION
    CAPACITY = _FRACTION


_DECISION_COUNT = len(Decision)
_PLAYERS_OFFSET = _DECISION_COUNT + BallObservation.count_values()
_PLAYER_OBSERVATION_SIZE = PlayerObservation.count_values()
_GLOBAL_STATE_SIZE = GlobalState.count_values()
_PLAYER_STATE_SIZE = PlayerState.count_values()


def compute_observation_bounds(task: TaskConfig) -> tuple[Float32Array, Float32Array]:
    """Return the lower and the upper bound of each value of an observation."""
    signed = BallObservation.list_bounds(task)
    signed += PlayerObservation.list_bounds(task) * (task.keepers + task.takers)
    specs = list_feature_specs(FeatureSet.CLASSIC, task)
    low = [0.0] * _DECISION_COUNT + [-bound for bound in signed] + [spec.low for spec in specs]
    high = [1.0] * _DECISION_COUNT + signed + [spec.high for spec in specs]
    return np.array(low, np.float32), np.array(high, np.float32)


def compute_state_bounds(task: TaskConfig) -> tuple[Float32Array, Float32Array]:
    """Return the lower and the upper bound of each value of a state."""
    player_bounds = PlayerState.list_bounds(task) * (task.keepers + task.takers)
    high = np.array(GlobalState.list_bounds(task) + player_bounds, np.float32)
    return -high, high


@kernel
def write_observation(
    belief: BeliefState, player: int, decision: int, values: Float32Array
) -> None:
    """Write the observation of `player` to `values`. The features are 0 unless it decides Pass."""
    for index in range(_DECISION_COUNT):
        values[index] = index == decision
    _write_vector(values, _DECISION_COUNT + BallObservation.POSITION, belief.ball.position)
    _write_vector(values, _DECISION_COUNT + BallObservation.VELOCITY, belief.ball.velocity)
    _write_vector(values, _DECISION_COUNT + BallObservation.PASS_ORIGIN, get_pass_origin(belief))
    origin = belief.players[player].position
    team, opponents = get_team_range(belief, player), get_opponent_range(belief, player)
    team_start, team_stop = team
    for index in range(belief.player_count):
        if team_start <= index < team_stop:
            rank = compute_distance_rank(belief, origin, index, team)
        elif player < belief.keeper_count:
            rank = team_stop - team_start + compute_distance_rank(belief, origin, index, opponents)
        else:  # A taker's actions index the keepers, so it observes them in that order.
            rank = team_stop - team_start + index
        estimate = belief.players[index]
        block = _PLAYERS_OFFSET + _PLAYER_OBSERVATION_SIZE * rank
        _write_vector(values, block + PlayerObservation.POSITION, estimate.position)
        _write_vector(values, block + PlayerObservation.VELOCITY, estimate.velocity)
        _write_vector(values, block + PlayerObservation.BODY, estimate.body)
    features = values[_PLAYERS_OFFSET + _PLAYER_OBSERVATION_SIZE * belief.player_count :]
    for index in range(compute_feature_layout(belief).rich):
        features[index] = 0.0
    if decision == Decision.PASS:
        write_classic_features(belief, player, features)


@kernel
def write_state(game: GameState, values: Float32Array) -> None:
    """Write the true state of `game` to `values`."""
    world, referee = game.world, game.referee
    _write_vector(values, GlobalState.BALL_POSITION.value, world.ball.position)
    _write_vector(values, GlobalState.BALL_VELOCITY.value, world.ball.velocity)
    values[GlobalState.POSSESSION.value] = referee.possession_count / TAKE_CYCLES
    values[GlobalState.ELAPSED_TIME.value] = referee.cycle / referee.max_cycles
    for index in range(world.player_count):
        player = world.players[index]
        block = _GLOBAL_STATE_SIZE + _PLAYER_STATE_SIZE * index
        _write_vector(values, block + PlayerState.POSITION, player.position)
        _write_vector(values, block + PlayerState.VELOCITY, player.velocity)
        _write_vector(values, block + PlayerState.BODY, player.body)
        values[block + PlayerState.STAMINA] = player.stamina / MAX_STAMINA
        values[block + PlayerState.EFFORT] = player.effort
        values[block + PlayerState.CAPACITY] = player.capacity / MAX_CAPACITY


@kernel
def clip_values(values: Float32Array, low: Float32Array, high: Float32Array) -> None:
    """Clip `values` in place, elementwise."""
    for index in range(len(values)):
        values[index] = clamp(values[index], low[index], high[index])


@kernel
def _write_vector(values: Float32Array, offset: int, vector: complex) -> None:
    values[offset], values[offset + 1] = vector.real, vector.imag
