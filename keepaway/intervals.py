"""95% confidence intervals for the mean of skewed episode scores.

Student's t interval covers the mean of 10 hold times in only 85% to 91% of samples.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv, ndtri, stdtrit

_UPPER_QUANTILE = 0.975
# The squared coefficient of variation of one pseudo-observation. It represents the rare long
# episodes (as when takers run out of stamina) that a small sample may lack. Calibrated on
# `champion-3v2`.
_PRIOR_SQUARED_VARIATION = 3.0


def compute_duration_interval(durations: NDArray[Any]) -> tuple[float, float]:
    """Return the union of the t interval and the interval for a gamma-distributed mean.

    `durations` are non-negative. For a single sample, the interval is [0, ∞].
    """
    count = len(durations)
    mean = float(durations.mean(dtype=np.float64))
    if count == 1 or mean == 0:
        return 0.0, math.inf
    t_quantile = stdtrit(count - 1, _UPPER_QUANTILE)
    variance = durations.var(ddof=1)
    margin = t_quantile * math.sqrt(variance / count)
    squared_variation = ((count - 1) * variance / mean**2 + _PRIOR_SQUARED_VARIATION) / count
    # The factor (z / t)² accounts for the error of the estimated variance.
    shape = count / squared_variation * (ndtri(_UPPER_QUANTILE) / t_quantile) ** 2
    low, high = mean * shape / gammaincinv(shape, [_UPPER_QUANTILE, 1 - _UPPER_QUANTILE])
    return float(max(min(low, mean - margin), 0)), float(max(high, mean + margin))


def compute_return_interval(returns: NDArray[Any]) -> tuple[float, float]:
    """Return the union of the t interval and its skewness correction by Willink (2005).

    `returns` may have any sign. For a single sample, the interval is unbounded.
    """
    count = len(returns)
    mean = float(returns.mean(dtype=np.float64))
    if count == 1:
        return -math.inf, math.inf
    std = returns.std(ddof=1)
    quantiles = stdtrit(count - 1, _UPPER_QUANTILE) * np.array([-1, 1])
    if count > 2 and std > 0:
        skewness = (((returns - mean) / std) ** 3).sum() * count / (count - 1) / (count - 2)
        if abs(shift := skewness / (6 * math.sqrt(count))) > 1e-9:
            corrected = (np.cbrt(1 + 6 * shift * (quantiles - shift)) - 1) / (2 * shift)
            quantiles = np.append(quantiles, corrected)
    bounds = mean - quantiles * std / math.sqrt(count)
    return float(bounds.min()), float(bounds.max())
