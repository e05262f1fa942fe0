"""Comparison of the optimized prediction kernels with the reference implementation."""

import numpy as np
import pytest
import reference_prediction as reference
from helpers import make_random_game
from reference_prediction import ReferencePlayer

from keepaway.envs.soccer.players import interception_order, prediction
from keepaway.envs.soccer.players.intercept import intercept_ball
from keepaway.envs.soccer.state import TRUE_BELIEF


@pytest.fixture(scope="module")
def games():
    rng = np.random.default_rng(0)
    sizes = [(3, 2, 10.0), (3, 2, 20.0), (5, 4, 40.0)]
    return [make_random_game(rng, *size) for size in sizes for _ in range(250)]


def test_miss_and_arrival_match_reference(games):
    for index, game in enumerate(games):
        belief = game.beliefs[TRUE_BELIEF]
        cycles = index % 31
        estimate, point = belief.players[0], complex(belief.ball.position)
        player = ReferencePlayer.from_estimate(estimate)
        state = prediction.compute_relative_state(estimate, point)
        actual = prediction.predict_squared_error(state, estimate.effort, cycles)
        expected = reference.compute_miss_distance(player, point, cycles) ** 2
        assert actual == pytest.approx(expected, abs=1e-9)
        expected_arrival = reference.predict_arrival(player, point)
        assert prediction.predict_arrival_cycles(estimate, point) == expected_arrival


def test_intercept_ball_targets_first_feasible_cycle(games):
    for game in games:
        belief, target = game.beliefs[TRUE_BELIEF], game.control_states[0].intercept_target.copy()
        intercept_ball(belief, 0, target, 0)
        player = ReferencePlayer.from_estimate(belief.players[0])
        cycle = reference.find_first_feasible_cycle(player, belief.ball)
        assert target.point == pytest.approx(reference.predict_ball(belief.ball, cycle))


def test_fastest_keeper_and_pass_origin_match_reference(games):
    for game in games:
        belief = game.beliefs[TRUE_BELIEF]
        players = list(map(ReferencePlayer.from_estimate, belief.players[: belief.player_count]))
        keepers, takers = players[: belief.keeper_count], players[belief.keeper_count :]
        expected_keeper = reference.find_fastest_keeper(keepers, takers, belief.ball)
        assert interception_order.get_fastest_keeper(belief) == expected_keeper
        expected_origin = reference.predict_pass_origin(keepers[expected_keeper], belief.ball)
        assert interception_order.get_pass_origin(belief) == pytest.approx(expected_origin)


def test_intercept_ball_prefers_previous_target(games):
    rng = np.random.default_rng(1)
    changed_count = 0
    for game in games:
        belief, target = game.beliefs[TRUE_BELIEF], game.control_states[0].intercept_target.copy()
        player = ReferencePlayer.from_estimate(belief.players[0])
        first_cycle = reference.find_first_feasible_cycle(player, belief.ball)
        noise = complex(*rng.normal(0, 0.5, 2))
        previous_point = reference.predict_ball(belief.ball, first_cycle + 1) + noise
        target.point, target.cycle = previous_point, 0
        intercept_ball(belief, 0, target, 1)
        cycle = reference.find_intercept_cycle(player, belief.ball, previous_point)
        assert target.point == pytest.approx(reference.predict_ball(belief.ball, cycle))
        changed_count += cycle != first_cycle
    assert changed_count > 30
