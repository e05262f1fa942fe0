"""Kernels that advance games by one step, for agents that are implemented in Python.

The step kernels take each record in an array, since unboxing a bare record takes microseconds.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.policies.dispatch import CompiledProfile
from keepaway.envs.interface import Outcome, TimeStep
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.jit.records import Array, Float32Array, Record
from keepaway.envs.rng import FIRST_ADVICE_STREAM, RngState, seed_rng
from keepaway.envs.soccer import decisions
from keepaway.envs.soccer.game import reset_game, step_cycle
from keepaway.envs.soccer.observations import clip_values, write_observation
from keepaway.envs.soccer.pass_environment import PassEnvironment
from keepaway.envs.soccer.perception.belief import NO_PLAYER
from keepaway.envs.soccer.players.roles import Decision, apply_action
from keepaway.envs.soccer.state import GameState, get_belief


class Request(IntEnum):
    """What the next kernel call does with a game. That call sets the request back to `STEP`."""

    STEP = 0
    RESET = 1  # start the next episode
    SKIP = 2


class EnvironmentSlot(Record):
    """The episodes of one game, the input of its next step, and the result of its last."""

    rng_key: int
    episode: int  # the index of the current one
    max_episode_steps: int
    request: int  # a `Request`
    action: int
    keeper: int  # the index of the keeper that acts next
    reward: float
    duration: int  # cycles
    # The reward and the cycles before the first decision, which count toward the first step.
    pre_decision_reward: float
    pre_decision_cycles: int
    terminated: bool
    truncated: bool
    advice_rng: RngState


class ObservationBuffer(NamedTuple):
    rows: Float32Array  # [game or player, value]
    low: Float32Array  # [value]
    high: Float32Array


@kernel
def step_pass_games(
    games: Array[GameState],
    slots: Array[EnvironmentSlot],
    profile: CompiledProfile,
    workspaces: Array[decisions.PolicyWorkspace],
    feature_source: decisions.FeatureSource,
    reward_address: int,
    observations: ObservationBuffer,
) -> None:
    """Advance each game to its next Pass decision, and write its features to `observations`."""
    workspace = workspaces[0]
    for index in range(len(observations.rows)):
        slot, features = slots[index], observations.rows[index]
        request, slot.request = slot.request, Request.STEP
        if request == Request.SKIP:
            continue
        env = PassEnvironment(games[index], profile, workspace, feature_source, reward_address)
        if request == Request.RESET:
            slot.episode += 1
            step = env.reset(slot.rng_key, slot.episode, slot.max_episode_steps, features)
            _record_step(slot, TimeStep(step.agent, 0.0, 0, False, False))
            slot.pre_decision_reward, slot.pre_decision_cycles = step.reward, step.duration
        else:
            _record_step(slot, env.step(slot.action, features))
            slot.reward += slot.pre_decision_reward
            slot.duration += slot.pre_decision_cycles
            slot.pre_decision_reward, slot.pre_decision_cycles = 0.0, 0
        clip_values(features, observations.low, observations.high)


@kernel
def _record_step(slot: EnvironmentSlot, step: TimeStep) -> None:
    slot.keeper, slot.reward, slot.duration = step.agent, step.reward, step.duration
    slot.terminated, slot.truncated = step.terminated, step.truncated


@kernel
def step_multiagent_game(
    games: Array[GameState],
    slots: Array[EnvironmentSlot],
    profile: CompiledProfile,
    workspaces: Array[decisions.PolicyWorkspace],
    external_mask: int,
    actions: NDArray[np.int64],
    next_decisions: NDArray[np.int64],
    observations: ObservationBuffer,
) -> int:
    """Execute the request of game 0 for one cycle, and return the outcome.

    Decisions whose type is in `external_mask` are taken from `actions[player]`. The next ones are
    written to `next_decisions[player]`, with `observations`.
    """
    game, slot, workspace = games[0], slots[0], workspaces[0]
    request, slot.request = slot.request, Request.STEP
    if request == Request.RESET:
        slot.episode += 1
        reset_game(game, slot.rng_key, slot.episode, slot.max_episode_steps)
    elif request == Request.STEP:
        while True:
            player = decisions.resolve_decisions(game, profile, workspace, external_mask)
            if player == NO_PLAYER:
                break
            apply_action(game.control_states[player], actions[player])
        step_cycle(game)
    is_playing = game.referee.outcome == Outcome.PLAYING
    for player in range(len(next_decisions)):
        decision = game.control_states[player].decision
        if not external_mask >> decision & 1:
            decision = Decision.NONE.value
        next_decisions[player] = decision if is_playing else Decision.NONE.value
        # A learner bootstraps after truncation, so the last observation still shows the decision.
        write_observation(get_belief(game, player), player, decision, observations.rows[player])
        clip_values(observations.rows[player], observations.low, observations.high)
    return game.referee.outcome


@kernel
def query_policy(
    game: GameState,
    slot: EnvironmentSlot,
    player: int,
    profile: CompiledProfile,
    workspace: decisions.PolicyWorkspace,
) -> int:
    """Return the action of `profile` for the pending decision of `player`. `game` is unchanged."""
    stream = FIRST_ADVICE_STREAM + game.referee.cycle * game.world.player_count + player
    seed_rng(slot.advice_rng, slot.rng_key, slot.episode, stream)
    belief, decision = get_belief(game, player), game.control_states[player].decision
    context = decisions.DecisionContext(belief, player, decision, slot.advice_rng, workspace)
    return decisions.select_action(profile, context)
