"""The environment definition of the grid world."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from keepaway.agents.learners.interface import SegmentResult
from keepaway.agents.learners.online import TdHyperparameters
from keepaway.agents.learners.segment import SegmentStatistics, TrainingSegment
from keepaway.agents.rollouts.plan import EpisodeResults, RolloutPlan
from keepaway.agents.tabular import linear
from keepaway.agents.tabular.linear import GridTileEncoder
from keepaway.envs.interface import Outcome
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.tabular import grid
from keepaway.envs.tabular.grid import GridConfig
from keepaway.envs.tabular.pomdp import TabularEnvironment, TabularPomdp
from keepaway.errors import InputError
from keepaway.problems.learner_specs import SearchSpec, create_linear_spec, create_linear_warm_up
from keepaway.problems.problem import (
    EnvironmentDefinition,
    EvaluationSpec,
    Problem,
    create_test_range,
)
from keepaway.rollout import BoundPolicy, Candidates, FitnessTerms, WeightVectorBackend
from keepaway.scores import NORMALIZED_RETURN
from keepaway.settings.keys import flatten_keys
from keepaway.settings.loading import validate_settings
from keepaway.settings.tabular import GridEvaluationSettings, GridTrainingSettings
from keepaway.storage.archives import Archive, translate_format_errors
from keepaway.storage.policy_file import POLICY_FORMAT

# Never reached. It is large so that a candidate's few short episodes are one batch.
_MAX_EPISODE_STEPS = 1_000_000


class _Instance(NamedTuple):
    pomdp: TabularPomdp
    encoder: GridTileEncoder
    random_return: float
    optimal_return: float

    def normalize_returns(self, returns: Any) -> Any:
        return (returns - self.random_return) / (self.optimal_return - self.random_return)


@functools.lru_cache(maxsize=64)
def _build_instance(config: GridConfig, instance_index: int) -> _Instance:
    pomdp = grid.build_grid_pomdp(config, instance_index)
    encoder = GridTileEncoder.from_coverage(grid.build_tile_coverage(config, instance_index))
    random_return = grid.compute_exact_return(pomdp, np.full(len(pomdp.start_states), 0.5))
    return _Instance(pomdp, encoder, random_return, grid.compute_optimal_return(pomdp))


@dataclass(frozen=True)
class GridBackend(WeightVectorBackend):
    """A `RolloutBackend` and a `LinearDomain`. A policy is the flattened [action, tile] weights."""

    config: GridConfig
    instance_index: int

    units = NORMALIZED_RETURN
    is_compiled = True
    steps_per_unit = 1

    @property
    def instance(self) -> _Instance:
        return _build_instance(self.config, self.instance_index)

    @property
    def weight_shape(self) -> tuple[int, int, int]:
        return 1, self.instance.pomdp.action_count, self.instance.encoder.tile_count

    def run_plan(
        self, weights: Float32Array, plan: RolloutPlan, candidates: Candidates | None
    ) -> EpisodeResults:
        instance = self.instance
        rows = weights[None] if candidates is None else candidates.weights
        probabilities = linear.compute_east_probabilities(instance.encoder, rows)
        results = linear.run_stochastic_policy(instance.pomdp, probabilities, plan)
        return replace(results, returns=instance.normalize_returns(results.returns))

    def open_environment(self, _: object) -> contextlib.nullcontext[Any]:
        environment = TabularEnvironment.from_pomdp(self.instance.pomdp)
        return contextlib.nullcontext((environment, self.instance.encoder))

    def train_td_segment(
        self,
        _: object,
        weights: Float32Array,
        segment: TrainingSegment,
        hyperparameters: TdHyperparameters,
    ) -> SegmentResult:
        pomdp, encoder, *_ = self.instance
        return linear.train_tile_segment(pomdp, encoder, weights, segment, hyperparameters)

    def compute_exact_score(self, weights: Float32Array) -> float:
        instance = self.instance
        (probabilities,) = linear.compute_east_probabilities(instance.encoder, weights[None])
        exact_return = grid.compute_exact_return(instance.pomdp, probabilities)
        return float(instance.normalize_returns(exact_return))

    def compute_exploration_score(self, statistics: list[SegmentStatistics], _: int) -> float:
        reward, _, terminated_count = map(sum, zip(*statistics, strict=True))
        return float(self.instance.normalize_returns(reward / max(terminated_count, 1)))

    def compute_fitness_terms(self, results: EpisodeResults) -> FitnessTerms:
        """Episodes that the step budget truncated are excluded."""
        is_terminated = results.outcomes != Outcome.TRUNCATED
        return results.returns * is_terminated, is_terminated

    def encode_policy(self, weights: Float32Array) -> bytes:
        header = {"task": self.config.model_dump(), "instance": self.instance_index}
        arrays = {"weights": weights.reshape(self.weight_shape[1:])}
        return POLICY_FORMAT.encode_archive({"world": "grid-world", **header}, arrays)


def build_problem(settings: GridTrainingSettings, *_: object) -> Problem:
    backend = GridBackend(settings.task, settings.instance_index)
    # With zero weights every action is tied, so this is the random policy.
    weights = np.zeros(backend.weight_shape, np.float32).ravel()
    policy = BoundPolicy(backend, weights)
    # A search then perturbs a cell's value equally, however many tiles cover the cell.
    parameter_scale = float(backend.instance.encoder.active_tile_counts.mean() ** -0.5)
    learner_spec = create_linear_spec(
        settings.learner,
        backend,
        SearchSpec("exploring", weights, np.full_like(weights, parameter_scale)),
        compute_fitness=backend.compute_exploration_score,
        step_budget=settings.budget.steps,
        phase_steps=settings.budget.steps,
        segment_steps=settings.learner.stint,
    )
    return Problem(
        title=str(settings.task),
        initial_policy=policy,
        learner_specs=[learner_spec],
        step_budget=settings.budget.steps,
        max_episode_steps=_MAX_EPISODE_STEPS,
        test_range=create_test_range(settings.seed, settings.test.episodes, _MAX_EPISODE_STEPS),
        baseline_name="random",
        baseline=policy,
        warm_up=create_linear_warm_up(settings.learner, backend, policy),
        compute_exact_score=backend.compute_exact_score,
    )


def load_evaluation_spec(archive: Archive, overrides: Mapping[str, Any]) -> EvaluationSpec:
    with translate_format_errors(archive.path):
        header = {key: archive.header[key] for key in ("task", "instance")}
        weights = archive.read_finite_array("weights").ravel()
        stored = GridEvaluationSettings.model_validate(header)
        if weights.size != np.prod(GridBackend(stored.task, stored.instance_index).weight_shape):
            raise ValueError("its weight count does not match its grid")
    values = flatten_keys(header)
    for key in "instance", "task.size", "task.expressiveness":
        if overrides.get(key, values[key]) != values[key]:
            raise InputError(
                f"{key}={overrides[key]!r} cannot be used: {archive.path} has weights for the tiles"
                f" of {key}={values[key]}"
            )
    settings = validate_settings(GridEvaluationSettings, values | dict(overrides))
    backend = GridBackend(settings.task, settings.instance_index)
    metadata = {
        "seed": settings.seed,
        "task": settings.task.model_dump(),
        "instance": backend.instance_index,
        "exact_score": backend.compute_exact_score(weights),
    }
    test_range = create_test_range(settings.seed, settings.test.episodes, _MAX_EPISODE_STEPS)
    return EvaluationSpec(str(settings.task), BoundPolicy(backend, weights), test_range, metadata)


DEFINITION = EnvironmentDefinition(
    GridTrainingSettings,
    NORMALIZED_RETURN,
    build_problem,
    load_evaluation_spec,
    supports_sweeps=True,
)
