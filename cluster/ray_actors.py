"""Starts Ray actors, replaces lost ones, and adds actors on nodes that join."""

import contextlib
import math
import os
import pickle
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from keepaway.cluster.job_sizer import split_for_threads
from keepaway.cluster.pool import PoolConfig
from keepaway.cluster.workload import Workload
from keepaway.errors import ClusterError

MAX_IN_FLIGHT_JOBS = 2  # Per actor, so that it never idles for a round trip between jobs.
TARGET_ACTOR_COUNT = 32  # Above this, actors get several cores: each job costs the driver a call.

# Registers a callback that the dispatcher thread calls with the future of a finished object ref.
type CallbackScheduler = Callable[[Any, Callable[[Future[Any]], None]], None]


class Worker:
    """The actor. Its only state is a cache, so a new actor can replace it."""

    def __init__(
        self, core_count: int, working_directory: Path, environment: dict[str, str]
    ) -> None:
        """Adopt the driver's `working_directory` and `environment`, so that paths resolve alike."""
        with contextlib.suppress(OSError):  # The directory may not exist on another node.
            os.chdir(working_directory)
        os.environ.update(environment)
        self._core_count = core_count
        self._executor = ThreadPoolExecutor(core_count)
        self._values: dict[bytes, Any] = {}  # By `BroadcastValue.id`.
        self._values_lock = threading.Lock()  # In-flight jobs run in separate threads.

    def call_function(self, function: Callable[[], object] | None) -> None:
        """Call `function`. With None, the call only signals that the actor has started."""
        if function is not None:
            function()

    def run_job(
        self, job: bytes, value_id: bytes, pickled_value: Any, live_ids: Collection[bytes]
    ) -> bytes:
        """Run a pickled workload. Return its result and the seconds summed over threads, pickled.

        Plain pickle costs the driver less than Ray's serialization. Cached broadcast values that
        are not in `live_ids` are evicted.
        """
        workload: Workload[Any] = pickle.loads(job)
        value = self._load_value(value_id, pickled_value, live_ids)

        def run_slice(bounds: tuple[int, int]) -> tuple[Any, float]:
            start_time = time.perf_counter()
            return workload.slice_items(*bounds).run(value), time.perf_counter() - start_time

        slices = split_for_threads(workload.item_count, self._core_count)
        results, seconds = zip(*self._executor.map(run_slice, slices), strict=True)
        result = workload.merge_results(results)
        return pickle.dumps((result, sum(seconds)), pickle.HIGHEST_PROTOCOL)

    def _load_value(self, value_id: bytes, pickled_value: Any, live_ids: Collection[bytes]) -> Any:
        with self._values_lock:
            self._values = {key: value for key, value in self._values.items() if key in live_ids}
            if value_id not in self._values:
                self._values[value_id] = pickle.loads(pickled_value)
            return self._values[value_id]


class ActorManager:
    """Tracks actors from pending through initializing to ready.

    Each of those dictionaries maps an actor to its core count. Only the dispatcher thread may
    call the methods.
    """

    def __init__(
        self,
        config: PoolConfig,
        initializer: Callable[[], object],
        use_threads: bool,
        add_done_callback: CallbackScheduler,
        is_private: bool,
    ) -> None:
        self._requested_count = config.worker_count  # None uses every core that becomes free.
        self._initializer = initializer
        self._use_threads = use_threads
        self._add_done_callback = add_done_callback
        self._working_directory = Path.cwd()
        # A private cluster starts its workers with a temporary HOME.
        self._environment = {"HOME": str(Path.home())} if is_private else {}
        self._actor_class: Any = ray.remote(Worker)
        self.resource_name = "GPU" if config.device == "cuda" else "CPU"
        self.pending_actors: dict[Any, int] = {}
        self.initializing_actors: dict[Any, int] = {}
        self.ready_actors: dict[Any, int] = {}
        self.ready_core_count = 0

    def start_missing_actors(self) -> None:
        allocated_count = self.ready_core_count + sum(self.initializing_actors.values())
        if self._requested_count:
            free_count = self._requested_count - allocated_count
        else:
            free_count = int(ray.available_resources().get(self.resource_name, 0))
        missing_count = free_count - sum(self.pending_actors.values())
        if missing_count <= 0:
            return
        total_count = allocated_count + missing_count
        cores_per_actor = 1
        if self._use_threads and self.resource_name == "CPU" and total_count > TARGET_ACTOR_COUNT:
            nodes = (node for node in ray.nodes() if node["Alive"])  # type: ignore[no-untyped-call]
            node_sizes = [int(node["Resources"].get("CPU", 0)) for node in nodes]
            cores_per_actor = compute_cores_per_actor(total_count, node_sizes)
        for offset in range(0, missing_count, cores_per_actor):
            core_count = min(cores_per_actor, missing_count - offset)
            actor = self._actor_class.options(
                num_cpus=core_count,
                num_gpus=int(self.resource_name == "GPU"),
                max_concurrency=MAX_IN_FLIGHT_JOBS,
            ).remote(core_count, self._working_directory, self._environment)
            self.pending_actors[actor] = core_count
            self._call_actor(actor, None, self._initialize_actor)

    def terminate_actor(self, actor: Any) -> None:
        self.ready_core_count -= self.ready_actors.pop(actor, 0)
        self.pending_actors.pop(actor, None)
        self.initializing_actors.pop(actor, None)
        ray.kill(actor)

    def close(self) -> None:
        for actor in [*self.pending_actors, *self.initializing_actors, *self.ready_actors]:
            self.terminate_actor(actor)

    def _initialize_actor(self, actor: Any) -> None:
        self.initializing_actors[actor] = self.pending_actors.pop(actor)
        self._call_actor(actor, self._initializer, self._mark_ready)

    def _mark_ready(self, actor: Any) -> None:
        self.ready_actors[actor] = self.initializing_actors.pop(actor)
        self.ready_core_count += self.ready_actors[actor]

    def _call_actor(
        self, actor: Any, function: Callable[[], object] | None, on_success: Callable[[Any], None]
    ) -> None:
        def handle_result(future: Future[Any]) -> None:
            try:
                future.result()
            except RayTaskError as error:
                raise error.cause from error
            except RayError as error:
                if isinstance(error, ActorDiedError) and error.actor_init_failed:
                    cause = str(error).strip().rpartition("\n")[2]
                    message = f"a worker failed to start ({cause}); install keepaway on every node"
                    raise ClusterError(message) from error
                self.terminate_actor(actor)
            else:
                on_success(actor)

        self._add_done_callback(actor.call_function.remote(function), handle_result)


def compute_cores_per_actor(core_count: int, node_sizes: list[int]) -> int:
    """Return the smallest divisor of all `node_sizes` that needs at most `TARGET_ACTOR_COUNT`.

    If there is none, return the greatest common divisor.
    """
    gcd = math.gcd(*node_sizes) or 1
    divisors = [size for size in range(1, gcd + 1) if gcd % size == 0]
    return next((size for size in divisors if core_count <= size * TARGET_ACTOR_COUNT), gcd)
