"""Specifications of how one slot of a policy is learned. Durations are in environment steps."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import ClassVar

import numpy as np

from keepaway.agents.learners.interface import LEARNERS, Learner, LinearDomain
from keepaway.agents.learners.segment import SegmentStatistics, TrainingSegment
from keepaway.envs.jit.records import Float32Array
from keepaway.errors import InputError
from keepaway.rollout import BoundPolicy
from keepaway.settings.common import AUTO, NEVER, SEARCH, LearnerSettings
from keepaway.workers import WarmUp

MIN_SEGMENTS_PER_BUDGET = 100  # so that an automatic transfer has enough points to find a plateau
MAX_TRANSFER_FRACTION = 0.75  # of the budget, which also covers validation

# Returns the fitness during exploration, from each shard's statistics and their total step count.
type FitnessFunction = Callable[[list[SegmentStatistics], int], float]


@dataclass(frozen=True)
class LearnerSpec:
    has_search: ClassVar[bool] = False
    has_transfer: ClassVar[bool] = False

    slot: str  # also names the learning curve
    initial_weights: Float32Array


@dataclass(frozen=True, kw_only=True)
class OnlineLearnerSpec(LearnerSpec):
    create_learner: Callable[[], Learner]  # called for each restart
    compute_fitness: FitnessFunction
    phase_steps: int  # for all shards together
    segment_steps: int  # the maximum for one shard between updates
    shard_count: int


@dataclass(frozen=True)
class SearchSpec(LearnerSpec):
    has_search = True

    parameter_scale: Float32Array  # for each weight


@dataclass(frozen=True)
class TransferSpec(SearchSpec):
    """Online learning, and then a search that starts from the learned weights."""

    has_transfer = True

    online: OnlineLearnerSpec
    transfer_steps: int | None  # None transfers at a plateau


def create_linear_spec(
    settings: LearnerSettings,
    domain: LinearDomain,
    search: SearchSpec,
    *,
    compute_fitness: FitnessFunction,
    step_budget: int,
    phase_steps: int,
    segment_steps: int,
) -> LearnerSpec:
    """Return what `settings.method` and `settings.transfer` select for the slot of `search`."""
    if settings.method == SEARCH:
        return search
    online = OnlineLearnerSpec(
        search.slot,
        search.initial_weights,
        create_learner=functools.partial(resolve_name(LEARNERS[settings.method]), settings, domain),
        compute_fitness=compute_fitness,
        phase_steps=phase_steps,
        segment_steps=segment_steps,
        shard_count=settings.shards,
    )
    if settings.transfer == NEVER:
        return online
    if settings.transfer == AUTO:
        transfer_steps = None
        max_segment_steps = max(step_budget // (MIN_SEGMENTS_PER_BUDGET * settings.shards), 1)
        online = replace(online, segment_steps=min(segment_steps, max_segment_steps))
    else:
        transfer_steps = round(float(settings.transfer) * domain.steps_per_unit)
        if transfer_steps > MAX_TRANSFER_FRACTION * step_budget:
            raise InputError(
                f"transfer={settings.transfer:g} leaves too little for the search: with a budget of"
                f" {step_budget / domain.steps_per_unit:g}, the limit is"
                f" {MAX_TRANSFER_FRACTION * step_budget / domain.steps_per_unit:g}"
            )
    return TransferSpec(**vars(search), online=online, transfer_steps=transfer_steps)


def create_linear_warm_up(
    settings: LearnerSettings, domain: LinearDomain, policy: BoundPolicy
) -> WarmUp:
    """Return a function that compiles the kernels of `policy`, and those of any online learner."""
    if settings.method == SEARCH:
        return policy.warm_up
    learner = resolve_name(LEARNERS[settings.method])(settings, domain)
    return functools.partial(_warm_up_learner, learner, policy, math.prod(domain.weight_shape))


def _warm_up_learner(learner: Learner, policy: BoundPolicy, weight_count: int) -> None:
    policy.warm_up()
    empty_segment = TrainingSegment(rng_key=0, max_episode_steps=1, step_count=0)
    learner.collect_segment(policy.policy, np.zeros(weight_count, np.float32), empty_segment)
