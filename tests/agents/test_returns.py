"""TD targets, against hand-computed values."""

import numpy as np
import pytest

from keepaway.agents.learners import returns

ACTION_VALUES = np.array([2.0, 8.0, -1.0])
GREEDY_ACTION = 1


def test_sarsa_bootstrap_is_value_of_selected_action():
    actual = [returns.compute_sarsa_bootstrap(ACTION_VALUES, action) for action in range(3)]
    assert actual == [2, 8, -1]


def test_q_learning_bootstrap_is_maximum_value():
    assert returns.compute_q_learning_bootstrap(ACTION_VALUES, GREEDY_ACTION) == 8


@pytest.mark.parametrize(
    ("epsilon", "expected"), [(0.0, 8), (0.3, 0.1 * 2 + 0.8 * 8 - 0.1 * 1), (1.0, 3)]
)
def test_expected_sarsa_bootstrap_averages_over_epsilon_greedy_policy(epsilon, expected):
    actual = returns.compute_expected_sarsa_bootstrap(ACTION_VALUES, GREEDY_ACTION, epsilon)
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(("discount", "expected"), [(1.0, 6), (0.5, 2), (0.0, -2)])
def test_td_error_discounts_only_the_bootstrap_value(discount, expected):
    actual = returns.compute_td_error(value=5.0, reward=3.0, discount=discount, bootstrap_value=8.0)
    assert actual == expected
