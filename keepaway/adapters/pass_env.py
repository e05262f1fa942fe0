"""`keepaway/Pass-v0`: one step per Pass decision, as a single or a vector environment."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.error import InvalidAction, ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from keepaway.adapters.game_batch import METADATA, GameBatch, PickleMixin, SavedState, is_integer
from keepaway.agents.policies.tiles import compile_features, get_feature_ranges
from keepaway.agents.rollouts.batch import ObservationBuffer, Request, step_pass_games
from keepaway.agents.user_code.functions import UserFunction
from keepaway.envs.interface import OUTCOME_NAMES, Outcome
from keepaway.envs.jit.callbacks import NO_CALLBACK
from keepaway.envs.jit.decorators import bind_kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.errors import InputError
from keepaway.policy_resolution import PolicySource
from keepaway.settings.common import TIME_REWARD
from keepaway.settings.sources import EVALUATION_KEYWORDS, resolve_sources
from keepaway.storage.function_cache import TrustedFiles

Info = dict[str, Any]
ResetResult = tuple[Float32Array, Info]


class _PassBatch(GameBatch):
    """Games that each advance to their next Pass decision in one kernel call."""

    def __init__(
        self,
        game_count: int,
        *,
        get_open: PolicySource | None = None,
        taker_policy: PolicySource | None = None,
        features: PolicySource | None = None,
        reward: PolicySource | None = None,
        code: TrustedFiles = (),
        **task_options: Any,
    ) -> None:
        super().__init__(game_count, (None, get_open, taker_policy), code, task_options)
        sources = {"pass.features": features or "classic", "pass.reward": reward or TIME_REWARD}
        feature_source, reward_source = resolve_sources(sources, EVALUATION_KEYWORDS).values()
        self._user_features = feature_source if isinstance(feature_source, UserFunction) else None
        user_reward = reward_source if isinstance(reward_source, UserFunction) else None
        low, high, _ = get_feature_ranges(self.task, feature_source)
        self._low, self._high = low, high
        self._name = f"Pass-v0 with {len(low)} features"
        self.observation_space = spaces.Box(low, high)
        self.action_space: spaces.Discrete[np.int64] = spaces.Discrete(self.task.keepers)
        # Kernels write each feature relative to its lower bound.
        rows = np.zeros((game_count, len(low)), np.float32)
        self._buffer = ObservationBuffer(rows, 0 * low, high - low)
        reward_address = user_reward.address if user_reward else NO_CALLBACK
        step_kernel = bind_kernel(
            step_pass_games,
            *(self.games, self.env_slots, self.profile.compiled, self.workspaces),
            *(compile_features(feature_source), reward_address, self._buffer),
        )
        self._step_kernel = self.wrap_kernel(step_kernel, self._user_features, user_reward)

    def step(self) -> Float32Array:
        """Carry out each `EnvironmentSlot.request`, and return observations as [game, feature]."""
        self._step_kernel()
        return self._copy_observations()

    def save_state(self) -> SavedState:
        return self.save_snapshot(self._name, self._buffer.rows.copy())

    def restore_state(self, state: SavedState) -> Float32Array:
        self.restore_snapshot(self._name, state)
        self._buffer.rows[:] = state.adapter_state
        return self._copy_observations()

    def query_pass_action(self, game_index: int, policy: PolicySource) -> int:
        """Return the action that `policy` selects, or 0 if the episode has ended."""
        self.require_started()
        if self.games[game_index].referee.outcome != Outcome.PLAYING.value:
            return 0
        keeper = self.env_slots[game_index].keeper
        return self.query_action(game_index, keeper, (policy, None, None))

    def make_action_error(self, action: object) -> InvalidAction:
        return InvalidAction(
            f"{action=} must be a Pass action: 0 holds, and 1 to {self.task.keepers - 1} pass"
            " to the teammates, nearest first"
        )

    def _copy_observations(self) -> Float32Array:
        if self._user_features is None:
            return self._buffer.rows.copy()
        return np.asarray(np.minimum(self._buffer.rows + self._low, self._high))


class PassEnv(PickleMixin, gymnasium.Env[Float32Array, Any]):
    """The arguments, observations and `info` are defined in `docs/environments.md`."""

    metadata = METADATA
    _batch: _PassBatch

    def __init__(self, render_mode: str | None = None, **arguments: Any) -> None:
        self._arguments = {"render_mode": render_mode, **arguments}
        self._batch = batch = _PassBatch(1, **arguments)
        self.render_mode = render_mode
        self.observation_space, self.action_space = batch.observation_space, batch.action_space
        self._is_done = True
        self._fields = {name: batch.env_slots[name] for name in batch.env_slots.dtype.names or ()}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> ResetResult:
        self._batch.schedule_reset([seed], options)
        super().reset(seed=None if seed is None else int(seed))
        self._is_done = False
        return self._batch.step()[0], self._make_info()

    def step(self, action: Any) -> tuple[Float32Array, float, bool, bool, Info]:
        if self._is_done:
            raise ResetNeeded("no episode is in progress; call reset()")
        batch, fields = self._batch, self._fields
        is_valid_integer = is_integer(action) and 0 <= action < batch.task.keepers
        if not is_valid_integer and not self.action_space.contains(action):
            raise batch.make_action_error(action)
        fields["action"][0] = action
        observation = batch.step()[0]
        terminated, truncated = fields["terminated"].item(), fields["truncated"].item()
        self._is_done = terminated or truncated
        return observation, fields["reward"].item(), terminated, truncated, self._make_info()

    def render(self) -> Any:
        return self._batch.render_frame(0, self.render_mode)

    def save_state(self) -> SavedState:
        return self._batch.save_state()

    def restore_state(self, state: SavedState) -> ResetResult:
        """Restore a snapshot, and return its observation and info, as `reset` does."""
        observation = self._batch.restore_state(state)[0]
        self._is_done = self._fields["terminated"].item() or self._fields["truncated"].item()
        return observation, self._make_info()

    def advice(self, policy: PolicySource = "hand") -> int:
        """Return the action that a Pass policy selects in the current state."""
        return self._batch.query_pass_action(0, policy)

    def _make_info(self) -> Info:
        fields = self._fields
        info = {"keeper": fields["keeper"].item(), "duration": fields["duration"].item()}
        if self._is_done:
            info["outcome"] = OUTCOME_NAMES[self._batch.games[0].referee.outcome]
        return info


class PassVectorEnv(PickleMixin, VectorEnv):
    """Equivalent to a `SyncVectorEnv` of `PassEnv`, but steps all games in one kernel call."""

    _batch: _PassBatch

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> None:
        self._arguments = {"num_envs": num_envs, "autoreset_mode": autoreset_mode, **arguments}
        self._arguments["render_mode"] = render_mode
        self._batch = batch = _PassBatch(num_envs, **arguments)
        self._full_mask = np.ones(num_envs, bool)
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = METADATA | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = batch.observation_space
        self.single_action_space = batch.action_space
        self.observation_space = batch_space(batch.observation_space, num_envs)
        self.action_space = batch_space(batch.action_space, num_envs)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> ResetResult:
        """Reset the games in the option `reset_mask`, or all. Game i gets a scalar `seed` + i."""
        seeds = [None] * self.num_envs if seed is None else seed
        if is_integer(seed):
            seeds = [int(seed) + index for index in range(self.num_envs)]
        mask = np.asarray((options or {}).get("reset_mask", self._full_mask))
        if len(seeds) != self.num_envs or mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise InputError(
                f"num_envs={self.num_envs} requires as many seeds and reset_mask booleans, but got"
                f" {len(seeds)} seeds and a {mask.dtype} mask of shape {mask.shape}"
            )
        if not mask.all():
            self._batch.require_started()
        self._batch.schedule_reset(seeds, options, mask)
        super().reset(seed=None if seeds[0] is None else int(seeds[0]))
        return self._batch.step(), self._make_info(mask)

    def step(self, actions: Any) -> tuple[Float32Array, Any, Any, Any, Info]:
        batch, env_slots = self._batch, self._batch.env_slots
        actions = self._validate_actions(np.asarray(actions))
        done = self._get_done_mask()
        if not batch.is_started or (self.autoreset_mode == AutoresetMode.DISABLED and done.any()):
            raise ResetNeeded("a game has no episode in progress; call reset()")
        env_slots["action"] = actions
        env_slots["request"][done] = Request.RESET.value
        observations = batch.step()
        done = self._get_done_mask()
        results = [env_slots[name].copy() for name in ("reward", "terminated", "truncated")]
        info = self._make_info(self._full_mask)
        if self.autoreset_mode == AutoresetMode.SAME_STEP and done.any():
            final_values: Info = {"final_obs": np.full(self.num_envs, None)}
            final_values["final_info"] = self._make_info(done)
            for index in np.flatnonzero(done):
                final_values["final_obs"][index] = observations[index]
            env_slots["request"] = np.where(done, Request.RESET.value, Request.SKIP.value)
            observations = batch.step()
            info = self._make_info(self._full_mask) | _add_masks(final_values, done)
        return observations, results[0], results[1], results[2], info

    def render(self) -> tuple[Any, ...]:
        indices = range(self.num_envs)
        return tuple(self._batch.render_frame(index, self.render_mode) for index in indices)

    def save_state(self) -> SavedState:
        return self._batch.save_state()

    def restore_state(self, state: SavedState) -> ResetResult:
        """Restore a snapshot, and return its observations and info, as `reset` does."""
        return self._batch.restore_state(state), self._make_info(self._full_mask)

    def advice(self, policy: PolicySource = "hand") -> NDArray[np.int64]:
        """Return the action that a Pass policy selects in each game's current state."""
        indices = range(self.num_envs)
        return np.array([self._batch.query_pass_action(index, policy) for index in indices])

    def _validate_actions(self, actions: NDArray[Any]) -> NDArray[np.int64]:
        action_count = self._batch.task.keepers
        if actions.shape != (self.num_envs,) or actions.dtype.kind not in "iu":
            raise InvalidAction(
                f"actions must be {self.num_envs} integers, not {actions.dtype} of shape"
                f" {actions.shape}"
            )
        if actions.min() < 0 or actions.max() >= action_count:
            invalid_actions = actions[(actions < 0) | (actions >= action_count)]
            raise self._batch.make_action_error(int(invalid_actions[0]))
        return actions.astype(np.int64, copy=False)

    def _get_done_mask(self) -> NDArray[np.bool_]:
        return np.asarray(self._batch.env_slots["terminated"] | self._batch.env_slots["truncated"])

    def _make_info(self, mask: NDArray[np.bool_]) -> Info:
        env_slots = self._batch.env_slots
        info = _add_masks({name: env_slots[name] * mask for name in ("keeper", "duration")}, mask)
        if (done := self._get_done_mask() & mask).any():
            outcomes = self._batch.games["referee"]["outcome"][done]
            outcome_names = np.full(self.num_envs, None)
            outcome_names[done] = [OUTCOME_NAMES[outcome] for outcome in outcomes]
            info |= _add_masks({"outcome": outcome_names}, done)
        return info


def _add_masks(values: Mapping[str, Any], mask: NDArray[np.bool_]) -> Info:
    """Return `values` in Gymnasium's vector info format: `_key` masks the games that have `key`."""
    return {**values, **{f"_{key}": mask.copy() for key in values}}
