"""The environment definition of Load-Unload and Heaven-Hell, with a finite-state controller."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keepaway.agents.learners.interface import Learner, SegmentResult, StateDict
from keepaway.agents.learners.segment import SegmentStatistics, TrainingSegment
from keepaway.agents.rollouts.plan import EpisodeResults, RolloutPlan, run_plan_in_python
from keepaway.agents.tabular import gpomdp
from keepaway.agents.tabular.controller import FiniteStateController, Rollout, run_rollout
from keepaway.agents.tabular.gpomdp import TraceFilter
from keepaway.envs.interface import Outcome
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.rng import KeyPurpose, derive_key
from keepaway.envs.tabular.mazes import MAZES
from keepaway.envs.tabular.pomdp import TabularEnvironment
from keepaway.problems.learner_specs import LearnerSpec, OnlineLearnerSpec, SearchSpec
from keepaway.problems.problem import (
    EnvironmentDefinition,
    EvaluationSpec,
    Problem,
    create_test_range,
)
from keepaway.rollout import BoundPolicy, Candidates, FitnessTerms, WeightVectorBackend
from keepaway.scores import AVERAGE_REWARD, ScoreSummary, Summary
from keepaway.settings.keys import flatten_keys
from keepaway.settings.loading import validate_settings
from keepaway.settings.tabular import GpomdpSettings, MazeEvaluationSettings, MazeTrainingSettings
from keepaway.storage.archives import Archive, translate_format_errors
from keepaway.storage.policy_file import POLICY_FORMAT, get_world_name


@dataclass(frozen=True)
class MazeBackend(WeightVectorBackend):
    """A policy is the controller's weights. The task is continuing, so episodes are truncated."""

    world: str
    reward_delay: int
    controller: FiniteStateController

    units = AVERAGE_REWARD
    is_compiled = True

    def run_rollout(
        self, weights: Float32Array, rng_key: int, episode: int, step_count: int
    ) -> Rollout:
        environment = TabularEnvironment.from_pomdp(MAZES[self.world](), self.reward_delay)
        return run_rollout(environment, self.controller, weights, rng_key, episode, step_count)

    def run_plan(
        self, weights: Float32Array, plan: RolloutPlan, candidates: Candidates | None
    ) -> EpisodeResults:
        rows = weights[None] if candidates is None else candidates.weights

        def run_episode(row: int, episode: int, step_budget: int) -> tuple[int, int, float]:
            step_count = min(plan.max_episode_steps, step_budget)
            rewards = self.run_rollout(rows[row], plan.rng_key, episode, step_count).rewards
            return len(rewards), Outcome.TRUNCATED, rewards.sum()

        return run_plan_in_python(plan, run_episode)

    def compute_fitness_terms(self, results: EpisodeResults) -> FitnessTerms:
        return results.returns, results.cycles

    def summarize_results(self, results: EpisodeResults, _: int, wall_seconds: float) -> Summary:
        average_rewards = results.returns / results.cycles
        return ScoreSummary.from_scores(average_rewards, results.total_cycles, wall_seconds)

    def encode_policy(self, weights: Float32Array) -> bytes:
        header = {"world": self.world, "task": {"delay": self.reward_delay}}
        arrays = {"links": self.controller.links, "weights": weights}
        return POLICY_FORMAT.encode_archive(header, arrays)


class GpomdpLearner(Learner):
    """Shards estimate the policy gradient, and the driver applies Adam to their mean."""

    def __init__(self, settings: GpomdpSettings, backend: MazeBackend) -> None:
        self._backend = backend
        self._step_size = settings.step_size
        self._trace_filter = TraceFilter(tuple(settings.taps), tuple(settings.feedback))
        self._adam_state = gpomdp.create_adam_state(backend.controller.weight_count)

    def collect_segment(
        self, _: object, weights: Float32Array, segment: TrainingSegment
    ) -> SegmentResult:
        rollout = self._backend.run_rollout(weights, segment.rng_key, 0, segment.step_count)
        controller = self._backend.controller
        gradient = gpomdp.estimate_gradient_sum(controller, weights, rollout, self._trace_filter)
        return gradient.astype(np.float32), SegmentStatistics(rollout.rewards.sum(), 1, 0)

    def update(self, weights: Float32Array, mean_output: Float32Array) -> Float32Array:
        vector = np.concatenate([weights, self._adam_state])
        vector = gpomdp.apply_adam_step(self._step_size, vector, mean_output)
        weights, self._adam_state = np.split(vector, [len(weights)])
        return weights

    def state_dict(self) -> StateDict:
        return {"memory": self._adam_state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam_state = state["memory"]


def build_problem(settings: MazeTrainingSettings, *_: object) -> Problem:
    sizes = settings.controller.states, settings.controller.links
    rng_key = derive_key(settings.seed, KeyPurpose.INSTANCE)
    controller = FiniteStateController.sample_topology(MAZES[settings.world](), *sizes, rng_key)
    backend = MazeBackend(settings.world, settings.task.delay, controller)
    weights = controller.create_initial_weights(settings.controller.stay)
    create_learner = functools.partial(GpomdpLearner, settings.gpomdp, backend)
    learner_spec: LearnerSpec = SearchSpec("exploring", weights, np.ones_like(weights))
    if settings.method == "gpomdp":
        learner_spec = OnlineLearnerSpec(
            "exploring",
            weights,
            create_learner=create_learner,
            compute_fitness=_compute_average_reward,
            phase_steps=settings.budget.steps,
            segment_steps=settings.gpomdp.stint,
            shard_count=settings.gpomdp.shards,
        )
    warm_up_segment = TrainingSegment(rng_key=0, max_episode_steps=1, step_count=1)
    return Problem(
        title=settings.world,
        initial_policy=BoundPolicy(backend, weights),
        learner_specs=[learner_spec],
        step_budget=settings.budget.steps,
        max_episode_steps=settings.test.steps,
        test_range=create_test_range(settings.seed, settings.test.episodes, settings.test.steps),
        baseline_name="random",
        baseline=BoundPolicy(backend, weights),
        warm_up=functools.partial(create_learner().collect_segment, None, weights, warm_up_segment),
    )


def load_evaluation_spec(archive: Archive, overrides: Mapping[str, Any]) -> EvaluationSpec:
    world = get_world_name(archive)
    pomdp = MAZES[world]()
    with translate_format_errors(archive.path):
        links = archive.arrays["links"]
        weights = archive.read_finite_array("weights")
        controller = FiniteStateController(links.astype(np.int64), pomdp.action_count)
        if not (
            (links.ndim == 3 and links.shape[1] == pomdp.observation_count and links.size)
            and weights.shape == (controller.weight_count,)
            and np.isin(links, range(len(links))).all()
        ):
            raise ValueError(f"its controller does not match world={world!r}")
        values = flatten_keys({"task": archive.header["task"]})
    settings = validate_settings(MazeEvaluationSettings, values | dict(overrides))
    policy = BoundPolicy(MazeBackend(world, settings.task.delay, controller), weights)
    test_range = create_test_range(settings.seed, settings.test.episodes, settings.test.steps)
    return EvaluationSpec(world, policy, test_range, {"seed": settings.seed, "world": world})


def _compute_average_reward(statistics: list[SegmentStatistics], step_count: int) -> float:
    return float(sum(segment.total_reward for segment in statistics) / step_count)


DEFINITION = EnvironmentDefinition(
    MazeTrainingSettings, AVERAGE_REWARD, build_problem, load_evaluation_spec, supports_sweeps=True
)
