"""Each use of a private Ray interface, on one private cluster. Run these after a Ray upgrade."""

import contextlib
import os
import resource
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from keepaway.cluster import ray_compat
from keepaway.cluster.ray_cluster import open_ray_session
from keepaway.cluster.ray_compat import ray

STALE_TOKEN = "token of a previous cluster"
LOW_FILE_LIMIT = 1000


def handle_sigterm(*_):
    sys.exit(1)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """A connection, made with a cached token, a SIGTERM handler and a low open-file limit."""
    session = SimpleNamespace(directory=tmp_path_factory.mktemp("driver"), home=Path.home())
    original_init = ray.init

    def record_paths_and_init(*arguments, **options):
        session.paths_during_init = Path.cwd(), Path.home()
        return original_init(*arguments, **options)

    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.chdir(session.directory)
        patch.setattr(ray, "init", record_paths_and_init)
        patch.setenv("RAY_AUTH_TOKEN", STALE_TOKEN)
        assert ray_compat.AuthenticationTokenLoader.instance().has_token(ignore_auth_mode=True)
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, handle_sigterm))
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (LOW_FILE_LIMIT, hard_limit))  # Ray raises it.

        old_environment = dict(os.environ)
        old_processes = set(psutil.Process().children(recursive=True))
        stack.enter_context(open_ray_session(1, None))
        session.changed_variables = os.environ.items() ^ old_environment.items()
        session.processes = set(psutil.Process().children(recursive=True)) - old_processes
        (session.raylet,) = (process for process in session.processes if process.name() == "raylet")
        yield session


def test_count_cpus_is_within_machine_limit():
    assert 1 <= ray_compat.count_cpus() <= os.cpu_count()


def test_head_node_skips_unused_processes(session):
    head = session.raylet.parent()
    assert sorted(child.name() for child in head.children()) == ["gcs_server", "raylet"]
    assert os.getpgid(head.pid) != os.getpgid(0)


def test_head_node_raises_open_file_limit(session):
    get_file_limit = ray.remote(lambda: resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    assert ray.get(get_file_limit.remote()) > LOW_FILE_LIMIT


def test_connect_driver_replaces_cached_token(session):
    assert session.raylet.environ()["RAY_AUTH_TOKEN"] != STALE_TOKEN
    assert ray.cluster_resources()["CPU"] == 1


def test_connect_driver_keeps_loopback_address(session):
    assert ray.get_runtime_context().gcs_address.startswith("127.0.0.1:")


def test_connect_driver_leaves_process_state_unchanged(session):
    assert session.paths_during_init == (session.directory, session.home)
    assert session.changed_variables == set()
    assert signal.getsignal(signal.SIGTERM) is handle_sigterm


def test_connect_driver_hides_command_line(session):
    assert [job["Entrypoint"] for job in ray._private.state.jobs()] == ["keepaway"]


def test_connect_driver_omits_working_directory_from_worker_path(session):
    assert str(session.directory) not in ray.get(ray.remote(lambda: sys.path).remote())


def test_connect_driver_prints_nothing_for_lost_worker(session, capfd):
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        ray.get(ray.remote(max_retries=0)(lambda: os._exit(1)).remote())
    time.sleep(0.5)  # Ray publishes its report asynchronously.
    assert capfd.readouterr() == ("", "")
