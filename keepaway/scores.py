"""Metric units, and summaries with confidence intervals of episodes that training never used."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.rollouts.plan import EpisodeResults
from keepaway.envs.interface import Outcome
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.intervals import compute_duration_interval, compute_return_interval


class MetricUnits(NamedTuple):
    """The units of an environment's training cost and of its score."""

    cost: str  # names a CSV column, and the key `budget.<cost>`
    score: str  # names a CSV column
    steps_per_unit: int  # environment steps in one unit of cost
    cost_label: str
    score_label: str
    format_string: str  # for a score
    spans_decades: bool = False  # whether curves need a logarithmic cost axis


HOLD_TIME = MetricUnits(
    "hours", "hold_s", 3600 * CYCLES_PER_SECOND, "simulated hours", "hold time (s)", "hold {:.1f} s"
)
EPISODE_RETURN = MetricUnits("steps", "return", 1, "steps", "return", "return {:.4g}")
NORMALIZED_RETURN = MetricUnits(
    "steps", "score", 1, "steps", "score (random 0, optimal 1)", "score {:.3f}", spans_decades=True
)
AVERAGE_REWARD = MetricUnits("steps", "score", 1, "steps", "reward for each step", "reward {:.4f}")


class Summary:
    """The statistics of a test. A subclass is a dataclass with a field for each of `JSON_KEYS`.

    The keys are a stored format, and also public attributes, as in `result.hand_coded.mean_s`.
    """

    JSON_KEYS: ClassVar[tuple[str, ...]]  # in stored order, from the mean and its 95% interval
    _RATE_KEY: ClassVar[str] = "steps_per_second"
    episodes: int

    @classmethod
    def from_scores(cls, scores: NDArray[np.float64], step_count: int, wall_seconds: float) -> Self:
        """Summarize one score per episode, in a subclass with the fields of `ScoreSummary`."""
        low, high = compute_return_interval(scores)
        # JSON has no infinity.
        interval = max(low, -sys.float_info.max), min(high, sys.float_info.max)
        statistics = float(scores.mean()), interval, float(np.median(scores))
        values = *statistics, len(scores), step_count, step_count / wall_seconds
        return cls(**dict(zip(cls.JSON_KEYS, values, strict=True)))

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.JSON_KEYS}

    @property
    def estimate(self) -> tuple[float, float, float]:
        """The mean, and the bounds of its 95% confidence interval."""
        mean, (low, high), *_ = self.to_dict().values()
        return mean, low, high

    @property
    def speed(self) -> str:
        return f"{getattr(self, self._RATE_KEY):,.0f} {self._RATE_KEY.replace('_', ' ')}"

    def __str__(self) -> str:
        label = self.JSON_KEYS[0].replace("_", " ")
        return "{} {:.4g} (95% interval {:.4g} to {:.4g})".format(label, *self.estimate)


@dataclass(frozen=True)
class HoldTimeSummary(Summary):
    JSON_KEYS = (
        *("mean_s", "ci95_s", "median_s", "episodes", "taken_fraction", "truncated_fraction"),
        *("cycles", "cycles_per_second", "opponent"),
    )
    _RATE_KEY = "cycles_per_second"

    mean_s: float  # a truncated episode counts with its duration
    ci95_s: tuple[float, float]
    median_s: float
    episodes: int
    taken_fraction: float
    truncated_fraction: float  # in the remaining episodes, the ball left the field
    cycles: int
    cycles_per_second: float  # of simulation wall time, summed over workers
    opponent: str  # the name of the taker policy

    @classmethod
    def from_episodes(
        cls, results: EpisodeResults, max_episode_steps: int, wall_seconds: float, opponent: str
    ) -> Self:
        episode_count = len(results.cycles)
        low, high = compute_duration_interval(results.cycles)
        return cls(
            mean_s=results.total_cycles / episode_count / CYCLES_PER_SECOND,
            ci95_s=(low / CYCLES_PER_SECOND, min(high, max_episode_steps) / CYCLES_PER_SECOND),
            median_s=float(np.median(results.cycles)) / CYCLES_PER_SECOND,
            episodes=episode_count,
            taken_fraction=float(np.mean(results.outcomes == Outcome.TAKEN)),
            truncated_fraction=float(np.mean(results.outcomes == Outcome.TRUNCATED)),
            cycles=results.total_cycles,
            cycles_per_second=results.total_cycles / wall_seconds,
            opponent=opponent,
        )

    def __str__(self) -> str:
        text = "mean {:.1f} s (95% interval {:.1f} to {:.1f}),".format(*self.estimate)
        text += f" median {self.median_s:.1f} s, {self.taken_fraction:.0%} taken"
        if self.truncated_fraction:
            text += f", {round(self.truncated_fraction * self.episodes):,} stopped at the cap"
        return text


_STEP_KEYS = "episodes", "steps", "steps_per_second"


@dataclass(frozen=True)
class ReturnSummary(Summary):
    """The episode returns in a Gymnasium environment."""

    JSON_KEYS = "mean_return", "ci95_return", "median_return", *_STEP_KEYS

    mean_return: float
    ci95_return: tuple[float, float]
    median_return: float
    episodes: int
    steps: int
    steps_per_second: float


@dataclass(frozen=True)
class ScoreSummary(Summary):
    """The episode scores in any other environment."""

    JSON_KEYS = "mean_score", "ci95_score", "median_score", *_STEP_KEYS

    mean_score: float
    ci95_score: tuple[float, float]
    median_score: float
    episodes: int
    steps: int
    steps_per_second: float


def parse_summary(metrics: Mapping[str, Any]) -> Summary:
    """Invert `Summary.to_dict`, after a round trip through JSON. Other keys are ignored."""
    classes = (cls for cls in Summary.__subclasses__() if cls.JSON_KEYS[0] in metrics)
    summary_class = next(classes, ScoreSummary)
    values = {key: metrics[key] for key in summary_class.JSON_KEYS}
    interval_key = summary_class.JSON_KEYS[1]
    return summary_class(**values | {interval_key: tuple(values[interval_key])})
