"""The unit of work of an online learner, and its statistics."""

from typing import NamedTuple


class TrainingSegment(NamedTuple):
    """A fixed number of environment steps of online learning."""

    rng_key: int  # From `derive_key`; determines the episodes.
    max_episode_steps: int
    step_count: int  # Over all episodes; the last one is truncated to fit.
    elapsed_steps: int = 0  # In earlier segments.


class SegmentStatistics(NamedTuple):
    """Totals over one segment, under the exploring policy."""

    total_reward: float
    episode_count: int
    terminated_count: int  # Episodes that were not truncated.
