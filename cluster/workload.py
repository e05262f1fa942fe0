"""The interface of the work that a pool splits into jobs."""

import uuid
from collections.abc import Hashable, Sequence
from typing import Any, Protocol, Self


def ignore_value(_: object) -> None:
    """Do nothing. This is the default for optional callbacks."""


class Workload[Result](Protocol):
    """A sequence of independent items. The merged result must not depend on how it is sliced."""

    @property
    def item_count(self) -> int: ...

    @property
    def cost_key(self) -> Hashable:
        """Items of workloads with equal keys have similar durations."""

    @property
    def min_job_size(self) -> int:
        """The smallest item count that saturates a worker."""

    def slice_items(self, start: int, stop: int) -> Self: ...

    def run(self, value: Any, /) -> Result:
        """Process all items, given the content of the `BroadcastValue`."""

    def merge_results(self, results: Sequence[Result], /) -> Result:
        """Combine the results of consecutive slices, which are in item order."""


class BroadcastValue:
    """A value that many jobs read. It is sent once to a node, and unpickled once by a worker."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.id = uuid.uuid4().bytes
        self.object_ref: Any = None  # Set by the Ray pool. It keeps the stored copy alive.
