"""Cycles per CPU second on one core, beside the peers that are installed; then start-up times.

pip install jaxmarl vmas mpe2 && python benchmarks/speed.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from interfaces import Workload, make_interface_workloads
from peers import make_peer_workloads
from recordings import load_reference_profile

from keepaway.agents.learners.online import TdHyperparameters
from keepaway.agents.learners.segment import TrainingSegment
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.policies.tiles import PassTable
from keepaway.agents.rollouts.cpu import run_episodes
from keepaway.agents.rollouts.pass_learning import PassDomain
from keepaway.agents.rollouts.plan import EpisodeRange
from keepaway.envs.soccer.config import TaskConfig
from keepaway.storage.policy_file import PolicyFileReader

REFERENCE = Path(__file__).parent.parent / "tests" / "reference"
ROUND_COUNT = 5
CYCLES = 400_000
LARGE_TASK = TaskConfig(keepers=5, takers=4, field=30)
COMMANDS = [
    "--help",
    "evaluate --episodes 1000 --workers 0",
    "evaluate --episodes 10000 --workers 0",
    "evaluate --episodes 100000 --workers 0",
    "replay --episode 0",
    "train pass --workers 0 --set budget.hours=0.1 --set test.episodes=1 --out run",
    "train pass --set budget.hours=0.1 --set test.episodes=1",
    "compare run",
]


def make_rollout(task: TaskConfig, profile: PolicyProfile) -> Workload:
    episodes = EpisodeRange(1, 0, CYCLES, max_episode_steps=36_000, step_budget=CYCLES)
    return lambda: run_episodes(task, profile, episodes).total_cycles


def _load_champion(name: str) -> tuple[TaskConfig, PolicyProfile]:
    reader = PolicyFileReader(name)
    return reader.task, reader.profile


def make_learner(features: str, hyperparameters: TdHyperparameters) -> Workload:
    table = PassTable.zeros(TaskConfig(), features)
    segment = TrainingSegment(1, 36_000, CYCLES)
    arguments = PolicyProfile(), table.get_weights(), segment, hyperparameters
    domain = PassDomain(TaskConfig(), table)
    return lambda: round(domain.train_td_segment(*arguments)[1].total_reward)


def measure_rates(workloads: dict[str, Workload]) -> dict[str, float]:
    """Return medians over rounds of all the workloads, after one round that compiles them."""
    samples: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(1 + ROUND_COUNT):
        for name, workload in workloads.items():
            start_time = time.process_time()
            samples[name].append(workload() / (time.process_time() - start_time))
    return {name: statistics.median(values[1:]) for name, values in samples.items()}


def time_command(arguments: str, directory: str, note: str = "") -> None:
    environment = os.environ | {
        "KEEPAWAY_CACHE_DIR": f"{directory}/cache",
        "MLFLOW_TRACKING_URI": "",
    }
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command, start_time = (
        [sys.executable, "-m", "keepaway", *arguments.split()],
        time.perf_counter(),
    )
    process = subprocess.Popen(command, cwd=directory, env=environment, **streams)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    seconds = time.perf_counter() - start_time
    megabytes = usage.ru_maxrss / 1024
    print(f"{seconds:6.2f} s {megabytes:5.0f} MB  keepaway {arguments}{note}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        time_command(COMMANDS[-3].replace("--out run", ""), directory, ", with an empty cache")
        for arguments in COMMANDS:
            time_command(arguments, directory)

    if sys.platform == "linux":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    simulator_workloads = {
        "3v2 hand-coded": make_rollout(TaskConfig(), PolicyProfile()),
        "3v2 learned (probe C)": make_rollout(
            TaskConfig(), load_reference_profile(REFERENCE, "probe-c")
        ),
        "3v2 Sarsa, learning": make_learner("classic", TdHyperparameters(0.125, 0.01, 0.0)),
        "3v2 champion": make_rollout(*_load_champion("champion-3v2")),
        "3v2 Sarsa(0.6), rich features": make_learner("rich", TdHyperparameters(0.25, 0.01, 0.6)),
        "3v2 hand-coded, vision": make_rollout(TaskConfig(perception="vision"), PolicyProfile()),
        "3v2 champion, vision": make_rollout(*_load_champion("champion-3v2-vision")),
        "5v4 hand-coded, vision": make_rollout(
            LARGE_TASK.model_copy(update={"perception": "vision"}), PolicyProfile()
        ),
        "5v4 hand-coded": make_rollout(LARGE_TASK, PolicyProfile()),
        "11v10 hand-coded": make_rollout(
            TaskConfig(keepers=11, takers=10, field=60), PolicyProfile()
        ),
    }
    peers = make_peer_workloads()
    rates = measure_rates(simulator_workloads | peers | make_interface_workloads())
    max_peer_rate = max((rates[name] for name in peers), default=None)
    for name, rate in rates.items():
        ratio = f"{rate / max_peer_rate:6.2f} × the fastest peer" if max_peer_rate else ""
        print(f"{name:<40}{rate:>10,.0f} per CPU second{ratio}")


if __name__ == "__main__":
    main()
