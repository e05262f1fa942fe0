"""What the soccer adapters share: arguments, seeding, snapshots, policy queries and rendering."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.batch import EnvironmentSlot, Request, query_policy
from keepaway.agents.user_code.functions import UserFunction, translate_user_errors
from keepaway.envs.rng import KeyPurpose, derive_key
from keepaway.envs.soccer.config import TaskConfig, convert_seconds_to_cycles
from keepaway.envs.soccer.decisions import PolicyWorkspace
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.envs.soccer.state import GameState, create_game
from keepaway.errors import InputError, format_suggestion
from keepaway.policy_resolution import PolicySources, resolve_evaluation
from keepaway.settings.common import MAX_EPISODES
from keepaway.storage.function_cache import TrustedFiles

METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": CYCLES_PER_SECOND}
MAX_GAME_COUNT = 65_536
_POLICY_ARGUMENTS = ("get_open", "taker_policy", "code")
_PICKLED_ATTRIBUTES = {"spec", "_np_random", "_np_random_seed"}


class SavedState(NamedTuple):
    """An environment snapshot, RNG state included. It can be pickled and restored repeatedly."""

    env_description: str  # Must equal that of the environment that restores it.
    games: NDArray[Any]
    env_slots: NDArray[Any]
    adapter_state: Any = None


class PickleMixin:
    """Pickles an environment as its constructor arguments and a snapshot.

    Bound kernels and array views cannot be copied directly.
    """

    _arguments: dict[str, Any]
    _batch: "GameBatch"

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: vars(self)[name] for name in vars(self).keys() & _PICKLED_ATTRIBUTES}
        snapshot = self.save_state() if self._batch.is_started else None  # type: ignore[attr-defined]
        return {"arguments": self._arguments, "attributes": attributes, "snapshot": snapshot}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(**state["arguments"])  # type: ignore[misc]
        self.__dict__.update(state["attributes"])
        if state["snapshot"] is not None:
            self.restore_state(state["snapshot"])  # type: ignore[attr-defined]


class GameBatch:
    """Games of one task, each with an `EnvironmentSlot` that tracks its sequence of episodes."""

    def __init__(
        self,
        game_count: int,
        sources: PolicySources,
        code: TrustedFiles,
        options: Mapping[str, Any],
    ) -> None:
        """`options` may contain `cap_s` and the fields of `TaskConfig`."""
        if game_count not in range(1, MAX_GAME_COUNT + 1):
            raise InputError(f"num_envs={game_count!r} must be from 1 to {MAX_GAME_COUNT:,}")
        keys = {name: f"task.{name}" for name in TaskConfig.model_fields} | {"cap_s": "test.cap_s"}
        for name in options.keys() - keys:
            suggestion = format_suggestion(name, [*keys, *_POLICY_ARGUMENTS])
            raise InputError(f"unknown argument {name}; {suggestion}")
        overrides = {keys[name]: value for name, value in options.items()}
        settings, self.profile, _ = resolve_evaluation(None, sources, overrides, code)
        self.task = settings.task
        self.workspaces = np.zeros(1, PolicyWorkspace.dtype)
        self.games = np.zeros(game_count, GameState.dtype)
        self.games[:] = create_game(self.task)
        self.env_slots = np.zeros(game_count, EnvironmentSlot.dtype)
        self.env_slots["max_episode_steps"] = convert_seconds_to_cycles(settings.test.cap_s)
        self.env_slots["rng_key"] = np.random.default_rng().integers(2**63, size=game_count)
        self.env_slots["episode"] = -1
        self.is_started = False
        self._trusted_files = code
        self._profile_cache: dict[Any, PolicyProfile] = {}

    def schedule_reset(
        self, seeds: list[int | None], options: Mapping[str, Any] | None, reset_mask: Any = True
    ) -> None:
        """Make the next kernel call reset the games in `reset_mask`, and skip the others.

        A seeded game runs the same episodes as `evaluate` does with that seed.
        """
        episode = (options or {}).get("episode")
        if episode is not None and not (is_integer(episode) and 0 <= episode < MAX_EPISODES):
            raise InputError(f"{episode=} must be an integer from 0 to {MAX_EPISODES - 1}")
        reset_mask = np.broadcast_to(reset_mask, len(self.env_slots))
        for index in np.flatnonzero(reset_mask):
            env_slot, seed = self.env_slots[index], seeds[index]
            if seed is not None:
                if not is_integer(seed) or seed < 0:
                    raise InputError(f"{seed=} must be a non-negative integer")
                env_slot.rng_key = derive_key(int(seed), KeyPurpose.TEST)
                env_slot.episode = -1
            if episode is not None:
                env_slot.episode = episode - 1
        self.env_slots["request"] = np.where(reset_mask, Request.RESET.value, Request.SKIP.value)
        self.is_started = True

    def wrap_kernel(
        self, bound_kernel: Callable[[], Any], *extra_functions: UserFunction | None
    ) -> Callable[[], Any]:
        """Wrap `bound_kernel` so that its errors name the user function that failed."""
        functions = [*self.profile.user_functions, *filter(None, extra_functions)]
        return translate_user_errors(*functions)(bound_kernel) if functions else bound_kernel

    def require_started(self) -> None:
        if not self.is_started:
            raise RuntimeError("call reset() first")

    def save_snapshot(self, env_name: str, adapter_state: Any = None) -> SavedState:
        self.require_started()
        description = self._describe_env(env_name)
        return SavedState(description, self.games.copy(), self.env_slots.copy(), adapter_state)

    def restore_snapshot(self, env_name: str, state: SavedState) -> None:
        if not isinstance(state, SavedState):
            raise InputError(f"state must come from save_state(), but has type {type(state)}")
        if state.env_description != (expected := self._describe_env(env_name)):
            raise InputError(
                f"state was saved from {state.env_description}, but this is {expected}"
            )
        self.games[:], self.env_slots[:] = state.games, state.env_slots
        self.is_started = True

    def query_action(self, game_index: int, player: int, sources: PolicySources) -> int:
        """Return the action of the policies in `sources` for a player with a pending decision."""
        if sources not in self._profile_cache:
            overrides = {"task": self.task.model_dump()}
            resolved = resolve_evaluation(None, sources, overrides, self._trusted_files)
            self._profile_cache[sources] = resolved.profile
        profile = self._profile_cache[sources]
        game, env_slot = self.games[game_index], self.env_slots[game_index]
        with translate_user_errors(*profile.user_functions):
            return query_policy(game, env_slot, player, profile.compiled, self.workspaces[0])

    def render_frame(self, game_index: int, render_mode: str | None) -> NDArray[np.uint8]:
        from keepaway.replays.raster import Frame, render_frame

        if render_mode != "rgb_array":
            raise InputError(f"{render_mode=} must be 'rgb_array' to call render()")
        self.require_started()
        return np.array(render_frame(Frame.from_game(self.games[game_index])))

    def _describe_env(self, env_name: str) -> str:
        limit = f"a limit of {self.env_slots[0].max_episode_steps} cycles"
        return f"{len(self.games)} × {env_name} with {self.task!r} and {limit}"


def is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, (int, np.integer))  # A union would be built at each call.
