"""The name, bounds, tile width and offset of every built-in Pass feature.

Stored tables depend on the order of these declarations: never reorder them.

The holder is the keeper with the ball. Teammates and takers are each ranked by distance from the
holder. Units are meters, degrees and cycles. Tiles start at 0, so a signed quantity is shifted.
"""

import math
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple, Self

from keepaway.envs.jit.decorators import inline_kernel
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.perception.belief import BeliefState
from keepaway.envs.soccer.perception.visual_sensor import VISION_PERIOD_CYCLES
from keepaway.envs.soccer.server.world import BALL_MAX_ACCELERATION, BALL_MAX_SPEED

MIN_MARGIN, MAX_MARGIN = -4.0, 6.0
MIN_KICK_ACCELERATION = BALL_MAX_ACCELERATION / 2
NEAREST_COUNT = 2  # The fine and timed sets describe only this many teammates.
TILES_PER_CONTEXT = 17


class FeatureSpec(NamedTuple):
    """One element of a feature vector. The bounds hold while the players are on the field."""

    name: str
    low: float
    high: float
    tile_width: float


class FeatureBlock(IntEnum):
    """Consecutive features, each declared as `NAME = high, tile_width`.

    A member's integer value is its index in the block.
    """

    high: float
    tile_width: float

    def __new__(cls, high: float, tile_width: float) -> Self:
        member = int.__new__(cls, len(cls))
        member._value_, member.high, member.tile_width = len(cls), high, tile_width
        return member


class AngleFeature(FeatureBlock):
    """For each teammate: the smallest angle at the holder between it and a taker."""

    MIN_TAKER_ANGLE = 180.0, 10.0


class RichFeature(FeatureBlock):
    COASTED_TAKER_DISTANCE = 20.0, 1.5  # Ball to the nearest taker, once the takers have coasted.
    DASHED_TAKER_DISTANCE = 6.0, 0.4  # Ball to the nearest taker, after one dash.
    BALL_SPEED = BALL_MAX_SPEED, 0.3
    MAX_KICK = BALL_MAX_ACCELERATION - MIN_KICK_ACCELERATION, 0.15  # Above the minimum.


class RichTeammateFeature(FeatureBlock):
    """For each teammate. A margin is the takers' miss distance, measured from `MIN_MARGIN`."""

    SPEED = 0.5, 0.15
    KICK_RATIO = 2.5, 0.15  # The acceleration that the pass needs, over the holder's maximum.
    PASS_MARGIN = MAX_MARGIN - MIN_MARGIN, 0.7  # The minimum along the pass.
    RECEPTION_MARGIN = MAX_MARGIN - MIN_MARGIN, 0.8  # Where the teammate would meet the ball.
    TAKER_TURN = 180.0, 20.0  # The turn toward that point of the taker nearest to it.


class FeaturePair(FeatureBlock):
    """Two earlier features, combined so that 18 tiles lie diagonally across both.

    A plural name denotes one feature of the two nearest takers or teammates.
    """

    TAKER_DISTANCES = 54.0, 3.0
    TEAMMATE_DISTANCES = 54.0, 3.0
    CLEARANCES = 72.0, 4.0
    TEAMMATE_ANGLES = 252.0, 14.0
    PASS_MARGINS = 18.0, 1.0
    MARGIN1_AND_DASHED_DISTANCE = 16.2, 0.9
    MARGIN2_AND_DASHED_DISTANCE = 16.2, 0.9


class PairTerm(IntEnum):
    """The features of each `FeaturePair`. The difference is shifted by `high / 2`."""

    SUM = 0
    DIFFERENCE = 1


class FineTeammateFeature(FeatureBlock):
    """For each of the nearest teammates."""

    KICK_ERROR = 1.35, 0.075  # How far kick noise can move the ball off the line of the pass.
    SPEED_ALONG_PASS = 1.0, 0.1  # Shifted by 0.5.
    SPEED_ACROSS_PASS = 0.5, 0.08
    TURN_TO_BALL = 180.0, 15.0
    STEP_ERROR = 2.0, 0.12  # The distance to the nearest point at which the ball ends a cycle.
    BEARING = 360.0, 25.0  # Of the pass, shifted by 180. It matters because the skills favor +x.
    BOUNDARY_DISTANCE = 14.4, 0.8  # How far the ball can roll past the teammate and stay in.
    KICK_RATIO_AND_MARGIN = 18.0, 1.0  # Linear combinations, which give diagonal tiles.
    KICK_RATIO_AND_DASHED_DISTANCE = 18.0, 1.0


class TimedFeature(FeatureBlock):
    SQRT_HOLDER_SPEED = 0.8, 0.08
    BALL_DISTANCE = 1.2, 0.12  # From the holder.
    NEXT_BALL_DISTANCE = 2.5, 0.15  # From the holder, after one cycle.
    BALL_ANGLE = 180.0, 20.0  # From the holder's body direction.


class TimedTeammateFeature(FeatureBlock):
    """For each of the nearest teammates."""

    PASS_LENGTH = 20.0, 1.0
    BALL_SIDE_ANGLE = 180.0, 25.0  # Between the pass and the vector from the holder to the ball.
    BALL_SPEED_ALONG = 5.0, 0.3  # Along the pass, shifted by 2.5.
    BALL_SPEED_ACROSS = 2.5, 0.3


class BallContext(IntEnum):
    """A context is one of these combined with a phase of vision."""

    SLOW = 0
    FAST = 1
    TOUCHING_HOLDER = 2


# The timed set ends by repeating these features, with separate tiles for each context.
REPEATED_RICH = RichFeature.DASHED_TAKER_DISTANCE, RichFeature.BALL_SPEED, RichFeature.MAX_KICK
REPEATED_TIMED = tuple(TimedFeature)
REPEATED_RICH_TEAMMATE = tuple(RichTeammateFeature)[RichTeammateFeature.KICK_RATIO :]
REPEATED_FINE_TEAMMATE = FineTeammateFeature.KICK_ERROR
REPEATED_TIMED_TEAMMATE = TimedTeammateFeature.PASS_LENGTH, TimedTeammateFeature.BALL_SIDE_ANGLE

# Numba cannot take the `len` of an enumeration, or read the attributes of its members.
RICH_SIZE = len(RichFeature)
RICH_TEAMMATE_SIZE = len(RichTeammateFeature)
PAIR_SIZE = len(PairTerm)
FINE_TEAMMATE_SIZE = len(FineTeammateFeature)
TIMED_SIZE = len(TimedFeature)
TIMED_TEAMMATE_SIZE = len(TimedTeammateFeature)
PAIR_SHIFTS = tuple(pair.high / 2 for pair in FeaturePair)


class FeatureLayout(NamedTuple):
    """The offset of each block in a feature vector.

    A plural name denotes one entry for each teammate, taker or pair, in order of rank.
    """

    holder_center_distance: int
    teammate_distances: int  # From the holder, as are `taker_distances`.
    taker_distances: int
    teammate_center_distances: int
    taker_center_distances: int
    teammate_clearances: int  # The distance to the nearest taker.
    teammate_angles: int
    rich: int  # Also the number of classic features.
    rich_teammates: int
    pairs: int
    fine_teammates: int
    timed: int
    timed_teammates: int
    repeated: int


@inline_kernel
def compute_feature_layout(belief: BeliefState) -> FeatureLayout:
    """Return the offsets for the team sizes in `belief`. They match `list_added_specs`."""
    teammate_count = belief.keeper_count - 1
    clearances = 2 * belief.player_count - 1
    rich = clearances + 2 * teammate_count
    pairs = rich + RICH_SIZE + RICH_TEAMMATE_SIZE * teammate_count
    fine = pairs + PAIR_SIZE * len(PAIR_SHIFTS)
    timed = fine + FINE_TEAMMATE_SIZE * NEAREST_COUNT
    return FeatureLayout(
        holder_center_distance=0,
        teammate_distances=1,
        taker_distances=belief.keeper_count,
        teammate_center_distances=belief.player_count,
        taker_center_distances=belief.player_count + teammate_count,
        teammate_clearances=clearances,
        teammate_angles=clearances + teammate_count,
        rich=rich,
        rich_teammates=rich + RICH_SIZE,
        pairs=pairs,
        fine_teammates=fine,
        timed=timed,
        timed_teammates=timed + TIMED_SIZE,
        repeated=timed + TIMED_SIZE + TIMED_TEAMMATE_SIZE * NEAREST_COUNT,
    )


def list_added_specs(task: TaskConfig) -> list[list[FeatureSpec]]:
    """Return the features that each set adds to the previous one, indexed by `FeatureSet`."""
    classic = _list_distance_specs(task) + _list_teammate_specs(AngleFeature, task.keepers - 1)
    rich = _list_specs(RichFeature) + _list_teammate_specs(RichTeammateFeature, task.keepers - 1)
    for spec in _list_specs(FeaturePair):
        rich += [spec._replace(name=f"{spec.name}.{term.name.lower()}") for term in PairTerm]
    timed = _list_specs(TimedFeature) + _list_teammate_specs(TimedTeammateFeature)
    tile_count = float(len(BallContext) * VISION_PERIOD_CYCLES * TILES_PER_CONTEXT)
    timed += [FeatureSpec(f"context.{spec.name}", 0.0, tile_count, 1.0) for spec in REPEATED_SPECS]
    return [classic, rich, _list_teammate_specs(FineTeammateFeature), timed]


def _list_distance_specs(task: TaskConfig) -> list[FeatureSpec]:
    """Return the classic distances. The benchmark's tile width is 3 m, except in 3v2."""
    groups = [  # Name, feature count, and tile widths in 3v2.
        ("holder.center_distance", 1, [2.0]),
        ("teammate{}.distance", task.keepers - 1, [2.0, 3.0]),
        ("taker{}.distance", task.takers, [3.0, 3.0]),
        ("teammate{}.center_distance", task.keepers - 1, [2.0, 3.0]),
        ("taker{}.center_distance", task.takers, [3.0, 3.0]),
        ("teammate{}.clearance", task.keepers - 1, [4.0, 4.0]),
    ]
    return [
        FeatureSpec(name.format(rank), 0.0, task.field * math.sqrt(2), tile_width)
        for name, count, widths in groups
        for rank, tile_width in enumerate(widths if task.team_sizes == "3v2" else [3.0] * count, 1)
    ]


def _list_specs(block: Iterable[FeatureBlock], prefix: str = "") -> list[FeatureSpec]:
    return [
        FeatureSpec(prefix + feature.name.lower(), 0.0, feature.high, feature.tile_width)
        for feature in block
    ]


def _list_teammate_specs(
    block: Iterable[FeatureBlock], count: int = NEAREST_COUNT
) -> list[FeatureSpec]:
    return [spec for rank in range(count) for spec in _list_specs(block, f"teammate{rank + 1}.")]


REPEATED_SPECS = _list_specs([*REPEATED_RICH, *REPEATED_TIMED]) + _list_teammate_specs(
    [*AngleFeature, *REPEATED_RICH_TEAMMATE, REPEATED_FINE_TEAMMATE, *REPEATED_TIMED_TEAMMATE]
)
