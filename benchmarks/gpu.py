"""Speed and hold times of `evaluate` on one GPU, beside one CPU core. Needs neither Ray nor MLflow.

python benchmarks/gpu.py
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import NDArray
from scipy.stats import ks_2samp

import keepaway

CPU_SEED, GPU_SEED = 1, 2  # different seeds give the independent samples that the test assumes
CPU_CYCLES = 20_000_000
PILOT_EPISODE_COUNT = 100
_LARGE_TASK = {"task.keepers": 5, "task.takers": 4, "task.field": 30}

# The options of `evaluate`, and the episode count on the GPU.
WORKLOADS: dict[str, tuple[dict[str, Any], int]] = {
    "3v2 hand-coded": ({}, 4_000_000),
    "3v2 hand-coded, vision": ({"overrides": {"task.perception": "vision"}}, 2_000_000),
    "5v4 hand-coded": ({"overrides": _LARGE_TASK}, 2_000_000),
    "champion-3v2": ({"policy": "champion-3v2"}, 300_000),
    "champion-3v2-vision": ({"policy": "champion-3v2-vision"}, 300_000),
}


def measure_hold_times(**options: Any) -> tuple[float, NDArray[np.float64]]:
    """Return the cycles per second of wall time, and each episode's hold time in seconds."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "episodes.csv")
        result = keepaway.evaluate(**options, csv=path, workers=0, progress=False)
        return result.cycles_per_second, np.loadtxt(path, delimiter=",", skiprows=1, usecols=1)


def report_workload(name: str) -> None:
    options, gpu_episode_count = WORKLOADS[name]
    pilot = keepaway.evaluate(**options, episodes=PILOT_EPISODE_COUNT, workers=0, progress=False)
    cpu_episode_count = CPU_CYCLES * PILOT_EPISODE_COUNT // pilot.cycles
    cpu_rate, cpu_seconds = measure_hold_times(**options, episodes=cpu_episode_count, seed=CPU_SEED)
    gpu_rate, gpu_seconds = measure_hold_times(
        **options, episodes=gpu_episode_count, seed=GPU_SEED, device="cuda"
    )
    standard_error = np.sqrt(sum(each.var() / len(each) for each in (cpu_seconds, gpu_seconds)))
    cpu_mean, gpu_mean = cpu_seconds.mean(), gpu_seconds.mean()
    print(
        f"{name}: {gpu_rate:,.0f} cycles/s on the GPU, {cpu_rate:,.0f} on one core"
        f" ({gpu_rate / cpu_rate:.1f} ×). Mean hold time {gpu_mean:.2f} s and {cpu_mean:.2f} s"
        f" ({gpu_mean / cpu_mean - 1:+.2%} ± {1.96 * standard_error / cpu_mean:.2%}),"
        f" Kolmogorov-Smirnov p = {ks_2samp(cpu_seconds, gpu_seconds).pvalue:.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS, help="default: all")
    names = parser.parse_args().workloads or list(WORKLOADS)
    start_time = time.perf_counter()
    keepaway.evaluate(episodes=1, workers=0, device="cuda", progress=False)
    seconds = time.perf_counter() - start_time

    from keepaway.agents.rollouts.cuda_kernels import run_batches

    (register_count,) = run_batches.get_regs_per_thread().values()
    (local_bytes,) = run_batches.get_local_mem_per_thread().values()
    print(
        f"{cuda.get_current_device().name}: first launch after {seconds:.0f} s;"
        f" {register_count} registers and {local_bytes:,} bytes of local memory for each thread",
        flush=True,
    )
    for name in names:
        report_workload(name)


if __name__ == "__main__":
    main()
