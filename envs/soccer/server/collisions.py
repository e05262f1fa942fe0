"""Collision resolution, as in rcssserver."""

from keepaway.envs.jit.decorators import inline_kernel, kernel, unlikely
from keepaway.envs.soccer.geometry import normalize, squared_norm
from keepaway.envs.soccer.server.world import BALL_CONTACT_DISTANCE, PLAYER_RADIUS, Contacts, World

MAX_ITERATIONS = 10
COLLISION_VELOCITY_FACTOR = -0.1  # applied once per cycle to every object that collided
SEPARATION_MARGIN = 1e-10
PLAYER_CONTACT_DISTANCE = 2 * PLAYER_RADIUS


@inline_kernel
def resolve_collisions(world: World) -> None:
    """Separate overlapping objects in place, and scale the velocity of each that collided.

    Only end-of-cycle positions are tested, so a fast ball passes through a player.
    """
    ball = world.ball
    iteration_count = 0
    while iteration_count < MAX_ITERATIONS and _record_overlaps(world):
        iteration_count += 1
        ball.position = _pop_corrected_position(world.ball_contacts, ball.position)
        for index in range(world.player_count):
            player = world.players[index]
            player.position = _pop_corrected_position(world.player_contacts[index], player.position)
    if iteration_count > 0:
        ball.velocity *= _pop_velocity_factor(world.ball_contacts)
        for index in range(world.player_count):
            world.players[index].velocity *= _pop_velocity_factor(world.player_contacts[index])


@kernel
def clear_contacts(world: World) -> None:
    """Zero all contact accumulators. `resolve_collisions` requires and preserves that state."""
    for index in range(-1, world.player_count):
        contacts = world.ball_contacts if index < 0 else world.player_contacts[index]
        contacts.position_sum, contacts.overlap_count, contacts.has_collided = 0j, 0, False


@inline_kernel
def _record_overlaps(world: World) -> bool:
    """Record a contact for each overlapping pair, and return whether there is any."""
    has_overlap = False
    ball_position = world.ball.position
    for index in range(world.player_count):
        position, contacts = world.players[index].position, world.player_contacts[index]
        if unlikely(squared_norm(ball_position - position) < BALL_CONTACT_DISTANCE**2):
            _add_pair(world.ball_contacts, ball_position, contacts, position, BALL_CONTACT_DISTANCE)
            has_overlap = True
        for other_index in range(index):
            other_position = world.players[other_index].position
            if unlikely(squared_norm(other_position - position) < PLAYER_CONTACT_DISTANCE**2):
                other = world.player_contacts[other_index]
                _add_pair(other, other_position, contacts, position, PLAYER_CONTACT_DISTANCE)
                has_overlap = True
    return has_overlap


@kernel
def _add_pair(
    a: Contacts, position_a: complex, b: Contacts, position_b: complex, distance: float
) -> None:
    """Accumulate positions `distance` apart, symmetric about the midpoint whatever the radii."""
    midpoint = (position_a + position_b) * 0.5
    half_offset = normalize(position_a - position_b) * (distance / 2 + SEPARATION_MARGIN)
    a.position_sum += midpoint + half_offset
    b.position_sum += midpoint - half_offset
    a.overlap_count += 1
    b.overlap_count += 1


@kernel
def _pop_corrected_position(contacts: Contacts, position: complex) -> complex:
    """Return the mean of the accumulated positions and clear them, or `position` if none."""
    if contacts.overlap_count == 0:
        return position
    mean_position = contacts.position_sum * (1.0 / contacts.overlap_count)
    contacts.position_sum, contacts.overlap_count, contacts.has_collided = 0j, 0, True
    return mean_position


@kernel
def _pop_velocity_factor(contacts: Contacts) -> float:
    factor = COLLISION_VELOCITY_FACTOR if contacts.has_collided else 1.0
    contacts.has_collided = False
    return factor
