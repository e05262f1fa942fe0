"""Episodes of any environment, as a workload for a pool.

Only the settings determine how episodes are split into batches, and results are merged in order,
so they never depend on the worker count.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.rollouts.plan import EpisodeRange, EpisodeResults, RolloutPlan
from keepaway.envs.jit.records import Float32Array
from keepaway.scores import MetricUnits, ScoreSummary, Summary

MAX_BATCH_COUNT = 100_000  # per policy; with more episodes than this, a batch has several

type FitnessTerms = tuple[NDArray[Any], NDArray[Any]]


class Candidates(NamedTuple):
    slot: str
    weights: Float32Array  # [candidate, weight]


class RolloutBackend(Protocol):
    """Runs, scores and serializes the policies of one environment. It is sent to workers."""

    @property
    def units(self) -> MetricUnits: ...

    @property
    def is_compiled(self) -> bool:
        """Whether rollouts release the GIL, so that threads run them in parallel."""

    @property
    def min_job_size(self) -> int:
        """The batch count that saturates one worker."""

    def run_plan(
        self, policy: Any, plan: RolloutPlan, candidates: Candidates | None
    ) -> EpisodeResults:
        """Run `policy`; with `candidates`, each batch uses its candidate's weights in one slot."""

    def with_weights(self, policy: Any, slot: str, weights: Float32Array) -> Any: ...

    def compute_fitness_terms(self, results: EpisodeResults) -> FitnessTerms:
        """Return each episode's numerator and denominator. Fitness is the ratio of their sums."""

    def summarize_results(
        self, results: EpisodeResults, max_episode_steps: int, wall_seconds: float
    ) -> Summary: ...

    def encode_policy(self, policy: Any) -> bytes:
        """Return the content of a policy file."""


class WeightVectorBackend:
    """Defaults for a `RolloutBackend` whose policy is one vector, and fitness the mean return."""

    is_compiled = False
    min_job_size = 1

    def with_weights(self, policy: Any, slot: str, weights: Float32Array) -> Float32Array:
        return weights

    def compute_fitness_terms(self, results: EpisodeResults) -> FitnessTerms:
        return results.returns, np.ones_like(results.returns)

    def summarize_results(self, results: EpisodeResults, _: int, wall_seconds: float) -> Summary:
        return ScoreSummary.from_scores(results.returns, results.total_cycles, wall_seconds)


class BoundPolicy(NamedTuple):
    """A policy, with the backend that runs it."""

    backend: RolloutBackend
    policy: Any

    def run_episodes(self, episode_range: EpisodeRange) -> EpisodeResults:
        return self.backend.run_plan(self.policy, RolloutPlan.from_range(episode_range), None)

    def with_weights(self, slot: str, weights: Float32Array) -> "BoundPolicy":
        return BoundPolicy(self.backend, self.backend.with_weights(self.policy, slot, weights))

    def warm_up(self) -> None:
        """Compile the rollout kernels, or load them from the cache, by running no episodes."""
        self.run_episodes(EpisodeRange(0, first_episode=0, episode_count=0, max_episode_steps=1))

    def compute_fitness(self, results: EpisodeResults) -> float:
        numerators, denominators = self.backend.compute_fitness_terms(results)
        return float(numerators.sum() / max(denominators.sum(), 1))

    def compute_candidate_fitness(
        self, results: EpisodeResults, candidate_count: int
    ) -> NDArray[np.float64]:
        numerators, denominators = (
            np.bincount(results.candidates, terms, candidate_count)
            for terms in self.backend.compute_fitness_terms(results)
        )
        return np.asarray(numerators / np.maximum(denominators, 1), np.float64)


@dataclass(frozen=True)
class RolloutWorkload:
    """The same episodes for one policy, or for each candidate. An item is one batch."""

    episode_range: EpisodeRange
    batch_count: int  # per candidate
    items: range
    candidates: Candidates | None  # only those that `items` refers to
    min_job_size: int = 1

    @classmethod
    def from_range(
        cls,
        backend: RolloutBackend,
        episode_range: EpisodeRange,
        candidates: Candidates | None = None,
    ) -> Self:
        """Split the episodes so that each batch's step budget covers a full-length episode."""
        max_batch_count = min(
            max(MAX_BATCH_COUNT, 16 * backend.min_job_size),
            episode_range.step_budget // episode_range.max_episode_steps,
        )
        batch_count = max(1, min(episode_range.episode_count, max_batch_count))
        items = range(batch_count * (1 if candidates is None else len(candidates.weights)))
        return cls(episode_range, batch_count, items, candidates, backend.min_job_size)

    @property
    def item_count(self) -> int:
        return len(self.items)

    @property
    def cost_key(self) -> Hashable:
        batch_size = self.episode_range.episode_count // self.batch_count
        return self.episode_range.max_episode_steps, batch_size, self.candidates is None

    def slice_items(self, start: int, stop: int) -> Self:
        items = self.items[start:stop]
        candidates = self.candidates
        if candidates is not None:
            first_row = items[0] // self.batch_count - self._first_candidate
            last_row = items[-1] // self.batch_count - self._first_candidate
            candidates = Candidates(candidates.slot, candidates.weights[first_row : last_row + 1])
        return replace(self, items=items, candidates=candidates)

    def create_plan(self) -> RolloutPlan:
        episodes = self.episode_range
        item_indices = np.arange(self.items.start, self.items.stop)
        candidate_indices, batch_indices = np.divmod(item_indices, self.batch_count)
        starts = episodes.episode_count * batch_indices // self.batch_count
        stops = episodes.episode_count * (batch_indices + 1) // self.batch_count
        candidate_rows = candidate_indices - self._first_candidate
        rows = np.stack([candidate_rows, episodes.first_episode + starts, stops - starts], axis=1)
        step_budget = episodes.step_budget // self.batch_count
        return RolloutPlan(episodes.rng_key, episodes.max_episode_steps, step_budget, rows)

    def run(self, policy: BoundPolicy) -> EpisodeResults:
        results = policy.backend.run_plan(policy.policy, self.create_plan(), self.candidates)
        indices = results.candidates + self._first_candidate
        return replace(results, candidates=indices if self.candidates else indices[:0].copy())

    def merge_results(self, results: Sequence[EpisodeResults]) -> EpisodeResults:
        return EpisodeResults.concatenate(results)

    @property
    def _first_candidate(self) -> int:
        """The index, in the unsliced workload, of this slice's first candidate."""
        return self.items.start // self.batch_count
