"""The `Learner` classes of the temporal-difference and policy-gradient methods in `online.py`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from keepaway.agents.learners.interface import Learner, LinearDomain, SegmentResult, StateDict
from keepaway.agents.learners.online import METHODS, TRACE_KINDS, TdHyperparameters
from keepaway.agents.learners.segment import TrainingSegment
from keepaway.envs.jit.records import Float32Array

_STEP_SIZE_KEYS = "step_size", "step_halving"


class TdLearner(Learner):
    """Each shard runs the fused loop. The weights, and those of any critic, are then averaged."""

    used_keys: ClassVar[tuple[str, ...]] = *_STEP_SIZE_KEYS, "trace_decay", "traces", "epsilon"

    def __init__(self, settings: Any, domain: LinearDomain) -> None:
        self._domain = domain
        self._hyperparameters = TdHyperparameters(
            step_size=settings.step_size,
            epsilon=settings.epsilon,
            trace_decay=settings.trace_decay,
            method=METHODS.index(settings.method),
            trace_kind=TRACE_KINDS.index(settings.traces),
            actor_step_size=settings.actor_step_size,
            half_life_steps=float(settings.step_halving * domain.steps_per_unit),
        )
        table_count, _, tile_count = domain.weight_shape
        critic_size = table_count * tile_count if self._hyperparameters.has_critic else 0
        self._critic_weights = np.zeros(critic_size, np.float32)

    def collect_segment(
        self, fixed_policy: Any, weights: Float32Array, segment: TrainingSegment
    ) -> SegmentResult:
        vector = np.concatenate([weights, self._critic_weights])
        return self._domain.train_td_segment(fixed_policy, vector, segment, self._hyperparameters)

    def update(self, weights: Float32Array, mean_output: Float32Array) -> Float32Array:
        weights, self._critic_weights = np.split(mean_output, [len(weights)])
        return weights

    def state_dict(self) -> StateDict:
        return {"memory": self._critic_weights}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._critic_weights = state["memory"]


class ActorCriticLearner(TdLearner):
    used_keys = *_STEP_SIZE_KEYS, "actor_step_size", "trace_decay"


class ReinforceLearner(TdLearner):
    used_keys = *_STEP_SIZE_KEYS, "actor_step_size"
