"""Compiles the GPU kernel for an H100, which needs no GPU, and prints the PTX."""

from types import SimpleNamespace
from unittest import mock

import numba

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.cpu import CandidateParameters
from keepaway.agents.rollouts.cuda import import_cuda, make_kernel_arguments
from keepaway.agents.rollouts.plan import EpisodeRange, RolloutPlan
from keepaway.envs.soccer.config import TaskConfig

H100 = (9, 0)
cuda = import_cuda()
arguments = make_kernel_arguments(
    TaskConfig(),
    PolicyProfile(),
    RolloutPlan.from_range(EpisodeRange(1, 0, 1, 1)),
    CandidateParameters(),
)
device = SimpleNamespace(compute_capability=H100)
with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
    from keepaway.agents.rollouts.cuda_kernels import run_batches

    signature = numba.void(*map(numba.typeof, arguments.values()))
    print(cuda.compile_ptx(run_batches.py_func, signature, cc=H100)[0])
