"""The driver's resident memory during a run with ten times the default budget.

python benchmarks/memory.py
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from fault_injection import TrainingProcess

from keepaway.settings.soccer import BudgetSettings


def main() -> None:
    megabytes = []
    with tempfile.TemporaryDirectory() as directory:
        training = TrainingProcess(Path(directory, "run"), 10 * BudgetSettings().hours)
        training.wait_for_progress()
        plot_path = training.directory / "curve.png"
        with contextlib.suppress(psutil.NoSuchProcess):
            while training.process.poll() is None and not plot_path.exists():
                megabytes.append(training.process.memory_info().rss / 1e6)
                time.sleep(2)
        print(f"Mean hold time: {training.wait_for_result()['mean_s']:.0f} s")
    samples = [megabytes[(len(megabytes) - 2) * tenth // 10] for tenth in range(1, 11)]
    print("Megabytes after each tenth:", *(f"{sample:.0f}" for sample in samples))


if __name__ == "__main__":
    main()
