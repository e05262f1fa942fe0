"""The grid world and the mazes, against their definitions."""

import itertools
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import keepaway
from keepaway.envs.tabular.grid import (
    GridConfig,
    build_grid_pomdp,
    build_tile_coverage,
    compute_exact_return,
    compute_optimal_return,
)
from keepaway.envs.tabular.mazes import build_heaven_hell, build_load_unload


@given(st.integers(3, 20), st.floats(0.001, 1), st.integers(0, 99))
def test_tiles_are_rectangles_that_cover_every_cell(size, expressiveness, instance):
    coverage = build_tile_coverage(GridConfig(size=size, expressiveness=expressiveness), instance)
    side = size - 1
    assert coverage.shape == (side**2, max(1, round(expressiveness * side**2)))
    assert coverage.any(axis=1).all()
    for tile in coverage.T.reshape(-1, side, side):
        assert tile.sum() == tile.any(axis=0).sum() * tile.any(axis=1).sum() > 0


def test_tile_coverage_is_identity_at_full_expressiveness():
    assert (build_tile_coverage(GridConfig(size=7), 3) == np.eye(36)).all()


def test_optimal_return_matches_hand_computed_value():
    pomdp = build_grid_pomdp(GridConfig(size=3, action_noise=0.25), 0)
    pomdp.rewards[:] = [[0.1, 0.2], [0.3, 0.0], [0.5, 0.9], [0.6, 0.4]]
    northeast = 0.6
    northwest = 0.9 + 0.75 * northeast
    southeast = 0.3 + 0.75 * northeast
    southwest = 0.1 + 0.75 * northwest + 0.25 * southeast
    expected = (northeast + northwest + southeast + southwest) / 4
    assert compute_optimal_return(pomdp) == pytest.approx(expected)
    policies = np.array(list(itertools.product([0.0, 1], repeat=4)))
    best_return = max(compute_exact_return(pomdp, policy) for policy in policies)
    assert best_return == pytest.approx(expected)


def test_grid_env_mean_return_matches_exact_score():
    env = gymnasium.make("keepaway/GridWorld-v0", size=5, state_noise=1, instance=4).unwrapped
    with warnings.catch_warnings(action="error"):
        check_env(env)
    policy = np.arange(16) % 3 == 0
    returns = np.zeros(20_000)
    for episode_index in range(len(returns)):
        cell, _ = env.reset(seed=0 if episode_index == 0 else None)
        terminated = False
        while not terminated:
            cell, reward, terminated, _, _ = env.step(int(policy[cell]))
            returns[episode_index] += reward
    return_range = env.optimal_return - env.random_return
    expected = env.random_return + return_range * env.exact_score(policy)
    assert returns.mean() == pytest.approx(expected, abs=3 * returns.std() / len(returns) ** 0.5)
    assert env.exact_score(np.full(16, 0.5)) == 0
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_grid_env_rejects_unknown_argument():
    with pytest.raises(keepaway.InputError, match=r"did you mean task\.size"):
        gymnasium.make("keepaway/GridWorld-v0", sise=5)


def run_actions(pomdp, state, actions):
    """Return the rewards and observations along the first successor of each action."""
    rewards, observations = [], []
    for action in actions:
        rewards.append(pomdp.rewards[state, action])
        state = pomdp.successors[state, action, 0]
        observations.append(pomdp.observation_table[state, 0])
    return rewards, observations


def test_load_unload_rewards_each_end_and_aliases_middle_cells():
    rewards, observations = run_actions(build_load_unload(), 0, [1, 1, 1, 1, 1, 0, 0, 0, 0, 0])
    assert rewards == [0, 0, 0, 1, 0, 0, 0, 0, 1, 0]
    assert observations == [1, 1, 1, 2, 2, 1, 1, 1, 0, 0]


def test_heaven_hell_rewards_after_eleven_steps_and_reveals_goal_only_at_signpost():
    pomdp = build_heaven_hell()
    north, east, south, west = range(4)
    actions = [south, east, east, west, west, north, north, north, west, west, north]
    heaven_rewards, heaven_observations = run_actions(pomdp, 0, actions)
    hell_rewards, hell_observations = run_actions(pomdp, 1, actions)
    assert (heaven_rewards, hell_rewards) == ([0] * 10 + [1], [0] * 10 + [-1])
    assert np.flatnonzero(np.not_equal(heaven_observations, hell_observations)).tolist() == [2]
    assert pomdp.observation_count == 11
