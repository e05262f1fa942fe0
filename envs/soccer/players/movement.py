"""Movement skills. Each returns a command for the player whose believed state is `estimate`."""

import math

from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.soccer.geometry import clamp, compute_angle_degrees, norm, rotate_to_frame
from keepaway.envs.soccer.perception.belief import PlayerEstimate
from keepaway.envs.soccer.players import prediction
from keepaway.envs.soccer.server import world
from keepaway.envs.soccer.server.physics import compute_inertia_factor
from keepaway.envs.soccer.server.world import Command, CommandType


@inline_kernel
def turn_by(estimate: PlayerEstimate, angle: float) -> Command:
    """Turn by `angle` degrees, or as far as `MAX_MOMENT` allows."""
    moment = angle * compute_inertia_factor(norm(estimate.velocity))
    return Command(CommandType.TURN, clamp(moment, -world.MAX_MOMENT, world.MAX_MOMENT), 0.0)


@kernel
def compute_max_turn_angle(estimate: PlayerEstimate, turn_count: int) -> float:
    """Return the total degrees of `turn_count` consecutive turns at `MAX_MOMENT`."""
    angle = 0.0
    speed = norm(estimate.velocity)
    for _ in range(turn_count):
        angle += world.MAX_MOMENT / compute_inertia_factor(speed)
        speed *= world.PLAYER_DECAY
    return angle


@inline_kernel
def turn_to_point(estimate: PlayerEstimate, point: complex, cycles: int) -> Command:
    """Turn to face `point` from the player's drift after `cycles`."""
    offset = point - prediction.predict_coasting_position(estimate, cycles)
    return turn_by(estimate, compute_angle_degrees(rotate_to_frame(offset, estimate.body)))


@inline_kernel
def dash_to(estimate: PlayerEstimate, point: complex, cycles: int) -> Command:
    """Dash so as to coast level with `point` in `cycles`. The power may be negative."""
    state = prediction.compute_relative_state(estimate, point)
    acceleration = prediction.compute_dash_acceleration(state, estimate.effort, cycles)
    return Command(CommandType.DASH, acceleration / (world.DASH_RATE * estimate.effort), 0.0)


@kernel
def dash_to_stop(estimate: PlayerEstimate) -> Command:
    """Brake: dash against the velocity along the body."""
    return dash_to(estimate, estimate.position, 1)


@inline_kernel
def step_towards(estimate: PlayerEstimate, point: complex, cycles: int) -> Command:
    """Turn or dash towards `point`: the first step that `predict_squared_error` simulates."""
    state = prediction.compute_relative_state(estimate, point)
    heading = prediction.compute_target_heading(state, cycles)
    if heading == prediction.NO_TURN:
        return dash_to(estimate, point, cycles)
    return turn_by(estimate, compute_angle_degrees(heading))


@inline_kernel
def move_to(estimate: PlayerEstimate, point: complex, tolerance: float) -> Command:
    """Dash to `point` if it is within `tolerance` degrees of the body direction; else turn.

    Brake first if two full turns would leave more than `tolerance`.
    """
    offset = rotate_to_frame(point - prediction.predict_rest_position(estimate), estimate.body)
    if abs(offset.imag) < math.tan(math.radians(tolerance)) * offset.real:
        return dash_to(estimate, point, 1)
    # Two turns cover 90° at any speed, so only a point behind the player can require braking.
    if offset.real < 0.0:
        remaining_angle = abs(compute_angle_degrees(offset)) - compute_max_turn_angle(estimate, 2)
        if remaining_angle > tolerance:
            return dash_to_stop(estimate)
    return turn_to_point(estimate, point, 2)
