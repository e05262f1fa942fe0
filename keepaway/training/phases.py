"""The training phases. Each updates the weights of one slot, within a step budget."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.learners.interface import OPTIMIZERS, StateDict
from keepaway.agents.learners.plateau import has_plateaued
from keepaway.agents.learners.racing import Race, plan_rounds
from keepaway.agents.learners.search import BlackBoxOptimizer, OptimizerConfig
from keepaway.agents.learners.segment import TrainingSegment
from keepaway.agents.rollouts.plan import EpisodeRange, EpisodeResults
from keepaway.cluster.pool import Pool
from keepaway.cluster.workload import BroadcastValue
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.rng import KeyPurpose, derive_key
from keepaway.problems.learner_specs import LearnerSpec, OnlineLearnerSpec, SearchSpec, TransferSpec
from keepaway.rollout import BoundPolicy, Candidates, RolloutWorkload
from keepaway.settings.common import BaseTrainingSettings
from keepaway.training.shards import ShardWorkload

POST_TRANSFER_CURVE = "search"


@dataclass(frozen=True)
class TrainingContext:
    """The configuration and services that a phase uses."""

    settings: BaseTrainingSettings
    max_episode_steps: int
    pool: Pool
    record_steps: Callable[[int], None]  # called with the step count of each finished job
    restart_index: int = 0
    search_index: int = 0  # the number of earlier slots with a search; it separates RNG keys

    def run_rollouts(
        self, policy: BroadcastValue, episodes: EpisodeRange, candidates: Candidates | None = None
    ) -> EpisodeResults:
        """Run `episodes` on the pool, and record their steps. `policy` holds a `BoundPolicy`."""
        workload = RolloutWorkload.from_range(policy.value.backend, episodes, candidates)
        return self.pool.run(workload, policy, lambda job: self.record_steps(job.total_cycles))


class UpdateResult(NamedTuple):
    weights: Float32Array
    fitness: float  # in the episodes of this update
    remaining_steps: int  # of the phase's step budget; 0 ends the phase


class Phase[Spec: LearnerSpec](ABC):
    """Trains one slot. The trainer calls `start_phase`, then `update` until no steps remain."""

    supports_restarts = False

    def __init__(self, spec: Spec, context: TrainingContext) -> None:
        self.spec = spec
        self._context = context

    @property
    def curve(self) -> str:
        """The name of the learning curve that the next update's fitness belongs to."""
        return self.spec.slot.replace("_", "-")

    @abstractmethod
    def start_phase(self, step_budget: int) -> int:
        """Return how much of `step_budget` to use before the next validation."""

    @abstractmethod
    def update(
        self, fixed_policy: BroadcastValue, weights: Float32Array, step_budget: int
    ) -> UpdateResult:
        """`fixed_policy` holds a `BoundPolicy` that supplies the other slots."""

    @abstractmethod
    def state_dict(self) -> StateDict: ...

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class OnlinePhase(Phase[OnlineLearnerSpec]):
    """In one update, parallel shards collect a segment each, and the learner gets their mean."""

    def __init__(self, spec: OnlineLearnerSpec, context: TrainingContext) -> None:
        super().__init__(spec, context)
        self.elapsed_steps = 0
        self._learner = spec.create_learner()

    def start_phase(self, step_budget: int) -> int:
        return min(step_budget, self.spec.phase_steps)

    def update(
        self, fixed_policy: BroadcastValue, weights: Float32Array, step_budget: int
    ) -> UpdateResult:
        context = self._context
        shard_count = min(self.spec.shard_count, step_budget)
        segment_steps = min(step_budget // shard_count, self.spec.segment_steps)
        key_path = KeyPurpose.ONLINE, context.restart_index, self.elapsed_steps
        rng_keys = (derive_key(context.settings.seed, *key_path, i) for i in range(shard_count))
        segments = [
            TrainingSegment(rng_key, context.max_episode_steps, segment_steps, self.elapsed_steps)
            for rng_key in rng_keys
        ]
        result = context.pool.run(
            ShardWorkload(segments),
            BroadcastValue((self._learner, fixed_policy.value.policy, weights)),
            lambda job_result: context.record_steps(segment_steps * len(job_result.statistics)),
        )
        step_count = segment_steps * shard_count
        self.elapsed_steps += step_count
        remaining_steps = step_budget - step_count
        return UpdateResult(
            self._learner.update(weights, result.mean_output),
            self.spec.compute_fitness(result.statistics, step_count),
            remaining_steps if remaining_steps >= shard_count else 0,
        )

    def state_dict(self) -> StateDict:
        return {"elapsed": self.elapsed_steps, **self._learner.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.elapsed_steps = int(state["elapsed"])
        self._learner.load_state_dict(state)


class SearchPhase(Phase[SearchSpec]):
    """One update is one generation of a black-box optimizer."""

    supports_restarts = True

    def __init__(self, spec: SearchSpec, context: TrainingContext) -> None:
        super().__init__(spec, context)
        self._settings = settings = context.settings.search
        config = OptimizerConfig(
            population_size=settings.population,
            elite_count=settings.elites,
            initial_std=settings.initial_std,
            added_variance=settings.added_variance,
            half_life_generations=settings.variance_halving,
            settings=settings,
        )
        rng_key = self._derive_key(KeyPurpose.CANDIDATES)
        self._optimizer: BlackBoxOptimizer = resolve_name(OPTIMIZERS[settings.method])(
            spec.initial_weights, spec.parameter_scale, config, rng_key
        )
        self._remaining_generations = 0

    def start_phase(self, step_budget: int) -> int:
        self._remaining_generations = self._settings.generations
        return step_budget

    def update(
        self, fixed_policy: BroadcastValue, weights: Float32Array, step_budget: int
    ) -> UpdateResult:
        policy: BoundPolicy = fixed_policy.value
        candidates = self._optimizer.ask()
        if self._settings.racing:
            fitness, rounds = self._run_race(fixed_policy, candidates, step_budget)
        else:
            episodes = range(self._settings.episodes)
            rounds = [self._run_round(fixed_policy, candidates, episodes, step_budget)]
            fitness = policy.compute_candidate_fitness(rounds[0], len(candidates))
        self._optimizer.tell(candidates, fitness)
        self._remaining_generations -= 1
        step_count = sum(results.total_cycles for results in rounds)
        # The budget would truncate another generation, unless as many steps remain as this took.
        should_continue = self._remaining_generations > 0 and step_budget > 2 * step_count
        remaining_steps = step_budget - step_count if should_continue else 0
        # Only the first round samples all candidates equally.
        mean_fitness = policy.compute_fitness(rounds[0])
        return UpdateResult(self._optimizer.mean, mean_fitness, remaining_steps)

    def state_dict(self) -> StateDict:
        return {"generations_left": self._remaining_generations, **self._optimizer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._remaining_generations = int(state["generations_left"])
        self._optimizer.load_state_dict(state)

    def _run_race(
        self, fixed_policy: BroadcastValue, candidates: Float32Array, step_budget: int
    ) -> tuple[NDArray[np.float64], list[EpisodeResults]]:
        """Return a monotonic function of each candidate's fitness, and each round's results."""
        race = Race(len(candidates), self._optimizer.elite_count)
        plan = list(plan_rounds(len(candidates), self._settings.episodes))
        indices = np.arange(len(candidates))
        rounds = []
        for round_index, (first_episode, episode_count, candidate_count) in enumerate(plan):
            if round_index > 0:
                indices = race.select_uncertain_candidates(candidate_count)
            episodes = range(first_episode, first_episode + episode_count)
            round_budget = step_budget // (len(plan) - round_index)
            results = self._run_round(fixed_policy, candidates[indices], episodes, round_budget)
            fitness_terms = fixed_policy.value.backend.compute_fitness_terms(results)
            race.record_round(indices[results.candidates], *fitness_terms)
            rounds.append(results)
            step_budget -= results.total_cycles
        return race.estimate_fitness()[0], rounds

    def _run_round(
        self, policy: BroadcastValue, candidates: Float32Array, episodes: range, step_budget: int
    ) -> EpisodeResults:
        """Run the same `episodes` for each candidate, with equal shares of `step_budget`."""
        context = self._context
        rng_key = self._derive_key(KeyPurpose.SEARCH, self._optimizer.generation)
        limits = context.max_episode_steps, step_budget // len(candidates)
        episode_range = EpisodeRange(rng_key, episodes.start, len(episodes), *limits)
        return context.run_rollouts(policy, episode_range, Candidates(self.spec.slot, candidates))

    def _derive_key(self, purpose: KeyPurpose, *key_path: int) -> int:
        context = self._context
        suffix = [context.search_index] if context.search_index else []
        return derive_key(context.settings.seed, purpose, context.restart_index, *key_path, *suffix)


class TransferPhase(Phase[TransferSpec]):
    """Online learning, then a search. The transfer ends the phase, so its weights are validated."""

    def __init__(self, spec: TransferSpec, context: TrainingContext) -> None:
        super().__init__(spec, context)
        self._online = OnlinePhase(spec.online, context)
        self._search: SearchPhase | None = None
        self._fitness_history = np.zeros(0)  # one value for each online update

    @property
    def curve(self) -> str:
        return POST_TRANSFER_CURVE if self._search else super().curve

    def start_phase(self, step_budget: int) -> int:
        if not self._search and self.spec.transfer_steps is not None:
            steps_to_transfer = self.spec.transfer_steps - self._online.elapsed_steps
            step_budget = min(step_budget, max(steps_to_transfer, 1))
        return (self._search or self._online).start_phase(step_budget)

    def update(
        self, fixed_policy: BroadcastValue, weights: Float32Array, step_budget: int
    ) -> UpdateResult:
        if self._search:
            return self._search.update(fixed_policy, weights, step_budget)
        result = self._online.update(fixed_policy, weights, step_budget)
        self._fitness_history = np.append(self._fitness_history, result.fitness)
        if not self._should_transfer():
            return result
        search_spec = replace(self.spec, initial_weights=result.weights)
        self._search = SearchPhase(search_spec, self._context)
        return result._replace(remaining_steps=0)

    def state_dict(self) -> StateDict:
        state = {"searching": bool(self._search), "fitness": self._fitness_history}
        return state | (self._search or self._online).state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._search = SearchPhase(self.spec, self._context) if state["searching"] else None
        self._fitness_history = state["fitness"]
        (self._search or self._online).load_state_dict(state)

    def _should_transfer(self) -> bool:
        if self.spec.transfer_steps is None:
            return has_plateaued(self._fitness_history)
        return self.spec.transfer_steps - self._online.elapsed_steps < self.spec.online.shard_count


_PHASE_CLASSES: dict[type[LearnerSpec], type[Phase[Any]]] = {
    OnlineLearnerSpec: OnlinePhase,
    SearchSpec: SearchPhase,
    TransferSpec: TransferPhase,
}


def create_phases(specs: Sequence[LearnerSpec], context: TrainingContext) -> list[Phase[Any]]:
    phases = []
    for spec in specs:
        phases.append(_PHASE_CLASSES[type(spec)](spec, context))
        if spec.has_search:
            context = replace(context, search_index=context.search_index + 1)
    return phases
