"""Beliefs, and queries on them. Skills and policies read a belief, never the true state.

A `player` argument is a player index, and a `player_range` is a (start, stop) pair of indices.
"""

from typing import Annotated

from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.jit.records import Array, Record
from keepaway.envs.soccer.geometry import is_within_radius, squared_norm
from keepaway.envs.soccer.server.world import KICKABLE_DISTANCE, MAX_PLAYERS, Ball, World

NO_PLAYER = -1


class PlayerEstimate(Record):
    """The believed state of one player."""

    position: complex
    velocity: complex
    body: complex  # body direction, a unit vector
    effort: float


class BeliefState(Record):
    """A player's estimate of `World`, with the same player indices."""

    keeper_count: int
    player_count: int
    field_size: float
    phase: int  # with vision, 0 in the blind cycle and then 1 and 2; otherwise always 1
    ball: Ball
    players: Annotated[Array[PlayerEstimate], MAX_PLAYERS]
    # Cached by `players/interception_order.py`, for all players that share this belief.
    fastest_keeper: int  # NO_PLAYER until computed
    pass_origin: complex
    has_pass_origin: bool


@inline_kernel
def copy_true_state(
    belief: BeliefState, source: World | BeliefState, ball_velocity: complex
) -> None:
    """Overwrite `belief` with `source`, except for `ball_velocity`, and invalidate its cache."""
    belief.keeper_count, belief.player_count = source.keeper_count, source.player_count
    belief.field_size = source.field_size
    belief.ball.position, belief.ball.velocity = source.ball.position, ball_velocity
    for index in range(source.player_count):
        estimate, player = belief.players[index], source.players[index]
        estimate.position, estimate.velocity = player.position, player.velocity
        estimate.body, estimate.effort = player.body, player.effort
    belief.phase = 1
    belief.fastest_keeper, belief.has_pass_origin = NO_PLAYER, False


@inline_kernel
def has_ball(belief: BeliefState, player: int) -> bool:
    """Return whether `player` has the ball in reach."""
    offset = belief.ball.position - belief.players[player].position
    return is_within_radius(offset, KICKABLE_DISTANCE)


@inline_kernel
def get_opponent_range(belief: BeliefState, player: int) -> tuple[int, int]:
    """Return the (start, stop) indices of the opponents of `player`."""
    keeper_count = belief.keeper_count
    return (keeper_count, belief.player_count) if player < keeper_count else (0, keeper_count)


@inline_kernel
def get_team_range(belief: BeliefState, player: int) -> tuple[int, int]:
    """Return the (start, stop) indices of the team of `player`, including `player`."""
    keeper_count = belief.keeper_count
    return (0, keeper_count) if player < keeper_count else (keeper_count, belief.player_count)


@inline_kernel
def get_attack_sign(belief: BeliefState, player: int) -> float:
    """Return the sign of x towards the opponents' goal ("east"): +1 for keepers, −1 for takers."""
    return 1.0 if player < belief.keeper_count else -1.0


@inline_kernel
def find_nearest_player(belief: BeliefState, point: complex, player_range: tuple[int, int]) -> int:
    """Return the player in `player_range` nearest to `point`. Ties go to the lowest index."""
    nearest_player = player_range[0]
    min_squared_distance = squared_norm(belief.players[nearest_player].position - point)
    for index in range(player_range[0] + 1, player_range[1]):
        squared_distance = squared_norm(belief.players[index].position - point)
        if squared_distance < min_squared_distance:
            nearest_player, min_squared_distance = index, squared_distance
    return nearest_player


@inline_kernel
def compute_offset_to_nearest(
    belief: BeliefState, point: complex, player_range: tuple[int, int]
) -> complex:
    """Return the offset from `point` to the nearest player in `player_range`."""
    return belief.players[find_nearest_player(belief, point, player_range)].position - point


@inline_kernel
def compute_distance_rank(
    belief: BeliefState, point: complex, player: int, player_range: tuple[int, int]
) -> int:
    """Return the 0-based rank of `player` in `player_range`, by distance to `point`.

    Ties go to the lowest index.
    """
    cutoff = squared_norm(belief.players[player].position - point)
    rank = 0
    for index in range(player_range[0], player_range[1]):  # with branch-free counting
        squared_distance = squared_norm(belief.players[index].position - point)
        rank += (squared_distance < cutoff) | ((squared_distance == cutoff) & (index < player))
    return rank


@kernel
def find_player_at_rank(
    belief: BeliefState, point: complex, rank: int, player_range: tuple[int, int]
) -> int:
    """Return the player for which `compute_distance_rank` equals `rank`."""
    for index in range(player_range[0], player_range[1] - 1):
        if compute_distance_rank(belief, point, index, player_range) == rank:
            return index
    return player_range[1] - 1
