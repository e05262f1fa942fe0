"""Racing: allocating a generation's episodes to the candidates nearest the elite boundary.

This is successive accepts and rejects (Bubeck, Wang and Viswanathan, 2013) with estimated
variances, and with few rounds so that a cluster gets large batches. After each round, the
candidates that are most certainly on one side of the boundary are no longer evaluated.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_ROUND_COUNT = 4
SURVIVAL_FRACTION = 0.5  # Of a round's candidates that enter the next round.


class Round(NamedTuple):
    first_episode: int
    episode_count: int  # Per candidate.
    candidate_count: int


def plan_rounds(population_size: int, mean_episode_count: int) -> Iterator[Round]:
    """Yield rounds of similar cost, which average about `mean_episode_count` per candidate."""
    first_episode = 0
    round_count = min(MAX_ROUND_COUNT, mean_episode_count)
    for round_index in range(round_count):
        candidate_count = max(2, round(population_size * SURVIVAL_FRACTION**round_index))
        round_budget = population_size * mean_episode_count / round_count
        episode_count = max(1, round(round_budget / candidate_count))
        yield Round(first_episode, episode_count, candidate_count)
        first_episode += episode_count


class Race:
    """Fitness estimates for one generation.

    Fitness is a sum of scores divided by a sum of weights, such as seconds held per ball lost.
    """

    def __init__(self, population_size: int, elite_count: int) -> None:
        self._elite_count = elite_count
        self._sums = np.zeros((5, population_size))  # Of s, w, s², s w and w².
        self._episode_counts = np.zeros(population_size)

    def record_round(
        self, candidates: NDArray[Any], scores: NDArray[Any], weights: NDArray[Any]
    ) -> None:
        """Record one round, given each episode's candidate index, score and weight.

        A round's candidates share their episodes, which biases them all against the eliminated
        candidates. So after the first round, the common offset from the current estimates is
        subtracted from each score.
        """
        population_size = len(self._episode_counts)
        if self._episode_counts.any():
            fitness = self.estimate_fitness()[0]
            predicted = (np.exp(fitness) if self._uses_log_scale else fitness)[candidates]
            round_bias = (scores.sum() - predicted @ weights) / max(weights.sum(), 1)
            scores = scores - round_bias * weights
        terms = scores, weights, scores * scores, scores * weights, weights * weights
        self._sums += [np.bincount(candidates, term, population_size) for term in terms]
        self._episode_counts += np.bincount(candidates, minlength=population_size)

    @property
    def _uses_log_scale(self) -> bool:
        """Whether all score sums are positive. The noise of such scores grows with their mean."""
        return bool((self._sums[0] > 0).all())

    def estimate_fitness(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the posterior mean and standard deviation of each candidate's (log) fitness.

        A candidate with few episodes is shrunk toward the population mean. Otherwise the most
        overestimated of the eliminated candidates would outrank the precisely measured ones.
        """
        score, weight, score_squares, products, weight_squares = self._sums
        weight = np.maximum(weight, 1)
        mean = score / weight
        residual = np.maximum(score_squares - 2 * mean * products + mean**2 * weight_squares, 0)
        if self._uses_log_scale:
            mean, residual = np.log(mean), residual / mean**2
        # The per-episode variance is pooled, since a few episodes estimate it poorly.
        noise_variance = residual.sum() / max((weight - 1).sum(), 1) / weight + 1e-12
        prior_variance = max(mean.var() - noise_variance.mean(), 0.25 * mean.var(), 1e-12)
        shrinkage_weight = prior_variance / (prior_variance + noise_variance)
        posterior_mean = mean.mean() + shrinkage_weight * (mean - mean.mean())
        return posterior_mean, np.sqrt(shrinkage_weight * noise_variance)

    def select_uncertain_candidates(self, count: int) -> NDArray[np.int64]:
        """Return the sorted indices of the `count` candidates nearest the boundary, by z-score."""
        fitness, std = self.estimate_fitness()
        boundary = np.sort(fitness)[::-1][self._elite_count - 1 : self._elite_count + 1].mean()
        return np.sort(np.argsort(abs(fitness - boundary) / std, kind="stable")[:count])
