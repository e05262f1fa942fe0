"""The benchmark's fixed policies."""

import numpy as np

from keepaway.agents.policies.spec import CompiledPolicy, PolicySpec
from keepaway.envs.jit import simd
from keepaway.envs.jit.decorators import ir_inline_kernel, kernel, simd_kernel
from keepaway.envs.jit.simd import SimdVector
from keepaway.envs.rng import sample_index
from keepaway.envs.soccer import target_grid
from keepaway.envs.soccer.decisions import DecisionContext, count_actions, refresh_cache_key
from keepaway.envs.soccer.features.classic import compute_min_taker_angle
from keepaway.envs.soccer.geometry import is_within_radius, norm
from keepaway.envs.soccer.perception.belief import (
    BeliefState,
    compute_distance_rank,
    compute_offset_to_nearest,
)
from keepaway.envs.soccer.players.interception_order import get_fastest_keeper, get_pass_origin
from keepaway.envs.soccer.players.roles import CENTER_TARGET, count_takers_in_cone

HAND_CODED = "hand-coded"
SAFE_DISTANCE = 5.0  # meters from the holder to the nearest taker
PASS_SCORE_THRESHOLD = 90.0
INTERCEPTOR_COUNT = 2  # the other takers mark
_CACHE_OWNER = 1
_BLOCKED_SCORE = np.float32(-np.inf)


class HoldPolicy(PolicySpec):
    kind = "hold"
    slots = ("pass",)

    @staticmethod
    @ir_inline_kernel
    def select_action(context: DecisionContext, policy: CompiledPolicy) -> int:
        return 0

    def get_display_name(self) -> str:
        return "always hold"


class RandomPolicy(PolicySpec):
    kind = "random"
    slots = "pass", "get_open"

    @staticmethod
    @kernel
    def select_action(context: DecisionContext, policy: CompiledPolicy) -> int:
        action_count = count_actions(context.decision, context.belief.keeper_count)
        return sample_index(context.rng, action_count)


class _HandCodedPolicy(PolicySpec):
    kind = "hand"

    def get_display_name(self) -> str:
        return HAND_CODED


class HandCodedPass(_HandCodedPolicy):
    slots = ("pass",)

    @staticmethod
    @kernel
    def select_action(context: DecisionContext, policy: CompiledPolicy) -> int:
        """Hold until a taker is near, then pass to the best teammate above the threshold."""
        belief, scores = context.belief, context.workspace.scores
        origin = belief.players[context.player].position
        takers = belief.keeper_count, belief.player_count
        if not is_within_radius(compute_offset_to_nearest(belief, origin, takers), SAFE_DISTANCE):
            return 0
        scores[0] = PASS_SCORE_THRESHOLD
        for teammate in range(belief.keeper_count):
            if teammate != context.player:
                position = belief.players[teammate].position
                distance = norm(compute_offset_to_nearest(belief, position, takers))
                action = compute_distance_rank(belief, origin, teammate, (0, belief.keeper_count))
                scores[action] = 4.0 * distance + compute_min_taker_angle(belief, origin, position)
        return target_grid.find_best_index(scores, belief.keeper_count)


class HandCodedGetOpen(_HandCodedPolicy):
    slots = ("get_open",)

    @staticmethod
    @kernel
    def select_action(context: DecisionContext, policy: CompiledPolicy) -> int:
        """Return the least congested target that a pass can reach, or else the center."""
        belief, cache = context.belief, context.workspace.geometry_cache
        origin = get_pass_origin(belief)
        if refresh_cache_key(cache, _CACHE_OWNER, belief, origin):
            simd.store(cache.rows[0], _compute_taker_scores(belief, origin))
        scores = simd.load(cache.rows[0])
        for keeper in range(belief.keeper_count):
            if keeper != context.player:
                position = belief.players[keeper].position
                scores -= 1.0 / target_grid.compute_distances(belief.field_size, position)
        simd.store(context.workspace.scores, scores)
        target = simd.argmax(scores)
        return CENTER_TARGET if context.workspace.scores[target] == _BLOCKED_SCORE else target


class HandCodedTakers(_HandCodedPolicy):
    slots = ("takers",)

    @staticmethod
    @ir_inline_kernel
    def select_action(context: DecisionContext, policy: CompiledPolicy) -> int:
        """The takers nearest to the ball intercept, and the others mark the most open keeper."""
        belief = context.belief
        takers = belief.keeper_count, belief.player_count
        if belief.player_count - belief.keeper_count <= INTERCEPTOR_COUNT:
            return 0
        rank = compute_distance_rank(belief, belief.ball.position, context.player, takers)
        return 0 if rank < INTERCEPTOR_COUNT else 1 + _find_most_open_keeper(belief)


@simd_kernel
def _compute_taker_scores(belief: BeliefState, origin: complex) -> SimdVector:
    """Return −Σ 1 / distance to the takers for each target, or −∞ if a taker blocks the pass."""
    scores = simd.broadcast(0.0)
    x, y = target_grid.compute_offsets(belief.field_size, origin)
    for taker in range(belief.keeper_count, belief.player_count):
        position = belief.players[taker].position
        scores -= 1.0 / target_grid.compute_distances(belief.field_size, position)
        is_blocked = target_grid.compute_cone_mask(x, y, position - origin)
        scores = simd.where(is_blocked, _BLOCKED_SCORE, scores)
    return scores


@kernel
def _find_most_open_keeper(belief: BeliefState) -> int:
    """Return the keeper with the fewest takers in the cone from the fastest keeper to it."""
    origin = belief.players[get_fastest_keeper(belief)].position
    best_keeper = 0
    min_count = belief.player_count
    for keeper in range(belief.keeper_count):
        taker_count = count_takers_in_cone(belief, origin, belief.players[keeper].position)
        if taker_count <= min_count:  # ties go to the highest shirt number
            best_keeper, min_count = keeper, taker_count
    return best_keeper
