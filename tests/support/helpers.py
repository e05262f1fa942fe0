"""Paths, subprocess runners and game factories that the tests share."""

import cmath
import csv
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import keepaway
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.decisions import DecisionContext, PolicyWorkspace
from keepaway.envs.soccer.game import assign_roles, reset_game
from keepaway.envs.soccer.players.roles import Decision
from keepaway.envs.soccer.state import TRUE_BELIEF, create_game

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "tests" / "reference"
STORED = ROOT / "tests" / "stored"
EXAMPLES = ROOT / "examples"
EXAMPLE_POLICY_FILE = EXAMPLES / "custom_policy.py"
BROWSER_PATH = shutil.which("chromium") or shutil.which("google-chrome")
BROWSER_OFFLINE_FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]
KEEPAWAY_COMMAND = [sys.executable, "-P", "-m", "keepaway"]


def run_command(*command, **environment):
    return subprocess.run(
        [str(argument) for argument in command],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=400,
    )


def evaluate_episodes(*policy, **options):
    """Run `keepaway.evaluate`, and return (cycles, outcome) for each episode."""
    keepaway.evaluate(*policy, csv="episodes.csv", workers=0, **options)
    return [(int(row["cycles"]), row["outcome"]) for row in read_csv("episodes.csv")]


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def read_files(directory):
    """Return the content of every file under `directory`, by relative path."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def make_game_at_positions(keepers, takers, ball, field_size=20.0, max_cycles=10_000, **options):
    """Create a game at rest at these positions, all facing +x. `options` go to `TaskConfig`."""
    task = TaskConfig(keepers=len(keepers), takers=len(takers), field=field_size, **options)
    game = create_game(task)
    reset_game(game, 1, 0, max_cycles)
    for index, position in enumerate([*keepers, *takers]):
        game.world.players[index].position, game.world.players[index].body = position, 1
    game.world.ball.position = game.referee.stuck_ball_origin = ball
    assign_roles(game)
    return game


def make_random_game(rng, keeper_count=3, taker_count=2, field_size=20.0):
    """Create a game with uniform positions, and speeds from the range that occurs in episodes."""

    def sample_position():
        return complex(*rng.uniform(-field_size / 2, field_size / 2, 2))

    def sample_vector(length):
        return cmath.rect(length, rng.uniform(-math.pi, math.pi))

    ball = sample_position()
    game = make_game_at_positions([0] * keeper_count, [0] * taker_count, ball, field_size)
    game.world.ball.velocity = sample_vector(max(0, rng.uniform(-0.7, 2.8)))
    for index in range(keeper_count + taker_count):
        player = game.world.players[index]
        player.position, player.body = sample_position(), sample_vector(1)
        player.velocity = sample_vector(rng.uniform(0, 0.42))
        player.effort = rng.choice([1.0, 0.6])
    assign_roles(game)
    return game


def make_context(game, keeper, decision=Decision.GET_OPEN):
    return DecisionContext(
        game.beliefs[TRUE_BELIEF], keeper, decision, game.policy_rng, PolicyWorkspace.zeros()
    )


def get_positions(game):
    """Return the keepers' positions and the takers' positions."""
    world = game.world
    positions = [complex(world.players[index].position) for index in range(world.player_count)]
    return positions[: world.keeper_count], positions[world.keeper_count :]


def compute_angle_between(origin, first, second):
    """Return the unsigned angle at `origin` between two points, in radians."""
    return abs(np.angle((first - origin) / (second - origin)))
