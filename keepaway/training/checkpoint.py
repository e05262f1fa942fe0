"""The trainer's state, and its keys in checkpoint format 1. No key may change.

    at.COUNTER      `TrainerCounters`, by `_COUNTER_KEYS`
    best.SLOT       the weights of the best validated policy
    weights.SLOT    the current weights
    phaseN.KEY      the `state_dict` of phase N, with that of its learner or optimizer
    leader.*        `weights.*`, `phaseN.*` and `start` (the index) of the best finished restart

Each `state_dict` spells its keys as string literals.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from keepaway.agents.learners.interface import StateDict
from keepaway.envs.jit.records import Float32Array

BETWEEN_PHASES = -1
_COUNTER_KEYS = {  # by field
    "step_budget": "at.budget",
    "spent_steps": "at.spent",
    "phase_index": "at.turn",
    "remaining_phase_steps": "at.allowance",
    "best_fitness": "at.best_fitness",
    "restart_index": "at.start",
    "finished_restart_count": "at.starts_made",
    "best_restart_fitness": "at.leader_fitness",
}

type SlotWeights = dict[str, Float32Array]


@dataclass
class TrainerCounters:
    step_budget: int  # at the last step; it differs from the problem's when a run is extended
    spent_steps: int = 0
    phase_index: int = 0  # the number of finished phases, in all restarts
    remaining_phase_steps: int = BETWEEN_PHASES
    best_fitness: float = -math.inf
    restart_index: int = 0  # of the restart in progress, or of the selected one
    finished_restart_count: int = 0  # stops growing when a restart is selected
    best_restart_fitness: float = -math.inf


class RestartState(NamedTuple):
    """What one restart has learned."""

    restart_index: int
    weights: SlotWeights
    phase_states: list[StateDict]  # empty for a new restart


class TrainerState(NamedTuple):
    counters: TrainerCounters
    best_weights: SlotWeights
    current_restart: RestartState
    best_restart: RestartState | None  # only until a restart is selected

    def to_arrays(self) -> StateDict:
        arrays = {key: getattr(self.counters, field) for field, key in _COUNTER_KEYS.items()}
        arrays |= _add_prefix("best.", self.best_weights)
        if self.best_restart is not None:
            arrays |= _add_prefix("leader.", _encode_restart(self.best_restart))
            arrays["leader.start"] = self.best_restart.restart_index
        return arrays | _encode_restart(self.current_restart)

    @classmethod
    def from_arrays(cls, arrays: StateDict, phase_count: int) -> Self:
        def decode_restart(prefix: str, restart_index: int) -> RestartState:
            group = _get_group(prefix, arrays)
            phase_states = [_get_group(f"phase{index}.", group) for index in range(phase_count)]
            return RestartState(restart_index, _get_group("weights.", group), phase_states)

        values = {field: arrays[key].item() for field, key in _COUNTER_KEYS.items()}
        counters = TrainerCounters(**values)
        best_index = arrays.get("leader.start")
        return cls(
            counters,
            best_weights=_get_group("best.", arrays),
            current_restart=decode_restart("", counters.restart_index),
            best_restart=None if best_index is None else decode_restart("leader.", int(best_index)),
        )


def _encode_restart(restart: RestartState) -> StateDict:
    arrays = _add_prefix("weights.", restart.weights)
    for index, phase_state in enumerate(restart.phase_states):
        arrays |= _add_prefix(f"phase{index}.", phase_state)
    return arrays


def _add_prefix(prefix: str, arrays: Mapping[str, object]) -> StateDict:
    return {prefix + key: value for key, value in arrays.items()}


def _get_group(prefix: str, arrays: StateDict) -> StateDict:
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
