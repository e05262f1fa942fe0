"""`keepaway/Keepaway-v0`: one step per cycle, and one agent per externally controlled player."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import InvalidAction, ResetNeeded
from pettingzoo import ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec_wrapper

from keepaway.adapters.actions import DECISION_NAMES, ActionLayout, MaskedDiscrete
from keepaway.adapters.game_batch import METADATA, GameBatch, PickleMixin, SavedState, is_integer
from keepaway.agents.rollouts.batch import ObservationBuffer, Request, step_multiagent_game
from keepaway.envs.interface import OUTCOME_NAMES, Outcome
from keepaway.envs.jit.decorators import bind_kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.observations import (
    compute_observation_bounds,
    compute_state_bounds,
    write_state,
)
from keepaway.envs.soccer.players.roles import Decision
from keepaway.errors import InputError
from keepaway.policy_resolution import PolicySource
from keepaway.storage.function_cache import TrustedFiles

AGENTS = "agents"  # The policy name that delegates a slot's decisions to the caller.
SLOT_DECISIONS = Decision.PASS, Decision.GET_OPEN, Decision.TAKER
Observations = dict[str, Float32Array]
Infos = dict[str, dict[str, Any]]


class KeepawayEnv(PickleMixin, ParallelEnv):  # type: ignore[misc]
    """The arguments, observations, actions and `info` are defined in `docs/environments.md`."""

    metadata = METADATA | {"name": "keepaway_v0"}

    def __init__(
        self,
        *,
        pass_policy: PolicySource = AGENTS,
        get_open: PolicySource = AGENTS,
        taker_policy: PolicySource = "hand",
        code: TrustedFiles = (),
        render_mode: str | None = None,
        max_cycles: int | None = None,
        **task_options: Any,
    ) -> None:
        policies = {"pass_policy": pass_policy, "get_open": get_open, "taker_policy": taker_policy}
        if AGENTS not in policies.values():
            raise InputError(f'one of pass_policy, get_open and taker_policy must be "{AGENTS}"')
        if max_cycles is not None:  # The name that `pettingzoo.make` uses for the episode limit.
            task_options["cap_s"] = max_cycles / METADATA["render_fps"]
        self._arguments = {**policies, "code": code, "render_mode": render_mode, **task_options}
        self.render_mode = render_mode
        sources: Any = tuple(None if source == AGENTS else source for source in policies.values())
        self._batch = batch = GameBatch(1, sources, code, task_options)
        self._game = batch.games[0]
        task = batch.task
        with_takers = taker_policy == AGENTS
        decision_sources = zip(SLOT_DECISIONS, policies.values(), strict=True)
        external = [decision for decision, source in decision_sources if source == AGENTS]
        external_mask = sum(1 << decision for decision in external)
        self._name = f"Keepaway-v0 deciding {', '.join(DECISION_NAMES[kind] for kind in external)}"

        self._players: dict[str, int] = {}  # Player indices, by agent name.
        if AGENTS in (pass_policy, get_open):
            self._players |= {f"keeper_{i}": i for i in range(task.keepers)}
        if with_takers:
            self._players |= {f"taker_{i}": task.keepers + i for i in range(task.takers)}
        self.possible_agents = list(self._players)
        self.agents: list[str] = []
        self._rewards = {agent: 1.0 if "keeper" in agent else -1.0 for agent in self._players}

        row_count = max(self._players.values()) + 1
        low, high = compute_observation_bounds(task)
        self._actions = np.zeros(row_count, np.int64)
        self._decisions = np.zeros(row_count, np.int64)
        self._buffer = ObservationBuffer(np.zeros((row_count, len(low)), np.float32), low, high)
        self._layout = ActionLayout(task.keepers, with_takers)
        self.observation_spaces = {agent: spaces.Box(low, high) for agent in self._players}
        self.action_spaces = {
            agent: MaskedDiscrete(self._layout, self._decisions, player)
            for agent, player in self._players.items()
        }
        self.state_space = spaces.Box(*compute_state_bounds(task))
        step_kernel = bind_kernel(
            step_multiagent_game,
            *(batch.games, batch.env_slots, batch.profile.compiled, batch.workspaces),
            *(external_mask, self._actions, self._decisions, self._buffer),
        )
        self._step_kernel = batch.wrap_kernel(step_kernel)

    def observation_space(self, agent: str) -> spaces.Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> MaskedDiscrete:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        self._batch.schedule_reset([seed], options)
        return self._collect_observations(self._step_kernel())

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Simulate one cycle. `actions` may omit an agent that has no pending decision."""
        if not self.agents:
            raise ResetNeeded("no episode is in progress; call reset()")
        if not hasattr(actions, "keys"):
            raise InvalidAction(f"{actions=} must be a dictionary from agents to actions")
        if not actions.keys() <= self._players.keys():
            self._require_agents(*actions)
        for agent, player in self._players.items():
            self._actions[player] = self.decode_action(agent, actions.get(agent))
        outcome = self._step_kernel()
        observations, infos = self._collect_observations(outcome)
        truncated = outcome == Outcome.TRUNCATED
        terminations = dict.fromkeys(self._players, not self.agents and not truncated)
        truncations = dict.fromkeys(self._players, truncated)
        return observations, self._rewards.copy(), terminations, truncations, infos

    def decode_action(self, agent: str, action: Any) -> int:
        """Validate a flat `action`, and return its index within the agent's pending decision."""
        decision = self._pending_decisions[self._players[agent]]
        legal_actions = self._layout.ranges[decision]
        if is_integer(action) or self.action_spaces[agent].contains(action):
            if (flat_action := int(action)) in legal_actions:
                return flat_action - legal_actions.start
        elif action is None and decision == Decision.NONE:
            return 0
        first, last = legal_actions[0], legal_actions[-1]
        description = f"{first} to {last}" if last > first else f"only {first}"
        raise InvalidAction(
            f"{action=} is illegal for {agent}: its decision is {DECISION_NAMES[decision]!r}, so"
            f' info["action_mask"] allows {description}'
        )

    def state(self) -> Float32Array:
        self._batch.require_started()
        values = np.zeros_like(self.state_space.low)
        write_state(self._game, values)
        return values.clip(self.state_space.low, self.state_space.high)

    def render(self) -> Any:
        return self._batch.render_frame(0, self.render_mode)

    def save_state(self) -> SavedState:
        return self._batch.save_snapshot(self._name)

    def restore_state(self, state: SavedState) -> tuple[Observations, Infos]:
        """Restore a snapshot, and return its observations and infos, as `reset` does."""
        self._batch.restore_snapshot(self._name, state)
        self._batch.env_slots["request"] = Request.SKIP
        return self._collect_observations(self._step_kernel())

    def advice(
        self,
        agent: str,
        pass_policy: PolicySource = "hand",
        get_open: PolicySource = "hand",
        taker_policy: PolicySource = "hand",
    ) -> int:
        """Return the action that the given policies select for `agent` in the current state."""
        self._batch.require_started()
        self._require_agents(agent)
        player = self._players[agent]
        sources = pass_policy, get_open, taker_policy
        decision = self._pending_decisions[player]
        action = 0 if decision == Decision.NONE else self._batch.query_action(0, player, sources)
        return self._layout.ranges[decision][action]

    def _require_agents(self, *agents: str) -> None:
        for agent in set(agents) - self._players.keys():
            raise InvalidAction(f"{agent=} must be one of {', '.join(self._players)}")

    def _collect_observations(self, outcome: int) -> tuple[Observations, Infos]:
        rows = self._buffer.rows.copy()
        masks = self._layout.masks
        self._pending_decisions: list[int] = self._decisions.tolist()
        is_playing = outcome == Outcome.PLAYING
        observations, infos = {}, {}
        for agent, player in self._players.items():
            decision = self._pending_decisions[player]
            observations[agent] = rows[player]
            action_mask = masks[decision].copy()
            infos[agent] = {"action_mask": action_mask, "decision": DECISION_NAMES[decision]}
            if not is_playing:
                infos[agent]["outcome"] = OUTCOME_NAMES[outcome]
        self.agents = self.possible_agents.copy() if is_playing else []
        return observations, infos


class KeepawayAECEnv(parallel_to_aec_wrapper):  # type: ignore[misc]
    """The AEC form: the agents act in sequence, and then the cycle is simulated."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(KeepawayEnv(**arguments))
        self.agents: list[str] = []

    def step(self, action: Any) -> None:
        if not self.agents:
            raise ResetNeeded("no episode is in progress; call reset()")
        if self.env.agents:  # Reject an illegal action now, not after the last agent has acted.
            self.env.decode_action(self.agent_selection, action)
        elif action is not None:
            raise InvalidAction(f"{action=} must be None after the episode has ended")
        super().step(action)

    def save_state(self) -> SavedState:
        attributes = {name: value for name, value in vars(self).items() if name != "env"}
        state: SavedState = self.env.save_state()
        description = f"AEC {state.env_description}"
        return state._replace(env_description=description, adapter_state=copy.deepcopy(attributes))

    def restore_state(self, state: SavedState) -> None:
        description = getattr(state, "env_description", "")
        if not description.startswith("AEC "):
            raise InputError("state must come from the save_state() of an AEC environment")
        self.env.restore_state(state._replace(env_description=description.removeprefix("AEC ")))
        self.__dict__.update(copy.deepcopy(state.adapter_state))

    def advice(self, agent: str, **policies: PolicySource) -> int:
        return int(self.env.advice(agent, **policies))
