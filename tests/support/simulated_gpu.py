"""Runs one plan on each device, and prints its results and then the GPU launches so far."""

import numpy as np

from keepaway.agents.policies.network import GetOpenNetwork
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts import cuda, cuda_kernels
from keepaway.agents.rollouts.plan import EpisodeRange
from keepaway.envs.soccer.config import TaskConfig
from keepaway.problems.soccer_backend import KeepawayBackend
from keepaway.rollout import BoundPolicy, Candidates, RolloutWorkload

kernel, launch_grids = cuda_kernels.run_batches, []


class RecordingKernel:
    def __getitem__(self, grid):
        launch_grids.append(grid)
        return kernel[grid]


cuda_kernels.run_batches = RecordingKernel()
cuda.THREADS_PER_BLOCK, cuda.MAX_BLOCKS = 2, 1  # so that a thread runs several batches
candidates = Candidates("get_open", np.random.default_rng(0).normal(size=(3, 95)).astype("f4"))
template = PolicyProfile(get_open=GetOpenNetwork.zeros(5))
episodes = EpisodeRange(1, 0, episode_count=6, max_episode_steps=60, step_budget=130)
for device in "cpu", "cuda":
    backend = KeepawayBackend(TaskConfig(perception="mixed"), template, device)
    workload = RolloutWorkload.from_range(backend, episodes, candidates)
    results = workload.run(BoundPolicy(backend, PolicyProfile("random")))
    print([column.tolist() for column in vars(results).values()])
    print(launch_grids)
