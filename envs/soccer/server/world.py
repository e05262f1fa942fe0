"""The true physical state, player commands, and rcssserver's constants."""

from enum import IntEnum
from typing import Annotated, NamedTuple

from keepaway.envs.jit.records import Array, Record

CYCLES_PER_SECOND = 10
MAX_KEEPERS = 11
MAX_TAKERS = 10
MAX_PLAYERS = MAX_KEEPERS + MAX_TAKERS

PLAYER_RADIUS = 0.3
PLAYER_DECAY = 0.4
PLAYER_MAX_SPEED = 1.05
PLAYER_MAX_ACCELERATION = 1.0
PLAYER_NOISE = 0.1

BALL_RADIUS = 0.085
BALL_DECAY = 0.94
BALL_MAX_SPEED = 3.0
BALL_MAX_ACCELERATION = 2.7
BALL_NOISE = 0.05

BALL_CONTACT_DISTANCE = PLAYER_RADIUS + BALL_RADIUS  # between centers
KICK_MARGIN = 0.7
KICKABLE_DISTANCE = BALL_CONTACT_DISTANCE + KICK_MARGIN

MAX_POWER = 100.0
MAX_MOMENT = 180.0
TURN_INERTIA = 5.0
DASH_RATE = 0.006  # acceleration per unit of power
KICK_RATE = 0.027

MAX_STAMINA = 8000.0
MAX_CAPACITY = 130_600.0


class CommandType(IntEnum):
    """The body commands of rcssserver."""

    NONE = 0
    TURN = 1
    DASH = 2
    KICK = 3


class Command(NamedTuple):
    """A player's body command for one cycle."""

    kind: int  # CommandType
    magnitude: float  # a turn's moment, or the power of a dash or kick
    direction: float  # of a kick, in degrees relative to the body


NO_COMMAND = Command(CommandType.NONE, 0.0, 0.0)


class Ball(Record):
    position: complex
    velocity: complex


class Player(Record):
    position: complex
    velocity: complex
    body: complex  # body direction, a unit vector
    stamina: float
    effort: float  # scales dash acceleration
    recovery: float  # scales the stamina refill
    capacity: float  # stamina left for refills


class CommandRecord(Record):
    """The fields of `Command`, as a mutable record."""

    kind: int  # CommandType
    magnitude: float
    direction: float


class Contacts(Record):
    """The collision accumulator of one object, within one cycle."""

    position_sum: complex  # sum of the corrected positions, one per overlap
    overlap_count: int  # in this iteration
    has_collided: bool  # in any iteration


class World(Record):
    """The true state. Players are indexed keepers first, each team in shirt-number order."""

    keeper_count: int
    player_count: int
    field_size: float  # side length of the square field, centered on the origin
    min_dash_power: float
    taker_capacity: float  # a taker's `Player.capacity` at the start of an episode
    noise_scale: float  # normally 1; 0 disables noise, for comparison with recordings
    ball: Ball
    players: Annotated[Array[Player], MAX_PLAYERS]
    commands: Annotated[Array[CommandRecord], MAX_PLAYERS]  # for the next physics step
    ball_contacts: Contacts
    player_contacts: Annotated[Array[Contacts], MAX_PLAYERS]
