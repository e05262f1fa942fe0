"""Starts a private Ray cluster on loopback, or connects to an existing cluster."""

import contextlib
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator
from urllib.parse import urlsplit

from keepaway.cluster.ray_head import spawn_head_process
from keepaway.errors import ClusterError, InputError

MAX_DEFAULT_WORKERS = 16  # Each worker takes memory, and a default run cannot saturate more.
MAX_WORKERS_PER_CORE = 4
CONNECT_TIMEOUT_SECONDS = 5.0


def is_connected() -> bool:
    """Return whether this process has called `ray.init`, without importing Ray."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextlib.contextmanager
def open_ray_session(
    worker_count: int | None, address: str | None, use_gpus: bool = False
) -> Iterator[int | None]:
    """Connect to Ray, and yield the number of workers to maintain. None means all that fit.

    A program that has called `ray.init` itself keeps its connection.
    """
    if is_connected():
        if address is not None:
            raise ClusterError(f"address={address!r} must be omitted: Ray is already connected")
        yield worker_count
    elif address is None:
        with spawn_head_process() as head:
            # Imported here, so that the driver and the child import Ray concurrently.
            from keepaway.cluster.ray_compat import connect_driver, count_cpus

            worker_count = _resolve_worker_count(worker_count, count_cpus())
            address = head.start_node(worker_count, worker_count if use_gpus else 0)
            with connect_driver(address, is_loopback=True, environment=head.auth_environment):
                yield worker_count
    else:
        with _connect_to_cluster(address):
            yield worker_count


def _resolve_worker_count(requested_count: int | None, core_count: int) -> int:
    if sys.platform == "linux":
        core_count = min(core_count, len(os.sched_getaffinity(0)))
    core_count = max(core_count, 1)
    if requested_count is not None and requested_count > MAX_WORKERS_PER_CORE * core_count:
        raise InputError(
            f"workers={requested_count} must be at most {MAX_WORKERS_PER_CORE * core_count}:"
            f" {MAX_WORKERS_PER_CORE} for each of this machine's {core_count} cores"
        )
    return requested_count or min(core_count, MAX_DEFAULT_WORKERS)


@contextlib.contextmanager
def _connect_to_cluster(address: str) -> Iterator[None]:
    is_loopback = address != "auto" and _probe_address(address).is_loopback
    from keepaway.cluster.ray_compat import AuthenticationError, connect_driver

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(connect_driver(address, is_loopback, environment={}))
        except AuthenticationError as error:
            raise ClusterError(
                f"the Ray cluster at address={address!r} requires its token; copy"
                " ~/.ray/auth_token from its head node, or set RAY_AUTH_TOKEN"
            ) from error
        except (ConnectionError, RuntimeError) as error:
            raise ClusterError(f"cannot connect to Ray at address={address!r}: {error}") from error
        yield


def _probe_address(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Return the IP address that accepts a connection. Ray would retry a closed one for minutes."""
    try:
        url = urlsplit(f"//{address}")
        if not url.hostname or not url.port or url.netloc != address:
            raise ValueError("it must be HOST:PORT or auto")
        with socket.create_connection((url.hostname, url.port), CONNECT_TIMEOUT_SECONDS) as probe:
            return ipaddress.ip_address(probe.getpeername()[0])
    except (OSError, ValueError) as error:
        raise ClusterError(f"cannot reach a Ray cluster at address={address!r}: {error}") from error
