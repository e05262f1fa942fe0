"""Role assignment, and the mapping from a role to a skill's command."""

import math
from enum import IntEnum

import numpy as np

from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.jit.records import Record
from keepaway.envs.soccer.geometry import (
    is_in_cone,
    is_within_radius,
    normalize,
    rotate_to_frame,
    scale_vector,
)
from keepaway.envs.soccer.perception.belief import (
    BeliefState,
    find_nearest_player,
    find_player_at_rank,
    get_attack_sign,
    has_ball,
)
from keepaway.envs.soccer.players.intercept import InterceptTarget, intercept_ball
from keepaway.envs.soccer.players.interception_order import get_fastest_keeper
from keepaway.envs.soccer.players.kicks import hold_ball, pass_ball
from keepaway.envs.soccer.players.movement import dash_to, move_to, turn_to_point
from keepaway.envs.soccer.players.prediction import predict_ball_position
from keepaway.envs.soccer.server.world import Command


class Role(IntEnum):
    """A player's behavior in one cycle. Trajectories store these values."""

    HOLD = 0
    PASS = 1
    INTERCEPT = 2
    GET_OPEN = 3
    MARK = 4
    FACE_BALL = 5


ROLE_NAMES = ("hold", "pass", "intercept", "get open", "mark", "watch")


class Decision(IntEnum):
    """A player's pending decision. A taker's action 0 intercepts, and k marks keeper k − 1."""

    NONE = 0
    PASS = 1
    GET_OPEN = 2
    TAKER = 3


# GetOpen targets by action: a 5 × 5 lattice over the central 70% of a unit field; y varies fastest.
GET_OPEN_TARGETS = np.array([complex(x, y) for x in range(-2, 3) for y in range(-2, 3)]) * 0.175
TARGET_COUNT = len(GET_OPEN_TARGETS)
CENTER_TARGET = TARGET_COUNT // 2

ARRIVAL_RADIUS = 1.5  # within it of its GetOpen target, a keeper stops and faces the ball
HEADING_TOLERANCE_DEGREES = 7.0  # degrees off the body within which a keeper dashes to its target

KEEPER_HOLD_RATIO = 0.7
TAKER_HOLD_RATIO = 0.3
_COS_25 = math.cos(math.radians(25))
_ROTATION_80 = complex(math.cos(math.radians(80)), math.sin(math.radians(80)))


class PlayerControlState(Record):
    """A player's role in this cycle, and the state that it keeps between cycles."""

    belief_index: int  # into `GameState.beliefs`
    role: int  # Role
    decision: int  # Decision; NONE unless one is pending
    action: int  # of the last decision
    intercept_target: InterceptTarget


@inline_kernel
def assign_keeper_role(belief: BeliefState, player: int, control_state: PlayerControlState) -> None:
    """Write a keeper's role and pending decision to `control_state`."""
    control_state.decision = Decision.NONE
    if has_ball(belief, player):
        if control_state.role != Role.PASS:  # a pass is repeated until the ball is out of reach
            control_state.role, control_state.decision = Role.HOLD, Decision.PASS
    elif get_fastest_keeper(belief) == player:
        control_state.role = Role.INTERCEPT
    else:
        control_state.role, control_state.decision = Role.GET_OPEN, Decision.GET_OPEN


@inline_kernel
def apply_action(control_state: PlayerControlState, action: int) -> None:
    """Resolve the pending decision of `control_state` with `action`."""
    if control_state.decision == Decision.PASS and action > 0:
        control_state.role = Role.PASS
    elif control_state.decision == Decision.TAKER and action > 0:
        control_state.role = Role.MARK
    control_state.action, control_state.decision = action, Decision.NONE


@inline_kernel
def assign_taker_role(belief: BeliefState, player: int, control_state: PlayerControlState) -> None:
    """Write a taker's role and pending decision to `control_state`.

    A taker that holds the ball has no decision. Any other is given the role for action 0.
    """
    control_state.role, control_state.decision = Role.INTERCEPT, Decision.TAKER
    ball_position = belief.ball.position
    taker_range = belief.keeper_count, belief.player_count
    for taker in range(taker_range[0], taker_range[1]):
        if has_ball(belief, taker):
            holder = find_nearest_player(belief, ball_position, taker_range)
            if holder == player:
                control_state.role, control_state.decision = Role.HOLD, Decision.NONE
            elif holder == find_nearest_player(belief, ball_position, (0, belief.player_count)):
                control_state.role = Role.FACE_BALL
            return


@kernel
def count_takers_in_cone(belief: BeliefState, origin: complex, target: complex) -> int:
    """Return the number of takers in the cone from `origin` to `target`."""
    taker_count = 0
    for taker in range(belief.keeper_count, belief.player_count):
        taker_count += is_in_cone(belief.players[taker].position - origin, target - origin)
    return taker_count


@inline_kernel
def compute_command(
    belief: BeliefState, player: int, control_state: PlayerControlState, current_cycle: int
) -> Command:
    """Return the command for `control_state.role`. Intercepting updates `intercept_target`."""
    estimate = belief.players[player]
    if control_state.role == Role.INTERCEPT:
        return intercept_ball(belief, player, control_state.intercept_target, current_cycle)
    if control_state.role == Role.GET_OPEN:
        target = scale_vector(GET_OPEN_TARGETS[control_state.action], belief.field_size)
        if is_within_radius(target - estimate.position, ARRIVAL_RADIUS):
            return turn_to_point(estimate, belief.ball.position, 1)
        return move_to(estimate, target, HEADING_TOLERANCE_DEGREES)
    if control_state.role == Role.HOLD:
        margin_ratio = KEEPER_HOLD_RATIO if player < belief.keeper_count else TAKER_HOLD_RATIO
        return hold_ball(belief, player, margin_ratio)
    if control_state.role == Role.PASS:
        rank = control_state.action
        receiver = find_player_at_rank(belief, estimate.position, rank, (0, belief.keeper_count))
        return pass_ball(belief, player, belief.players[receiver].position)
    if control_state.role == Role.MARK:
        return _mark_keeper(belief, player, belief.players[control_state.action - 1].position)
    return turn_to_point(estimate, predict_ball_position(belief.ball, 1), 1)


@kernel
def _mark_keeper(belief: BeliefState, player: int, keeper_position: complex) -> Command:
    """Move to the point 4 m towards the ball from 1 m west of `keeper_position`.

    Within 2 m of that point, face 80° off the bearing to the keeper, on the ball's side.
    """
    taker = belief.players[player]
    ball_position = belief.ball.position
    goal_side_point = keeper_position - get_attack_sign(belief, player)
    target = goal_side_point + normalize(ball_position - goal_side_point) * 4.0
    offset = target - taker.position
    if is_within_radius(offset, 2.0):
        bearing = normalize(keeper_position - taker.position)
        is_ball_positive = rotate_to_frame(ball_position - taker.position, bearing).imag >= 0.0
        rotation = _ROTATION_80 if is_ball_positive else _ROTATION_80.conjugate()
        return turn_to_point(taker, taker.position + bearing * rotation, 1)
    is_close = is_within_radius(offset, 3.0)
    if is_close and rotate_to_frame(normalize(offset), taker.body).real < -_COS_25:
        return dash_to(taker, target, 1)  # a negative dash
    return move_to(taker, target, 25.0)
