"""Which episodes to run, and their results, in any environment."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keepaway.envs.interface import Outcome

UNLIMITED = 2**62


class EpisodeRange(NamedTuple):
    """Consecutive episodes of one RNG key."""

    rng_key: int
    first_episode: int
    episode_count: int
    max_episode_steps: int
    step_budget: int = UNLIMITED  # for all episodes together; the last one is truncated to fit


class RolloutPlan(NamedTuple):
    """Batches of episodes of one RNG key. Each batch belongs to one candidate."""

    rng_key: int
    max_episode_steps: int
    step_budget: int  # for each batch
    batches: NDArray[np.int64]  # a row is (candidate, first_episode, episode_count)

    @classmethod
    def from_range(cls, episodes: EpisodeRange) -> Self:
        batches = np.array([[0, episodes.first_episode, episodes.episode_count]])
        return cls(episodes.rng_key, episodes.max_episode_steps, episodes.step_budget, batches)

    @property
    def episode_counts(self) -> NDArray[np.int64]:
        return self.batches[:, 2]


@dataclass(frozen=True)
class EpisodeResults:
    """One entry for each episode, in order. A column that does not apply is empty."""

    cycles: NDArray[np.int32]  # steps, outside Keepaway
    outcomes: NDArray[np.int8]  # `Outcome` values
    candidates: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))
    returns: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))  # outside Keepaway

    @classmethod
    def concatenate(cls, results: Iterable[Self]) -> Self:
        columns = zip(*(vars(result).values() for result in results), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def total_cycles(self) -> int:
        return int(self.cycles.sum(dtype=np.int64))

    @property
    def loss_count(self) -> int:
        return int(np.count_nonzero(self.outcomes != Outcome.TRUNCATED.value))


def run_plan_in_python(
    plan: RolloutPlan, run_episode: Callable[[int, int, int], tuple[int, int, float]]
) -> EpisodeResults:
    """Run `plan` with one Python call for each episode.

    `run_episode(candidate, episode, remaining_steps)` returns the step count, outcome and return.
    """
    rows = []
    for candidate, first_episode, episode_count in plan.batches.tolist():
        remaining_steps = plan.step_budget
        for episode in range(first_episode, first_episode + episode_count):
            step_count, outcome, episode_return = run_episode(candidate, episode, remaining_steps)
            rows.append([step_count, outcome, candidate, episode_return])
            remaining_steps -= step_count
            if remaining_steps <= 0:
                break
    steps, outcomes, candidates, returns = np.reshape(rows, (-1, 4)).T
    columns = steps.astype("i4"), outcomes.astype("i1"), candidates.astype("i4"), returns
    return EpisodeResults(*columns)
