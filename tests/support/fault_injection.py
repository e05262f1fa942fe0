"""Training as a child process, and faults to inject into it. Benchmarks use these too."""

import contextlib
import csv
import json
import os
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import psutil

from keepaway.envs.jit.cache import CACHE_ROOT

TIMEOUT_SECONDS = 300.0

type TrainingOutput = tuple[bytes, list[tuple[str, ...]]]  # The policy file and the curve points.


def wait_until(condition: Callable[[], object], timeout_seconds: float = TIMEOUT_SECONDS) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.1)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def find_surviving_processes(
    processes: Iterable[psutil.Process], timeout_seconds: float = 20
) -> list[psutil.Process]:
    """Return the processes that neither exit nor become zombies within the timeout."""

    def is_alive(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + timeout_seconds
    while (processes := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return processes


class TrainingProcess:
    """`keepaway train` with its output in `directory`, and its standard error in `log_path`."""

    def __init__(
        self,
        directory: Path,
        hours: float,
        *options: object,
        command_prefix: Sequence[str] = (),
        environment: dict[str, str] | None = None,
    ) -> None:
        self.directory = directory
        self.log_path = directory.with_suffix(".log")
        self._start_time = time.monotonic()
        command = [*command_prefix, sys.executable, "-P", "-m", "keepaway", "train", "--json"]
        command += ["--set", f"budget.hours={hours}", "--set", "test.episodes=50"]
        command += ["--out", directory, *options]
        with self.log_path.open("ab") as log:
            self.process = psutil.Popen(
                list(map(str, command)),
                cwd=directory.parent,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def read_points(self) -> list[dict[str, str]]:
        path = self.directory / "metrics.csv"
        return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Poll `condition`, and fail with the log if the process exits first."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert self.process.poll() is None, f"exited early:\n{self.log_path.read_text()}"
            assert time.monotonic() < deadline, self.log_path.read_text()
            time.sleep(0.05)

    def wait_for_progress(self) -> None:
        point_count = len(self.read_points())
        self.wait_until(lambda: len(self.read_points()) > point_count)

    def wait_for_result(self) -> dict[str, Any]:
        """Return the printed JSON result, and set `elapsed_seconds`."""
        stdout, _ = self.process.communicate(timeout=TIMEOUT_SECONDS)
        self.elapsed_seconds = time.monotonic() - self._start_time
        assert self.process.returncode == 0, self.log_path.read_text()
        return json.loads(stdout)

    def wait_for_output(self) -> TrainingOutput:
        """Return what must not depend on faults: the policy, and the curves without wall times."""
        policy = Path(self.wait_for_result()["policy"]).read_bytes()
        return policy, [tuple(point.values())[:3] for point in self.read_points()]


def kill_driver(
    directory: Path, hours: float, kill_count: int = 20, worker_counts: Sequence[int] = (0, 2, 0, 1)
) -> TrainingOutput:
    """Kill the driver at random times, half of them after progress, cycling `worker_counts`."""
    rng = random.Random(0)
    children = []
    for attempt in range(kill_count):
        worker_count = worker_counts[attempt % len(worker_counts)]
        training = TrainingProcess(directory, hours, "--workers", worker_count)
        if attempt % 4 < 2:
            training.wait_for_progress()
        time.sleep(rng.uniform(0, 1.5 if attempt % 4 < 2 else 4))
        assert training.process.poll() is None, f"{hours=} is too small for {kill_count=}"
        children += training.process.children(recursive=True)
        training.process.kill()
        training.process.wait()
    output = TrainingProcess(directory, hours, "--workers", 0).wait_for_output()
    assert find_surviving_processes(children, timeout_seconds=0) == []
    return output


def kill_actors(directory: Path, hours: float, kill_count: int = 5) -> TrainingOutput:
    """Kill one actor at a time, and finally all at once."""
    training = TrainingProcess(directory, hours, "--workers", 2)
    for attempt in range(kill_count):
        training.wait_for_progress()
        actors = []
        for child in training.process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "".join(child.cmdline()).startswith("ray::Worker"):
                    actors.append(child)
        assert actors
        for actor in actors if attempt == kill_count - 1 else actors[:1]:
            actor.kill()
    return training.wait_for_output()


def create_cluster_environment(home: Path) -> dict[str, str]:
    """Create `home`. Return variables with a token, and no usage reports or metadata probes."""
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HOME": str(home),
        "KEEPAWAY_CACHE_DIR": str(CACHE_ROOT),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # Otherwise Ray reports that statistics are off.
    }


# Unlike `ray start`, this can add a node to a cluster that is restricted to loopback.
_CLUSTER_PROGRAM = """
import os, sys
os.environ["RAY_TMPDIR"] = sys.argv[1]
from ray.cluster_utils import Cluster
node_options = {"object_store_memory": 100 * 2**20}
config = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
head_options = {"num_cpus": 0, "include_dashboard": False, "_system_config": config}
cluster = Cluster(initialize_head=True, head_node_args=head_options | node_options)
for line in sys.stdin:
    if line == "add\\n":
        node = cluster.add_node(num_cpus=1, **node_options)
    else:
        cluster.remove_node(node, allow_graceful=False)
    print("address", cluster.address, flush=True)
cluster.shutdown()
"""


def replace_node(directory: Path, hours: float) -> TrainingOutput:
    """Kill the only node with a CPU twice: the run first times out, then waits for a new node."""
    environment = create_cluster_environment(directory.parent / "home")
    environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", _CLUSTER_PROGRAM]
    with (
        tempfile.TemporaryDirectory(prefix="kw", dir="/tmp", ignore_cleanup_errors=True) as root,
        subprocess.Popen([*command, root], env=environment, **options) as cluster,
    ):

        def send_request(request: str) -> str:
            print(request, file=cluster.stdin, flush=True)
            return next(line for line in cluster.stdout if line.startswith("address ")).split()[1]

        for wait_seconds in 0, 200:
            arguments = ["--address", send_request("add"), "--wait", wait_seconds]
            training = TrainingProcess(directory, hours, *arguments, environment=environment)
            training.wait_for_progress()
            send_request("remove")
            if wait_seconds == 0:
                assert training.process.wait(TIMEOUT_SECONDS) == 1
                assert "has had no free CPU" in training.log_path.read_text()
        training.wait_until(lambda: "Waiting up to 200 s" in training.log_path.read_text())
        send_request("add")
        return training.wait_for_output()
