"""The interface between the game and policies, and the only decision loop."""

from typing import Annotated, NamedTuple, Protocol

import numpy as np

from keepaway.envs.jit.callbacks import NO_CALLBACK, invoke_callback
from keepaway.envs.jit.decorators import inline_kernel, ir_inline_kernel, kernel, method_caller
from keepaway.envs.jit.records import Array, Float32Array, Record
from keepaway.envs.jit.simd import SIMD_WIDTH
from keepaway.envs.rng import RngState
from keepaway.envs.soccer.features.registry import MAX_FEATURES, FeatureSet, write_builtin_features
from keepaway.envs.soccer.perception.belief import NO_PLAYER, BeliefState
from keepaway.envs.soccer.players.roles import TARGET_COUNT, Decision, apply_action
from keepaway.envs.soccer.server.world import MAX_TAKERS
from keepaway.envs.soccer.state import GameState, get_belief

WORK_ROWS = 64
NO_DECISIONS = 0  # as a mask, in which each `Decision` has the bit 1 << decision
Row = Annotated[Array[np.float32], SIMD_WIDTH]  # one SIMD vector


class GeometryCache(Record):
    """Vectors that depend only on the pass origin and the takers, so teammates can share them."""

    owner: int  # identifies the policy that wrote `rows`; 0 if none has
    field_size: float
    origin: complex
    takers: Annotated[Array[complex], MAX_TAKERS]
    taker_count: int
    rows: Annotated[Array[Row], 3]


class PolicyWorkspace(Record):
    """Preallocated memory for policies, since kernels cannot allocate."""

    features: Annotated[Array[np.float32], MAX_FEATURES]
    scores: Row  # one for each action; replays show them
    rows: Annotated[Array[Row], WORK_ROWS]
    geometry_cache: GeometryCache
    previous_belief: BeliefState  # for a shaped reward
    spare_features: Annotated[Array[np.float32], MAX_FEATURES]  # for user functions


class DecisionContext(NamedTuple):
    """Everything that a policy may use for one decision."""

    belief: BeliefState
    player: int
    decision: int  # a `Decision`
    rng: RngState
    workspace: PolicyWorkspace


class FeatureSource(NamedTuple):
    """Selects the Pass features: those of a user's function if there is one, or a built-in set."""

    feature_set: int = FeatureSet.CLASSIC.value
    callback_address: int = NO_CALLBACK


class Policy(Protocol):
    """A named tuple that takes decisions. Kernels call the function `select_action` on it."""

    def select_action(self, context: DecisionContext) -> int: ...


@method_caller
def select_action(policy: Policy, context: DecisionContext) -> int:
    return policy.select_action(context)


@ir_inline_kernel
def resolve_decisions(
    game: GameState, policy: Policy, workspace: PolicyWorkspace, external_mask: int
) -> int:
    """Resolve the pending decisions with `policy`, in the order of the players.

    Stop at the first decision whose type is in `external_mask` and return its player, for whom the
    caller applies an action before it calls again. Otherwise return `NO_PLAYER`.
    """
    external_player = NO_PLAYER
    for player in range(game.world.player_count):
        control_state = game.control_states[player]
        if control_state.decision != Decision.NONE:
            if external_mask >> control_state.decision & 1:
                external_player = player
                break
            context = make_decision_context(game, player, workspace)
            apply_action(control_state, select_action(policy, context))
    return external_player


@ir_inline_kernel
def make_decision_context(
    game: GameState, player: int, workspace: PolicyWorkspace
) -> DecisionContext:
    decision = game.control_states[player].decision
    return DecisionContext(get_belief(game, player), player, decision, game.policy_rng, workspace)


@inline_kernel
def refresh_cache_key(
    cache: GeometryCache, owner: int, belief: BeliefState, origin: complex
) -> bool:
    """Write the key of `cache`, and return whether it changed: then the caller writes the rows."""
    taker_count = belief.player_count - belief.keeper_count
    is_same = (cache.owner == owner) & (cache.origin == origin)  # `&` avoids branches
    is_same &= (cache.field_size == belief.field_size) & (cache.taker_count == taker_count)
    cache.owner = owner
    cache.origin = origin
    cache.field_size = belief.field_size
    cache.taker_count = taker_count
    for index in range(taker_count):
        position = belief.players[belief.keeper_count + index].position
        is_same &= cache.takers[index] == position
        cache.takers[index] = position
    return not is_same


@kernel
def count_actions(decision: int, keeper_count: int) -> int:
    if decision == Decision.PASS:
        return keeper_count
    return TARGET_COUNT if decision == Decision.GET_OPEN else 1 + keeper_count


@kernel
def write_features(context: DecisionContext, source: FeatureSource, features: Float32Array) -> None:
    """Write the deciding keeper's Pass features, each counted from the low end of its range."""
    if source.callback_address == NO_CALLBACK:
        write_builtin_features(source.feature_set, context.belief, context.player, features)
    else:
        invoke_callback(source.callback_address, context, features)
