"""The GPU path, as far as it can be tested without a GPU."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest
from helpers import EXAMPLE_POLICY_FILE, KEEPAWAY_COMMAND, ROOT, run_command

import keepaway

SIMULATOR_ENVIRONMENT = {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1"}
SUPPORT = ROOT / "tests" / "support"

# As `sitecustomize`, this makes every process log its launches, Ray's workers included.
LAUNCH_LOGGER = """
import os, wrapt

@wrapt.when_imported("keepaway.agents.rollouts.cuda_kernels")
def log_launches(module):
    kernel = module.run_batches

    class LoggingKernel:
        def __getitem__(self, grid):
            with open(os.environ["LAUNCH_LOG"], "a") as log:
                print("worker" if "RAY_RAYLET_PID" in os.environ else "driver", file=log)
            return kernel[grid]

    module.run_batches = LoggingKernel()
"""


def test_simulated_gpu_matches_cpu_episodes():
    process = run_command(sys.executable, SUPPORT / "simulated_gpu.py", **SIMULATOR_ENVIRONMENT)
    assert process.returncode == 0, process.stderr
    cpu_results, cpu_launches, gpu_results, gpu_launches = process.stdout.splitlines()
    assert (cpu_launches, gpu_launches) == ("[]", "[(1, 2)]")
    assert cpu_results == gpu_results
    assert sum(json.loads(gpu_results)[0]) == 3 * 130


def test_ray_worker_launches_simulated_gpu():
    command = ["evaluate", "--device", "cuda", "--workers", 1, "--episodes", 2, "--json"]
    Path("sitecustomize.py").write_text(LAUNCH_LOGGER)
    environment = {"PYTHONPATH": str(Path.cwd()), "LAUNCH_LOG": str(Path("launches").absolute())}
    process = run_command(
        *KEEPAWAY_COMMAND, *command, "--pass", "hold", **SIMULATOR_ENVIRONMENT, **environment
    )
    assert process.returncode == 0, process.stderr
    assert "worker" in Path("launches").read_text().split()
    expected = keepaway.evaluate(episodes=2, pass_policy="hold")
    assert json.loads(process.stdout)["cycles"] == expected.cycles


@pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs the cuda extra")
def test_kernel_compiles_to_ptx():
    process = run_command(sys.executable, SUPPORT / "compile_ptx.py")
    assert ".target sm_90" in process.stdout, process.stderr
    assert "atom" in process.stdout


def test_cuda_rejects_missing_gpu_and_user_functions():
    process = run_command(*KEEPAWAY_COMMAND, "train", "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    assert (process.returncode, list(Path().iterdir())) == (1, [])
    assert process.stderr.startswith("Error: --device cuda needs")
    with pytest.raises(keepaway.InputError, match="cannot run on a GPU"):
        keepaway.evaluate(pass_policy=f"{EXAMPLE_POLICY_FILE}:hand_coded_pass", device="cuda")
