"""RNG streams and physics noise, which the noise-free recordings do not cover."""

import numpy as np
import pytest
from helpers import make_game_at_positions
from scipy import stats

from keepaway.envs.rng import RngState, derive_key, sample_bits, sample_uniform, seed_rng
from keepaway.envs.soccer.server.physics import step_physics
from keepaway.envs.soccer.server.world import CommandType

SAMPLE_COUNT = 3000


def assert_uniform(values, low, high):
    assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 0.001


def assert_noise_vectors(vectors, max_norm):
    assert_uniform(np.abs(vectors), 0, max_norm)
    assert_uniform(np.angle(vectors), -np.pi, np.pi)


def sample_next_worlds(configure_world):
    """Yield independent one-cycle successors of a world that `configure_world` has modified."""
    game = make_game_at_positions([0j, 5 + 5j, -5 + 5j], [5 - 5j, -5 - 5j], ball=0.735j)
    configure_world(game.world)
    for _ in range(SAMPLE_COUNT):
        world = game.world.copy()
        step_physics(world, game.physics_rng)
        yield world


def test_sample_bits_matches_splitmix64():
    rng = RngState.zeros()
    rng.counter = 1234567  # the reference implementation's published test vector
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [sample_bits(rng) for _ in expected] == expected


def test_seed_rng_decorrelates_adjacent_episodes_streams_and_keys():
    def sample_first_values(rng_key, stream_index):
        rng = RngState.zeros()
        samples = []
        for episode_index in range(SAMPLE_COUNT):
            seed_rng(rng, rng_key, episode_index, stream_index)
            samples.append(sample_uniform(rng, 0.0, 1.0))
        return np.array(samples)

    samples = sample_first_values(derive_key(0, 0), 0)
    assert_uniform(samples, 0, 1)
    other_stream = sample_first_values(derive_key(0, 0), 1)
    other_key = sample_first_values(derive_key(0, 1), 0)
    for neighbor in np.roll(samples, 1), other_stream, other_key:
        assert abs(np.corrcoef(samples, neighbor)[0, 1]) < 0.06
    assert len({*samples, *other_stream, *other_key}) == 3 * SAMPLE_COUNT


def test_movement_noise_is_proportional_to_speed():
    def configure_world(world):
        world.ball.velocity, world.players[1].velocity = 2j, 0.4

    worlds = list(sample_next_worlds(configure_world))
    assert_noise_vectors([world.ball.position - 2.735j for world in worlds], 0.05 * 2)
    assert_noise_vectors([world.players[1].position - (5.4 + 5j) for world in worlds], 0.1 * 0.4)


def test_turn_noise_is_uniform_within_10_percent():
    def configure_world(world):
        world.commands[0] = (CommandType.TURN, 90, 0)

    angles = [
        np.angle(world.players[0].body, deg=True) for world in sample_next_worlds(configure_world)
    ]
    assert_uniform(angles, 81, 99)


def test_kick_noise_depends_on_ball_offset():
    def configure_world(world):
        world.commands[0] = (CommandType.KICK, 50, 0)

    # The ball is 90° off the body with a gap of 0.35, so penalty=0.25, position_noise=0.75
    # and speed_noise=0.5. A norm uniform on [0, L] has a mean square of L² / 3.
    speed = 50 * 0.027 * 0.75
    errors = [world.ball.position - 0.735j - speed for world in sample_next_worlds(configure_world)]
    expected = ((0.1 * 0.5 * 1.25) ** 2 + (0.05 * speed) ** 2) / 3
    assert np.mean(np.abs(errors) ** 2) == pytest.approx(expected, rel=0.06)
