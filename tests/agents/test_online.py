"""The online learners, in an environment small enough to solve by hand."""

from typing import NamedTuple

import numpy as np
import pytest

from keepaway.agents.learners.online import (
    METHODS,
    TRACE_KINDS,
    TdHyperparameters,
    TdMethod,
    TraceKind,
    run_learning_loop,
    train_segment,
)
from keepaway.agents.learners.plateau import has_plateaued
from keepaway.agents.learners.segment import SegmentStatistics, TrainingSegment
from keepaway.agents.policies.tiles import TileEncoder
from keepaway.envs.interface import TimeStep

SINGLE_ACTION_REWARDS = [[1], [2], [4]]
TWO_ACTION_REWARDS = [[0, 1], [2, 0], [0, 4]]


class Corridor(NamedTuple):
    """States 0, 1 and 2, in which agents 0, 1 and 0 act. Each transition lasts 2 steps."""

    rewards: np.ndarray  # [state, action]
    counters: np.ndarray  # The state, and the remaining steps.
    last_actions: np.ndarray  # [state]

    def reset(self, rng_key, episode_index, max_episode_steps, features):
        self.counters[0] = 0
        self.counters[1] = max_episode_steps
        features[0] = 0.0
        return TimeStep(0, 0.0, 0, False, False)

    def step(self, action, features):
        reward = self.rewards[self.counters[0], action]
        self.last_actions[self.counters[0]] = action
        self.counters[0] += 1
        self.counters[1] -= 2
        features[0] = self.counters[0]
        terminated = self.counters[0] == 3
        truncated = not terminated and self.counters[1] <= 0
        return TimeStep(self.counters[0] % 2, reward, 2, terminated, truncated)


class CorridorResult(NamedTuple):
    values: np.ndarray  # [table, action or critic, state]
    statistics: SegmentStatistics
    last_actions: np.ndarray  # [state]


def train_on_corridor(
    rewards,
    hyperparameters,
    step_count,
    table_count=1,
    max_episode_steps=100,
    initial_values=0.0,
    state_spacing=32,
    rng_key=1,
):
    """Train for one segment. A state has 32 tiles, which overlap if `state_spacing` is smaller."""
    corridor = Corridor(np.array(rewards, float), np.zeros(2, np.int64), np.zeros(3, np.int64))
    encoder = TileEncoder(np.array([state_spacing], np.float32), 128)
    action_count = len(rewards[0])
    weights = np.zeros((table_count, action_count + hyperparameters.has_critic, 128), np.float32)
    weights[:] = np.reshape(initial_values, (-1, 1)) / 32
    shape = table_count, action_count, 128
    segment = TrainingSegment(rng_key, max_episode_steps, step_count)
    trained, statistics = train_segment(
        run_learning_loop, corridor, encoder, shape, weights.ravel(), hyperparameters, segment
    )
    trained = trained.reshape(weights.shape)
    windows = [trained[..., state * state_spacing :][..., :32] for state in range(3)]
    return CorridorResult(np.stack(windows, axis=2).sum(axis=-1), statistics, corridor.last_actions)


def test_setting_names_index_the_enumerations():
    assert METHODS == ("sarsa", "q-learning", "expected-sarsa", "actor-critic", "reinforce")
    assert TRACE_KINDS == ("replacing", "accumulating", "true-online")
    assert [*TdMethod, *TraceKind] == [*range(len(METHODS)), *range(len(TRACE_KINDS))]


def test_sarsa_one_step_updates():
    hyperparameters = TdHyperparameters(step_size=0.5, epsilon=0.0, trace_decay=0.0)
    values, statistics, _ = train_on_corridor(SINGLE_ACTION_REWARDS, hyperparameters, step_count=12)
    # The first episode gives 0.5, 1, 2. In the second, the targets are 1 + 1, 2 + 2 and 4.
    assert values[0, 0] == pytest.approx([1.25, 2.5, 3])
    assert statistics == (14, 2, 2)


def test_sarsa_traces_propagate_errors_backward():
    hyperparameters = TdHyperparameters(step_size=0.5, epsilon=0.0, trace_decay=0.5)
    values = train_on_corridor(SINGLE_ACTION_REWARDS, hyperparameters, step_count=6).values
    assert values[0, 0] == pytest.approx([0.5 * (1 + 2 / 2 + 4 / 4), 0.5 * (2 + 4 / 2), 0.5 * 4])


def test_sarsa_clears_traces_at_episode_end():
    # With step_size < 1 the second episode has TD errors, which a stale trace would propagate.
    hyperparameters = TdHyperparameters(step_size=0.5, epsilon=0.0, trace_decay=1.0)
    values = train_on_corridor(SINGLE_ACTION_REWARDS, hyperparameters, step_count=12).values
    assert values[0, 0] == pytest.approx(0.75 * np.array([7, 6, 4]))  # 1 − 0.5² of each return


def test_sarsa_discounts_per_environment_step():
    hyperparameters = TdHyperparameters(step_size=1.0, epsilon=0.0, trace_decay=0.0, discount=0.5)
    values = train_on_corridor(SINGLE_ACTION_REWARDS, hyperparameters, step_count=18).values
    assert values[0, 0] == pytest.approx([1 + (2 + 4 / 4) / 4, 2 + 4 / 4, 4])


def test_sarsa_bootstraps_at_truncation():
    hyperparameters = TdHyperparameters(step_size=1.0, epsilon=0.0, trace_decay=0.0)
    values, statistics, _ = train_on_corridor(
        SINGLE_ACTION_REWARDS, hyperparameters, step_count=4, max_episode_steps=4, initial_values=10
    )
    assert values[0, 0] == pytest.approx([11, 12, 10])
    assert statistics.terminated_count == 0


def test_per_agent_table_accumulates_rewards_between_its_decisions():
    hyperparameters = TdHyperparameters(step_size=0.5, epsilon=0.0, trace_decay=0.0)
    result = train_on_corridor(SINGLE_ACTION_REWARDS, hyperparameters, step_count=6, table_count=2)
    expected = np.array([[0.5 * (1 + 2), 0, 2], [0, 0.5 * (2 + 4), 0]])
    assert result.values[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("method", "greedy_probability"),
    [(TdMethod.SARSA, 0.9), (TdMethod.EXPECTED_SARSA, 0.9), (TdMethod.Q_LEARNING, 1)],
)
@pytest.mark.parametrize("trace_kind", TraceKind)
def test_values_converge_to_those_of_the_target_policy(method, greedy_probability, trace_kind):
    """With ε = 0.2 and two actions, the behavior policy is greedy with probability 0.9."""
    hyperparameters = TdHyperparameters(0.005, 0.2, 0.5, method=method, trace_kind=trace_kind)
    values = train_on_corridor(TWO_ACTION_REWARDS, hyperparameters, step_count=300_000).values
    last_value = greedy_probability * 4
    middle_value = greedy_probability * 2 + last_value
    expected = np.array([[middle_value, 2 + last_value, 0], [1 + middle_value, last_value, 4]])
    assert values[0] == pytest.approx(expected, abs=0.2)


def train_with_random_actions(method, trace_decay, rng_key):
    """Return the first action's value after one episode, and the episode's actions.

    Every reward is 1, and the two actions of each state have initial values 2 and 6.
    """
    hyperparameters = TdHyperparameters(1.0, epsilon=1.0, trace_decay=trace_decay, method=method)
    values, _, actions = train_on_corridor(
        [[1, 1]] * 3, hyperparameters, step_count=6, initial_values=[2, 6], rng_key=rng_key
    )
    return values[0, actions[0], 0], actions


@pytest.mark.parametrize("rng_key", range(6))
def test_learning_loop_uses_the_target_of_each_method(rng_key):
    value, actions = train_with_random_actions(TdMethod.SARSA, 0.0, rng_key)
    assert value == pytest.approx(1 + [2, 6][actions[1]])
    for method, expected in (TdMethod.Q_LEARNING, 1 + 6), (TdMethod.EXPECTED_SARSA, 1 + 4):
        assert train_with_random_actions(method, 0.0, rng_key)[0] == pytest.approx(expected)


@pytest.mark.parametrize("rng_key", range(6))
def test_q_learning_cuts_traces_at_non_greedy_action(rng_key):
    value, actions = train_with_random_actions(TdMethod.Q_LEARNING, 1.0, rng_key)
    expected = 1 + (6 if actions[1] == 0 else 1 + (6 if actions[2] == 0 else 1))
    assert value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("trace_kind", "previous_value", "last_trace"),
    [(TraceKind.REPLACING, 0.75, 1), (TraceKind.ACCUMULATING, 0.25 + 0.75, 1.75)],
)
def test_trace_kinds_differ_when_states_share_tiles(trace_kind, previous_value, last_trace):
    """The TD errors are 1, 2 and 4 − previous_value. The traces are 1, 1, 1 or 1, 1.5, 1.75."""
    hyperparameters = TdHyperparameters(0.25, epsilon=0.0, trace_decay=0.5, trace_kind=trace_kind)
    result = train_on_corridor(SINGLE_ACTION_REWARDS, hyperparameters, 6, state_spacing=0)
    expected = previous_value + 0.25 * last_trace * (4 - previous_value)
    assert result.values[0, 0, 0] == pytest.approx(expected)


def test_true_online_traces_match_online_lambda_return():
    """The reference recomputes every update at each step (van Seijen et al., 2016)."""
    step_size = 0.6 / 32
    decay = 0.7
    discount = 0.9**2
    rewards = [1, 2, 4]
    tiles = np.array([np.roll(np.arange(64) < 32, 10 * state) for state in range(3)] + [[0] * 64])
    history = [np.full(64, 3 / 32)]
    for horizon in 1, 2, 3:
        weights = history[0]
        for state in range(horizon):
            target = history[horizon - 1] @ tiles[horizon]
            for time in range(horizon - 1, state - 1, -1):
                next_value = history[time] @ tiles[time + 1]
                target = rewards[time] + discount * ((1 - decay) * next_value + decay * target)
            weights = weights + step_size * (target - weights @ tiles[state]) * tiles[state]
        history.append(weights)
    hyperparameters = TdHyperparameters(
        0.6, 0.0, decay, discount=0.9, trace_kind=TraceKind.TRUE_ONLINE
    )
    result = train_on_corridor(
        SINGLE_ACTION_REWARDS, hyperparameters, step_count=6, initial_values=3, state_spacing=10
    )
    assert result.values[0, 0] == pytest.approx(tiles[:3] @ history[-1], rel=1e-5)


@pytest.mark.parametrize(
    ("method", "decay"), [(TdMethod.REINFORCE, 1), (TdMethod.ACTOR_CRITIC, 0.5)]
)
def test_policy_gradient_updates_match_hand_computed_values(method, decay):
    """The critic starts at 1 in every state, so the TD errors are 1, 2 and 3."""
    hyperparameters = TdHyperparameters(0.5, 0.0, 0.5, method=method, actor_step_size=0.1)
    values, _, actions = train_on_corridor(
        [[1, 1], [2, 2], [4, 4]], hyperparameters, step_count=6, initial_values=[0, 0, 1]
    )
    advantages = np.array([1 + 2 * decay + 3 * decay**2, 2 + 3 * decay, 3])
    assert values[0, 2] == pytest.approx(1 + 0.5 * advantages)
    assert values[0, actions, range(3)] == pytest.approx(0.1 * (1 - 0.5) * advantages)
    assert values[0, 1 - actions, range(3)] == pytest.approx(0.1 * -0.5 * advantages)


def test_reinforce_follows_exact_gradient():
    """The derivative of the mean return by one preference is p (1 − p) × the Q-value difference."""
    hyperparameters = TdHyperparameters(
        step_size=1e-9,
        epsilon=0.0,
        trace_decay=0.0,
        method=TdMethod.REINFORCE,
        actor_step_size=1e-7,
    )
    values = train_on_corridor(TWO_ACTION_REWARDS, hyperparameters, step_count=6 * 50_000).values
    assert values[0, 1] / 1e-7 / 50_000 == pytest.approx(0.25 * np.array([1, -2, 4]), abs=0.03)


def test_apply_decay_scales_step_sizes_and_epsilon():
    initial = TdHyperparameters(0.6, 0.3, 0.5, actor_step_size=0.9, half_life_steps=100)
    decayed = initial.apply_decay(elapsed_steps=200)
    actual = decayed.step_size, decayed.epsilon, decayed.actor_step_size
    assert actual == pytest.approx((0.2, 0.1, 0.3))


def test_has_plateaued_triggers_soon_after_the_plateau_and_not_before():
    segments = np.arange(1000)
    rng = np.random.default_rng(0)
    for plateau_start in 20, 100:
        fitness = np.minimum(segments / plateau_start, 1) + rng.normal(0, 0.02, len(segments))
        detected_at = next(count for count in segments if has_plateaued(fitness[:count]))
        assert plateau_start < detected_at < 5 * plateau_start
