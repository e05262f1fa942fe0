"""Compare a `keepaway connect --kwy` log with the simulator, with bootstrap intervals.

python benchmarks/real_server.py server.kwy champion-3v2 --perception mixed
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

import keepaway
from keepaway.envs.interface import Outcome
from keepaway.envs.soccer.config import PERCEPTIONS
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.storage.episode_files import read_kwy


def summarize_log(path: Path) -> str:
    results = read_kwy(path)
    seconds = results.cycles / CYCLES_PER_SECOND
    metrics = []
    for statistic in np.mean, np.median:
        resampled = bootstrap([seconds], statistic, method="percentile", batch=500, rng=0)
        low, high = resampled.confidence_interval
        metrics.append(f"{statistic.__name__} {statistic(seconds):.1f} s ({low:.1f} to {high:.1f})")
    taken_rate = np.mean(results.outcomes == Outcome.TAKEN)
    return f"{len(seconds):>6,} episodes: {', '.join(metrics)}, taken {taken_rate:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("policy", nargs="?", help="the policy in the log; default: hand-coded")
    parser.add_argument("--perception", choices=PERCEPTIONS, default="mixed")
    parser.add_argument("--episodes", type=int, default=10_000, help="simulated episode count")
    arguments = parser.parse_args()
    print("server   ", summarize_log(arguments.log))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "simulated.kwy")
        overrides = {"task.perception": arguments.perception}
        keepaway.evaluate(
            arguments.policy, episodes=arguments.episodes, overrides=overrides, kwy=path, workers=0
        )
        print("simulator", summarize_log(path))


if __name__ == "__main__":
    main()
