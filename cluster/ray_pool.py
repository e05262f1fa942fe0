"""A pool of Ray actors. One dispatcher thread submits the jobs of all callers."""

import functools
import math
import pickle
import queue
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from keepaway.cluster.job_sizer import JobSizer
from keepaway.cluster.pool import PoolConfig
from keepaway.cluster.ray_actors import MAX_IN_FLIGHT_JOBS, ActorManager
from keepaway.cluster.workload import BroadcastValue, Workload, ignore_value
from keepaway.errors import ClusterError

POLL_INTERVAL_SECONDS = 1.0
STARTUP_TIMEOUT_SECONDS = 3.0  # From the first ready actor, until jobs start without the others.
IDLE_WARNING_SECONDS = 3.0  # Without any actor, until that is logged and `wait_s` starts.
PENDING_GRACE_SECONDS = 15.0  # Added to that while an actor is pending: it may only be starting.
SHUTDOWN_TIMEOUT_SECONDS = 3.0  # The dispatcher may be blocked in a call to a lost cluster.
MAX_JOB_ATTEMPTS = 10  # After this many lost workers, the job itself is taken to be the cause.


@dataclass(eq=False)
class _Request:
    """One `run` call. `responses` carries (items, result) for each job, or an exception."""

    workload: Workload[Any]
    broadcast: BroadcastValue
    unsent_ranges: deque[range]
    responses: queue.SimpleQueue[Any] = field(default_factory=queue.SimpleQueue)
    failure_counts: Counter[int] = field(default_factory=Counter)  # By a job's first item.


class RayPool:
    """Implements `Pool` on a connected Ray cluster, and retries the jobs of lost actors."""

    def __init__(
        self,
        config: PoolConfig,
        initializer: Callable[[], object],
        use_threads: bool,
        log_info: Callable[[str], object],
        is_private: bool,
    ) -> None:
        self._wait_s = config.wait_s
        self._log_info = log_info
        self._sizer = JobSizer()
        self._manager = ActorManager(
            config, initializer, use_threads, self._add_done_callback, is_private
        )
        self._live_values: weakref.WeakSet[BroadcastValue] = weakref.WeakSet()
        self._requests: list[_Request] = []
        self._in_flight_counts: Counter[Any] = Counter()  # By actor.
        self._callbacks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._error: BaseException | None = None
        self._started = threading.Event()
        self._is_closed = False
        self._last_worker_time = time.monotonic()
        self._startup_deadline = math.inf
        self._logged_worker_count: int | None = None
        self._dispatcher = threading.Thread(target=self._run_event_loop, daemon=True)
        self._dispatcher.start()

    @property
    def worker_count(self) -> int:
        return self._manager.ready_core_count

    def wait_until_started(self) -> None:
        self._started.wait()
        if self._error is not None:
            raise self._error

    def run[Result](
        self,
        workload: Workload[Result],
        broadcast: BroadcastValue,
        on_result: Callable[[Result], object] = ignore_value,
    ) -> Result:
        if broadcast.object_ref is None:
            # Workers map an array without copying it, so a cached value costs them nothing.
            pickled_value = np.frombuffer(cloudpickle.dumps(broadcast.value), np.uint8)
            broadcast.object_ref = ray.put(pickled_value)
        request = _Request(workload, broadcast, deque([range(workload.item_count)]))
        results = {}
        finished_count = 0
        self._callbacks.put(functools.partial(self._requests.append, request))
        try:
            while finished_count < workload.item_count:
                response = self._error or request.responses.get()
                if isinstance(response, BaseException):
                    raise response
                items, result = response
                results[items.start] = result
                on_result(result)
                finished_count += len(items)
        finally:
            self._callbacks.put(functools.partial(self._requests.remove, request))
        return workload.merge_results([results[start] for start in sorted(results)])

    def cancel_jobs(self) -> None:
        self._error = KeyboardInterrupt()
        self._callbacks.put(lambda: None)  # Wakes the dispatcher.

    def close(self) -> None:
        self._is_closed = True
        self.cancel_jobs()
        self._dispatcher.join(SHUTDOWN_TIMEOUT_SECONDS)

    # The methods below run in the dispatcher thread.

    def _run_event_loop(self) -> None:
        next_poll_time = 0.0
        while not self._is_closed:
            try:
                if time.monotonic() >= next_poll_time and self._error is None:
                    self._poll_cluster()
                    next_poll_time = time.monotonic() + POLL_INTERVAL_SECONDS
                self._callbacks.get(timeout=POLL_INTERVAL_SECONDS)()
                self._check_startup()
                self._dispatch_jobs()
            except queue.Empty:
                self._check_startup()
            except Exception as error:
                self._error = self._error or _convert_ray_error(error)
            if self._error is not None:
                self._started.set()
                for request in self._requests:
                    request.responses.put(self._error)
        self._manager.close()

    def _add_done_callback(self, object_ref: Any, callback: Callable[[Future[Any]], None]) -> None:
        future = object_ref.future()
        future.add_done_callback(lambda done: self._callbacks.put(lambda: callback(done)))

    def _check_startup(self) -> None:
        manager = self._manager
        if manager.ready_actors and not self._started.is_set():
            now = time.monotonic()
            self._startup_deadline = min(self._startup_deadline, now + STARTUP_TIMEOUT_SECONDS)
            is_starting = manager.pending_actors or manager.initializing_actors
            if not is_starting or now > self._startup_deadline:
                self._logged_worker_count = manager.ready_core_count
                self._started.set()

    def _poll_cluster(self) -> None:
        """Start missing actors, log a changed worker count, and enforce the `wait_s` timeout."""
        manager = self._manager
        now = time.monotonic()
        manager.start_missing_actors()
        grace_seconds = PENDING_GRACE_SECONDS if manager.pending_actors else 0
        idle_seconds = now - self._last_worker_time - grace_seconds
        if manager.ready_actors or manager.initializing_actors:
            self._last_worker_time = now
            has_changed = self._logged_worker_count not in (None, manager.ready_core_count)
            if has_changed and not manager.initializing_actors:
                self._logged_worker_count = manager.ready_core_count
                self._log_info(f"Workers now: {manager.ready_core_count}.")
        elif idle_seconds > IDLE_WARNING_SECONDS + self._wait_s:
            raise ClusterError(
                f"the cluster has had no free {manager.resource_name} for wait_s={self._wait_s:g}"
                " seconds; add a node or increase --wait"
            )
        elif idle_seconds > IDLE_WARNING_SECONDS and self._logged_worker_count != 0:
            self._logged_worker_count = 0
            self._log_info(
                f"The cluster has no free {manager.resource_name}."
                f" Waiting up to {self._wait_s:g} s."
            )

    def _dispatch_jobs(self) -> None:
        """Submit unsent items in request order. Every actor gets one job before any gets two."""
        requests = [request for request in self._requests if any(request.unsent_ranges)]
        if not requests or self._error is not None:
            return
        actors = self._manager.ready_actors
        total_core_count = self._manager.ready_core_count
        for in_flight_count in range(MAX_IN_FLIGHT_JOBS):
            for actor, core_count in actors.items():
                if self._in_flight_counts[actor] != in_flight_count:
                    continue
                request = requests[0]
                unsent_count = sum(map(len, request.unsent_ranges))
                if in_flight_count and unsent_count < total_core_count:
                    return  # The last items go to the first actors that become idle.
                cores_per_request = max(total_core_count / len(requests), 1)
                job_size = self._sizer.compute_job_size(
                    request.workload, unsent_count, cores_per_request, len(actors)
                )
                self._submit_job(actor, request, core_count * job_size)
                if not request.unsent_ranges:
                    del requests[0]
                    if not requests:
                        return

    def _submit_job(self, actor: Any, request: _Request, job_size: int) -> None:
        items = request.unsent_ranges.popleft()
        if items[job_size:]:
            request.unsent_ranges.appendleft(items[job_size:])
        items = items[:job_size]
        workload = request.workload.slice_items(items.start, items.stop)
        job = pickle.dumps(workload, pickle.HIGHEST_PROTOCOL)
        broadcast = request.broadcast
        self._live_values.add(broadcast)
        live_ids = [value.id for value in self._live_values]
        object_ref = actor.run_job.remote(job, broadcast.id, broadcast.object_ref, live_ids)
        self._in_flight_counts[actor] += 1
        callback = functools.partial(self._handle_result, actor, request, items)
        self._add_done_callback(object_ref, callback)

    def _handle_result(
        self, actor: Any, request: _Request, items: range, future: Future[Any]
    ) -> None:
        self._in_flight_counts[actor] -= 1
        try:
            result, seconds = pickle.loads(future.result())
        except RayTaskError as error:  # Jobs are deterministic, so a retry would fail too.
            request.unsent_ranges.clear()
            request.responses.put(error.cause)
        except RayError as error:
            self._manager.terminate_actor(actor)
            request.failure_counts[items.start] += 1
            if request.failure_counts[items.start] < MAX_JOB_ATTEMPTS:
                request.unsent_ranges.appendleft(items)
            else:
                message = f"{MAX_JOB_ATTEMPTS} workers died on the same job"
                request.responses.put(ClusterError(f"{message}: {_convert_ray_error(error)}"))
        else:
            self._sizer.record_duration(request.workload.cost_key, len(items), seconds)
            request.responses.put((items, result))


def _convert_ray_error(error: Exception) -> Exception:
    """Return a one-line `ClusterError` for a `RayError`, and any other error unchanged."""
    if isinstance(error, RayError):
        return ClusterError(f"Ray failed: {' '.join(str(error).split())[:300]}")
    return error
