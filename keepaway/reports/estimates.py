"""Means with 95% confidence intervals, and intervals for their differences."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

type Interval = tuple[float | None, float | None]


class Estimate(NamedTuple):
    """A sample mean and its uncertainty."""

    mean: float
    standard_error: float  # Infinite if unknown.
    sample_count: int
    bounds: tuple[float, float] | None = None  # An explicit interval, which may be asymmetric.

    @classmethod
    def from_samples(cls, samples: ArrayLike) -> Self:
        values = np.asarray(samples, float)
        error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.inf
        return cls(float(values.mean()), float(error), len(values))

    @classmethod
    def from_interval(cls, mean: float, low: float, high: float, sample_count: int) -> Self:
        return cls(mean, math.inf, sample_count, (low, high) if sample_count > 1 else None)

    @property
    def interval(self) -> Interval:
        """`bounds`, or else Student's t interval. It is (None, None) for a single sample."""
        if self.bounds:
            return self.bounds
        return _compute_t_interval(self.mean, self.standard_error, self.sample_count - 1)


def compute_difference_interval(first: Estimate, second: Estimate) -> Interval:
    """Return the 95% interval of `first` − `second`.

    This uses the method of Zou (2008) if either has explicit `bounds`, and otherwise Welch's.
    """
    if first.bounds or second.bounds:
        first_low, first_high = first.interval
        second_low, second_high = second.interval
        if first_low is None or first_high is None or second_low is None or second_high is None:
            return None, None
        difference = first.mean - second.mean
        return (
            difference - math.hypot(first.mean - first_low, second_high - second.mean),
            difference + math.hypot(first_high - first.mean, second.mean - second_low),
        )
    error = math.hypot(first.standard_error, second.standard_error)
    degrees_of_freedom = 1.0
    if 0 < error < math.inf:
        degrees_of_freedom = error**4 / sum(
            estimate.standard_error**4 / (estimate.sample_count - 1) for estimate in (first, second)
        )
    return _compute_t_interval(first.mean - second.mean, error, degrees_of_freedom)


def _compute_t_interval(mean: float, standard_error: float, degrees_of_freedom: float) -> Interval:
    if not math.isfinite(standard_error):
        return None, None
    margin = float(stdtrit(degrees_of_freedom, 0.975)) * standard_error
    return mean - margin, mean + margin
