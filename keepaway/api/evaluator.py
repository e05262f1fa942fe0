"""Noisy fitness of parameter vectors, for external optimizers."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keepaway.agents.policies.network import CLASSIC_INPUTS, INPUT_SETS, MAX_HIDDEN, GetOpenNetwork
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.policies.spec import SLOTS, PolicySpec
from keepaway.agents.policies.user_policy import UserPolicy
from keepaway.agents.rollouts.plan import EpisodeRange
from keepaway.arguments import check_argument_types
from keepaway.cluster.pool import Pool, PoolConfig
from keepaway.cluster.workload import BroadcastValue
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.rng import KeyPurpose, derive_key
from keepaway.envs.soccer.config import convert_seconds_to_cycles
from keepaway.errors import InputError, format_suggestion
from keepaway.policy_resolution import PolicySource, resolve_evaluation
from keepaway.problems.opponents import format_matchup, get_opponent_name
from keepaway.problems.soccer_backend import create_backend, make_test_range
from keepaway.progress import Progress
from keepaway.result import Result
from keepaway.rollout import BoundPolicy, Candidates, RolloutWorkload
from keepaway.settings.keys import drop_none_values, flatten_keys
from keepaway.settings.loading import validate_settings
from keepaway.settings.soccer import EvaluationSettings, GetOpenSettings, TrainingSettings
from keepaway.storage.files import check_output_path, write_atomically
from keepaway.storage.function_cache import TrustedFiles
from keepaway.workers import open_simulation_pool, run_evaluation

MAX_VECTORS = 1_000_000  # in one call


class Evaluator:
    """Evaluates a team with other weights in one of its slots. Close it, or use `with`.

    The team, `code`, `seed`, `overrides`, `workers`, `address` and `device` are as in `evaluate`,
    except that a local Ray cluster starts unless `workers` is 0.

    Args:
        part: The slot whose weights the vectors are: "pass", "get_open" or "takers". By default the
            one that has `@parameters`, or else GetOpen, where a network replaces a built-in policy.
        hidden: The size of such a network's two hidden layers; 5 by default.
        inputs: Its inputs: "classic", which is the default, "rich" or "stance".

    Attributes:
        size: The length of a vector.
        initial: The slot's current weights, as a starting point.
        spread: For each weight, a suitable initial standard deviation.
        cycles: Simulated so far, without those of `test`.
    """

    @check_argument_types
    def __init__(
        self,
        policy: str | Path | None = None,
        *,
        pass_policy: PolicySource | None = None,
        get_open: PolicySource | None = None,
        taker_policy: PolicySource | None = None,
        code: TrustedFiles = (),
        part: str | None = None,
        hidden: int | None = None,
        inputs: str | None = None,
        seed: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        workers: int | None = None,
        address: str | None = None,
        device: str = "cpu",
    ) -> None:
        sources = pass_policy, get_open, taker_policy
        self._settings, profile, _ = resolve_evaluation(policy, sources, overrides, code, seed=seed)
        self._slot = _find_default_slot(profile) if part is None else part
        if self._slot not in SLOTS:
            raise InputError(f"part={part!r} is not a slot; {format_suggestion(self._slot, SLOTS)}")
        policy_spec = profile.policies[self._slot]
        if self._slot == "get_open" and policy_spec.is_fixed:
            policy_spec = _create_network(hidden, inputs)
            profile = profile.with_policy(self._slot, policy_spec)
        else:
            _check_network_arguments(policy_spec, self._slot, hidden, inputs)
        self.initial = policy_spec.get_weights().astype(float)
        self.spread = policy_spec.get_parameter_scale().astype(float)
        self.size = len(self.initial)
        if self.size == 0:
            raise InputError(f"the {self._slot} policy has no weights; give it @parameters([...])")
        self.cycles = self._call_count = 0
        self._policy = BoundPolicy(create_backend(self._settings.task, profile, device), profile)
        self._broadcast_policy = BroadcastValue(self._policy)
        self._progress = Progress(visible=False)
        self._exit_stack = contextlib.ExitStack()
        pool_config = PoolConfig(workers, address, device=device)
        self._pool: Pool | None = self._exit_stack.enter_context(
            open_simulation_pool(pool_config, self._policy.warm_up, True, self._progress)
        )

    def __call__(
        self, vectors: ArrayLike, episodes: int | None = None, cap_s: float | None = None
    ) -> NDArray[np.float64]:
        """Return each vector's hold time per ball loss, in seconds. Each call runs new episodes.

        Args:
            vectors: Of shape [vector, weight].
            episodes: For each vector; 6 by default.
            cap_s: The longest episode, 150 s by default. Reaching it is not a loss.
        """
        weights = self._validate_vectors(vectors, dimension_count=2)
        overrides = drop_none_values(**{"search.episodes": episodes, "budget.cap_s": cap_s})
        settings = validate_settings(TrainingSettings, flatten_keys(overrides))
        if len(weights) == 0:
            return np.zeros(0)
        rng_key = derive_key(self._settings.seed, KeyPurpose.SEARCH, self._call_count)
        max_cycles = convert_seconds_to_cycles(settings.budget.cap_s)
        episode_range = EpisodeRange(rng_key, 0, settings.search.episodes, max_cycles)
        candidates = Candidates(self._slot, weights)
        workload = RolloutWorkload.from_range(self._policy.backend, episode_range, candidates)
        results = self._get_pool().run(workload, self._broadcast_policy)
        self._call_count += 1
        self.cycles += results.total_cycles
        return self._policy.compute_candidate_fitness(results, len(weights))

    def test(self, vector: ArrayLike, episodes: int | None = None) -> Result:
        """Return the score to report: that of `evaluate`, on episodes that no call has used."""
        test_range = make_test_range(self._settings)
        if episodes is not None:
            overrides = flatten_keys({"test.episodes": episodes})
            episode_count = validate_settings(EvaluationSettings, overrides).test.episodes
            test_range = test_range._replace(episode_count=episode_count)
        pool, policy = self._get_pool(), self._bind_weights(vector)
        score, _ = run_evaluation(pool, policy, test_range, self._progress, "testing")
        task = self._settings.task
        title = format_matchup(task, get_opponent_name(self._policy.policy))
        return Result(f"{title}: {score}", **score.to_dict(), task=task.model_dump())

    @check_argument_types
    def save(self, vector: ArrayLike, file: str | Path) -> None:
        """Write the whole team as a policy file."""
        backend, profile = self._bind_weights(vector)
        write_atomically(check_output_path(file, ".npz"), backend.encode_policy(profile))

    def close(self) -> None:
        self._pool = None
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get_pool(self) -> Pool:
        if self._pool is None:
            raise InputError("this evaluator has been closed")
        return self._pool

    def _bind_weights(self, vector: ArrayLike) -> BoundPolicy:
        weights = self._validate_vectors(vector, dimension_count=1)
        return self._policy.with_weights(self._slot, weights)

    def _validate_vectors(self, vectors: ArrayLike, dimension_count: int) -> Float32Array:
        try:
            values = np.array(vectors, np.float32)
        except (ValueError, TypeError) as error:
            raise InputError(f"vectors must be rows of {self.size} numbers: {error}") from None
        if values.ndim != dimension_count or values.shape[-1] != self.size:
            expected = f"(vectors, {self.size})" if dimension_count == 2 else f"({self.size},)"
            raise InputError(f"the shape must be {expected}, not {values.shape}")
        if values.size > MAX_VECTORS * self.size:
            raise InputError(f"the limit is {MAX_VECTORS:,} vectors in a call")
        if not np.isfinite(values).all():
            raise InputError("a vector contains numbers that are not finite")
        return values


def _find_default_slot(profile: PolicyProfile) -> str:
    slots = [
        slot
        for slot, policy_spec in profile.policies.items()
        if isinstance(policy_spec, UserPolicy) and len(policy_spec.weights)
    ]
    if len(slots) > 1:
        raise InputError(f"{' and '.join(slots)} have @parameters; choose one with part=")
    return slots[0] if slots else "get_open"


def _create_network(hidden: int | None, inputs: str | None) -> GetOpenNetwork:
    hidden = GetOpenSettings().hidden if hidden is None else hidden
    inputs = CLASSIC_INPUTS if inputs is None else inputs
    if hidden not in range(1, MAX_HIDDEN + 1):
        raise InputError(f"hidden={hidden} must be from 1 to {MAX_HIDDEN}")
    if inputs not in INPUT_SETS:
        raise InputError(f"inputs={inputs!r} must be one of {', '.join(INPUT_SETS)}")
    return GetOpenNetwork.zeros(hidden, inputs)


def _check_network_arguments(
    policy_spec: PolicySpec, slot: str, hidden: int | None, inputs: str | None
) -> None:
    """Refuse a value that differs from that of the given policy."""
    actual = {}
    if isinstance(policy_spec, GetOpenNetwork):
        actual = {"hidden": policy_spec.hidden_size, "inputs": policy_spec.inputs}
    for name, value in drop_none_values(hidden=hidden, inputs=inputs).items():
        if actual.get(name) != value:
            raise InputError(
                f"{name}={value!r} would have no effect: it is for a new GetOpen network,"
                f" and the vectors are the weights of the given {slot} policy"
            )
