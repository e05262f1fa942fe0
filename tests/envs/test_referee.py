import numpy as np
import pytest
from helpers import get_positions, make_game_at_positions

from keepaway.envs.interface import Outcome
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.game import reset_game
from keepaway.envs.soccer.server.referee import update_referee
from keepaway.envs.soccer.state import create_game

KEEPERS, TAKERS = [0j, 8 + 8j, -8 + 8j], [1.5 + 0j, 9.9 - 9.9j]
# Ball positions, by the players that have the ball in reach.
KEEPER_ONLY, BOTH_TEAMS, TAKER_ONLY, NEITHER = -0.5, 0.75, 2.0, -5j


def run_referee(ball_positions, max_cycles=10_000):
    """Return the outcome after each cycle, with the ball at each of `ball_positions` in turn."""
    game = make_game_at_positions(KEEPERS, TAKERS, 0j, max_cycles=max_cycles)
    outcomes = []
    for game.world.ball.position in ball_positions:
        update_referee(game.referee, game.world)
        outcomes.append(game.referee.outcome)
    return outcomes


def test_reset_episode_starts_players_in_corners():
    game = create_game(TaskConfig(keepers=5, takers=4, field=30))
    first_corner_keepers = set()
    for episode_index in range(200):
        reset_game(game, 7, episode_index, 100)
        keepers, takers = get_positions(game)
        first_keeper = int(np.argmin([position.real + position.imag for position in keepers]))
        first_corner_keepers.add(first_keeper)
        centers = [-13.5 - 13.5j, 13.5 - 13.5j, 13.5 + 13.5j, 0, 0] + [-13.5 + 13.5j] * 4
        offsets = np.array([*np.roll(keepers, -first_keeper), *takers]) - centers
        max_offsets = [1.5, 1.5, 1.5, 1, 1] + [1.5] * 4
        assert (np.maximum(abs(offsets.real), abs(offsets.imag)) <= max_offsets).all()
        assert game.world.ball.position == -11 - 11j
    assert first_corner_keepers == {0, 1, 2, 3, 4}


def test_referee_rules_ball_on_boundary_out():
    assert run_referee([9.999j, -10.0]) == [Outcome.PLAYING, Outcome.OUT]


def test_referee_rules_taken_one_cycle_after_take_count_reaches_4():
    positions = [TAKER_ONLY, NEITHER, BOTH_TEAMS, TAKER_ONLY, TAKER_ONLY]
    assert run_referee([*positions, KEEPER_ONLY]) == [Outcome.PLAYING] * 5 + [Outcome.TAKEN]


def test_referee_resets_take_count_when_only_keeper_has_ball():
    positions = [TAKER_ONLY] * 3 + [KEEPER_ONLY] + [TAKER_ONLY] * 4
    assert set(run_referee(positions)) == {Outcome.PLAYING}


def test_referee_truncates_at_max_cycles_unless_ball_is_lost():
    assert run_referee([NEITHER, NEITHER], max_cycles=2) == [Outcome.PLAYING, Outcome.TRUNCATED]
    assert run_referee([NEITHER, 11.0], max_cycles=2) == [Outcome.PLAYING, Outcome.OUT]


def test_referee_clears_stuck_ball_after_100_cycles():
    game = make_game_at_positions(KEEPERS, TAKERS, -2j)
    game.world.ball.velocity = 0.1
    for _ in range(99):
        update_referee(game.referee, game.world)
    assert get_positions(game) == (KEEPERS, TAKERS)
    update_referee(game.referee, game.world)
    keepers, takers = get_positions(game)
    assert game.world.ball.velocity == 0
    assert keepers == pytest.approx([7.45j, 8 + 8j, -8 + 8j])
    assert takers == pytest.approx([-2j + 9.45 * (0.6 + 0.8j), TAKERS[1]])
