"""The Keepaway referee: episode start, episode end, and the stuck-ball rule."""

from keepaway.envs.interface import Outcome
from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.jit.records import Record
from keepaway.envs.rng import RngState, sample_index, sample_uniform
from keepaway.envs.soccer.geometry import is_within_radius, make_unit_vector, normalize
from keepaway.envs.soccer.server.world import (
    KICKABLE_DISTANCE,
    MAX_CAPACITY,
    MAX_STAMINA,
    Player,
    World,
)

TAKE_CYCLES = 4  # the ball is taken in the cycle after `possession_count` reaches this
STUCK_BALL_RADIUS = 3.0
STUCK_BALL_CYCLES = 100
STUCK_BALL_CLEARANCE = 9.45  # players are moved out to this distance from a stuck ball

_KEEPER_CORNERS = (-1 - 1j, 1 - 1j, 1 + 1j)
_TAKER_CORNER = -1 + 1j


class Referee(Record):
    cycle: int  # elapsed cycles; the hold time once the episode has ended
    max_cycles: int
    outcome: int  # Outcome
    possession_count: int  # see `update_possession_count`
    stuck_ball_origin: complex  # reset to the ball's position beyond STUCK_BALL_RADIUS
    stuck_ball_cycle: int  # the cycle in which `stuck_ball_origin` last changed


@kernel
def reset_episode(referee: Referee, world: World, max_cycles: int, rng: RngState) -> None:
    """Reset `referee`, and sample the initial positions and body directions into `world`."""
    start_offset = sample_index(rng, world.keeper_count)
    for index in range(world.player_count):
        start_index = (start_offset + index) % world.keeper_count
        if index >= world.keeper_count:
            position = _sample_corner_position(_TAKER_CORNER, world.field_size, rng)
        elif start_index < len(_KEEPER_CORNERS):
            position = _sample_corner_position(_KEEPER_CORNERS[start_index], world.field_size, rng)
        else:
            position = complex(sample_uniform(rng, -1.0, 1.0), sample_uniform(rng, -1.0, 1.0))
        # The server keeps the last episode's body angles. Sampling makes episodes independent.
        body = make_unit_vector(sample_uniform(rng, -180.0, 180.0))
        _reset_player(world.players[index], position, body)
        if index >= world.keeper_count:
            world.players[index].capacity = world.taker_capacity
    world.ball.position = _KEEPER_CORNERS[0] * (world.field_size / 2 - 4.0)
    world.ball.velocity = 0j
    referee.cycle, referee.max_cycles = 0, max_cycles
    referee.outcome = Outcome.PLAYING
    referee.possession_count = 0
    referee.stuck_ball_origin, referee.stuck_ball_cycle = world.ball.position, 0


@inline_kernel
def update_referee(referee: Referee, world: World) -> None:
    """Count the last cycle and update `referee.outcome`. A stuck ball also modifies `world`."""
    referee.cycle += 1
    ball_position = world.ball.position
    if max(abs(ball_position.real), abs(ball_position.imag)) >= world.field_size / 2:
        referee.outcome = Outcome.OUT
    elif referee.possession_count >= TAKE_CYCLES:
        referee.outcome = Outcome.TAKEN
    elif referee.cycle >= referee.max_cycles:
        referee.outcome = Outcome.TRUNCATED
    else:
        update_possession_count(referee, world)
        _apply_stuck_ball_rule(referee, world)


@inline_kernel
def update_possession_count(referee: Referee, world: World) -> None:
    """Increment `possession_count` if a taker can kick the ball; reset it if only a keeper can."""
    if _is_ball_in_reach(world, world.keeper_count, world.player_count):
        referee.possession_count += 1
    elif _is_ball_in_reach(world, 0, world.keeper_count):
        referee.possession_count = 0


@kernel
def _sample_corner_position(corner: complex, field_size: float, rng: RngState) -> complex:
    x = field_size / 2 - sample_uniform(rng, 0.0, 3.0)
    y = field_size / 2 - sample_uniform(rng, 0.0, 3.0)
    return complex(corner.real * x, corner.imag * y)


@kernel
def _reset_player(player: Player, position: complex, body: complex) -> None:
    player.position, player.velocity, player.body = position, 0j, body
    player.stamina, player.capacity = MAX_STAMINA, MAX_CAPACITY
    player.effort = player.recovery = 1.0


@inline_kernel
def _is_ball_in_reach(world: World, start: int, stop: int) -> bool:
    """Return whether any player in `range(start, stop)` has the ball in reach."""
    is_in_reach = False
    for index in range(start, stop):
        offset = world.ball.position - world.players[index].position
        is_in_reach |= is_within_radius(offset, KICKABLE_DISTANCE)
    return is_in_reach


@kernel
def _apply_stuck_ball_rule(referee: Referee, world: World) -> None:
    """After `STUCK_BALL_CYCLES` within `STUCK_BALL_RADIUS`, stop the ball and move players away."""
    ball = world.ball
    if is_within_radius(ball.position - referee.stuck_ball_origin, STUCK_BALL_RADIUS):
        if referee.cycle - referee.stuck_ball_cycle < STUCK_BALL_CYCLES:
            return
        ball.velocity = 0j
        for index in range(world.player_count):
            player = world.players[index]
            offset = player.position - ball.position
            if is_within_radius(offset, STUCK_BALL_CLEARANCE):
                player.position = ball.position + normalize(offset) * STUCK_BALL_CLEARANCE
    referee.stuck_ball_origin, referee.stuck_ball_cycle = ball.position, referee.cycle
