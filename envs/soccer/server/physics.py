"""One cycle of rcssserver's physics: commands, movement, collisions and stamina."""

from typing import Protocol

import numpy as np

from keepaway.envs.jit.decorators import inline_kernel, kernel, unlikely
from keepaway.envs.rng import RngState, sample_bits, sample_uniform
from keepaway.envs.soccer.geometry import (
    clamp,
    clip_norm,
    compute_angle_degrees,
    is_within_radius,
    make_unit_vector,
    norm,
    rotate_to_frame,
    scale_vector,
)
from keepaway.envs.soccer.server.collisions import resolve_collisions
from keepaway.envs.soccer.server.world import (
    BALL_CONTACT_DISTANCE,
    BALL_DECAY,
    BALL_MAX_ACCELERATION,
    BALL_MAX_SPEED,
    BALL_NOISE,
    DASH_RATE,
    KICK_MARGIN,
    KICK_RATE,
    KICKABLE_DISTANCE,
    MAX_MOMENT,
    MAX_POWER,
    MAX_STAMINA,
    PLAYER_DECAY,
    PLAYER_MAX_ACCELERATION,
    PLAYER_MAX_SPEED,
    PLAYER_NOISE,
    TURN_INERTIA,
    Ball,
    CommandRecord,
    CommandType,
    Player,
    World,
)

EXTRA_STAMINA = 50.0  # a dash can cost this much more than the player's stamina
STAMINA_REFILL = 3500.0
LOW_STAMINA = 2400.0  # at or below it, recovery and effort decrease
HIGH_STAMINA = 4800.0  # at or above it, effort increases

# The products of these two tables are 65,536 evenly spaced directions, with no sine or cosine call.
_COARSE_DIRECTIONS = np.exp(2j * np.pi * np.arange(256) / 256)
_FINE_DIRECTIONS = np.exp(2j * np.pi * np.arange(256) / 256**2)


class PlayerKinematics(Protocol):
    """The kinematic fields that `Player` and `PlayerEstimate` share."""

    position: complex
    velocity: complex
    body: complex


@kernel
def step_physics(world: World, rng: RngState) -> None:
    """Advance `world` by one cycle in place, executing `world.commands` simultaneously."""
    ball_acceleration = 0j
    for index in range(world.player_count):
        player, command = world.players[index], world.commands[index]
        acceleration = 0j
        if command.kind == CommandType.TURN:
            noise_factor = 1.0 + world.noise_scale * sample_uniform(rng, -0.1, 0.1)
            apply_turn(player, command.magnitude, noise_factor)
        elif command.kind == CommandType.DASH:
            power = clamp(command.magnitude, world.min_dash_power, MAX_POWER)
            acceleration = _apply_dash(player, power)
        elif command.kind == CommandType.KICK:
            ball_acceleration += compute_kick_acceleration(
                player, world.ball, command, world.noise_scale, rng
            )
        velocity = apply_acceleration(
            player.velocity, acceleration, PLAYER_MAX_ACCELERATION, PLAYER_MAX_SPEED
        )
        velocity += sample_noise_vector(rng, world.noise_scale * PLAYER_NOISE * norm(velocity))
        player.position += velocity
        player.velocity = scale_vector(velocity, PLAYER_DECAY)
        _recover_stamina(player)

    ball = world.ball
    velocity = apply_acceleration(
        ball.velocity, ball_acceleration, BALL_MAX_ACCELERATION, BALL_MAX_SPEED
    )
    velocity += sample_noise_vector(rng, world.noise_scale * BALL_NOISE * norm(velocity))
    ball.position += velocity
    ball.velocity = scale_vector(velocity, BALL_DECAY)
    resolve_collisions(world)


@inline_kernel
def compute_inertia_factor(speed: float) -> float:
    """Return the moment required per degree of turn at `speed`."""
    return 1.0 + TURN_INERTIA * speed


@kernel
def compute_kick_penalty(ball_offset: complex, body: complex) -> float:
    """Return the fraction of kick power lost to the ball's distance and its angle off `body`."""
    angle = abs(compute_angle_degrees(rotate_to_frame(ball_offset, body)))
    gap = norm(ball_offset) - BALL_CONTACT_DISTANCE
    return 0.25 * (angle / 180.0 + gap / KICK_MARGIN)


@inline_kernel
def sample_noise_vector(rng: RngState, max_norm: float) -> complex:
    """Sample a vector with a uniform direction, and a norm uniform on [0, max_norm]."""
    bits = int(sample_bits(rng) >> np.uint64(16))  # 32 for the norm, 16 for the direction
    direction: complex = _COARSE_DIRECTIONS[bits & 255] * _FINE_DIRECTIONS[(bits >> 8) & 255]
    return scale_vector(direction, (bits >> 16) * 2.0**-32 * max_norm)


@inline_kernel
def apply_turn(player: PlayerKinematics, moment: float, noise_factor: float) -> None:
    """Rotate `player.body` in place. A `noise_factor` of 1 gives the noise-free turn."""
    moment = clamp(moment, -MAX_MOMENT, MAX_MOMENT) * noise_factor
    player.body *= make_unit_vector(moment / compute_inertia_factor(norm(player.velocity)))


@inline_kernel
def _apply_dash(player: Player, power: float) -> complex:
    """Subtract the cost of a dash from `player.stamina`, and return the acceleration."""
    power_per_stamina = 1.0 if power >= 0.0 else -0.5
    cost = min(max(power, -2.0 * power), player.stamina + EXTRA_STAMINA)
    player.stamina = max(player.stamina - cost, 0.0)
    return scale_vector(player.body, cost * power_per_stamina * DASH_RATE * player.effort)


@kernel
def compute_kick_acceleration(
    player: PlayerKinematics, ball: Ball, command: CommandRecord, noise_scale: float, rng: RngState
) -> complex:
    """Return the ball's acceleration from one kick, with noise, or 0 if it is out of reach."""
    offset = ball.position - player.position
    if not is_within_radius(offset, KICKABLE_DISTANCE):
        return 0j
    power = clamp(command.magnitude, -MAX_POWER, MAX_POWER)
    direction = player.body * make_unit_vector(clamp(command.direction, -180.0, 180.0))
    penalty = compute_kick_penalty(offset, player.body)
    position_noise = 0.5 + penalty
    speed_noise = 0.5 + 0.5 * norm(ball.velocity) / (BALL_MAX_SPEED * BALL_DECAY)
    max_noise = 0.1 * power / MAX_POWER * (position_noise + speed_noise)
    acceleration = direction * (power * KICK_RATE * (1.0 - penalty))
    return acceleration + sample_noise_vector(rng, noise_scale * max_noise)


@inline_kernel
def apply_acceleration(
    velocity: complex, acceleration: complex, max_acceleration: float, max_speed: float
) -> complex:
    """Return the new velocity. `max_speed` does not apply when `acceleration` is 0."""
    velocity += clip_norm(acceleration, max_acceleration)
    if unlikely(not is_within_radius(velocity, max_speed)) and acceleration != 0j:
        return clip_norm(velocity, max_speed)
    return velocity


@inline_kernel
def _recover_stamina(player: Player) -> None:
    if unlikely(player.stamina <= LOW_STAMINA):
        player.recovery = max(player.recovery - 0.002, 0.5)
        player.effort = max(player.effort - 0.005, 0.6)
    elif player.stamina >= HIGH_STAMINA:
        player.effort = min(player.effort + 0.01, 1.0)
    refill = min(STAMINA_REFILL * player.recovery, MAX_STAMINA - player.stamina, player.capacity)
    player.stamina += refill
    player.capacity -= refill
