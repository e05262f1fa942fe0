"""The hold and pass skills, for a player that has the ball in reach."""

import math

from keepaway.envs.jit.decorators import kernel
from keepaway.envs.soccer.geometry import (
    clamp,
    clip_norm,
    compute_angle_degrees,
    is_within_radius,
    norm,
    normalize,
    rotate_to_frame,
)
from keepaway.envs.soccer.perception.belief import (
    BeliefState,
    PlayerEstimate,
    compute_offset_to_nearest,
    find_nearest_player,
    get_attack_sign,
    get_opponent_range,
)
from keepaway.envs.soccer.players.movement import turn_to_point
from keepaway.envs.soccer.players.prediction import predict_ball_position, predict_coasting_position
from keepaway.envs.soccer.server import world
from keepaway.envs.soccer.server.physics import compute_kick_penalty
from keepaway.envs.soccer.server.world import Ball, Command, CommandType

PASS_END_SPEED = 1.2
STRONG_KICK_THRESHOLD = 0.85 * world.BALL_MAX_ACCELERATION
PASS_SETUP_RATIO = 0.16  # `margin_ratio` that positions the ball for a stronger kick next cycle
GOAL_DISTANCE = 52.5  # from the center of the field
_ROTATION_45 = complex(math.sqrt(0.5), math.sqrt(0.5))


@kernel
def hold_ball(belief: BeliefState, player: int, margin_ratio: float) -> Command:
    """Keep the ball away from the nearest opponent, at `margin_ratio` of `KICK_MARGIN`."""
    estimate, ball = belief.players[player], belief.ball
    attack_sign = get_attack_sign(belief, player)
    opponent_range = get_opponent_range(belief, player)
    opponent = belief.players[find_nearest_player(belief, ball.position, opponent_range)]
    direction = estimate.body
    if is_within_radius(opponent.position - ball.position, 5.0):
        bearing = normalize(estimate.position - opponent.position)
        is_facing_positive = rotate_to_frame(opponent.body, bearing).imag >= 0.0
        direction = bearing * (_ROTATION_45.conjugate() if is_facing_positive else _ROTATION_45)
    # As in the benchmark players, this applies a body-relative angle to east, not to the body.
    hold_offset = rotate_to_frame(direction, estimate.body) * (attack_sign * margin_ratio)
    next_offset = predict_ball_position(ball, 1) - predict_coasting_position(estimate, 1)
    is_near_next = is_within_radius(next_offset, 0.85 * world.KICKABLE_DISTANCE)
    if is_within_radius(ball.position - (estimate.position + hold_offset), 0.3) and is_near_next:
        return turn_to_point(estimate, complex(GOAL_DISTANCE * attack_sign, 0.0), 1)
    return _position_ball(estimate, ball, direction, margin_ratio)


@kernel
def pass_ball(belief: BeliefState, player: int, point: complex) -> Command:
    """Kick the ball to `point`. If the kick would be too weak, stop or position the ball first."""
    estimate, ball = belief.players[player], belief.ball
    direction = normalize(point - ball.position)
    speed = compute_pass_speed(norm(point - ball.position))
    next_offset = ball.position + direction * speed - predict_coasting_position(estimate, 1)
    if is_within_radius(next_offset, world.BALL_CONTACT_DISTANCE):  # the ball would hit the passer
        distance = abs(rotate_to_frame(estimate.position - ball.position, direction).real)
        if speed < distance:
            speed = distance - world.BALL_CONTACT_DISTANCE
        else:
            speed = distance + world.BALL_CONTACT_DISTANCE

    velocity = direction * speed
    max_kick = compute_max_kick_acceleration(estimate, ball)
    kick = _compute_velocity_kick(ball, velocity, max_kick)
    if speed <= world.BALL_MAX_SPEED:
        tolerance = get_kick_tolerance(belief, player)
        if is_within_radius(velocity - ball.velocity, max_kick * tolerance):
            return _make_kick_command(estimate, kick, max_kick)
    elif not is_within_radius(ball.velocity + normalize(kick) * max_kick, STRONG_KICK_THRESHOLD):
        return _make_kick_command(estimate, kick, max_kick)
    elif max_kick > STRONG_KICK_THRESHOLD:
        return _make_kick_command(estimate, _compute_stop_kick(estimate, ball, max_kick), max_kick)
    return _position_ball(estimate, ball, estimate.body, PASS_SETUP_RATIO)


@kernel
def get_kick_tolerance(belief: BeliefState, player: int) -> float:
    """Return the multiple of the strongest kick up to which a pass is kicked without a setup."""
    opponent_range = get_opponent_range(belief, player)
    opponent_offset = compute_offset_to_nearest(belief, belief.ball.position, opponent_range)
    return 1.3 if is_within_radius(opponent_offset, 2.0) else 1.05


@kernel
def compute_pass_speed(distance: float) -> float:
    """Return the initial speed that decays to `PASS_END_SPEED` over `distance`, in whole cycles."""
    decay_rate = -math.log(world.BALL_DECAY)
    cycles = math.log(1.0 + distance * (1.0 / world.BALL_DECAY - 1.0) / PASS_END_SPEED) / decay_rate
    return PASS_END_SPEED * math.exp(decay_rate * math.floor(cycles + 0.5))


@kernel
def _position_ball(
    estimate: PlayerEstimate, ball: Ball, direction: complex, margin_ratio: float
) -> Command:
    """Kick the ball to `margin_ratio` of `KICK_MARGIN` in `direction` from the player's drift.

    If that exceeds the strongest kick, a ball faster than 0.1 is stopped instead.
    """
    distance = world.BALL_CONTACT_DISTANCE + world.KICK_MARGIN * margin_ratio
    target = predict_coasting_position(estimate, 1) + direction * distance
    kick = target - predict_ball_position(ball, 1)
    max_kick = compute_max_kick_acceleration(estimate, ball)
    if not is_within_radius(kick, max_kick) and not is_within_radius(ball.velocity, 0.1):
        kick = _compute_stop_kick(estimate, ball, max_kick)
    return _make_kick_command(estimate, kick, max_kick)


@kernel
def _compute_stop_kick(estimate: PlayerEstimate, ball: Ball, max_kick: float) -> complex:
    """Return the acceleration that stops the ball, or at least keeps it in reach."""
    kick = clip_norm(-ball.velocity, max_kick)
    drift = predict_coasting_position(estimate, 1)
    next_offset = predict_ball_position(ball, 1) + kick - drift
    if is_within_radius(next_offset, 0.8 * world.KICKABLE_DISTANCE):
        return kick
    offset = ball.position - drift
    target = drift + normalize(offset) * min(0.7 * world.KICKABLE_DISTANCE, norm(offset) - 0.1)
    return _compute_velocity_kick(ball, target - ball.position, max_kick)


@kernel
def _compute_velocity_kick(ball: Ball, velocity: complex, max_kick: float) -> complex:
    """Return the acceleration, at most `max_kick`, that gives `velocity` or else its direction."""
    if is_within_radius(velocity - ball.velocity, max_kick):
        return velocity - ball.velocity
    direction = normalize(velocity)
    lateral = clamp(-rotate_to_frame(ball.velocity, direction).imag, -max_kick, max_kick)
    return direction * complex(math.sqrt(max_kick * max_kick - lateral * lateral), lateral)


@kernel
def compute_max_kick_acceleration(estimate: PlayerEstimate, ball: Ball) -> float:
    """Return the strongest kick: the norm of the ball's acceleration at `MAX_POWER`."""
    penalty = compute_kick_penalty(ball.position - estimate.position, estimate.body)
    return world.MAX_POWER * world.KICK_RATE * (1.0 - penalty)


@kernel
def _make_kick_command(estimate: PlayerEstimate, acceleration: complex, max_kick: float) -> Command:
    power = world.MAX_POWER * min(norm(acceleration) / max_kick, 1.0)
    angle = compute_angle_degrees(rotate_to_frame(acceleration, estimate.body))
    return Command(CommandType.KICK, power, angle)
