"""Alternation of the phases within a step budget, with validation and restarts."""

import math
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from keepaway.agents.learners.interface import OPTIMIZERS, StateDict
from keepaway.agents.rollouts.plan import EpisodeRange
from keepaway.cluster.pool import Pool
from keepaway.cluster.workload import BroadcastValue
from keepaway.envs.rng import KeyPurpose, derive_key
from keepaway.errors import InputError
from keepaway.problems.problem import Problem
from keepaway.progress import Progress
from keepaway.rollout import BoundPolicy
from keepaway.settings.common import BaseTrainingSettings
from keepaway.training import checkpoint
from keepaway.training.checkpoint import RestartState, SlotWeights, TrainerCounters, TrainerState
from keepaway.training.phases import Phase, TrainingContext, create_phases

# Fractions of the step budget. With these, even a small budget is spent mostly on learning, and
# gives each slot several phases.
MAX_PHASE_FRACTION = 0.1
MAX_VALIDATION_FRACTION = 0.02
MIN_STEPS_PER_CANDIDATE = 50  # in a phase; with fewer, a fitness estimate is only noise

# Some searches converge early to a poor local optimum. So a run makes several short restarts from
# the initial weights, and continues the one with the best validation score.
PHASES_PER_RESTART = 6
MAX_RESTARTS_FRACTION = 0.4


def check_search_limits(settings: BaseTrainingSettings, problem: Problem) -> None:
    """Raise `InputError` if the population does not suit the budget, the policy or the method."""
    search = settings.search
    units = problem.initial_policy.backend.units
    optimizer_class = resolve_name(OPTIMIZERS[search.method])
    min_steps = search.population * MIN_STEPS_PER_CANDIDATE / MAX_PHASE_FRACTION
    for size in (len(spec.initial_weights) for spec in problem.learner_specs if spec.has_search):
        if problem.step_budget < min_steps:
            raise InputError(
                f"budget.{units.cost} is too small for search.population={search.population}:"
                f" it must be at least {math.ceil(min_steps / units.steps_per_unit * 100) / 100:g}"
            )
        subject = f"search.population={search.population} with {size:,} weights in each candidate"
        min_population = optimizer_class.min_population_size
        if search.population < min_population or size < optimizer_class.min_weight_count:
            raise InputError(
                f"{subject} is too small: {search.method} requires at least {min_population}"
                f" candidates and {optimizer_class.min_weight_count} weights"
            )
        if search.population * size > optimizer_class.max_generation_size:
            raise InputError(
                f"{subject} is too large: the limit for {search.method} is"
                f" {optimizer_class.max_generation_size:,} weights in a generation"
            )


class Trainer:
    """Trains the slots in rotation. A phase is some updates of one slot, and then a validation.

    Between calls of `step`, `state_dict` has all that is needed to resume exactly.
    """

    def __init__(
        self, settings: BaseTrainingSettings, problem: Problem, pool: Pool, progress: Progress
    ) -> None:
        self._settings = settings
        self._problem = problem
        self._progress = progress
        self._context = TrainingContext(
            settings, problem.max_episode_steps, pool, self._record_steps
        )
        self._validation_budget = int(MAX_VALIDATION_FRACTION * problem.step_budget)
        self._counters = TrainerCounters(problem.step_budget)
        self._weights: SlotWeights = {}  # of each slot that has had an update
        self._best_weights: SlotWeights = {}
        self._best_restart: RestartState | None = None
        self._phases = create_phases(problem.learner_specs, self._context)
        self._fixed_policy: BroadcastValue | None = None  # without the current slot's weights

    @property
    def spent_steps(self) -> int:
        return self._counters.spent_steps

    @property
    def best_policy(self) -> BoundPolicy | None:
        return self._create_policy(self._best_weights) if self._best_weights else None

    @property
    def latest_policy(self) -> BoundPolicy:
        return self._create_policy(self._weights)

    def step(self) -> dict[str, float]:
        """Run one update or validation, and return its scores by curve name.

        The result is empty once the remaining budget is too small for a phase.
        """
        if not self._phases:
            return {}
        counters = self._counters
        step_budget = self._problem.step_budget
        phase = self._phases[counters.phase_index % len(self._phases)]
        available_steps = step_budget - counters.spent_steps - self._validation_budget
        if counters.step_budget != step_budget:
            counters.step_budget = step_budget
            step_limit = max(available_steps, 0)
            counters.remaining_phase_steps = min(counters.remaining_phase_steps, step_limit)
            if self._best_weights and available_steps > self._validation_budget:
                # `best_fitness` is from a validation of another size, and may be overestimated.
                counters.best_fitness = self._validate_weights(self._best_weights, step_budget)
                return {"best": counters.best_fitness}
        if counters.remaining_phase_steps == checkpoint.BETWEEN_PHASES:
            phase_budget = min(int(MAX_PHASE_FRACTION * step_budget), available_steps)
            if phase_budget < self._validation_budget:
                return {}
            counters.remaining_phase_steps = phase.start_phase(phase_budget)
        return self._update_slot(phase) if counters.remaining_phase_steps else self._finish_phase()

    def state_dict(self) -> StateDict:
        restarts = self._capture_restart(), self._best_restart
        return TrainerState(self._counters, self._best_weights, *restarts).to_arrays()

    def load_state_dict(self, arrays: StateDict) -> None:
        state = TrainerState.from_arrays(arrays, len(self._phases))
        self._counters = state.counters
        self._best_weights = state.best_weights
        self._best_restart = state.best_restart
        self._load_restart(state.current_restart)

    def _update_slot(self, phase: Phase[Any]) -> dict[str, float]:
        slot = phase.spec.slot
        curve = phase.curve  # read first, since the update may change it
        self._progress.phase = f"learning {curve}"
        if self._fixed_policy is None:
            fixed_weights = {name: self._weights[name] for name in self._weights if name != slot}
            self._fixed_policy = BroadcastValue(self._create_policy(fixed_weights))
        weights = self._weights.get(slot, phase.spec.initial_weights)
        result = phase.update(self._fixed_policy, weights, self._counters.remaining_phase_steps)
        self._weights[slot] = result.weights
        self._counters.remaining_phase_steps = result.remaining_steps
        return {curve: result.fitness}

    def _finish_phase(self) -> dict[str, float]:
        counters = self._counters
        fitness = self._validate_weights(self._weights)
        scores = {"validation": fitness}
        is_accepted = fitness > counters.best_fitness or self._settings.validation.keep == "last"
        # Until every slot has had an update, part of the policy is a placeholder.
        if is_accepted and len(self._weights) == len(self._phases):
            counters.best_fitness = scores["best"] = fitness
            self._best_weights = dict(self._weights)
        counters.phase_index += 1
        counters.remaining_phase_steps = checkpoint.BETWEEN_PHASES
        self._fixed_policy = None
        if counters.phase_index == (counters.finished_restart_count + 1) * PHASES_PER_RESTART:
            self._finish_restart(fitness)
        return scores

    def _finish_restart(self, fitness: float) -> None:
        """Begin another restart if the settings and the budget allow it, or resume the best one."""
        counters = self._counters
        if self._best_restart is None or fitness > counters.best_restart_fitness:
            counters.best_restart_fitness = fitness
            self._best_restart = self._capture_restart()
        restart_count = counters.finished_restart_count + 1
        projected_steps = counters.spent_steps * (restart_count + 1) / restart_count
        if (
            any(phase.supports_restarts for phase in self._phases)
            and projected_steps <= MAX_RESTARTS_FRACTION * self._problem.step_budget
            and restart_count < self._settings.search.starts
        ):
            counters.finished_restart_count = restart_count
            self._load_restart(RestartState(restart_count, weights={}, phase_states=[]))
        else:
            self._load_restart(self._best_restart)
            self._best_restart = None

    def _capture_restart(self) -> RestartState:
        phase_states = [phase.state_dict() for phase in self._phases]
        return RestartState(self._counters.restart_index, dict(self._weights), phase_states)

    def _load_restart(self, restart: RestartState) -> None:
        self._counters.restart_index = restart.restart_index
        self._weights = dict(restart.weights)
        context = replace(self._context, restart_index=restart.restart_index)
        self._phases = create_phases(self._problem.learner_specs, context)
        for phase, phase_state in zip(self._phases, restart.phase_states, strict=False):
            phase.load_state_dict(phase_state)

    def _validate_weights(self, weights: SlotWeights, *key_suffix: int) -> float:
        """Return the fitness on this phase's validation episodes. `key_suffix` selects others."""
        self._progress.phase = "validating"
        policy = self._create_policy(weights)
        key_path = KeyPurpose.VALIDATION, self._counters.phase_index, *key_suffix
        remaining_steps = self._problem.step_budget - self.spent_steps
        episode_range = EpisodeRange(
            rng_key=derive_key(self._settings.seed, *key_path),
            first_episode=0,
            episode_count=self._settings.validation.episodes,
            max_episode_steps=self._problem.max_episode_steps,
            step_budget=max(min(self._validation_budget, remaining_steps), 1),
        )
        results = self._context.run_rollouts(BroadcastValue(policy), episode_range)
        fitness = policy.compute_fitness(results)
        if not math.isfinite(fitness):
            raise FloatingPointError(f"the validation score is not finite: {fitness}")
        self._progress.score = policy.backend.units.format_string.format(fitness)
        return fitness

    def _create_policy(self, weights: SlotWeights) -> BoundPolicy:
        policy = self._problem.initial_policy
        for slot, slot_weights in weights.items():
            policy = policy.with_weights(slot, slot_weights)
        return policy

    def _record_steps(self, step_count: int) -> None:
        self._counters.spent_steps += step_count
        self._progress.advance(step_count, step_count)
