"""The speedup of two workers, the driver's overheads, and a projection to large clusters.

python benchmarks/scaling.py
"""

import heapq
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from fault_injection import TrainingProcess

from keepaway.agents.learners.search import CrossEntropy, OptimizerConfig
from keepaway.agents.rollouts.plan import EpisodeRange, EpisodeResults, RolloutPlan
from keepaway.cluster.job_sizer import JobSizer, split_for_threads
from keepaway.cluster.pool import Pool, PoolConfig, open_pool
from keepaway.cluster.ray_actors import MAX_IN_FLIGHT_JOBS, compute_cores_per_actor
from keepaway.cluster.workload import BroadcastValue
from keepaway.problems.soccer_backend import KeepawayBackend
from keepaway.rollout import BoundPolicy, Candidates, RolloutWorkload
from keepaway.settings.common import SearchSettings
from keepaway.storage.policy_file import PolicyFileReader

POPULATION_SIZES = (32, 256, 1024, 4096)
CLUSTER_CORE_COUNTS = (64, 1024)
CORES_PER_NODE = 32
EPISODE_COUNT = 30  # Per candidate.
EPISODE_RANGE = EpisodeRange(
    rng_key=1, first_episode=0, episode_count=EPISODE_COUNT, max_episode_steps=3000
)


class Overheads(NamedTuple):
    """Durations in seconds."""

    job: float  # The driver's CPU time for one job, summed over its threads.
    round_trip: float
    thread_slice: float  # For which a worker thread holds the GIL, per slice of a job.
    generation: float  # The serial work of the driver between generations.


class StubBackend(KeepawayBackend):
    """Returns constant results without simulating, so that only the overhead is measured."""

    def run_plan(self, profile, plan: RolloutPlan, candidates):
        indices = plan.batches[:, 0].astype(np.int32)
        return EpisodeResults(np.ones_like(indices), np.ones(len(indices), np.int8), indices)


def measure_speedup(directory: Path) -> Path:
    """Print the speedup of two workers over one, and return the path of a trained policy."""
    total_seconds = {}
    search_seconds = {}
    for worker_count in 1, 2:
        run_directory = directory / f"workers{worker_count}"
        training = TrainingProcess(run_directory, 1400, "classic", "--workers", worker_count)
        policy_path = Path(training.wait_for_result()["policy"])
        points = training.read_points()
        search_seconds[worker_count] = sum(
            float(point["wall_s"]) - float(previous["wall_s"])
            for previous, point in itertools.pairwise(points)
            if point["curve"] == "get-open"
        )
        seconds = total_seconds[worker_count] = training.elapsed_seconds
        rate = 36_000 * float(points[-1]["hours"]) / float(points[-1]["wall_s"])
        print(f"workers={worker_count}: {seconds:.1f} s; training ran {rate:,.0f} cycles/s")
    speedup = total_seconds[1] / total_seconds[2]
    print(f"Two workers search {search_seconds[1] / search_seconds[2]:.2f} times as fast as one.")
    print(f"The whole run is {speedup:.2f} times as fast: serial fraction {2 / speedup - 1:.0%}.")
    return policy_path


def create_optimizer(bound_policy: BoundPolicy, population_size: int) -> CrossEntropy:
    """Return an optimizer with the small variance of a nearly converged search."""
    mean = bound_policy.policy.get_open.get_weights()
    variance = SearchSettings().added_variance
    config = OptimizerConfig(population_size, population_size // 4, 2 * variance**0.5, variance)
    return CrossEntropy(mean, np.ones_like(mean), config, 0)


def measure_episode_seconds(bound_policy: BoundPolicy) -> np.ndarray:
    """Return the CPU seconds of a real generation, with shape [candidate, episode]."""
    candidates = Candidates("get_open", create_optimizer(bound_policy, 128).ask())
    workload = RolloutWorkload.from_range(bound_policy.backend, EPISODE_RANGE, candidates)
    bound_policy.warm_up()
    start_time = time.process_time()
    results: EpisodeResults = workload.run(bound_policy)
    seconds = time.process_time() - start_time
    cycles = results.cycles
    low, median, high = np.percentile(cycles, [10, 50, 90])
    print(f"Episode cycles: mean {cycles.mean():.0f}, standard deviation {cycles.std():.0f},")
    print(f"  10th percentile {low:.0f}, median {median:.0f}, 90th percentile {high:.0f}.")
    return (cycles * seconds / cycles.sum()).reshape(-1, EPISODE_COUNT)


def measure_median_seconds(function, clock=time.perf_counter, repeat_count=30) -> float:
    def measure_once() -> float:
        start_time = clock()
        function()
        return clock() - start_time

    return statistics.median(measure_once() for _ in range(repeat_count))


def measure_overheads(bound_policy: BoundPolicy, pool: Pool, population_size: int) -> Overheads:
    backend = bound_policy.backend
    stub_policy = BoundPolicy(StubBackend(*backend), bound_policy.policy)
    broadcast = BroadcastValue(stub_policy)
    optimizer = create_optimizer(bound_policy, population_size)
    candidates = Candidates("get_open", optimizer.ask())
    workload = RolloutWorkload.from_range(backend, EPISODE_RANGE, candidates)
    pool.run(workload, broadcast)

    job_size = max(1, workload.item_count // 64)  # Typical with 32 actors.
    job = workload.slice_items(0, job_size)
    pool._sizer.compute_job_size = lambda *_: job_size
    cpu_seconds = measure_median_seconds(
        lambda: pool.run(workload, broadcast), time.process_time, repeat_count=10
    )
    one_step_range = EPISODE_RANGE._replace(max_episode_steps=1)
    one_step_job = RolloutWorkload.from_range(backend, one_step_range, candidates).slice_items(0, 1)
    job_results = [
        workload.slice_items(start, start + job_size).run(stub_policy)
        for start in range(0, workload.item_count, job_size)
    ]

    def update_optimizer() -> None:
        weights = optimizer.ask()
        results = workload.merge_results(job_results)
        optimizer.tell(weights, bound_policy.compute_candidate_fitness(results, population_size))
        bound_policy.compute_fitness(results)

    return Overheads(
        job=cpu_seconds * job_size / workload.item_count,
        round_trip=measure_median_seconds(lambda: pool.run(job, broadcast)),
        thread_slice=measure_median_seconds(lambda: one_step_job.run(bound_policy)),
        generation=measure_median_seconds(update_optimizer),
    )


def project_efficiency(item_seconds: np.ndarray, core_count: int, overheads: Overheads) -> float:
    """Run a discrete-event simulation of one generation, with the pool's scheduling rules."""
    item_count = len(item_seconds)
    thread_count = compute_cores_per_actor(core_count, [CORES_PER_NODE])
    actor_count = core_count // thread_count
    workload = SimpleNamespace(cost_key=None, min_job_size=1, item_count=item_count)
    sizer = JobSizer()
    sizer.record_duration(None, item_count, item_seconds.sum())
    cumulative_seconds = np.concatenate([[0], item_seconds.cumsum()])
    thread_free_times = [[0.0] * thread_count for _ in range(actor_count)]  # A heap per actor.
    gil_free_times = [0.0] * actor_count
    in_flight_counts = [0] * actor_count
    responses = []  # A heap of (arrival time, actor).
    latency = overheads.round_trip / 2
    now = overheads.generation
    sent_count = 0
    while sent_count < item_count or responses:
        actor = int(np.argmin(in_flight_counts))
        unsent_count = item_count - sent_count
        max_in_flight = MAX_IN_FLIGHT_JOBS if unsent_count >= core_count else 1
        if unsent_count and in_flight_counts[actor] < max_in_flight:
            size_per_core = sizer.compute_job_size(workload, unsent_count, core_count, actor_count)
            job_size = min(unsent_count, thread_count * size_per_core)
            now += overheads.job / 2
            job_end_time = 0.0
            for start, stop in split_for_threads(job_size, thread_count):
                ready_time = max(heapq.heappop(thread_free_times[actor]), now + latency)
                start_time = max(gil_free_times[actor], ready_time) + overheads.thread_slice
                gil_free_times[actor] = start_time
                end_time = start_time + cumulative_seconds[sent_count + stop]
                end_time -= cumulative_seconds[sent_count + start]
                heapq.heappush(thread_free_times[actor], end_time)
                job_end_time = max(job_end_time, end_time)
            heapq.heappush(responses, (job_end_time + latency, actor))
            sent_count += job_size
            in_flight_counts[actor] += 1
        else:
            arrival_time, actor = heapq.heappop(responses)
            now = max(now, arrival_time) + overheads.job / 2
            in_flight_counts[actor] -= 1
    return float(item_seconds.sum() / core_count / now)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        reader = PolicyFileReader(measure_speedup(Path(directory)))
    bound_policy = BoundPolicy(KeepawayBackend(reader.task, reader.profile), reader.profile)
    episode_seconds = measure_episode_seconds(bound_policy)
    rng = np.random.default_rng(0)
    with open_pool(PoolConfig(2), initializer=int) as pool:
        for population_size in POPULATION_SIZES:
            overheads = measure_overheads(bound_policy, pool, population_size)
            fields = overheads._asdict().items()
            texts = (f"{name} {seconds * 1000:.2f} ms" for name, seconds in fields)
            print(f"Population {population_size}:", *texts)
            for core_count, repeat_count in itertools.product(CLUSTER_CORE_COUNTS, (1, 4)):
                rows = episode_seconds[rng.integers(len(episode_seconds), size=population_size)]
                item_seconds = np.tile(rows, repeat_count).ravel()
                efficiency = project_efficiency(item_seconds, core_count, overheads)
                print(
                    f"  projected on {core_count} cores,"
                    f" {EPISODE_COUNT * repeat_count} episodes each: {efficiency:.0%}"
                )


if __name__ == "__main__":
    main()
