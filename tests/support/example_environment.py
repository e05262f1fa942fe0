"""A continuous bandit whose reward is minus the squared distance to a target, with noise."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from keepaway.agents.rollouts.plan import run_plan_in_python
from keepaway.envs.config import StrictModel
from keepaway.envs.interface import TERMINATED
from keepaway.problems.learner_specs import SearchSpec
from keepaway.problems.problem import (
    EnvironmentDefinition,
    EvaluationSpec,
    Problem,
    create_test_range,
)
from keepaway.rollout import BoundPolicy, WeightVectorBackend
from keepaway.scores import MetricUnits
from keepaway.settings.common import BaseTrainingSettings, EpisodeCountSettings, StepBudgetSettings
from keepaway.settings.keys import flatten_keys
from keepaway.settings.loading import validate_settings
from keepaway.storage.policy_file import POLICY_FORMAT

UNITS = MetricUnits("steps", "score", 1, "steps", "reward", "reward {:.3f}")


class BanditConfig(StrictModel):
    target: float = 2.0


class BanditSettings(BaseTrainingSettings):
    world: Literal["bandit"] = "bandit"
    task: BanditConfig = BanditConfig()
    budget: StepBudgetSettings = StepBudgetSettings()
    test: EpisodeCountSettings = EpisodeCountSettings()


@dataclass(frozen=True)
class BanditBackend(WeightVectorBackend):
    config: BanditConfig
    units = UNITS

    def run_plan(self, weights, plan, candidates):
        rows = weights[None] if candidates is None else candidates.weights

        def run_episode(row, episode, step_budget):
            noise = np.random.default_rng([plan.rng_key, episode]).normal(scale=0.1)
            return 1, TERMINATED, noise - np.square(rows[row] - self.config.target).sum()

        return run_plan_in_python(plan, run_episode)

    def encode_policy(self, weights):
        header = {"world": "bandit", "task": self.config.model_dump()}
        return POLICY_FORMAT.encode_archive(header, {"weights": weights})


def build_problem(settings, trusted_files, device):
    weights = np.zeros(2, np.float32)
    policy = BoundPolicy(BanditBackend(settings.task), weights)
    return Problem(
        title="bandit",
        initial_policy=policy,
        learner_specs=[SearchSpec("search", weights, parameter_scale=np.ones_like(weights))],
        step_budget=settings.budget.steps,
        max_episode_steps=1,
        test_range=create_test_range(settings.seed, settings.test.episodes, max_episode_steps=1),
        baseline_name="untrained",
        baseline=policy,
        warm_up=policy.warm_up,
    )


def load_evaluation_spec(archive, overrides):
    values = flatten_keys({"task": archive.header["task"]}) | overrides
    settings = validate_settings(BanditSettings, values)
    policy = BoundPolicy(BanditBackend(settings.task), archive.read_finite_array("weights"))
    test_range = create_test_range(settings.seed, settings.test.episodes, max_episode_steps=1)
    return EvaluationSpec("bandit", policy, test_range, {"seed": settings.seed})


DEFINITION = EnvironmentDefinition(
    settings_model=BanditSettings,
    units=UNITS,
    build_problem=build_problem,
    load_evaluation_spec=load_evaluation_spec,
    default_recipe={"budget.steps": 4000, "search.population": 8, "search.elites": 2},
)
