"""The child process that runs the head node of a private Ray cluster.

It reads a line with the CPU and GPU counts from standard input, and writes a line with the
cluster's address. Standard input closes when the driver dies, and that stops the cluster.
"""

import contextlib
import os
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil  # type: ignore[import-untyped]

from keepaway.errors import ClusterError

# For the driver and the head. Ray reads some of these at import.
RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would build a venv for workers.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # That handler reports SIGTERM as a crash.
    "RAY_DISABLE_DOCKER_CPU_WARNING": "1",
    "RAY_NUM_REDIS_GET_RETRIES": "2",  # The default takes minutes to reject a non-Ray port.
}
# Without this, Ray listens on every interface.
LOOPBACK_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class HeadProcess(NamedTuple):
    """The driver's handle on the child process."""

    process: subprocess.Popen[str]
    log_path: Path
    auth_environment: dict[str, str]  # The variables that a driver needs to connect.

    def start_node(self, cpu_count: int, gpu_count: int) -> str:
        """Wait until a node with these resources runs, and return its address."""
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        with contextlib.suppress(BrokenPipeError):  # Unbuffered, so that `close` cannot fail too.
            os.write(self.process.stdin.fileno(), f"{cpu_count} {gpu_count}\n".encode())
        if address := self.process.stdout.readline().strip():
            return address
        cause = self.log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        raise ClusterError(f"the private Ray cluster did not start ({cause}); try workers=0")


@contextlib.contextmanager
def spawn_head_process() -> Iterator[HeadProcess]:
    """Spawn the child without waiting for it. On exit, kill the cluster and delete its files."""
    # Ray creates sockets in this directory, and a socket path is limited to 107 bytes.
    parent = "/tmp" if len(tempfile.gettempdir()) > 20 else None
    with tempfile.TemporaryDirectory(prefix="kw", dir=parent, ignore_cleanup_errors=True) as home:
        # With this file in HOME, not even Ray's dashboard would probe cloud-metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
        # The token excludes the other users of this machine.
        auth_environment = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        environment = os.environ | RAY_ENVIRONMENT | LOOPBACK_ENVIRONMENT | auth_environment
        environment |= {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        }
        with (
            Path(home, "head.log").open("wb") as log,
            subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, home],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=home,
                env=environment,
                process_group=0,  # A signal to the driver's group must not stop Ray first.
            ) as process,
        ):
            try:
                yield HeadProcess(process, Path(log.name), auth_environment)
            finally:
                _kill_descendants(process.pid)
                with contextlib.suppress(ProcessLookupError, PermissionError):  # Already dead.
                    os.killpg(process.pid, signal.SIGKILL)


def _kill_descendants(pid: int) -> None:
    """Kill by ancestry, since a Ray worker leaves the head's process group."""
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


def main() -> None:
    directory = Path(sys.argv[1])
    responses, sys.stdout = sys.stdout, sys.stderr
    from keepaway.cluster.ray_compat import start_head_node

    # Other errors propagate to the log, which the driver reads before it cleans up.
    with contextlib.suppress(EOFError, BrokenPipeError):
        cpu_count, gpu_count = map(int, input().split())
        node = start_head_node(cpu_count, gpu_count, directory)
        print(node.gcs_address, file=responses, flush=True)
        sys.stdin.read()
    _kill_descendants(os.getpid())
    shutil.rmtree(directory, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
