"""The configuration of a game: team sizes, field and perception."""

import math
from typing import Literal, NamedTuple

from pydantic import Field

from keepaway.envs.config import StrictModel
from keepaway.envs.soccer.server import world

# By perception: whether the keepers have noisy vision, and whether the takers do.
PERCEPTIONS = {
    "exact": (False, False),
    "vision": (True, True),
    "mixed": (False, True),
    "keeper-vision": (True, False),
}


class GameParameters(NamedTuple):
    """A `TaskConfig` in the form that kernels accept."""

    keeper_count: int
    player_count: int
    field_size: float
    min_dash_power: float
    taker_capacity: float
    vision_start: int  # the players in range(vision_start, vision_stop) have noisy vision
    vision_stop: int


class TaskConfig(StrictModel):
    """The `task.*` settings. Policy files store these field names."""

    keepers: int = Field(default=3, ge=3, le=world.MAX_KEEPERS)
    takers: int = Field(default=2, ge=2, le=world.MAX_TAKERS)
    field: float = Field(default=20.0, ge=10, le=60)  # side of the square, in meters
    perception: Literal["exact", "vision", "mixed", "keeper-vision"] = "exact"
    min_dash_power: float = Field(default=0.0, ge=-100, le=0)  # 0 on server 19, −100 on old ones
    takers_tire: bool = True  # if not, their stamina capacity is infinite

    @property
    def game_parameters(self) -> GameParameters:
        return GameParameters(
            keeper_count=self.keepers,
            player_count=self.keepers + self.takers,
            field_size=float(self.field),
            min_dash_power=float(self.min_dash_power),
            taker_capacity=world.MAX_CAPACITY if self.takers_tire else math.inf,
            vision_start=self.vision_player_range.start,
            vision_stop=self.vision_player_range.stop,
        )

    @property
    def vision_player_range(self) -> range:
        """The indices of the players that have noisy vision."""
        keeper_vision, taker_vision = PERCEPTIONS[self.perception]
        start = 0 if keeper_vision else self.keepers
        return range(start, self.keepers + self.takers if taker_vision else self.keepers)

    @property
    def player_names(self) -> list[str]:
        return [f"K{n}" for n in range(self.keepers)] + [f"T{n}" for n in range(self.takers)]

    @property
    def team_sizes(self) -> str:
        return f"{self.keepers}v{self.takers}"

    def __str__(self) -> str:
        return f"{self.team_sizes} on {self.field:g} m, {self.perception} perception"


def convert_seconds_to_cycles(seconds: float) -> int:
    return round(seconds * world.CYCLES_PER_SECOND)
