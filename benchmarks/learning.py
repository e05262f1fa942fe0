"""Train each recipe on several seeds through the command line: scores, wall time and memory.

python benchmarks/learning.py [CASE ...]
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time

import psutil

CASES = {
    "joint": ["joint"],
    "joint-340": ["joint", "--set", "budget.hours=340"],
    "pass": ["pass"],
    "get-open": ["get-open"],
    "get-open-random-pass": ["get-open", "--pass", "random", "--set", "budget.hours=100"],
}
SEEDS = range(5)


def measure_memory_bytes(process: psutil.Process) -> int:
    """Sum the RSS of a process and its descendants. Shared pages are counted repeatedly."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += member.memory_info().rss
    return total


def measure_training(arguments: list[str], directory: str) -> str:
    command = [sys.executable, "-m", "keepaway", "train", *arguments, "--json"]
    command += ["--tracking-uri", f"sqlite:///{directory}/mlflow.db"]
    start_time = time.perf_counter()
    peak_bytes = 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen(command, cwd=directory, **pipes) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, measure_memory_bytes(process))
            time.sleep(0.5)
        output, errors = process.communicate()
    if process.returncode:
        sys.exit(errors.decode())
    wall_seconds = time.perf_counter() - start_time
    template = "mean {mean_s:.1f} s ({ci95_s[0]:.1f} to {ci95_s[1]:.1f}), median {median_s:.1f} s"
    score = template.format(**json.loads(output))
    return f"{score}; took {wall_seconds:.0f} s and {peak_bytes / 1e9:.2f} GB"


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for case in sys.argv[1:] or CASES:
            for seed in SEEDS:
                summary = measure_training([*CASES[case], "--seed", str(seed)], directory)
                print(f"{case}, seed {seed}: {summary}", flush=True)


if __name__ == "__main__":
    main()
