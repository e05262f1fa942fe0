"""The environment definition of policy search in any Gymnasium environment, with a small MLP."""

import contextlib
import functools
import math
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator

from keepaway.agents.policies.gymnasium_mlp import GymnasiumMlpPolicy
from keepaway.agents.rollouts.plan import EpisodeResults, RolloutPlan, run_plan_in_python
from keepaway.agents.user_code.dependencies import find_imported_user_modules, serialize_by_value
from keepaway.arguments import check_argument_types
from keepaway.envs.interface import TERMINATED, Outcome
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.rng import derive_key
from keepaway.errors import InputError, OwnCodeError
from keepaway.problems.gym_fingerprint import compute_environment_fingerprint
from keepaway.problems.learner_specs import SearchSpec
from keepaway.problems.problem import (
    EnvironmentDefinition,
    EvaluationSpec,
    Problem,
    create_test_range,
)
from keepaway.rollout import BoundPolicy, Candidates, WeightVectorBackend
from keepaway.scores import EPISODE_RETURN, ReturnSummary, Summary
from keepaway.settings.gym import (
    EnvironmentSettings,
    GymnasiumEvaluationSettings,
    GymnasiumTrainingSettings,
)
from keepaway.settings.keys import flatten_keys
from keepaway.settings.loading import validate_settings
from keepaway.storage.archives import Archive, translate_format_errors
from keepaway.storage.policy_file import POLICY_FORMAT, get_world_name, read_policy

WORLD = "gymnasium"


@dataclass(frozen=True)
class GymnasiumBackend(WeightVectorBackend):
    """A policy is the network's weights, or None for uniformly random actions."""

    settings: EnvironmentSettings
    hidden_size: int
    serialized_spec: bytes  # so that workers need neither the registration nor the user's module
    # Part of the key of a process's cached environments, whose data files may have changed since.
    cache_id: uuid.UUID = field(default_factory=uuid.uuid4)

    units = EPISODE_RETURN

    @classmethod
    def from_settings(cls, settings: EnvironmentSettings, hidden_size: int) -> Self:
        try:
            with _append_cwd_to_import_path():
                env = gymnasium.make(settings.id, **settings.options)
            env.close()
            assert env.spec is not None
            creator: Any = env.spec.entry_point
            creator = load_env_creator(creator) if isinstance(creator, str) else creator
            spec = replace(env.spec, entry_point=creator, vector_entry_point=None)
            serialized_spec = serialize_by_value(spec, find_imported_user_modules(creator))
        except Exception as error:  # a constructor may raise any type
            raise InputError(f"cannot create env.id={settings.id!r}: {error}") from error
        return cls(settings, hidden_size, serialized_spec)

    @property
    def weight_count(self) -> int:
        return _create_env(self.serialized_spec, self.hidden_size, self.cache_id)[1].weight_count

    def run_plan(
        self, weights: Float32Array | None, plan: RolloutPlan, candidates: Candidates | None
    ) -> EpisodeResults:
        """The step budget never truncates an episode, since a partial return would be biased."""
        env, network = _create_env(self.serialized_spec, self.hidden_size, self.cache_id)

        def run_episode(candidate: int, episode: int, _: int) -> tuple[int, int, float]:
            episode_weights = weights if candidates is None else candidates.weights[candidate]
            if episode_weights is not None:
                network.set_weights(episode_weights)
            policy = network if episode_weights is not None else lambda _: env.action_space.sample()
            seed = derive_key(plan.rng_key, episode)
            try:
                return _run_episode(env, policy, seed, plan.max_episode_steps)
            except Exception as error:
                raise OwnCodeError(f"{self.settings.id} raised {error!r}") from error

        return run_plan_in_python(plan, run_episode)

    def summarize_results(self, results: EpisodeResults, _: int, wall_seconds: float) -> Summary:
        return ReturnSummary.from_scores(results.returns, results.total_cycles, wall_seconds)

    def encode_policy(self, weights: Float32Array) -> bytes:
        env = self.settings.model_dump(mode="json")
        header = {"world": WORLD, "env": env, "hidden": self.hidden_size}
        return POLICY_FORMAT.encode_archive(header, {"weights": weights})


def build_problem(settings: GymnasiumTrainingSettings, *_: object) -> Problem:
    backend = GymnasiumBackend.from_settings(settings.env, settings.network.hidden)
    weights = np.zeros(backend.weight_count, np.float32)
    policy = BoundPolicy(backend, weights)
    fingerprint = compute_environment_fingerprint(cloudpickle.loads(backend.serialized_spec))
    return Problem(
        title=settings.env.id,
        initial_policy=policy,
        learner_specs=[SearchSpec("search", weights, np.ones_like(weights))],
        step_budget=settings.budget.steps,
        max_episode_steps=settings.env.cap,
        test_range=create_test_range(settings.seed, settings.test.episodes, settings.env.cap),
        baseline_name="random",
        baseline=BoundPolicy(backend, None),
        warm_up=policy.warm_up,
        fingerprints={"env.id": fingerprint},
    )


def load_evaluation_spec(archive: Archive, overrides: Mapping[str, Any]) -> EvaluationSpec:
    with translate_format_errors(archive.path):
        values = flatten_keys({"env": archive.header["env"]})
        for key in values.keys() - overrides.keys():
            if (":" if key == "env.id" else ".py") in str(values[key]):
                raise InputError(
                    f"{archive.path} refers to code, and a policy file never runs code by itself."
                    f" If you trust it, pass --set {key}={values[key]}"
                )
        settings = validate_settings(GymnasiumEvaluationSettings, values | dict(overrides))
        backend = GymnasiumBackend.from_settings(settings.env, int(archive.header["hidden"]))
        policy = BoundPolicy(backend, _read_network_weights(archive, backend.weight_count))
    test_range = create_test_range(settings.seed, settings.test.episodes, settings.env.cap)
    metadata = {"seed": settings.seed, "env": settings.env.id}
    return EvaluationSpec(settings.env.id, policy, test_range, metadata)


@check_argument_types
def load_controller(policy: str | Path, env: gymnasium.Env[Any, Any]) -> Callable[[Any], Any]:
    """Return the function from observation to action that `train("gymnasium")` learned.

    Args:
        policy: A policy file or a run directory.
        env: An environment with the observation and action spaces of the training environment.
    """
    archive = read_policy(policy)
    if (world := get_world_name(archive)) != WORLD:
        raise InputError(f"policy={archive.path} has world={world!r}; it must be {WORLD!r}")
    with translate_format_errors(archive.path):
        hidden_size = int(archive.header["hidden"])
        network = GymnasiumMlpPolicy(env.observation_space, env.action_space, hidden_size)
        network.set_weights(_read_network_weights(archive, network.weight_count))
    return network


def _read_network_weights(archive: Archive, weight_count: int) -> Float32Array:
    if (weights := archive.read_finite_array("weights")).shape != (weight_count,):
        raise InputError(f"{archive.path} was trained for other observation or action spaces")
    return weights


def _run_episode(
    env: gymnasium.Env[Any, Any], policy: Callable[[Any], Any], seed: int, max_episode_steps: int
) -> tuple[int, int, float]:
    """Return the step count, the outcome and the return."""
    env.action_space.seed(seed % 2**31 + 1)  # some environments accept no larger seeds
    observation, _ = env.reset(seed=seed % 2**31)
    episode_return = 0.0
    for step_count in range(1, max_episode_steps + 1):
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        episode_return += float(reward)
        if not math.isfinite(episode_return):
            raise ValueError(f"the reward is not finite: {reward}")
        if terminated or truncated:
            return step_count, TERMINATED if terminated else Outcome.TRUNCATED, episode_return
    return max_episode_steps, Outcome.TRUNCATED, episode_return


@functools.lru_cache(maxsize=8)
def _create_env(
    serialized_spec: bytes, hidden_size: int, cache_id: uuid.UUID
) -> tuple[gymnasium.Env[Any, Any], GymnasiumMlpPolicy]:
    """Return the environment, and a network for its spaces."""
    env = gymnasium.make(cloudpickle.loads(serialized_spec))
    return env, GymnasiumMlpPolicy(env.observation_space, env.action_space, hidden_size)


@contextlib.contextmanager
def _append_cwd_to_import_path() -> Iterator[None]:
    """Let an id such as `module:Name-v0` refer to a module in the working directory."""
    sys.path.append(str(Path.cwd()))
    try:
        yield
    finally:
        sys.path.pop()


DEFINITION = EnvironmentDefinition(
    GymnasiumTrainingSettings, EPISODE_RETURN, build_problem, load_evaluation_spec
)
