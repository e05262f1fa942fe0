"""Detecting that an online learner has stopped improving, to start the transfer to a search."""

import numpy as np
from numpy.typing import NDArray

MIN_SEGMENT_COUNT = 12
MIN_RELATIVE_GAIN = 0.02  # As a fraction of the total gain so far.


def has_plateaued(fitness: NDArray[np.float64]) -> bool:
    """Return whether learning has plateaued, given the training fitness of each segment so far.

    The gain is the mean of the last half minus that of the preceding quarter: the effect of
    doubling the experience. A plateau is a gain of at most its standard error or
    `MIN_RELATIVE_GAIN`. The test needs no additional episodes.
    """
    count = len(fitness)
    if count < MIN_SEGMENT_COUNT:
        return False
    earlier, latest = fitness[count // 4 : count // 2], fitness[count // 2 :]
    variance = np.mean(np.diff(fitness[count // 4 :]) ** 2) / 2  # Insensitive to a trend.
    standard_error = np.sqrt(variance / len(earlier) + variance / len(latest))
    min_gain = max(standard_error, MIN_RELATIVE_GAIN * (latest.mean() - fitness[0]))
    return bool(latest.mean() - earlier.mean() <= min_gain)
