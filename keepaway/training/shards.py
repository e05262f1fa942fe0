"""The workload of an online phase: each shard collects a segment with the same weights."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.learners.interface import Learner
from keepaway.agents.learners.segment import SegmentStatistics, TrainingSegment
from keepaway.envs.jit.records import Float32Array

# Outputs are summed in fixed point. Integer addition is associative, so each worker can sum its own
# shards and send the driver one vector.
FIXED_POINT_SCALE = 2.0**-24
MAX_OUTPUT_MAGNITUDE = 2.0**26  # so that the sum of 4,096 shards fits in 63 bits


class ShardResult(NamedTuple):
    fixed_point_sum: NDArray[np.int64]
    statistics: list[SegmentStatistics]  # one for each shard

    @property
    def mean_output(self) -> Float32Array:
        scale = FIXED_POINT_SCALE / len(self.statistics)
        return (self.fixed_point_sum * scale).astype(np.float32)


@dataclass(frozen=True)
class ShardWorkload:
    segments: Sequence[TrainingSegment]
    min_job_size: int = 1

    @property
    def item_count(self) -> int:
        return len(self.segments)

    @property
    def cost_key(self) -> Hashable:
        return "shards", self.segments[0].step_count.bit_length()

    def slice_items(self, start: int, stop: int) -> Self:
        return replace(self, segments=self.segments[start:stop])

    def run(self, shared: tuple[Learner, Any, Float32Array]) -> ShardResult:
        learner, fixed_policy, weights = shared
        results = []
        for segment in self.segments:
            output, statistics = learner.collect_segment(fixed_policy, weights, segment)
            if not (abs(output) < MAX_OUTPUT_MAGNITUDE).all():
                raise FloatingPointError(
                    "the learned values are no longer finite, or exceed 2**26; lower step_size or"
                    " trace_decay, or scale the reward down"
                )
            fixed_point_output = np.rint(output / FIXED_POINT_SCALE).astype(np.int64)
            results.append(ShardResult(fixed_point_output, [statistics]))
        return self.merge_results(results)

    def merge_results(self, results: Sequence[ShardResult]) -> ShardResult:
        total = sum((result.fixed_point_sum for result in results[1:]), results[0].fixed_point_sum)
        return ShardResult(total, [item for result in results for item in result.statistics])
