"""Job sizes from measured durations."""

import itertools
import math
from collections.abc import Hashable
from typing import Any

from keepaway.cluster.workload import Workload

MAX_JOB_SECONDS = 0.5  # Bounds the interval between progress updates, and the cost of a retry.
MIN_JOB_SECONDS = 0.012  # Amortizes the cost of submitting a job.
MIN_JOB_SECONDS_PER_ACTOR = 0.002  # With shorter jobs, the driver would be the bottleneck.


class JobSizer:
    """Shrinks jobs toward the end of a workload, so that all workers finish together."""

    def __init__(self) -> None:
        self._item_seconds: dict[Hashable, float] = {}

    def record_duration(self, cost_key: Hashable, item_count: int, seconds: float) -> None:
        """Update the moving average for `cost_key`. Short jobs are noisy, so they weigh less."""
        sample = max(seconds / item_count, 1e-9)
        weight = min(0.1 + seconds / MAX_JOB_SECONDS, 1.0)
        average = self._item_seconds.get(cost_key, sample)
        self._item_seconds[cost_key] = weight * sample + (1 - weight) * average

    def compute_job_size(
        self, workload: Workload[Any], remaining_count: int, core_count: float, actor_count: int = 1
    ) -> int:
        """Return the item count of the next job, for one core.

        Jobs are submitted in rounds, each of which covers half of the remaining items.
        """
        item_seconds = self._item_seconds.get(workload.cost_key)
        round_size = workload.item_count / core_count  # Items per core at the start of a round.
        if item_seconds is None:
            return math.ceil(min(workload.min_job_size, round_size))
        min_seconds = max(MIN_JOB_SECONDS, MIN_JOB_SECONDS_PER_ACTOR * actor_count)
        min_size = max(min_seconds / item_seconds, workload.min_job_size)
        max_size = max(MAX_JOB_SECONDS / item_seconds, 2 * min_size)
        while round_size / 2 >= max(min_size, remaining_count / core_count):
            round_size /= 2
        # A single core needs no load balancing.
        size = round_size if core_count == 1 or round_size / 2 < min_size else round_size / 2
        return math.ceil(size / math.ceil(size / max_size))


def split_for_threads(item_count: int, thread_count: int) -> list[tuple[int, int]]:
    """Return the (start, stop) bounds of shrinking slices of a job, for an actor's threads."""
    round_eighths = (4, 2, 1, 1) if thread_count > 1 else (8,)
    offsets = itertools.accumulate(size for size in round_eighths for _ in range(thread_count))
    stops = {item_count * offset // (8 * thread_count) for offset in offsets}
    return list(itertools.pairwise(sorted({0, *stops})))
