"""Device buffers and kernel launches. Nothing here needs numba-cuda until it is called."""

import importlib.util
import math
import warnings
from typing import Any, NamedTuple

import numba
import numpy as np

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.cpu import CandidateParameters
from keepaway.agents.rollouts.plan import EpisodeResults, RolloutPlan
from keepaway.envs.soccer.config import TaskConfig
from keepaway.errors import InputError

THREADS_PER_BLOCK = 64
MAX_BLOCKS = 1024  # about what an H100 runs at once; further threads would only wait
# With fewer batches, most threads would wait for the longest episode.
SATURATING_BATCH_COUNT = 8 * MAX_BLOCKS * THREADS_PER_BLOCK


class DevicePolicy(NamedTuple):
    """A `CompiledPolicy` whose parameters are a slice of one device array."""

    start: int
    parameter_count: int
    candidate_stride: int  # 0 if all candidates share the parameters
    dimensions: tuple[int, int, int]
    feature_set: int
    type_index: int


def import_cuda() -> Any:
    """Return `numba.cuda`, ready to compile."""
    # numba-cuda 0.30 registers an overload for this alias, which NumPy 2.5 has removed.
    vars(np).setdefault("row_stack", np.vstack)
    return importlib.import_module("numba.cuda")


def count_gpus() -> int:
    """Return the number of GPUs, or raise `InputError` if none can be used."""
    if not numba.config.ENABLE_CUDASIM and importlib.util.find_spec("numba_cuda") is None:
        raise InputError("--device cuda needs the GPU extra; in a clone, uv sync --extra cuda")
    cuda = import_cuda()
    if not cuda.is_available():
        raise InputError("--device cuda needs an NVIDIA GPU and its driver, and none was found")
    return len(cuda.list_devices())


def check_profile(profile: PolicyProfile) -> None:
    for function in profile.user_functions:
        raise InputError(f"{function} cannot run on a GPU: only built-in and learned policies do")


def make_kernel_arguments(
    task: TaskConfig, profile: PolicyProfile, plan: RolloutPlan, candidates: CandidateParameters
) -> dict[str, Any]:
    """Return the arguments of `run_batches` by name and in order, with arrays on the host."""
    policies = []
    arrays = [np.zeros(1, np.float32)]  # a device array cannot be empty
    for policy in profile.compiled:
        is_varied = policy.parameters is candidates.target
        count = len(policy.parameters)
        layout = sum(map(len, arrays)), count, count if is_varied else 0
        feature_set = policy.feature_source.feature_set
        policies.append(DevicePolicy(*layout, policy.dimensions, feature_set, policy.type_index))
        arrays.append(candidates.rows.ravel() if is_varied else policy.parameters)
    counts = plan.episode_counts
    has_episodes = (counts > 0) & (plan.step_budget > 0)
    return {
        "game_parameters": task.game_parameters,
        "policies": tuple(policies),
        "parameters": np.concatenate(arrays),
        "rng_key": plan.rng_key,
        "max_episode_steps": plan.max_episode_steps,
        "step_budget": plan.step_budget,
        "batches": np.column_stack([plan.batches, counts.cumsum() - counts])[has_episodes],
        "next_batch": np.zeros(1, np.int64),
        "cycles": np.zeros(max(counts.sum(), 1), np.int32),
        "outcomes": np.zeros(max(counts.sum(), 1), np.int8),
    }


def run_plan(
    task: TaskConfig, profile: PolicyProfile, plan: RolloutPlan, parameters: CandidateParameters
) -> EpisodeResults:
    from keepaway.agents.rollouts.cuda_kernels import cuda, run_batches

    arguments = {
        name: cuda.to_device(value) if isinstance(value, np.ndarray) else value
        for name, value in make_kernel_arguments(task, profile, plan, parameters).items()
    }
    block_count = min(math.ceil(len(plan.batches) / THREADS_PER_BLOCK), MAX_BLOCKS)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")
        run_batches[block_count, THREADS_PER_BLOCK](*arguments.values())
    batch_candidates, _, episode_counts = plan.batches.T
    candidates = np.repeat(batch_candidates, episode_counts).astype(np.int32)
    cycles = arguments["cycles"].copy_to_host()[: len(candidates)]
    outcomes = arguments["outcomes"].copy_to_host()[: len(candidates)]
    was_run = cycles > 0  # the other episodes exceeded the step budget
    return EpisodeResults(cycles[was_run], outcomes[was_run], candidates[was_run])
