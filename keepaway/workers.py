"""Kernel compilation, pool start-up, and evaluation of a policy on a pool."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from filelock import FileLock, Timeout
from numba.core import event

from keepaway.agents.rollouts.cuda import count_gpus
from keepaway.agents.rollouts.plan import EpisodeRange, EpisodeResults
from keepaway.cluster.pool import Pool, PoolConfig, open_pool
from keepaway.cluster.workload import BroadcastValue
from keepaway.envs.jit import cache
from keepaway.envs.soccer.game import assign_roles
from keepaway.errors import ClusterError, InputError
from keepaway.progress import Progress
from keepaway.rollout import BoundPolicy, RolloutWorkload
from keepaway.scores import Summary

CALIBRATION_EPISODES = 20
CALIBRATION_STEPS = 20_000
LOCK_WARNING_SECONDS = 3.0  # longer than another process takes to load from the cache
MIN_SECONDS_FOR_RAY = 12.0  # of simulation in one process; Ray takes about 5 s to start

WarmUp = Callable[[], object]  # compiles a process's kernels, or loads them from the cache


def run_evaluation(
    pool: Pool, policy: BoundPolicy, episode_range: EpisodeRange, progress: Progress, label: str
) -> tuple[Summary, EpisodeResults]:
    """Run the episodes on `pool`, as a stage of `progress` named `label`."""
    backend = policy.backend
    episode_count = 0
    score_sum = 0.0

    def update_progress(job_results: EpisodeResults) -> None:
        nonlocal episode_count, score_sum
        episode_count += len(job_results.cycles)
        score_sum += backend.compute_fitness_terms(job_results)[0].sum()
        progress.score = backend.units.format_string.format(score_sum / episode_count)
        progress.advance(len(job_results.cycles), job_results.total_cycles)

    progress.start_stage(label, total=episode_range.episode_count)
    start_time = time.perf_counter()
    workload = RolloutWorkload.from_range(backend, episode_range)
    results = pool.run(workload, BroadcastValue(policy), update_progress)
    wall_seconds = time.perf_counter() - start_time
    summary = backend.summarize_results(results, episode_range.max_episode_steps, wall_seconds)
    return summary, results


def evaluate_policy(
    policy: BoundPolicy, episode_range: EpisodeRange, config: PoolConfig, progress: Progress
) -> tuple[Summary, EpisodeResults]:
    """Evaluate on a new pool. Unless `config` requests workers, Ray starts only for a long job."""
    config.validate()
    if config.worker_count is None and config.address is None:
        if config.device == "cpu":
            compile_locally(policy.warm_up, progress)
        if config.device == "cuda" or not should_start_ray(policy, episode_range):
            config = config._replace(worker_count=0)
    with open_simulation_pool(config, policy.warm_up, policy.backend.is_compiled, progress) as pool:
        return run_evaluation(pool, policy, episode_range, progress, "evaluating")


def should_start_ray(policy: BoundPolicy, episode_range: EpisodeRange) -> bool:
    """Extrapolate the duration from a few episodes. The decision does not affect the score."""
    sample_size = min(episode_range.episode_count, CALIBRATION_EPISODES)
    sample_range = episode_range._replace(episode_count=sample_size, step_budget=CALIBRATION_STEPS)
    start_time = time.perf_counter()
    episode_count = len(policy.run_episodes(sample_range).cycles)
    seconds_per_episode = (time.perf_counter() - start_time) / episode_count
    return seconds_per_episode * episode_range.episode_count > MIN_SECONDS_FOR_RAY


def compile_locally(warm_up: WarmUp, progress: Progress) -> None:
    """Compile, or load from the cache, so that local workers only have to load."""
    with event.install_listener("numba:compile", _CompileListener(progress)):
        _initialize_process(cache.SOURCE_DIGEST, warm_up, progress.log_info)


@contextlib.contextmanager
def open_simulation_pool(
    config: PoolConfig, warm_up: WarmUp, use_threads: bool, progress: Progress
) -> Iterator[Pool]:
    """Open a pool whose workers call `warm_up` before their first job."""
    config.validate()
    if config.address is None:
        if config.device == "cuda":
            gpu_count = count_gpus()
            worker_count = gpu_count if config.worker_count is None else config.worker_count
            if worker_count > gpu_count:
                raise InputError(f"workers={worker_count} exceeds the GPU count, {gpu_count}")
            config = config._replace(worker_count=worker_count)
        compile_locally(warm_up, progress)
        # Local workers have another home directory, and must still find this cache.
        os.environ[cache.CACHE_VARIABLE] = str(cache.CACHE_ROOT)
    if config.worker_count != 0:
        progress.start_stage("starting workers")
    initialize = functools.partial(_initialize_process, cache.SOURCE_DIGEST, warm_up)
    with open_pool(config, initialize, use_threads=use_threads, log_info=progress.log_info) as pool:
        yield pool


def describe_pool(pool: Pool) -> str:
    count = pool.worker_count
    return f"on {count} Ray worker{'s' * (count > 1)}" if count else "here"


def _initialize_process(
    driver_digest: str, warm_up: WarmUp, log_info: Callable[[str], None] = lambda _: None
) -> None:
    if driver_digest != cache.SOURCE_DIGEST:
        raise ClusterError("a worker has another version of keepaway; install the same everywhere")
    cache.check_cache_writable(cache.CACHE_DIRECTORY)
    lock = FileLock(cache.CACHE_DIRECTORY / "compile.lock")  # one process compiles for the machine
    try:
        acquired_lock = lock.acquire(timeout=LOCK_WARNING_SECONDS)
    except Timeout:
        log_info("Waiting for another keepaway process, which is compiling.")
        acquired_lock = lock.acquire()
    with acquired_lock:
        warm_up()


class _CompileListener(event.Listener):  # type: ignore[misc]
    """Logs once when Numba compiles the simulator, which happens only on a cache miss."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._has_logged = False

    def on_start(self, compile_event: Any) -> None:
        if not self._has_logged and compile_event.data["dispatcher"] is assign_roles:
            self._has_logged = True
            self._progress.log_info("Compiling the simulator. This takes about a minute, once.")

    def on_end(self, _: object) -> None:
        pass
