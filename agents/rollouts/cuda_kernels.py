"""The GPU entry point. It distributes episodes among threads; the game logic is the CPU's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.policies.dispatch import CompiledProfile
from keepaway.agents.policies.spec import CompiledPolicy
from keepaway.agents.rollouts.cuda import DevicePolicy, import_cuda
from keepaway.envs.interface import Outcome
from keepaway.envs.jit.callbacks import NO_CALLBACK
from keepaway.envs.jit.decorators import ir_inline_kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer import decisions
from keepaway.envs.soccer.config import GameParameters
from keepaway.envs.soccer.game import reset_game, step_cycle
from keepaway.envs.soccer.state import GameState, initialize_game

cuda: Any = import_cuda()
_GAME_DTYPE, _WORKSPACE_DTYPE = GameState.dtype, decisions.PolicyWorkspace.dtype


@ir_inline_kernel
def _get_policy(policy: DevicePolicy, parameters: Float32Array, candidate: int) -> CompiledPolicy:
    start = policy.start + candidate * policy.candidate_stride
    values = parameters[start : start + policy.parameter_count]
    feature_source = decisions.FeatureSource(policy.feature_set, NO_CALLBACK)
    return CompiledPolicy(values, policy.dimensions, feature_source, NO_CALLBACK, policy.type_index)


@cuda.jit  # type: ignore[untyped-decorator]
def run_batches(
    game_parameters: GameParameters,
    policies: tuple[DevicePolicy, DevicePolicy, DevicePolicy],
    parameters: Float32Array,
    rng_key: int,
    max_episode_steps: int,
    step_budget: int,
    batches: NDArray[np.int64],
    next_batch: NDArray[np.int64],
    cycles: NDArray[np.int32],
    outcomes: NDArray[np.int8],
) -> None:
    """Run `batches`, each a row of the plan followed by the index of its first result.

    Each iteration runs one cycle. So a thread whose episode is over starts another at once, and
    does not wait for the longest episode in its warp.
    """
    games = cuda.local.array(1, _GAME_DTYPE)
    workspaces = cuda.local.array(1, _WORKSPACE_DTYPE)
    game, workspace = games[0], workspaces[0]
    initialize_game(game, game_parameters)
    workspace.geometry_cache.owner = 0
    passing, get_open, takers = policies
    candidate = episode = remaining_episodes = result_index = remaining_steps = 0
    while True:
        if remaining_episodes == 0:
            batch_index = cuda.atomic.add(next_batch, 0, 1)
            if batch_index >= batches.shape[0]:
                return
            candidate, episode, remaining_episodes, result_index = batches[batch_index]
            remaining_steps = step_budget
            reset_game(game, rng_key, episode, min(max_episode_steps, remaining_steps))
        profile = CompiledProfile(
            _get_policy(passing, parameters, candidate),
            _get_policy(get_open, parameters, candidate),
            _get_policy(takers, parameters, candidate),
        )
        decisions.resolve_decisions(game, profile, workspace, decisions.NO_DECISIONS)
        step_cycle(game)
        if game.referee.outcome != Outcome.PLAYING:
            cycles[result_index] = game.referee.cycle
            outcomes[result_index] = game.referee.outcome
            remaining_steps -= game.referee.cycle
            episode += 1
            result_index += 1
            remaining_episodes = remaining_episodes - 1 if remaining_steps > 0 else 0
            if remaining_episodes > 0:
                reset_game(game, rng_key, episode, min(max_episode_steps, remaining_steps))
