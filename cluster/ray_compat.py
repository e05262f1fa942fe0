"""Imports and connects Ray. Every use of a private Ray interface is in this module.

`pyproject.toml` pins Ray to one minor release for these, and `test_ray_compat.py` tests each.
"""

import contextlib
import logging
import os
import resource
import signal
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from keepaway.cluster.ray_head import LOOPBACK_ENVIRONMENT, RAY_ENVIRONMENT

OBJECT_STORE_BYTES = 500 * 2**20  # Ray's default is 30% of the machine's memory.
MAX_OPEN_FILES = 65_536


@contextlib.contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` temporarily. On exit, also revert those that Ray set (PYTHONBREAKPOINT)."""
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


@contextlib.contextmanager
def _override_attribute(module: object, name: str, value: object) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)


with _override_environment(RAY_ENVIRONMENT):
    import ray
    from ray._private import ray_constants, utils, worker
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
    from ray.exceptions import AuthenticationError as AuthenticationError
    from ray.job_config import JobConfig


class _HeadNode(Node):
    def start_api_server(self, **_: object) -> None:
        """Skip the dashboard process, which even `include_dashboard=False` starts.

        It would only collect usage statistics, and probe cloud-metadata addresses for them.
        """


class _JobConfig(JobConfig):
    def _serialize(self) -> str:
        """Omit the working directory, which would shadow modules on the workers' `sys.path`."""
        with contextlib.suppress(ValueError):
            self._py_driver_sys_path.remove(str(Path.cwd()))
        return super()._serialize()


def count_cpus() -> int:
    """Return the machine's CPU count, limited by a container's quota but not by affinity."""
    return int(utils.get_num_cpus(override_docker_cpu_warning=True))


def start_head_node(cpu_count: int, gpu_count: int, directory: Path) -> Node:
    """Start a GCS server and a raylet, without the dashboard, autoscaler and log monitor."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # `ray.init` raises this limit, but `Node` does not.
        soft_limit = max(soft_limit, min(hard_limit, MAX_OPEN_FILES))
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
    parameters = RayParams(
        num_cpus=cpu_count,
        num_gpus=gpu_count,
        object_store_memory=OBJECT_STORE_BYTES,
        temp_dir=str(directory),
        no_monitor=True,
        include_log_monitor=False,  # type: ignore[arg-type]
    )
    return _HeadNode(parameters, head=True, shutdown_at_exit=False)


@contextlib.contextmanager
def connect_driver(
    address: str, is_loopback: bool, environment: Mapping[str, str]
) -> Iterator[None]:
    """Call `ray.init` on entry, with the variables in `environment`, and `ray.shutdown` on exit."""
    variables = {**environment, **RAY_ENVIRONMENT, **(LOOPBACK_ENVIRONMENT if is_loopback else {})}
    token_loader = AuthenticationTokenLoader.instance()
    token_loader.reset_cache()  # It holds the token of the previous cluster.
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    with (
        # Ray derives this constant from LOOPBACK_ENVIRONMENT, but only at import.
        _override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", not is_loopback),
        # Ray would print a long report of each lost worker to standard output.
        _override_attribute(worker, "print_to_stdstream", lambda *_, **__: None),
    ):
        try:
            with (
                _override_environment(variables),
                # Ray would record our command line, which may contain a tracking password.
                _override_attribute(utils, "get_entrypoint_name", lambda: "keepaway"),
            ):
                ray.init(
                    address,
                    job_config=_JobConfig(),
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
            if callable(sigterm_handler) and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, sigterm_handler)  # `ray.init` replaced it.
            yield
        finally:
            ray.shutdown()
            token_loader.reset_cache()
