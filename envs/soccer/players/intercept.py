"""The intercept skill: selection of the interception point, and the last step onto the ball.

A cycle n is feasible if the player's miss of the ball's position after n cycles is less than
`KICKABLE_DISTANCE`. East is the attack direction, `get_attack_sign`.
"""

import math

from keepaway.envs.jit import simd
from keepaway.envs.jit.decorators import inline_kernel, kernel, simd_kernel
from keepaway.envs.jit.records import Record
from keepaway.envs.jit.simd import SimdVector
from keepaway.envs.soccer import geometry
from keepaway.envs.soccer.perception.belief import (
    BeliefState,
    PlayerEstimate,
    compute_offset_to_nearest,
    get_attack_sign,
    get_opponent_range,
)
from keepaway.envs.soccer.players.movement import (
    compute_max_turn_angle,
    dash_to,
    dash_to_stop,
    step_towards,
    turn_by,
    turn_to_point,
)
from keepaway.envs.soccer.players.prediction import (
    HORIZON_CYCLES,
    MAX_PREDICTION_CYCLES,
    RelativeState,
    compute_reachability_mask,
    compute_relative_ball_state,
    compute_relative_state,
    predict_after_dash,
    predict_ball_position,
    predict_coasting_position,
    predict_squared_error,
)
from keepaway.envs.soccer.server import world
from keepaway.envs.soccer.server.world import Ball, Command, CommandType

MAX_TARGET_AGE_CYCLES = 2  # a previous target of at most this age is preferred
CATCH_RADIUS = 0.502  # preferred distance to the ball on reception
FAST_BALL_SPEED = 0.6  # a slower ball is met at the first feasible cycle, whatever the last target
MAX_SAFE_MISS = 0.7 * world.KICKABLE_DISTANCE
EAST_TOLERANCE_DEGREES = 25.0
_NO_CYCLE = -1


class InterceptTarget(Record):
    """A player's most recent interception point."""

    point: complex
    cycle: int  # the cycle in which it was selected


@kernel
def clear_intercept_target(target: InterceptTarget) -> None:
    target.point, target.cycle = 0j, -MAX_TARGET_AGE_CYCLES - 1


@kernel
def intercept_ball(
    belief: BeliefState, player: int, target: InterceptTarget, current_cycle: int
) -> Command:
    """Select an interception point, write it to `target`, and return the command towards it."""
    estimate = belief.players[player]
    state = compute_relative_state(estimate, belief.ball.position)
    ball_velocity = geometry.rotate_to_frame(belief.ball.velocity, estimate.body)
    reachability_mask = compute_reachability_mask(state, ball_velocity, estimate.effort)
    cycles = _NO_CYCLE
    is_target_recent = current_cycle - target.cycle <= MAX_TARGET_AGE_CYCLES
    if is_target_recent and not geometry.is_within_radius(ball_velocity, FAST_BALL_SPEED):
        min_cycles = simd.find_first_true(reachability_mask)
        cycles = _find_cycle_near_target(estimate, belief.ball, target.point, min_cycles)
    if cycles == _NO_CYCLE:
        cycles = _find_feasible_cycle(state, ball_velocity, estimate.effort, reachability_mask)
    target.point, target.cycle = predict_ball_position(belief.ball, cycles), current_cycle

    if cycles < 3:
        command = _compute_last_step(belief, player)
        if command.kind != CommandType.NONE:
            return command
    if geometry.is_within_radius(target.point - predict_coasting_position(estimate, cycles), 0.5):
        return turn_to_point(estimate, estimate.position + get_attack_sign(belief, player), 1)
    return step_towards(estimate, target.point, cycles)


@simd_kernel
def _find_feasible_cycle(
    state: RelativeState, ball_velocity: complex, effort: float, reachability_mask: SimdVector
) -> int:
    """Return the first feasible cycle, or `MAX_PREDICTION_CYCLES` if there is none."""
    cycles = simd.find_first_true(reachability_mask)
    while cycles <= HORIZON_CYCLES:
        candidate = compute_relative_ball_state(state, ball_velocity, cycles)
        if predict_squared_error(candidate, effort, cycles) < world.KICKABLE_DISTANCE**2:
            return cycles
        cycles = simd.find_first_true(reachability_mask & (simd.load(simd.LANE_INDICES) > cycles))
    return MAX_PREDICTION_CYCLES


@kernel
def _find_cycle_near_target(
    estimate: PlayerEstimate, ball: Ball, previous_point: complex, min_cycles: int
) -> int:
    """Return the cycle with a safe miss in which a fast ball is nearest to `previous_point`.

    The cycle is then advanced while its miss is large and decreasing. `_NO_CYCLE` means none.
    """
    state = compute_relative_state(estimate, ball.position)
    ball_velocity = geometry.rotate_to_frame(ball.velocity, estimate.body)
    squared_shift = -1.0
    squared_miss = math.inf
    while squared_miss >= MAX_SAFE_MISS**2:
        cycles, squared_shift = _find_next_nearest_cycle(
            ball, previous_point, squared_shift, max(min_cycles, 1)
        )
        if cycles == _NO_CYCLE:
            return _NO_CYCLE
        candidate = compute_relative_ball_state(state, ball_velocity, cycles)
        squared_miss = predict_squared_error(candidate, estimate.effort, cycles)
    while squared_miss > (0.5 * world.KICKABLE_DISTANCE) ** 2 and cycles < HORIZON_CYCLES:
        candidate = compute_relative_ball_state(state, ball_velocity, cycles + 1)
        next_squared_miss = predict_squared_error(candidate, estimate.effort, cycles + 1)
        if next_squared_miss >= squared_miss:
            break
        cycles, squared_miss = cycles + 1, next_squared_miss
    return cycles


@inline_kernel
def _find_next_nearest_cycle(
    ball: Ball, point: complex, lower_bound: float, min_cycles: int
) -> tuple[int, float]:
    """Return the cycle in which a fast ball is nearest to `point`, and that squared distance.

    Only squared distances in (lower_bound, 1) qualify. The cycle is `_NO_CYCLE` if none does.
    """
    nearest_cycle, min_squared_shift = _NO_CYCLE, 1.0
    last_squared_shift = math.inf
    for cycles in range(min_cycles, HORIZON_CYCLES + 1):
        position = predict_ball_position(ball, cycles)
        squared_shift = geometry.squared_norm(position - point)
        step = position - predict_ball_position(ball, cycles - 1)
        is_slow = geometry.is_within_radius(step, FAST_BALL_SPEED)
        if is_slow or (squared_shift > last_squared_shift and squared_shift > min_squared_shift):
            break  # in later cycles the ball is only slower, or farther from `point`
        if lower_bound < squared_shift < min_squared_shift:
            nearest_cycle, min_squared_shift = cycles, squared_shift
        last_squared_shift = squared_shift
    return nearest_cycle, min_squared_shift


@kernel
def _compute_last_step(belief: BeliefState, player: int) -> Command:
    """Reach the ball within two cycles, facing east if there is time. May return `NO_COMMAND`."""
    estimate, ball = belief.players[player], belief.ball
    attack_sign = get_attack_sign(belief, player)
    # The suffixes _1 and _2 give the number of cycles ahead.
    ball_1, ball_2 = predict_ball_position(ball, 1), predict_ball_position(ball, 2)
    catching_dash = _find_catching_dash(estimate, ball_1, attack_sign)
    opponent_range = get_opponent_range(belief, player)
    opponent_offset = compute_offset_to_nearest(belief, estimate.position, opponent_range)
    if geometry.is_within_radius(opponent_offset, 3.0) and catching_dash.kind != CommandType.NONE:
        return catching_dash

    east_angle = geometry.compute_angle_degrees(estimate.body.conjugate() * attack_sign)
    excess_angle = abs(east_angle) - EAST_TOLERANCE_DEGREES
    radius = 0.8 * world.KICKABLE_DISTANCE
    is_near_1 = geometry.is_within_radius(ball_1 - predict_coasting_position(estimate, 1), radius)
    is_near_2 = geometry.is_within_radius(ball_2 - predict_coasting_position(estimate, 2), radius)
    is_near = is_near_1 or is_near_2
    if is_near and excess_angle < compute_max_turn_angle(estimate, 2 if is_near_2 else 1):
        return turn_by(estimate, east_angle)

    if excess_angle > 0.0:
        max_closing_speed = geometry.norm(ball.velocity) + world.PLAYER_MAX_SPEED
        if geometry.is_within_radius(ball.position - estimate.position, max_closing_speed):
            # A collision stops the ball, which leaves time to turn.
            offset_1 = ball_1 - predict_coasting_position(estimate, 1)
            if geometry.is_within_radius(offset_1, world.BALL_CONTACT_DISTANCE):
                return turn_to_point(estimate, estimate.position + attack_sign, 1)
            collision_dash = dash_to(estimate, ball_1, 1)
            if _is_near_after_dash(estimate, collision_dash, ball_1, world.BALL_CONTACT_DISTANCE):
                return collision_dash
        if _is_near_after_dash(estimate, dash_to_stop(estimate), ball_2, radius):
            return dash_to_stop(estimate)
    return turn_by(estimate, east_angle) if is_near else catching_dash


@kernel
def _find_catching_dash(estimate: PlayerEstimate, point: complex, attack_sign: float) -> Command:
    """Return a dash that ends in reach of `point`, ideally at `CATCH_RADIUS`, or `NO_COMMAND`."""
    radius = 0.95 * world.KICKABLE_DISTANCE
    drift = predict_coasting_position(estimate, 1)
    offset = (point - drift) * estimate.body.conjugate()
    if abs(offset.imag) <= CATCH_RADIUS:
        # The body's line intersects the circle around `point` twice: try the more easterly first.
        half_chord = math.sqrt(CATCH_RADIUS**2 - offset.imag**2)
        east_shift = math.copysign(half_chord, estimate.body.real * attack_sign)
        for distance in (offset.real + east_shift, offset.real - east_shift):
            dash = dash_to(estimate, drift + estimate.body * distance, 1)
            if _is_near_after_dash(estimate, dash, point, radius):
                return dash
    dash = dash_to(estimate, point, 1)
    return dash if _is_near_after_dash(estimate, dash, point, radius) else world.NO_COMMAND


@kernel
def _is_near_after_dash(
    estimate: PlayerEstimate, dash: Command, point: complex, radius: float
) -> bool:
    acceleration = dash.magnitude * world.DASH_RATE * estimate.effort
    state = predict_after_dash(compute_relative_state(estimate, point), acceleration)
    return geometry.is_within_radius(state.target, radius)
