"""The visual sensor: its state, its schedule, and the server's quantization of observations."""

import math
from typing import Annotated

import numpy as np

from keepaway.envs.jit.decorators import inline_kernel, unlikely
from keepaway.envs.jit.records import Array, Record
from keepaway.envs.rng import RngState, RngStream, sample_index, sample_uniform, seed_rng
from keepaway.envs.soccer.geometry import (
    clamp,
    is_within_radius,
    rotate_to_frame,
    scale_vector,
    squared_norm,
)
from keepaway.envs.soccer.server.world import MAX_PLAYERS, Ball

VISION_PERIOD_CYCLES = 3  # one cycle of each period is blind, for all players at once

# The probability of observing velocity and body angle falls from 1 here to 0 at twice the distance.
DETAIL_RANGE = 20.0
LANDMARK_COUNT = 55
LANDMARK_DISTANCE = 50.0  # typical distance from a player

# One landmark localizes a player with a resolution of 1% in distance and 1° in bearing. The
# localization error is that of the mean over all landmarks.
_LANDMARK_RESOLUTION = LANDMARK_DISTANCE * math.hypot(0.01, math.radians(1))
LOCALIZATION_RMS_ERROR = _LANDMARK_RESOLUTION / math.sqrt(12 * LANDMARK_COUNT)

# For speed, distances and directions are quantized by table lookup. Each has three tables: the
# quantized values, the upper bound of each value's input, and the index of the first candidate
# value in each input bin. The bins are narrow enough to have at most two candidates.
_BIN_COUNT = 4096
_MAX_DISTANCE = 128.0

# A distance d is quantized to exp(ln d rounded to 0.1), rounded to 0.1.
_DISTANCES, _FIRST_STEPS = np.unique(np.exp(np.arange(-40, 51) / 10).round(1), return_index=True)
_DISTANCES *= 1 - 1e-9  # so that an observed 5 m tests as within 5 m despite later rounding errors
_DISTANCE_BOUNDS = np.exp((np.append(_FIRST_STEPS[1:], np.inf) - 40.5) / 10)
_BIN_EDGES = np.linspace(0, 1, _BIN_COUNT + 1)
_DISTANCE_INDICES = np.searchsorted(_DISTANCE_BOUNDS, _BIN_EDGES * _MAX_DISTANCE).astype("u1")

# A direction is quantized to 1°. In the first quadrant, y / (x + y) is monotonic in the angle.
_DIRECTIONS = np.exp(1j * np.radians(np.arange(91)))
_RATIO_BOUNDS = np.append(1 / (1 + 1 / np.tan(np.radians(np.arange(90) + 0.5))), np.inf)
_DIRECTION_INDICES = np.searchsorted(_RATIO_BOUNDS, _BIN_EDGES).astype("u1")


class SensorState(Record):
    """One player's perception state, apart from its `BeliefState`."""

    localization_error: complex  # believed minus true position
    observed_body: complex  # its body direction as other players observe it
    ball_update_cycle: int  # of its latest ball velocity: observed, received, or from its kick
    had_ball: bool  # truly in reach last cycle; the server reports whether a kick took effect
    message_ball: Ball  # the ball state that it sent last cycle, predicted for this cycle
    message_update_cycle: int  # `ball_update_cycle` of that message


class PerceptionState(Record):
    """The vision state of one game. The observers are the players that have noisy vision."""

    observer_start: int  # the observers are `range(observer_start, observer_stop)`
    observer_stop: int
    blind_phase: int  # the blind cycle, modulo VISION_PERIOD_CYCLES
    rng: RngState
    sensors: Annotated[Array[SensorState], MAX_PLAYERS]


@inline_kernel
def reset_sensors(vision: PerceptionState, rng_key: int, episode_index: int) -> None:
    """Seed `vision.rng` for an episode, and sample `vision.blind_phase`."""
    seed_rng(vision.rng, rng_key, episode_index, RngStream.VISION)
    vision.blind_phase = sample_index(vision.rng, VISION_PERIOD_CYCLES)


@inline_kernel
def is_blind(vision: PerceptionState, cycle: int) -> bool:
    return cycle % VISION_PERIOD_CYCLES == vision.blind_phase


@inline_kernel
def quantize(value: float, resolution: float) -> float:
    """Round `value` to the nearest multiple of `resolution`."""
    return math.floor(value * (1.0 / resolution) + 0.5) * resolution


@inline_kernel
def quantize_distance(distance: float) -> float:
    bin_index = np.uint32(clamp(distance, 0.0, _MAX_DISTANCE) * (_BIN_COUNT / _MAX_DISTANCE))
    index = _DISTANCE_INDICES[bin_index]
    quantized: float = _DISTANCES[index + np.uint8(distance > _DISTANCE_BOUNDS[index])]
    return quantized


@inline_kernel
def quantize_direction(vector: complex) -> complex:
    """Return the direction of `vector`, rounded to 1°."""
    ratio = abs(vector.imag) / (abs(vector.real) + abs(vector.imag) + 1e-300)
    index = _DIRECTION_INDICES[np.uint32(clamp(ratio, 0.0, 1.0) * _BIN_COUNT)]
    unit = _DIRECTIONS[index + np.uint8(ratio > _RATIO_BOUNDS[index])]
    return complex(math.copysign(unit.real, vector.real), math.copysign(unit.imag, vector.imag))


@inline_kernel
def observe_object(offset: complex, velocity: complex) -> tuple[complex, complex]:
    """Return an object's quantized `offset` and `velocity`, both relative to the observer.

    The server rounds directions relative to the observer's head. Rounding relative to +x has the
    same error, and lets two players share one observation of each other.
    """
    squared_distance = max(squared_norm(offset), 1e-18)
    direction = quantize_direction(offset)
    observed_offset = scale_vector(direction, quantize_distance(math.sqrt(squared_distance)))
    rate = scale_vector(rotate_to_frame(velocity, offset), 1.0 / squared_distance)
    radial_rate, angular_rate = quantize(rate.real, 0.02), quantize(rate.imag, math.radians(0.1))
    return observed_offset, observed_offset * complex(radial_rate, angular_rate)


@inline_kernel
def sample_velocity_visibility(offset: complex, rng: RngState) -> bool:
    """Sample whether the observation of an object at `offset` has its velocity and body angle."""
    if unlikely(not is_within_radius(offset, DETAIL_RANGE)):
        return is_within_radius(offset, sample_uniform(rng, DETAIL_RANGE, 2 * DETAIL_RANGE))
    return True
