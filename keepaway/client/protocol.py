"""Formatting and parsing of the rcssserver messages that Keepaway needs."""

import cmath
import math
import re
from typing import NamedTuple

from keepaway.envs.soccer.server.world import Command, CommandType
from keepaway.errors import ServerError

PROTOCOL_VERSION = 18
KEEPERS_SIDE, TAKERS_SIDE = "l", "r"
BENCH_Y = -37.0  # Where a newly connected player stands until the next episode.

DONE_MESSAGE = "(done)"
BYE_MESSAGE = "(bye)"
# Minimizes the rate of `see` messages, which are unused and take most of the server's time.
WIDE_VIEW_MESSAGE = "(change_view wide)"
MONITOR_INIT_MESSAGE = "(dispinit version 4)"
MONITOR_BYE_MESSAGE = "(dispbye)"
# A monitor starts play with a drop ball, since a kick-off would assign heterogeneous player types.
DROP_BALL_MESSAGE = "(dispfoul 0 0 0)"

_NUMBER = r"(-?\d{1,20}(?:\.\d+)?(?:[eE](?:-\d{1,3}|\+?0?\d{1,2}))?)"  # Always finite.
_MESSAGE_PATTERN = re.compile(r"\((\w+)(?: .*)?\)\s*", re.DOTALL)
_INIT_REPLY_PATTERN = re.compile(r"\(init ([lr]) (\d{1,2}) \w+\)")
_PARAMETER_PATTERN = re.compile(rf"\((\w+) {_NUMBER}\)")
_NEW_EPISODE_PATTERN = re.compile(r"\(hear \d+ referee training Keepaway")
_FULLSTATE_PATTERN = re.compile(
    r"\(fullstate (\d{1,10}) \(pmode (\w+)\) \(vmode [^()]*\) \(count \d+ (\d{1,10}) (\d{1,10})"
    rf".*?\(\(b\){f' {_NUMBER}' * 4}\)"
)
_PLAYER_PATTERN = re.compile(
    rf"\(\(p ([lr]) (\d{{1,2}})(?: g)? (\d{{1,2}})\){f' {_NUMBER}' * 5}[^()]*"
    rf"(?:\(focus_point [^()]*\) )?\(stamina{f' {_NUMBER}' * 4}\)"
)
# No valid state exceeds these limits, and the kernels rely on that.
_MAX_DISTANCE, _MAX_SPEED, _MIN_EFFORT = 1000.0, 20.0, 0.01

# The fields of `world.Player`, in order.
PlayerFields = tuple[complex, complex, complex, float, float, float, float]


class FullState(NamedTuple):
    """A parsed `fullstate` message."""

    time: int  # In cycles.
    play_mode: str
    move_count: int  # Dashes and turns that the server has received from the message's recipient.
    ball: tuple[complex, complex]  # Position and velocity.
    keepers: list[PlayerFields]  # By uniform number.
    takers: list[PlayerFields]
    has_default_types: bool  # Whether every player is of player type 0.


def format_init_message(team_name: str) -> str:
    return f"(init {team_name} (version {PROTOCOL_VERSION}))"


def format_command(command: Command) -> str:
    """Return the message for `command`, or "" for no command. Its arguments must be integral."""
    kind, magnitude, direction = command
    if kind == CommandType.KICK:
        return f"(kick {magnitude:.0f} {direction:.0f})"
    if kind == CommandType.TURN:
        return f"(turn {magnitude:.0f})"
    return f"(dash {magnitude:.0f})" if kind == CommandType.DASH else ""


def parse_message_type(message: str) -> str:
    """Return the message's first token, such as "fullstate"."""
    return _require_match(_MESSAGE_PATTERN.fullmatch(message), message)[1]


def parse_side(init_reply: str) -> str:
    return _require_match(_INIT_REPLY_PATTERN.match(init_reply), init_reply)[1]


def parse_server_options(message: str) -> dict[str, float]:
    """Return the numeric options of a `server_param` message."""
    return {name: float(value) for name, value in _PARAMETER_PATTERN.findall(message)}


def is_new_episode_message(message: str) -> bool:
    return _NEW_EPISODE_PATTERN.match(message) is not None


def parse_fullstate(message: str) -> FullState:
    """Parse a `fullstate` message. Raises `ServerError` if it is malformed or out of range."""
    header = _require_match(_FULLSTATE_PATTERN.match(message), message)
    time, play_mode, dash_count, turn_count, *ball_values = header.groups()
    players = _PLAYER_PATTERN.findall(message)
    if len(players) != message.count("((p "):
        raise make_malformed_error(message)
    teams: dict[str, list[PlayerFields]] = {KEEPERS_SIDE: [], TAKERS_SIDE: []}
    for side, _, _, *values in players:  # The server lists them by uniform number.
        x, y, vx, vy, body_degrees, stamina, effort, recovery, capacity = map(float, values)
        if not _MIN_EFFORT <= effort <= 1:
            raise make_malformed_error(message)
        position, velocity = _validate_motion(x, y, vx, vy, message)
        body = cmath.rect(1.0, math.radians(body_degrees))
        teams[side].append((position, velocity, body, stamina, effort, recovery, capacity))
    x, y, vx, vy = map(float, ball_values)
    return FullState(
        time=int(time),
        play_mode=play_mode,
        move_count=int(dash_count) + int(turn_count),
        ball=_validate_motion(x, y, vx, vy, message),
        keepers=teams[KEEPERS_SIDE],
        takers=teams[TAKERS_SIDE],
        has_default_types=all(player_type == "0" for _, _, player_type, *_ in players),
    )


def make_malformed_error(message: str) -> ServerError:
    return ServerError(f"the server sent a malformed message, which begins {message[:60]!a}")


def _validate_motion(
    x: float, y: float, vx: float, vy: float, message: str
) -> tuple[complex, complex]:
    position, velocity = complex(x, y), complex(vx, vy)
    if abs(position) > _MAX_DISTANCE or abs(velocity) > _MAX_SPEED:
        raise make_malformed_error(message)
    return position, velocity


def _require_match(match: re.Match[str] | None, message: str) -> re.Match[str]:
    if match is None:
        raise make_malformed_error(message)
    return match
