"""A real MLflow server on loopback. Benchmarks use it too."""

import contextlib
import os
import signal
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from fault_injection import TrainingProcess, wait_until

from keepaway.tracking.store import MLFLOW_ENVIRONMENT, TrackingStore


@contextlib.contextmanager
def run_mlflow_server(directory: Path, port: int) -> Iterator[int]:
    """Yield the server's process group id once it responds."""
    health_url = f"http://127.0.0.1:{port}/health"

    def is_serving() -> bool:
        with contextlib.suppress(OSError), urllib.request.urlopen(health_url):
            return True
        return False

    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{directory}/server.db"]
    with subprocess.Popen(
        command,
        cwd=directory,
        env=os.environ | MLFLOW_ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as server:
        try:
            wait_until(is_serving)
            yield server.pid
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def has_every_point_once(uri: str, run_id: str, training: TrainingProcess) -> bool:
    client, _ = TrackingStore.from_uri(uri).connect()
    expected = [
        (point["curve"], int(float(point["hours"])), float(point["hold_s"]))
        for point in training.read_points()
    ]
    actual = [
        (curve, metric.step, metric.value)
        for curve in {point[0] for point in expected}
        for metric in client.get_metric_history(run_id, f"hold_s_by_hour/{curve}")
    ]
    return sorted(actual) == sorted(expected)
