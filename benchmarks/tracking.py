"""The slowdown of a run whose MLflow server is unresponsive for the middle third.

python benchmarks/tracking.py
"""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from fault_injection import TrainingProcess, find_free_port
from tracking_server import has_every_point_once, run_mlflow_server

BUDGET_HOURS = 700


def main() -> None:
    port = find_free_port()
    uri = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as root, run_mlflow_server(Path(root), port) as group_id:
        baseline = TrainingProcess(Path(root, "baseline"), BUDGET_HOURS, "--tracking-uri", uri)
        baseline.wait_for_result()
        training = TrainingProcess(Path(root, "outage"), BUDGET_HOURS, "--tracking-uri", uri)
        # A server that hangs is a worse case than one that refuses connections.
        for signal_number in signal.SIGSTOP, signal.SIGCONT:
            time.sleep(baseline.elapsed_seconds / 3)
            os.killpg(group_id, signal_number)
        run_id = training.wait_for_result()["mlflow_run_id"]
        is_complete = has_every_point_once(uri, run_id, training)
    print(f"With the server: {baseline.elapsed_seconds:.1f} s")
    print(f"With the outage: {training.elapsed_seconds:.1f} s")
    print(f"MLflow has every point once: {is_complete}")


if __name__ == "__main__":
    main()
