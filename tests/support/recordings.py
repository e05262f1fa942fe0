"""Readers for recordings of the real server, and their replay through the simulator.

`tests/reference/README.md` describes the formats.
"""

import cmath
import csv
import gzip
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from keepaway.agents.policies.dispatch import CompiledProfile
from keepaway.agents.policies.network import GetOpenNetwork, get_layer_shapes
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.policies.registry import BUILTIN_POLICIES
from keepaway.agents.policies.tiles import PassTable, get_feature_ranges
from keepaway.agents.rollouts.external_state import compute_commands
from keepaway.envs.rng import RngState
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.decisions import PolicyWorkspace
from keepaway.envs.soccer.game import reset_game
from keepaway.envs.soccer.perception.visual_sensor import VISION_PERIOD_CYCLES
from keepaway.envs.soccer.players.roles import ROLE_NAMES
from keepaway.envs.soccer.server.physics import compute_kick_penalty, step_physics
from keepaway.envs.soccer.server.world import KICK_RATE, Command, CommandType, World
from keepaway.envs.soccer.state import GameState, create_game

COMMAND_TYPES = {
    "": CommandType.NONE,
    "turn": CommandType.TURN,
    "dash": CommandType.DASH,
    "kick": CommandType.KICK,
}
FIRST_COMPARED_CYCLE = 2  # before it, recorded players act on beliefs from the previous episode
_NAME_PATTERN = re.compile(r"(\d+)v(\d+)_([\d.]+)m_([a-z0-9-]+)(?:_(vision|mixed))?\.csv\.gz")
_STAMINA_FIELDS = ("stamina", "effort", "recovery", "capacity")


def load_reference_profile(directory: Path, policy: str) -> PolicyProfile:
    """Return a built-in Pass policy with hand-coded GetOpen, or a probe from `directory`."""
    if policy in BUILTIN_POLICIES["pass"]:
        return PolicyProfile(passing=policy)
    with np.load(directory / "probes" / f"{policy}.npz") as probe:
        profile = PolicyProfile()  # a slot that the probe omits stays hand-coded
        if "pass_values" in probe:
            cells_per_unit = 32 / get_feature_ranges(TaskConfig(), "classic").tile_width
            table = PassTable(probe["pass_values"][None].astype(np.float32), cells_per_unit, 1)
            profile = profile.with_policy("pass", table)
        if "w1" in probe:
            hidden_size = len(probe["b1"])
            layers = [probe[name].ravel() for name in get_layer_shapes(hidden_size)]
            network = GetOpenNetwork(hidden_size, np.concatenate(layers, dtype=np.float32))
            profile = profile.with_policy("get_open", network)
        return profile


def compute_physics_errors(path: Path) -> Iterator[float]:
    """Yield the maximum absolute error of the simulated state, for each recorded step."""
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for step in map(json.loads, lines):
            world, expected = _parse_world(step["before"]), _parse_world(step["after"])
            world.min_dash_power = step["min_dash_power"]
            for index, fields in enumerate(step["commands"]):
                name, magnitude, direction = [*(fields or [""]), 0.0, 0.0][:3]
                world.commands[index] = (COMMAND_TYPES[name], magnitude, direction)
            step_physics(world, RngState.zeros())
            yield float(np.abs(_flatten_state(world) - _flatten_state(expected)).max())


def _parse_world(state: dict[str, Any]) -> World:
    world = World.zeros()
    world.player_count = len(state["players"])
    world.ball.position, world.ball.velocity = _parse_motion(state["ball"])
    for index, recorded in enumerate(state["players"]):
        player = world.players[index]
        player.position, player.velocity = _parse_motion(recorded)
        player.body = _make_direction(recorded["body_deg"])
        for name in _STAMINA_FIELDS:
            setattr(player, name, recorded[name])
    return world


def _flatten_state(world: World) -> np.ndarray:
    values = [world.ball.position, world.ball.velocity]
    for index in range(world.player_count):
        player = world.players[index]
        body = player.body * math.degrees(1.0)  # so that a small error is in degrees
        values += [player.position, player.velocity, body]
        values += [getattr(player, name) for name in _STAMINA_FIELDS]
    return np.array(values)


def _parse_motion(row: dict[str, Any], prefix: str = "") -> tuple[complex, complex]:
    x, y, vx, vy = (float(row[prefix + name]) for name in ("x", "y", "vx", "vy"))
    return complex(x, y), complex(vx, vy)


def _make_direction(degrees: float) -> complex:
    return cmath.rect(1.0, math.radians(degrees))


class DecisionsFile(NamedTuple):
    """A file of recorded states and commands, with the settings that its name encodes."""

    path: Path
    keeper_count: int
    taker_count: int
    field_size: float
    policy: str
    perception: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        match = _NAME_PATTERN.fullmatch(path.name)
        if match is None:
            raise ValueError(f"path={path} must have a name of the form 3v2_20m_hand.csv.gz")
        keepers, takers, field, policy, perception = match.groups()
        return cls(path, int(keepers), int(takers), float(field), policy, perception or "exact")


class Agreement(NamedTuple):
    """Counts of matching and of compared commands, by the simulated player's role."""

    matched: Counter[str]
    compared: Counter[str]

    @property
    def rate(self) -> float:
        return self.matched.total() / self.compared.total()

    @property
    def rate_by_role(self) -> dict[str, float]:
        return {role: self.matched[role] / count for role, count in sorted(self.compared.items())}


def measure_agreement(file: DecisionsFile) -> Agreement:
    """Compare recorded commands with those of simulated players given the recorded states.

    The simulated players keep their control state and beliefs between cycles. The blind phase is
    not recorded, so each episode uses the phase with the most matches.
    """
    task = TaskConfig(
        keepers=file.keeper_count,
        takers=file.taker_count,
        field=file.field_size,
        perception=file.perception,
    )
    profile = load_reference_profile(file.path.parent.parent, file.policy).compiled
    phases = range(VISION_PERIOD_CYCLES if task.vision_player_range else 1)
    total = Agreement(Counter(), Counter())
    with gzip.open(file.path, "rt", encoding="utf-8-sig", newline="") as lines:
        for _, episode in itertools.groupby(csv.DictReader(lines), lambda row: row["episode"]):
            rows = list(episode)
            candidates = (_replay_episode(task, profile, rows, phase) for phase in phases)
            best = max(candidates, key=lambda candidate: candidate.matched.total())
            total.matched.update(best.matched)
            total.compared.update(best.compared)
    return total


def _replay_episode(
    task: TaskConfig, profile: CompiledProfile, rows: list[dict[str, str]], blind_phase: int
) -> Agreement:
    prefixes = [f"k{index + 1}_" for index in range(task.keepers)]
    prefixes += [f"t{index + 1}_" for index in range(task.takers)]
    game = create_game(task)
    workspace = PolicyWorkspace.zeros()
    agreement = Agreement(Counter(), Counter())
    reset_game(game, 0, 0, 1)
    game.vision.blind_phase = blind_phase
    world, control_states = game.world, game.control_states
    for row in rows:
        is_compared = int(row["cycle"]) >= FIRST_COMPARED_CYCLE
        if not is_compared and not task.vision_player_range:
            continue
        _set_state(game, row, prefixes)
        compute_commands(game, profile, workspace)
        for player, prefix in enumerate(prefixes):
            expected = _parse_command(row, prefix)
            if is_compared:
                side = "keeper" if player < task.keepers else "taker"
                role = f"{side} {ROLE_NAMES[control_states[player].role]}"
                agreement.compared[role] += 1
                agreement.matched[role] += _is_matching_command(world, player, expected)
            world.commands[player] = expected  # the belief update must use the recorded command
    return agreement


def _set_state(game: GameState, row: dict[str, str], prefixes: list[str]) -> None:
    game.referee.cycle = int(row["cycle"])
    game.world.ball.position, game.world.ball.velocity = _parse_motion(row, "ball_")
    for index, prefix in enumerate(prefixes):
        player = game.world.players[index]
        player.position, player.velocity = _parse_motion(row, prefix)
        player.body = _make_direction(float(row[prefix + "body"]))


def _parse_command(row: dict[str, str], prefix: str) -> Command:
    magnitude, direction = (float(row[prefix + name] or 0) for name in ("arg1", "arg2"))
    return Command(COMMAND_TYPES[row[prefix + "cmd"]], magnitude, direction)


def _is_matching_command(world: World, index: int, expected: Command) -> bool:
    actual, player = world.commands[index], world.players[index]
    if actual.kind != expected.kind:
        return False
    if actual.kind == CommandType.DASH:
        return bool(abs(max(actual.magnitude, 0) - max(expected.magnitude, 0)) <= 10)
    if actual.kind == CommandType.KICK:
        penalty = compute_kick_penalty(world.ball.position - player.position, player.body)
        actual_kick = actual.magnitude * _make_direction(actual.direction)
        expected_kick = expected.magnitude * _make_direction(expected.direction)
        return bool(abs(actual_kick - expected_kick) * (KICK_RATE * (1 - penalty)) <= 0.15)
    return bool(abs(actual.magnitude - expected.magnitude) <= 10)
