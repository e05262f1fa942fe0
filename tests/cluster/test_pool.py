"""Pools and job sizes, on a real Ray cluster."""

import contextlib
import gc
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest
from fault_injection import find_free_port, find_surviving_processes

from keepaway import ClusterError, InputError
from keepaway.cluster.job_sizer import JobSizer
from keepaway.cluster.pool import PoolConfig, open_pool
from keepaway.cluster.workload import BroadcastValue


class CallWorkload(NamedTuple):
    """Calls the broadcast function with each item."""

    items: range
    cost_key = "calls"
    min_job_size = 1

    @property
    def item_count(self):
        return len(self.items)

    def slice_items(self, start, stop):
        return type(self)(self.items[start:stop])

    def run(self, function):
        return [function(item) for item in self.items]

    def merge_results(self, results):
        return [value for result in results for value in result]


class LookupWorkload(CallWorkload):
    """Indexes the broadcast value with each item."""

    def run(self, values):
        return [values[item] for item in self.items]


class TrackedList(list):
    pass


def triple_with_delay(item):
    """Return 3 × `item` and the process id. The first items finish after later ones."""
    time.sleep(0.2 if item < 2 else 0)
    return 3 * item, os.getpid()


class TestPrivatePool:
    """These share one cluster. The fixture checks its shutdown."""

    @pytest.fixture(scope="class")
    @staticmethod
    def processes():
        """The processes that `pool` starts."""
        return set()

    @pytest.fixture(scope="class")
    @staticmethod
    def pool(processes, tmp_path_factory):
        home = os.environ["HOME"]
        old_processes = set(psutil.Process().children(recursive=True))
        directory = tmp_path_factory.mktemp("driver")
        (directory / "numpy.py").write_text("raise ImportError('imported from working directory')")
        with contextlib.chdir(directory), open_pool(PoolConfig(2), initializer=int) as pool:
            processes |= set(psutil.Process().children(recursive=True)) - old_processes
            yield pool
            processes |= set(psutil.Process().children(recursive=True)) - old_processes
        assert find_surviving_processes(processes) == []
        assert os.environ["HOME"] == home

    def test_run_merges_results_of_all_workers_in_order(self, pool):
        results = pool.run(CallWorkload(range(500)), BroadcastValue(triple_with_delay))
        products, pids = zip(*results, strict=True)
        assert list(products) == list(range(0, 1500, 3))
        assert len(set(pids) - {os.getpid()}) == 2

    @pytest.mark.usefixtures("pool")
    def test_cluster_listens_only_on_loopback(self, processes):
        connections = [entry for process in processes for entry in process.net_connections()]
        addresses = {connection.laddr.ip for connection in connections}
        assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        assert any(connection.status == psutil.CONN_LISTEN for connection in connections)

    def test_run_accepts_concurrent_callers(self, pool):
        def compute_sum(count):
            return sum(pool.run(CallWorkload(range(count)), BroadcastValue(abs)))

        with ThreadPoolExecutor(4) as executor:
            sums = list(executor.map(compute_sum, range(50, 58)))
        assert sums == [count * (count - 1) // 2 for count in range(50, 58)]

    def test_run_propagates_exception_without_retry(self, pool, tmp_path):
        def log_and_invert(item):
            with (tmp_path / "calls").open("a") as file:
                file.write("x")
            return 1 / item

        with pytest.raises(ZeroDivisionError):
            pool.run(CallWorkload(range(1)), BroadcastValue(log_and_invert))
        assert (tmp_path / "calls").read_text() == "x"

    def test_run_retries_lost_job_and_reports_it_once(self, pool, tmp_path):
        def exit_once(item):
            if item == 70 and not (tmp_path / "exited").exists():
                (tmp_path / "exited").touch()
                os._exit(1)
            return item

        reported = []
        results = pool.run(CallWorkload(range(99)), BroadcastValue(exit_once), reported.extend)
        assert results == sorted(reported) == list(range(99))


def test_worker_adopts_driver_paths_and_evicts_dead_values():
    Path("relative.txt").write_text("found")

    with open_pool(PoolConfig(1), initializer=int) as pool:
        read_paths = BroadcastValue(lambda _: (Path("relative.txt").read_text(), Path.home()))
        assert pool.run(CallWorkload(range(1)), read_paths) == [("found", Path.home())]

        live_array = BroadcastValue(np.arange(3))
        for _ in range(2):  # The second job finds the array in the cache.
            assert pool.run(LookupWorkload(range(3)), live_array) == [0, 1, 2]
        for _ in range(10):
            pool.run(LookupWorkload(range(1)), BroadcastValue(TrackedList([0])))
        count_lists = BroadcastValue(
            lambda _: sum(type(value) is TrackedList for value in gc.get_objects())
        )
        assert pool.run(CallWorkload(range(1)), count_lists)[0] <= 1


def test_cores_per_actor_divides_every_node():
    from keepaway.cluster import ray_actors

    assert ray_actors.compute_cores_per_actor(1024, [64] * 16 + [0]) == 32
    assert ray_actors.compute_cores_per_actor(1024, [8] * 64 + [12] * 43) == 4


def test_multicore_actor_runs_jobs_until_attempt_limit(monkeypatch):
    from keepaway.cluster import ray_actors, ray_pool

    monkeypatch.setattr(ray_actors, "TARGET_ACTOR_COUNT", 1)
    monkeypatch.setattr(ray_pool, "MAX_JOB_ATTEMPTS", 2)
    with open_pool(PoolConfig(3), initializer=int, use_threads=True) as pool:
        results = pool.run(CallWorkload(range(100)), BroadcastValue(triple_with_delay))
        actor_pid = results[0][1]
        assert pool.worker_count == 3
        assert results == [(3 * item, actor_pid) for item in range(100)]
        with pytest.raises(ClusterError, match="2 workers died on the same job"):
            pool.run(CallWorkload(range(1)), BroadcastValue(os._exit))


def test_job_sizer_limits_duration_and_shrinks_final_jobs():
    sizer = JobSizer()
    workload = CallWorkload(range(10**6))
    assert sizer.compute_job_size(workload, remaining_count=10**6, core_count=2) == 1
    sizer.record_duration("calls", item_count=1000, seconds=1.0)
    assert sizer.compute_job_size(workload, remaining_count=10**6, core_count=2) == 500
    sizes = [
        sizer.compute_job_size(CallWorkload(range(320)), remaining_count, core_count=2)
        for remaining_count in (320, 240, 160, 80, 40, 20)
    ]
    assert sizes == [80, 80, 40, 20, 20, 20]
    workload = CallWorkload(range(102_400))
    assert sizer.compute_job_size(workload, 102_400, core_count=1024, actor_count=32) == 100


@pytest.mark.parametrize(
    ("worker_count", "address", "error_type", "message"),
    [
        (1.5, None, InputError, "workers=1.5 must be an integer from 0 to"),
        (4000, None, InputError, "workers=4000 must be at most"),
        (0, "127.0.0.1:1", InputError, "address='127.0.0.1:1' must be omitted"),
        (None, "127.0.0.1", ClusterError, "HOST:PORT"),
        (None, f"127.0.0.1:{find_free_port()}", ClusterError, "cannot reach a Ray cluster"),
    ],
    ids=["fraction", "too many", "no Ray", "no port", "closed port"],
)
def test_open_pool_rejects_invalid_config(worker_count, address, error_type, message):
    old_processes = set(psutil.Process().children())
    config = PoolConfig(worker_count, address)
    with pytest.raises(error_type, match=message), open_pool(config, initializer=int):
        pass
    assert set(psutil.Process().children()) <= old_processes


def test_open_pool_reports_head_startup_error(monkeypatch, tmp_path):
    (tmp_path / "psutil.py").write_text("raise ImportError('broken installation')")
    monkeypatch.syspath_prepend(tmp_path)  # Affects only the child: psutil is loaded here.
    with (
        pytest.raises(ClusterError, match=r"did not start \(ImportError: broken installation"),
        open_pool(PoolConfig(1), initializer=int),
    ):
        pass
