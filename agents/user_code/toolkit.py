"""The arguments of user functions, and the kernels that they call on them.

Positions are complex numbers x + yj, in meters. Cached functions and fingerprints store the
`__name__` of each function that `keepaway.toolkit` exports, so these names must not change.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepaway.envs.jit import simd
from keepaway.envs.jit.decorators import inline_kernel, ir_inline_kernel, kernel, simd_kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.jit.simd import SIMD_WIDTH, SimdVector
from keepaway.envs.rng import sample_uniform
from keepaway.envs.soccer import geometry, target_grid
from keepaway.envs.soccer.decisions import DecisionContext
from keepaway.envs.soccer.features import classic
from keepaway.envs.soccer.features.layout import compute_feature_layout
from keepaway.envs.soccer.perception.belief import (
    compute_offset_to_nearest,
    find_player_at_rank,
    get_opponent_range,
    get_team_range,
)
from keepaway.envs.soccer.players import interception_order, roles
from keepaway.envs.soccer.server.world import Ball
from keepaway.errors import OwnCodeError


class UserBelief(NamedTuple):
    """A `BeliefState` with read-only sizes, and without the unused entries of `players`."""

    keepers: int
    player_count: int
    field: float
    phase: int
    ball: Ball
    players: NDArray[Any]


class UserSituation(NamedTuple):
    """The argument of a user policy or feature function."""

    seen: UserBelief
    player: int
    context: DecisionContext
    features: Float32Array  # The output buffer of `pass_features`.


class UserTransition(NamedTuple):
    """The argument of a user reward function: from one Pass decision to the next, or the end."""

    before: UserSituation
    action: int
    after: UserSituation
    cycles: int
    lost: bool


@ir_inline_kernel
def make_user_situation(context: DecisionContext, features: Float32Array) -> UserSituation:
    belief = context.belief
    count = belief.player_count
    players = belief.players[:count]
    seen = UserBelief(
        belief.keeper_count, count, belief.field_size, belief.phase, belief.ball, players
    )
    return UserSituation(seen, context.player, context, features)


@inline_kernel
def me(situation: UserSituation) -> complex:
    """Return the position of the deciding player."""
    return situation.context.belief.players[situation.player].position


@inline_kernel
def ball(situation: UserSituation) -> complex:
    """Return the position of the ball."""
    return situation.context.belief.ball.position


@kernel
def teammate(situation: UserSituation, k: int) -> complex:
    """Return the position of the k-th nearest teammate, from 1: the target of Pass action k."""
    belief = situation.context.belief
    start, stop = get_team_range(belief, situation.player)
    if not 1 <= k < stop - start:
        raise IndexError("teammate(situation, k): k must be from 1 to the number of teammates")
    return belief.players[find_player_at_rank(belief, me(situation), k, (start, stop))].position


@kernel
def opponent(situation: UserSituation, k: int) -> complex:
    """Return the position of the k-th nearest opponent, from 1."""
    belief = situation.context.belief
    start, stop = get_opponent_range(belief, situation.player)
    if not 1 <= k <= stop - start:
        raise IndexError("opponent(situation, k): k must be from 1 to the number of opponents")
    return belief.players[find_player_at_rank(belief, me(situation), k - 1, (start, stop))].position


@inline_kernel
def point(situation: UserSituation, action: int) -> complex:
    """Return the position of the target of a GetOpen action."""
    if not 0 <= action < roles.TARGET_COUNT:
        raise IndexError("point(situation, action): action must be from 0 to 24")
    field_size = situation.context.belief.field_size
    return geometry.scale_vector(roles.GET_OPEN_TARGETS[action], field_size)


@inline_kernel
def fastest_keeper(situation: UserSituation) -> int:
    """Return the index of the keeper that has the ball or will reach it first."""
    return interception_order.get_fastest_keeper(situation.context.belief)


@inline_kernel
def pass_origin(situation: UserSituation) -> complex:
    """Return the position at which the fastest keeper will reach the ball."""
    return interception_order.get_pass_origin(situation.context.belief)


@inline_kernel
def distance(first: complex, second: complex) -> float:
    """Return `abs(first - second)`, several times as fast."""
    return geometry.norm(first - second)


@inline_kernel
def space(situation: UserSituation, place: complex) -> float:
    """Return the distance from `place` to the nearest taker."""
    belief = situation.context.belief
    takers = belief.keeper_count, belief.player_count
    return geometry.norm(compute_offset_to_nearest(belief, place, takers))


@kernel
def least_angle(situation: UserSituation, origin: complex, target: complex) -> float:
    """Return the smallest angle at `origin` between `target` and a taker, in degrees."""
    return classic.compute_min_taker_angle(situation.context.belief, origin, target)


@kernel
def blockers(situation: UserSituation, origin: complex, target: complex) -> int:
    """Return the number of takers in the narrow cone from `origin` to `target`."""
    return roles.count_takers_in_cone(situation.context.belief, origin, target)


@ir_inline_kernel
def pass_features(situation: UserSituation) -> Float32Array:
    """Return the deciding keeper's classic features, in an array that the next call reuses."""
    belief = situation.context.belief
    if situation.player >= belief.keeper_count:
        raise ValueError("pass_features(situation): situation.player must be a keeper")
    values = situation.features[: compute_feature_layout(belief).rich]
    classic.write_classic_features(belief, situation.player, values)
    return values


@simd_kernel
def point_values(value: float) -> SimdVector:
    """Return a vector that holds `value` for each GetOpen target."""
    return simd.broadcast(value)


@simd_kernel
def point_distances(situation: UserSituation, place: complex) -> SimdVector:
    """Return the distance from `place` to each GetOpen target."""
    return target_grid.compute_distances(situation.seen.field, place)


@simd_kernel
def point_blockers(situation: UserSituation, origin: complex) -> SimdVector:
    """Return `blockers` from `origin` to each GetOpen target."""
    belief = situation.context.belief
    counts = simd.broadcast(0.0)
    x, y = target_grid.compute_offsets(belief.field_size, origin)
    for taker in range(belief.keeper_count, belief.player_count):
        counts += target_grid.compute_cone_mask(x, y, belief.players[taker].position - origin)
    return counts


@simd_kernel
def best_point(situation: UserSituation, scores: SimdVector) -> int:
    """Return the first action with the maximum score, or the center if all scores are −inf.

    A NaN score is never selected. Raises `OwnCodeError` if that leaves no action. Replays show
    `scores`.
    """
    simd.store(situation.context.workspace.scores, scores)
    best_action = simd.argmax(scores)
    if situation.context.workspace.scores[best_action] > -np.inf:
        return best_action
    if simd.reduce_sum(scores == scores) < SIMD_WIDTH:  # Only NaN differs from itself.
        raise OwnCodeError("best_point(situation, scores): scores has NaN, and nothing above -inf")
    return roles.CENTER_TARGET


@kernel
def random(situation: UserSituation) -> float:
    """Sample uniformly from [0, 1) with the episode's RNG, so that the episode is reproducible."""
    return sample_uniform(situation.context.rng, 0.0, 1.0)


@inline_kernel
def show_score(situation: UserSituation, action: int, score: float) -> None:
    """Record the policy's `score` for `action`, for display in replays."""
    if not 0 <= action < SIMD_WIDTH:
        raise IndexError("show_score(situation, action, score): action is out of range")
    situation.context.workspace.scores[action] = np.float32(score)
