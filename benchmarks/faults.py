"""Inject faults into training, and check that the policy equals that of a fault-free run.

python benchmarks/faults.py [CASE ...]

The tests run shorter versions. Every case stays on loopback, except `train_across_namespaces`,
which requires root and links two network namespaces that it creates.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from fault_injection import (
    TrainingOutput,
    TrainingProcess,
    create_cluster_environment,
    find_free_port,
    kill_actors,
    kill_driver,
    replace_node,
    wait_until,
)

BUDGET_HOURS = 400


@contextlib.contextmanager
def run_ray_node(
    environment: dict[str, str], command_prefix: Sequence[str], *options: object
) -> Iterator[None]:
    command = [*command_prefix, sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
    command += [*options, "--object-store-memory", 100 * 2**20]
    command += ["--min-worker-port", 0, "--max-worker-port", 0]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    node = psutil.Popen(list(map(str, command)), env=environment, **streams)
    try:
        yield
    finally:
        for process in [node, *node.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        node.wait()


@contextlib.contextmanager
def run_ray_head(
    environment: dict[str, str], command_prefix: Sequence[str], host: str
) -> Iterator[str]:
    """Yield the address of a head node that offers no CPU."""
    port = find_free_port()
    with tempfile.TemporaryDirectory(prefix="kw", dir="/tmp", ignore_cleanup_errors=True) as root:
        options = ["--head", "--port", port, "--num-cpus", 0, "--include-dashboard", "false"]
        options += ["--temp-dir", root, "--node-ip-address", host]
        with run_ray_node(environment, command_prefix, *options):
            wait_until(Path(root, "ray_current_cluster").exists)
            yield f"{host}:{port}"


def train_across_namespaces(directory: Path, hours: float) -> TrainingOutput:
    """Train on a worker node that has a separate network, /tmp and compilation cache."""
    hosts = {f"keepaway{os.getpid()}-{number}": f"10.77.0.{number}" for number in (1, 2)}
    head_namespace, worker_namespace = hosts
    ip_commands = [f"netns add {namespace}" for namespace in hosts]
    ip_commands += [
        f"link add veth0 netns {head_namespace} type veth peer veth0 netns {worker_namespace}"
    ]
    for namespace, host in hosts.items():
        ip_commands += [f"-n {namespace} address add {host}/24 dev veth0"]
        ip_commands += [f"-n {namespace} link set {device} up" for device in ("lo", "veth0")]
    script = 'mount -t tmpfs none /tmp && echo {} >/tmp/ray_bootstrap_config.yaml && exec "$@"'
    head_prefix = ["ip", "netns", "exec", head_namespace]
    worker_prefix = ["ip", "netns", "exec", worker_namespace]
    worker_prefix += ["unshare", "-m", "sh", "-c", script, "sh"]
    environment = create_cluster_environment(directory.parent / "home")
    worker_environment = environment | {"HOME": "/tmp", "KEEPAWAY_CACHE_DIR": "/tmp/cache"}
    try:
        for ip_command in ip_commands:
            subprocess.run(["ip", *ip_command.split()], check=True)
        with run_ray_head(environment, head_prefix, hosts[head_namespace]) as address:
            options = ["--address", address]
            node_options = [*options, "--num-cpus", 2, "--node-ip-address", hosts[worker_namespace]]
            with run_ray_node(worker_environment, worker_prefix, *node_options):
                return TrainingProcess(
                    directory, hours, *options, command_prefix=head_prefix, environment=environment
                ).wait_for_output()
    finally:
        for namespace in hosts:
            subprocess.run(["ip", "netns", "delete", namespace], check=False)


def main() -> None:
    functions = kill_driver, kill_actors, replace_node, train_across_namespaces
    cases = {function.__name__: function for function in functions}
    with tempfile.TemporaryDirectory() as directory:
        expected = TrainingProcess(Path(directory, "baseline"), BUDGET_HOURS).wait_for_output()
        for name in sys.argv[1:] or cases:
            is_equal = cases[name](Path(directory, name), BUDGET_HOURS) == expected
            print(f"{name}: {'equal' if is_equal else 'DIFFERENT'} policy and curves", flush=True)
            if not is_equal:
                sys.exit(1)


if __name__ == "__main__":
    main()
