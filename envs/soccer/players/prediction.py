"""Prediction of ball and player motion, as the benchmark players define it.

It uses noise-free physics, and assumes that negative dashes work whatever `min_dash_power` is.
A player's drift is its position after coasting for at most `MAX_DRIFT_CYCLES`. A target is off line
if it is farther than a tolerance from the line along the player's body. The miss is the distance
left to a target after a number of steps towards it.
"""

import math
from typing import NamedTuple

import numpy as np

from keepaway.envs.jit import simd
from keepaway.envs.jit.decorators import inline_kernel, kernel, simd_kernel
from keepaway.envs.jit.simd import SIMD_WIDTH, SimdVector, multiply_add
from keepaway.envs.soccer.geometry import (
    clamp,
    clip_norm,
    is_within_radius,
    make_unit_vector,
    norm,
    normalize,
    rotate_to_frame,
    scale_vector,
    squared_norm,
)
from keepaway.envs.soccer.perception.belief import PlayerEstimate
from keepaway.envs.soccer.server import world
from keepaway.envs.soccer.server.physics import compute_inertia_factor
from keepaway.envs.soccer.server.world import KICKABLE_DISTANCE, PLAYER_DECAY, Ball

HORIZON_CYCLES = 30  # lookahead of the interception search
MAX_PREDICTION_CYCLES = 100  # after this, the ball is treated as stopped
MAX_DRIFT_CYCLES = 4
LINE_TOLERANCE = 0.9 * KICKABLE_DISTANCE  # lateral offset up to which a target is on line
FAR_DISTANCE = 10.0  # the lateral tolerance widens beyond this distance, and again beyond twice it
MAX_REVERSE_DISTANCE = 2.5  # a target this close behind is reached by negative dashes
MAX_DASH_ACCELERATION = world.MAX_POWER * world.DASH_RATE  # at effort 1
NO_TURN = 0j

# Lookup tables, indexed by the number of cycles n.
_CYCLES = np.arange(MAX_PREDICTION_CYCLES + 1)
# Distance per unit of initial speed: of a rolling ball, a coasting player, and its drift.
_ROLL_FACTORS = (1 - world.BALL_DECAY**_CYCLES) / (1 - world.BALL_DECAY)
_COAST_FACTORS = (1 - PLAYER_DECAY**_CYCLES) / (1 - PLAYER_DECAY)
_DRIFT_FACTORS = _COAST_FACTORS[np.minimum(_CYCLES, MAX_DRIFT_CYCLES)]
# The initial speed that coasts 1 m in n cycles.
_SPEED_PER_METER = 1 / _COAST_FACTORS[np.maximum(_CYCLES, 1)]
# The distance that n full-power dashes add to coasting, at effort 1.
_SPRINT_DISTANCES = MAX_DASH_ACCELERATION * np.cumsum(_COAST_FACTORS)
_DECAY_FACTORS = PLAYER_DECAY**_CYCLES
_ROLL_LANES = _ROLL_FACTORS[:SIMD_WIDTH].astype(np.float32)
_COAST_LANES = _COAST_FACTORS[:SIMD_WIDTH].astype(np.float32)
_SPRINT_LANES = _SPRINT_DISTANCES[:SIMD_WIDTH].astype(np.float32)
_TURN_AND_SPRINT_LANES = np.array([0, *_SPRINT_LANES[:-1]], np.float32)

# The maximum coasting distance beyond the drift, per unit of speed.
_POST_DRIFT_FACTOR = PLAYER_DECAY**MAX_DRIFT_CYCLES / (1 - PLAYER_DECAY)
# Covers float32 rounding, and the 2 mm that a player gains by deferring its turn to FAR_DISTANCE.
_MASK_MARGIN = 0.005
_COS_20 = math.cos(math.radians(20))


class RelativeState(NamedTuple):
    """A target and a player's velocity in the player's frame: at the origin, facing +x."""

    target: complex
    velocity: complex


@inline_kernel
def predict_ball_position(ball: Ball, cycles: int) -> complex:
    roll_factor: float = _ROLL_FACTORS[cycles]
    return ball.position + scale_vector(ball.velocity, roll_factor)


@simd_kernel
def predict_ball_path(ball: Ball) -> tuple[SimdVector, SimdVector]:
    """Return the ball's x and y coordinates, with those after n cycles in lane n."""
    roll_factors = simd.load(_ROLL_LANES)
    start, velocity = ball.position, ball.velocity
    return start.real + velocity.real * roll_factors, start.imag + velocity.imag * roll_factors


@inline_kernel
def predict_coasting_position(estimate: PlayerEstimate, cycles: int) -> complex:
    """Return the drift: the position after coasting for min(cycles, MAX_DRIFT_CYCLES)."""
    drift_factor: float = _DRIFT_FACTORS[cycles]
    return estimate.position + scale_vector(estimate.velocity, drift_factor)


@inline_kernel
def predict_rest_position(estimate: PlayerEstimate) -> complex:
    """Return the position at which a coasting player comes to rest."""
    return estimate.position + scale_vector(estimate.velocity, 1.0 / (1.0 - PLAYER_DECAY))


@inline_kernel
def compute_relative_state(estimate: PlayerEstimate, target: complex) -> RelativeState:
    """Transform `target` and the player's velocity from the field frame to the player's frame."""
    return RelativeState(
        rotate_to_frame(target - estimate.position, estimate.body),
        rotate_to_frame(estimate.velocity, estimate.body),
    )


@inline_kernel
def compute_relative_ball_state(
    state: RelativeState, ball_velocity: complex, cycles: int
) -> RelativeState:
    """Advance `state.target`, a ball, by `cycles`. `ball_velocity` is in the player's frame."""
    roll_factor: float = _ROLL_FACTORS[cycles]
    return RelativeState(state.target + scale_vector(ball_velocity, roll_factor), state.velocity)


@inline_kernel
def compute_dash_acceleration(state: RelativeState, effort: float, cycles: int) -> float:
    """Return the clamped acceleration after which a player coasts `target.real` in `cycles`."""
    speed_per_meter: float = _SPEED_PER_METER[cycles]
    speed = min(state.target.real * speed_per_meter, world.PLAYER_MAX_SPEED)
    max_acceleration = MAX_DASH_ACCELERATION * effort
    return clamp(speed - state.velocity.real, -max_acceleration, max_acceleration)


@inline_kernel
def predict_after_dash(state: RelativeState, acceleration: float) -> RelativeState:
    step = clip_norm(state.velocity + acceleration, world.PLAYER_MAX_SPEED)
    return RelativeState(state.target - step, scale_vector(step, PLAYER_DECAY))


@inline_kernel
def compute_target_heading(state: RelativeState, cycles: int) -> complex:
    """Return the vector to turn towards with `cycles` remaining, or `NO_TURN` to dash."""
    drift_factor: float = _DRIFT_FACTORS[cycles]
    offset = state.target - scale_vector(state.velocity, drift_factor)
    tolerance = LINE_TOLERANCE
    if not is_within_radius(state.target, FAR_DISTANCE):
        is_mid_range = is_within_radius(state.target, 2 * FAR_DISTANCE)
        tolerance = 2 * KICKABLE_DISTANCE if is_mid_range else 3 * KICKABLE_DISTANCE
    is_close = is_within_radius(offset, MAX_REVERSE_DISTANCE)
    if abs(offset.imag) <= tolerance and (offset.real >= 0.0 or is_close):
        return NO_TURN
    if cycles < 4 and is_close and _is_reverse_turn_better(offset, state.velocity):
        return -offset
    return offset


@kernel
def _is_reverse_turn_better(offset: complex, velocity: complex) -> bool:
    """Return whether one turn puts `offset` on line behind the player, but not in front of it."""
    return (
        abs(rotate_to_frame(offset, _predict_rotation(offset, velocity)).imag) > LINE_TOLERANCE
        and abs(rotate_to_frame(offset, _predict_rotation(-offset, velocity)).imag) < LINE_TOLERANCE
    )


@inline_kernel
def _predict_rotation(heading: complex, velocity: complex) -> complex:
    """Return the rotation that one turn towards `heading` achieves, as a unit vector."""
    target_rotation = normalize(heading)
    if abs(heading.imag) < 1.3 * heading.real and is_within_radius(velocity, 0.47):
        return target_rotation  # under 53°, which one turn achieves even at running speed
    max_rotation = make_unit_vector(world.MAX_MOMENT / compute_inertia_factor(norm(velocity)))
    if target_rotation.real >= max_rotation.real:
        return target_rotation
    return complex(max_rotation.real, math.copysign(max_rotation.imag, target_rotation.imag))


@inline_kernel
def _predict_after_turn(state: RelativeState, rotation: complex) -> RelativeState:
    return RelativeState(
        rotate_to_frame(state.target - state.velocity, rotation),
        rotate_to_frame(scale_vector(state.velocity, PLAYER_DECAY), rotation),
    )


@inline_kernel
def predict_squared_error(state: RelativeState, effort: float, cycles: int) -> float:
    """Return the squared miss after `cycles` steps of `movement.step_towards`.

    Straight runs are computed in closed form, several cycles at a time.
    """
    while cycles > 0:
        heading = compute_target_heading(state, cycles)
        elapsed_cycles = 1
        if heading != NO_TURN:
            state = _predict_after_turn(state, _predict_rotation(heading, state.velocity))
        elif _is_straight_run(state, effort, cycles, LINE_TOLERANCE):
            offset = _predict_coasting_offset(state, cycles)
            sprint_distance = _SPRINT_DISTANCES[cycles] * effort
            return squared_norm(complex(max(offset.real - sprint_distance, 0.0), offset.imag))
        elif state.target.real > FAR_DISTANCE and _is_straight_run(
            state, effort, cycles, 2 * KICKABLE_DISTANCE
        ):
            far_cycles = int((state.target.real - FAR_DISTANCE) * (1 / world.PLAYER_MAX_SPEED)) + 1
            elapsed_cycles = min(far_cycles, cycles)
            state = _predict_after_sprint(state, effort, elapsed_cycles)
        else:
            state = predict_after_dash(state, compute_dash_acceleration(state, effort, cycles))
        cycles -= elapsed_cycles
    return squared_norm(state.target)


@inline_kernel
def _predict_coasting_offset(state: RelativeState, cycles: int) -> complex:
    """Return the offset to the target after coasting for `cycles`."""
    coast_factor: float = _COAST_FACTORS[cycles]
    return state.target - scale_vector(state.velocity, coast_factor)


@inline_kernel
def _predict_after_sprint(state: RelativeState, effort: float, cycles: int) -> RelativeState:
    """Return the state after `cycles` full-power dashes, all below `PLAYER_MAX_SPEED`."""
    offset = _predict_coasting_offset(state, cycles)
    speed_gain = MAX_DASH_ACCELERATION * PLAYER_DECAY * _COAST_FACTORS[cycles]
    velocity = scale_vector(state.velocity, _DECAY_FACTORS[cycles]) + speed_gain * effort
    return RelativeState(offset - _SPRINT_DISTANCES[cycles] * effort, velocity)


@inline_kernel
def _is_straight_run(state: RelativeState, effort: float, cycles: int, tolerance: float) -> bool:
    """Return whether the target stays on line within `tolerance`, with no braking or speed limit.

    The player then dashes at full power, reduced only as needed to end level with the target.
    """
    offset = _predict_coasting_offset(state, cycles)
    is_on_line = abs(offset.imag) + _POST_DRIFT_FACTOR * abs(state.velocity.imag) <= tolerance
    max_speed = world.PLAYER_MAX_SPEED - MAX_DASH_ACCELERATION * effort
    return is_on_line & (offset.real >= 0.0) & is_within_radius(state.velocity, max_speed)


@simd_kernel
def compute_reachability_mask(
    state: RelativeState, ball_velocity: complex, effort: float
) -> SimdVector:
    """Return a mask whose lane n is false only if the ball is unreachable in n cycles.

    A true lane must still be tested with `predict_squared_error` against `KICKABLE_DISTANCE`.
    `state.target` is the ball's position, and `ball_velocity` is in the player's frame.
    """
    roll_factors, coast_factors = simd.load(_ROLL_LANES), simd.load(_COAST_LANES)
    x = multiply_add(-state.velocity.real, coast_factors, state.target.real)
    x = multiply_add(ball_velocity.real, roll_factors, x)
    y = multiply_add(-state.velocity.imag, coast_factors, state.target.imag)
    y = multiply_add(ball_velocity.imag, roll_factors, y)
    tolerance = LINE_TOLERANCE + _POST_DRIFT_FACTOR * abs(state.velocity.imag) + _MASK_MARGIN
    is_off_line = abs(y) > tolerance
    distance = simd.where(is_off_line, simd.load(_TURN_AND_SPRINT_LANES), simd.load(_SPRINT_LANES))
    radius = multiply_add(distance, effort, KICKABLE_DISTANCE + _MASK_MARGIN)
    return multiply_add(x, x, y * y) < radius * radius


@inline_kernel
def predict_arrival_cycles(estimate: PlayerEstimate, target: complex) -> int:
    """Return the cycles until `target` is in reach: alignment, then a full-power straight run."""
    state = compute_relative_state(estimate, target)
    initial_bearing = state.target
    cycles = 0
    while cycles < MAX_PREDICTION_CYCLES and not is_within_radius(state.target, KICKABLE_DISTANCE):
        heading = compute_target_heading(state, 1)
        if heading == NO_TURN:
            acceleration = compute_dash_acceleration(state, estimate.effort, 1)
            if acceleration >= 0.0 or normalize(initial_bearing).real >= _COS_20:
                return cycles + _predict_sprint_cycles(state, estimate.effort)
            state = predict_after_dash(state, acceleration)
        else:
            rotation = _predict_rotation(heading, state.velocity)
            state = _predict_after_turn(state, rotation)
            initial_bearing = rotate_to_frame(initial_bearing, rotation)
        cycles += 1
    return cycles


@inline_kernel
def _predict_sprint_cycles(state: RelativeState, effort: float) -> int:
    distance, speed = norm(state.target), state.velocity.real
    cycles = 0
    while distance > KICKABLE_DISTANCE:
        step = min(speed + MAX_DASH_ACCELERATION * effort, world.PLAYER_MAX_SPEED)
        distance -= step
        speed = step * PLAYER_DECAY
        cycles += 1
    return cycles
