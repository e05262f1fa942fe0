"""The visual sensor against recorded server messages, and the information in beliefs."""

import cmath
import math
import re

import numpy as np
import pytest
from helpers import make_game_at_positions
from hypothesis import given
from hypothesis import strategies as st
from recorded_server import PLAY_MESSAGES

import keepaway
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.cpu import run_episodes
from keepaway.agents.rollouts.plan import EpisodeRange
from keepaway.client.protocol import parse_fullstate
from keepaway.envs.rng import RngState
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.game import assign_roles
from keepaway.envs.soccer.perception.visual_sensor import (
    LOCALIZATION_RMS_ERROR,
    observe_object,
    quantize_distance,
)
from keepaway.envs.soccer.server.physics import step_physics
from keepaway.envs.soccer.server.world import CommandType

MAX_LOCALIZATION_ERROR = 2 * LOCALIZATION_RMS_ERROR


@given(st.floats(0.05, 120), st.floats(-180, 180))
def test_quantization_tables_match_formula(distance, degrees):
    expected_distance = round(math.exp(round(math.log(distance), 1)), 1)
    assert quantize_distance(distance) == pytest.approx(expected_distance)
    offset, _ = observe_object(cmath.rect(distance, math.radians(degrees)), 0j)
    observed_degrees = math.degrees(cmath.phase(offset))
    assert observed_degrees == pytest.approx(round(observed_degrees))
    assert abs(cmath.phase(offset / cmath.rect(1, math.radians(degrees)))) < math.radians(0.50001)


def test_observe_object_matches_recorded_see_messages():
    matches = []
    for message in PLAY_MESSAGES:
        if message.startswith("(fullstate"):
            state = parse_fullstate(message)
        elif fields := re.search(r"^\(see .*\(\(b\) (\S+) (\S+) (\S+) ([^ )]+)\)", message):
            distance, direction, radial, angular = map(float, fields.groups())
            position, velocity, body, *_ = state.keepers[0]
            offset, motion = observe_object(state.ball[0] - position, state.ball[1] - velocity)
            rate = motion / offset
            actual = abs(offset), rate.real * abs(offset), math.degrees(rate.imag)
            matches.append(actual == pytest.approx((distance, radial, angular), abs=1e-4))
            assert abs(cmath.phase(offset / body / cmath.rect(1, math.radians(direction)))) < 0.018
    assert len(matches) > 80
    # The recorded states have six digits, so a few values cross a quantization boundary.
    assert np.mean(matches) > 0.97


def make_game_after_pass(blind_phase):
    """Create a game in which K0 has just kicked the ball towards K1, at 2.5 m per cycle."""
    game = make_game_at_positions([-8, 8, 8j], [-8j, -4 - 8j], ball=-7.5, perception="vision")
    game.vision.blind_phase = blind_phase
    game.world.noise_scale = 0
    game.world.commands[0] = CommandType.KICK, 97, 0
    step_physics(game.world, RngState.zeros())
    game.referee.cycle = 1
    return game


def test_pass_in_blind_cycle_updates_only_kicker_and_message_receivers():
    received = []
    for counter in range(200):
        game = make_game_after_pass(blind_phase=1)
        game.vision.rng.counter = counter
        assign_roles(game)
        kicker, teammate, _, taker, _ = (game.beliefs[player].ball for player in range(5))
        assert abs(kicker.position - game.world.ball.position) < 0.05 + MAX_LOCALIZATION_ERROR
        assert taker.velocity == 0
        received.append(teammate.velocity != 0)
        if received[-1]:  # quantized to the message resolution
            assert teammate.velocity == pytest.approx(28 / 12)
            assert teammate.position == pytest.approx(-3 * 105 / 72)
    assert 0.4 < np.mean(received) < 0.6  # the sender is one of two teammates


def test_pass_in_visible_cycle_updates_all_beliefs():
    game = make_game_after_pass(blind_phase=2)
    assign_roles(game)
    for player in range(5):
        assert abs(game.beliefs[player].ball.velocity - game.world.ball.velocity) < 0.25


@pytest.mark.parametrize(
    ("perception", "observers"),
    [
        ("exact", ""),
        ("mixed", "T0 T1"),
        ("keeper-vision", "K0 K1 K2"),
        ("vision", "K0 K1 K2 T0 T1"),
    ],
)
def test_perception_setting_selects_observers(perception, observers):
    options = {"overrides": {"task.perception": perception}, "episode": 2}
    assert keepaway.trajectory(**options).observers == tuple(observers.split())
    for name in "K1", "T0":
        trajectory = keepaway.trajectory(beliefs=name, **options)
        has_error = (trajectory.believed_position[:, 0] != trajectory.position).any()
        assert has_error == (name in observers)


def test_belief_error_is_within_quantization_in_two_of_three_cycles():
    trajectory = keepaway.trajectory(overrides={"task.perception": "vision"}, episode="longest")
    believed, true = trajectory.believed_position @ [1, 1j], trajectory.position @ [1, 1j]
    distance = abs(true[:, :, None] - true[:, None, :])
    tolerance = 0.06 * distance + 0.05 + MAX_LOCALIZATION_ERROR
    is_accurate = (abs(believed - true[:, None]) < tolerance).all(axis=(1, 2))
    assert sorted(is_accurate[phase::3].all() for phase in range(3)) == [False, True, True]


@pytest.mark.parametrize("options", [{}, {"keepers": 11, "takers": 10, "field": 60.0}])
def test_episode_is_independent_of_earlier_beliefs(options):
    task = TaskConfig(perception="vision", **options)
    batched = run_episodes(task, PolicyProfile(), EpisodeRange(7, 0, 12, 3000)).cycles.tolist()
    assert batched == [
        run_episodes(task, PolicyProfile(), EpisodeRange(7, index, 1, 3000)).total_cycles
        for index in range(12)
    ]
