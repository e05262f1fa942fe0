"""Pools of workers, in this process or on Ray."""

import contextlib
import numbers
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from keepaway.cluster.job_sizer import JobSizer
from keepaway.cluster.workload import BroadcastValue, Workload, ignore_value
from keepaway.errors import InputError

MAX_WORKERS = 65_536
DEFAULT_WAIT_SECONDS = 600.0
DEVICES = "cpu", "cuda"


class PoolConfig(NamedTuple):
    """The workers that a user requests.

    Attributes:
        worker_count: CPU cores or GPUs. None uses all free ones, and 0 runs jobs in this process.
        address: A Ray cluster. None starts a private one.
        wait_s: Timeout in seconds while the cluster provides no worker.
        device: With "cuda", each worker has a GPU.
    """

    worker_count: int | None = None
    address: str | None = None
    wait_s: float = DEFAULT_WAIT_SECONDS
    device: str = "cpu"

    def validate(self) -> None:
        """Raise `InputError` for an invalid field, under the name of its public argument."""
        count = self.worker_count
        is_integer = isinstance(count, numbers.Integral)
        if count is not None and not (is_integer and 0 <= count <= MAX_WORKERS):
            raise InputError(f"workers={count!r} must be an integer from 0 to {MAX_WORKERS}")
        if count == 0 and self.address is not None:
            raise InputError(f"workers=0 disables Ray, so address={self.address!r} must be omitted")
        if self.device not in DEVICES:
            raise InputError(f"device={self.device!r} must be {' or '.join(DEVICES)}")
        if not self.wait_s >= 0:
            raise InputError(f"wait_s={self.wait_s} must be at least 0")


class Pool(Protocol):
    """Splits workloads into jobs and runs them. Several threads may call `run` concurrently."""

    @property
    def worker_count(self) -> int:
        """The number of cores or GPUs that are ready, or 0 if jobs run in this process."""

    def run[Result](
        self,
        workload: Workload[Result],
        broadcast: BroadcastValue,
        on_result: Callable[[Result], object] = ignore_value,
    ) -> Result:
        """Return the merged result. `on_result` receives each job's result once, in any order."""

    def cancel_jobs(self) -> None:
        """Make every `run` call, in any thread, raise `KeyboardInterrupt`."""


class InlinePool:
    """Runs every job in this process, where a debugger can step into it."""

    worker_count = 0

    def __init__(self) -> None:
        self._sizer = JobSizer()
        self._is_canceled = False

    def run[Result](
        self,
        workload: Workload[Result],
        broadcast: BroadcastValue,
        on_result: Callable[[Result], object] = ignore_value,
    ) -> Result:
        results = []
        start = 0
        while start < workload.item_count:
            if self._is_canceled:
                raise KeyboardInterrupt
            job_size = self._sizer.compute_job_size(workload, workload.item_count, core_count=1)
            stop = min(start + job_size, workload.item_count)
            start_time = time.perf_counter()
            results.append(workload.slice_items(start, stop).run(broadcast.value))
            seconds = time.perf_counter() - start_time
            self._sizer.record_duration(workload.cost_key, stop - start, seconds)
            on_result(results[-1])
            start = stop
        return workload.merge_results(results)

    def cancel_jobs(self) -> None:
        self._is_canceled = True


@contextlib.contextmanager
def open_pool(
    config: PoolConfig,
    initializer: Callable[[], object],
    *,
    use_threads: bool = False,
    log_info: Callable[[str], object] = ignore_value,
) -> Iterator[Pool]:
    """Yield a pool that is ready for jobs, and stop its workers on exit.

    Args:
        config: The requested workers.
        initializer: Called by each Ray worker before its first job.
        use_threads: Whether jobs release the GIL, so that one actor can use several cores.
        log_info: Receives a message when the number of workers changes.
    """
    config.validate()
    if config.worker_count == 0:
        yield InlinePool()
        return

    from keepaway.cluster.ray_cluster import is_connected, open_ray_session

    is_private = config.address is None and not is_connected()
    with open_ray_session(
        config.worker_count, config.address, config.device == "cuda"
    ) as worker_count:
        # Ray takes half a second to import, and the session must set its options before that.
        from keepaway.cluster.ray_pool import RayPool

        config = config._replace(worker_count=worker_count)
        with contextlib.closing(
            RayPool(config, initializer, use_threads, log_info, is_private)
        ) as pool:
            pool.wait_until_started()
            yield pool
