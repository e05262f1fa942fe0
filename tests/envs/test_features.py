"""The built-in Pass features and their layout."""

import math
import zlib

import numpy as np
import pytest
from helpers import compute_angle_between, get_positions, make_game_at_positions, make_random_game

from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.features.registry import (
    MAX_FEATURES,
    FeatureSet,
    list_feature_specs,
    write_builtin_features,
)
from keepaway.envs.soccer.state import TRUE_BELIEF

TEAM_SIZES = [(3, 2), (5, 4), (11, 10), (3, 10)]
PASS_SPEED = 1.2 / 0.94**2  # The initial speed of a 3 m pass, which takes two cycles.


def compute_features(game, holder, feature_set):
    """Return the features by name, and check that exactly the declared ones were written."""
    keepers, takers = get_positions(game)
    specs = list_feature_specs(feature_set, TaskConfig(keepers=len(keepers), takers=len(takers)))
    values = np.full(MAX_FEATURES, np.nan, np.float32)
    write_builtin_features(feature_set.value, game.beliefs[TRUE_BELIEF], holder, values)
    assert np.flatnonzero(~np.isnan(values)).tolist() == list(range(len(specs)))
    return {spec.name: value for spec, value in zip(specs, values.tolist(), strict=False)}


def assert_features(features, expected, tolerance):
    assert {name: features[name] for name in expected} == pytest.approx(expected, abs=tolerance)


def test_classic_features_match_worked_example():
    game = make_game_at_positions([3 - 4j, 3 + 4j, -3 + 4j], [3 - 6j, 4j], ball=3 + 4.5j)
    expected = [5, 6, 8, 3, 10, 5, 5, 4, math.sqrt(45), 3, 2, 0, 0]  # In the benchmark's order.
    actual = list(compute_features(game, 1, FeatureSet.CLASSIC).values())
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("team_sizes", TEAM_SIZES)
def test_classic_features_match_definition(team_sizes):
    rng = np.random.default_rng(1)
    for _ in range(50):
        game = make_random_game(rng, *team_sizes)
        teammates, takers = get_positions(game)
        holder = teammates.pop(1)
        expected = {"holder.center_distance": abs(holder)}
        for label, positions in ("teammate", teammates), ("taker", takers):
            positions.sort(key=lambda position, holder=holder: abs(position - holder))
            for rank, position in enumerate(positions, 1):
                expected[f"{label}{rank}.distance"] = abs(position - holder)
                expected[f"{label}{rank}.center_distance"] = abs(position)
        for rank, teammate in enumerate(teammates, 1):
            angle = min(compute_angle_between(holder, teammate, taker) for taker in takers)
            expected[f"teammate{rank}.min_taker_angle"] = math.degrees(angle)
            expected[f"teammate{rank}.clearance"] = min(abs(teammate - taker) for taker in takers)
        assert compute_features(game, 1, FeatureSet.CLASSIC) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("body", "turn_count", "angle"), [(-1j, 0, 0), (0.8 - 0.6j, 1, 53.13), (1j, 2, 180)]
)
def test_rich_features_match_worked_example(body, turn_count, angle):
    game = make_game_at_positions([-0.385, 3, -12j], [3 + 4j, -9 + 9j], ball=0)
    belief = game.beliefs[TRUE_BELIEF]
    belief.players[1].velocity = 0.3j
    belief.players[3].body = body
    features = compute_features(game, 0, FeatureSet.RICH)

    dashed_distance = abs(3 + 4j + body * np.clip((-(3 + 4j) / body).real, 0, 0.6))
    expected = {
        "coasted_taker_distance": 5,
        "dashed_taker_distance": dashed_distance,
        "ball_speed": 0,
        "max_kick": 2.7 - 1.35,
    }
    assert_features(features, expected, 1e-5)

    margin = 4 + abs(3 + 4j - 1.94 * PASS_SPEED) - 1.085 - [1.35, 0.6, 0][turn_count]
    dash_cycles = 3 / (0.8 * 1.38 + 1) - turn_count
    reception_margin = 4 - 1.085 - max(0, dash_cycles * 0.6, dash_cycles - 0.65)
    expected = {
        "teammate1.speed": 0.3,
        "teammate1.kick_ratio": PASS_SPEED / 2.7,
        "teammate1.pass_margin": margin,
        "teammate1.reception_margin": 4 + reception_margin,
        "teammate1.taker_turn": angle,
        "margin1_and_dashed_distance.sum": margin + dashed_distance,
        "margin1_and_dashed_distance.difference": margin - dashed_distance + 8.1,
    }
    assert_features(features, expected, 0.01)


@pytest.mark.parametrize("team_sizes", TEAM_SIZES)
def test_pair_features_combine_their_sources(team_sizes):
    game = make_random_game(np.random.default_rng(2), *team_sizes)
    features = compute_features(game, 1, FeatureSet.RICH)
    for pair, first_name, second_name, shift in [
        ("taker_distances", "taker1.distance", "taker2.distance", 27),
        ("teammate_distances", "teammate1.distance", "teammate2.distance", 27),
        ("clearances", "teammate1.clearance", "teammate2.clearance", 36),
        ("teammate_angles", "teammate1.min_taker_angle", "teammate2.min_taker_angle", 126),
        ("pass_margins", "teammate1.pass_margin", "teammate2.pass_margin", 9),
        ("margin1_and_dashed_distance", "teammate1.pass_margin", "dashed_taker_distance", 8.1),
        ("margin2_and_dashed_distance", "teammate2.pass_margin", "dashed_taker_distance", 8.1),
    ]:
        first, second = features[first_name], features[second_name]
        assert features[f"{pair}.sum"] == pytest.approx(first + second)
        assert features[f"{pair}.difference"] == pytest.approx(max(first - second + shift, 0))


def test_fine_features_match_worked_example():
    # A 3 m pass along +x, to a teammate that faces −y and moves toward +x and +y.
    game = make_game_at_positions([-0.385, 3, -9j], [3 + 4j, -9 + 9j], ball=0)
    teammate = game.beliefs[TRUE_BELIEF].players[1]
    teammate.velocity = 0.1 + 0.3j
    teammate.body = -1j
    features = compute_features(game, 0, FeatureSet.FINE)
    kick_ratio = features["teammate1.kick_ratio"]
    dashed_distance = features["dashed_taker_distance"]
    expected = {
        "teammate1.kick_error": 0.1 * kick_ratio * 3 / PASS_SPEED,
        "teammate1.speed_along_pass": 0.6,
        "teammate1.speed_across_pass": 0.3,
        "teammate1.turn_to_ball": 90,
        "teammate1.step_error": 3 - 1.94 * PASS_SPEED,
        "teammate1.bearing": 180,
        "teammate1.boundary_distance": 7,
        "teammate1.kick_ratio_and_margin": 5 * kick_ratio + features["teammate1.pass_margin"],
        "teammate1.kick_ratio_and_dashed_distance": 5 * kick_ratio - 2 * dashed_distance + 8,
        "teammate2.bearing": 90,
        "teammate2.boundary_distance": 1,
    }
    assert_features(features, expected, 1e-5)


@pytest.mark.parametrize(
    ("ball_velocity", "phase", "context_index"), [(0, 2, 2), (0.6 + 0.8j, 0, 3)]
)
def test_timed_features_match_worked_example(ball_velocity, phase, context_index):
    # The holder faces +x, toward its nearest teammate. The ball is 0.5 m from it along +y.
    game = make_game_at_positions([-0.5j, 3, -9j], [3 + 4j, -9 + 9j], ball=0)
    belief = game.beliefs[TRUE_BELIEF]
    belief.ball.velocity = ball_velocity
    belief.phase = phase
    belief.players[0].velocity = 0.04
    features = compute_features(game, 0, FeatureSet.TIMED)
    expected = {
        "sqrt_holder_speed": 0.2,
        "ball_distance": 0.5,
        "next_ball_distance": abs(0.5j + ball_velocity - 0.04),
        "ball_angle": 90,
        "teammate1.pass_length": 3,
        "teammate1.ball_side_angle": 90,
        "teammate1.ball_speed_along": 2.5 + ball_velocity.real,
        "teammate1.ball_speed_across": ball_velocity.imag,
    }
    assert_features(features, expected, 1e-5)

    expected = {
        f"context.{name}": min(features[name] / tile_width, 16) + 17 * context_index
        for name, _, _, tile_width in list_feature_specs(FeatureSet.TIMED, TaskConfig())
        if f"context.{name}" in features
    }
    assert len(expected) == 23
    assert_features(features, expected, 1e-3)


@pytest.mark.parametrize("team_sizes", TEAM_SIZES)
@pytest.mark.parametrize("feature_set", FeatureSet)
def test_feature_specs_have_unique_names_and_fit_max_features(feature_set, team_sizes):
    keeper_count, taker_count = team_sizes
    specs = list_feature_specs(feature_set, TaskConfig(keepers=keeper_count, takers=taker_count))
    game = make_random_game(np.random.default_rng(3), *team_sizes)
    assert len(compute_features(game, 0, feature_set)) == len(specs) <= MAX_FEATURES


def test_feature_order_matches_stored_tables():
    # The other tests read by name, so they would pass if two declarations were swapped.
    specs = list_feature_specs(FeatureSet.TIMED, TaskConfig())
    assert zlib.crc32(" ".join(spec.name for spec in specs).encode()) == 4078387045
