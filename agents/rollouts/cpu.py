"""Whole episodes of fixed policies, on a CPU."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.policies.dispatch import CompiledProfile
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.plan import EpisodeRange, EpisodeResults, RolloutPlan
from keepaway.agents.user_code.functions import translate_user_errors
from keepaway.envs.interface import Outcome
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.decisions import NO_DECISIONS, PolicyWorkspace, resolve_decisions
from keepaway.envs.soccer.game import reset_game, step_cycle
from keepaway.envs.soccer.state import GameState, create_game


class CandidateParameters(NamedTuple):
    """Alternative parameters for one policy of a compiled profile."""

    target: Float32Array = np.zeros(0, np.float32)  # that policy's array, which a run overwrites
    rows: Float32Array = np.zeros((1, 0), np.float32)  # [candidate, parameter]


def run_episodes(
    task: TaskConfig, profile: PolicyProfile, episodes: EpisodeRange
) -> EpisodeResults:
    """Run `episodes`. Each depends only on `task`, `profile`, the RNG key and its own index."""
    return run_plan(task, profile, RolloutPlan.from_range(episodes), CandidateParameters())


def run_plan(
    task: TaskConfig, profile: PolicyProfile, plan: RolloutPlan, parameters: CandidateParameters
) -> EpisodeResults:
    max_count = int(plan.episode_counts.sum())
    cycles, outcomes, candidates = (np.zeros(max_count, dtype) for dtype in ("i4", "i1", "i4"))
    inputs = create_game(task), PolicyWorkspace.zeros(), profile.compiled, plan, parameters
    with translate_user_errors(*profile.user_functions):
        count = _run_batches(*inputs, cycles, outcomes, candidates)
    return EpisodeResults(cycles[:count], outcomes[:count], candidates[:count])


@kernel
def _run_batches(
    game: GameState,
    workspace: PolicyWorkspace,
    profile: CompiledProfile,
    plan: RolloutPlan,
    parameters: CandidateParameters,
    cycles: NDArray[np.int32],
    outcomes: NDArray[np.int8],
    candidates: NDArray[np.int32],
) -> int:
    """Write an entry of the last three arrays for each episode, and return the episode count."""
    result_count = 0
    loaded_candidate = -1
    for candidate, first_episode, episode_count in plan.batches:
        if candidate != loaded_candidate:
            for index in range(len(parameters.target)):
                parameters.target[index] = parameters.rows[candidate, index]
            loaded_candidate = candidate
        remaining_steps = plan.step_budget
        for episode in range(first_episode, first_episode + episode_count):
            if remaining_steps <= 0:
                break
            reset_game(game, plan.rng_key, episode, min(plan.max_episode_steps, remaining_steps))
            while game.referee.outcome == Outcome.PLAYING:
                resolve_decisions(game, profile, workspace, NO_DECISIONS)
                step_cycle(game)
            cycles[result_count] = game.referee.cycle
            outcomes[result_count] = game.referee.outcome
            candidates[result_count] = candidate
            remaining_steps -= game.referee.cycle
            result_count += 1
    return result_count
