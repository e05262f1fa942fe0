"""Callbacks that validate the return values of user functions, since kernels check no bounds."""

import math
from collections.abc import Callable
from typing import Any

import numba
from numba import literal_unroll

from keepaway.agents.user_code.declarations import FeatureRanges
from keepaway.agents.user_code.toolkit import UserTransition, make_user_situation
from keepaway.envs.jit.callbacks import Callback
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.decisions import DecisionContext, count_actions
from keepaway.envs.soccer.pass_environment import Transition
from keepaway.errors import OwnCodeError


def make_policy_callback(function: Callable[..., Any], name: str, has_parameters: bool) -> Callback:
    """Wrap a user policy. The callback returns the action, which must be in range."""
    policy = function if has_parameters else numba.njit(lambda situation, _: function(situation))

    def select_action(context: DecisionContext, parameters: Float32Array) -> float:
        situation = make_user_situation(context, context.workspace.spare_features[:])
        action = policy(situation, parameters)
        action_count = count_actions(context.decision, context.belief.keeper_count)
        if not 0 <= action < action_count or action != int(action):
            raise OwnCodeError(name, "returned", action, "but actions are 0 to", action_count - 1)
        return float(action)

    return select_action


def make_reward_callback(function: Callable[..., Any], name: str) -> Callback:
    """Wrap a user reward function. The callback returns the reward, which must be finite."""

    def compute_reward(transition: Transition, _: Float32Array) -> float:
        context, action, next_context, cycles, is_lost = transition
        before = make_user_situation(context, context.workspace.features[:])
        after = make_user_situation(next_context, next_context.workspace.spare_features[:])
        reward = float(function(UserTransition(before, action, after, cycles, is_lost)))
        if not math.isfinite(reward):
            raise OwnCodeError(name, "returned", reward, "but a reward must be finite")
        return reward

    return compute_reward


def make_features_callback(
    function: Callable[..., Any], name: str, ranges: FeatureRanges
) -> Callback:
    """Wrap a user feature function. The callback writes the features to its second argument.

    Each value is clipped to its range, and `low` is subtracted, because tiles start at 0.
    """
    low, high = ranges.low, ranges.high

    def write_features(context: DecisionContext, features: Float32Array) -> float:
        values = function(make_user_situation(context, context.workspace.spare_features[:]))
        if len(values) != len(low):
            raise OwnCodeError(name, "returned", len(values), "features but declares", len(low))
        index = 0
        for value in literal_unroll(values):  # A tuple may mix integers and floats.
            if math.isnan(value):
                raise OwnCodeError(name, "returned NaN for the feature at index", index)
            features[index] = min(max(float(value), low[index]), high[index]) - low[index]
            index += 1  # noqa: SIM113 (Numba cannot enumerate an unrolled loop)
        return 0.0

    return write_features
