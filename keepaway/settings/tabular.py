"""The settings of the grid world and the two mazes. `docs/settings.md` describes each key."""

from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from keepaway.envs.config import StrictModel
from keepaway.envs.tabular.grid import GridConfig
from keepaway.settings import common
from keepaway.settings.methods import KeyRule, list_section_keys

MAX_TAPS = 1000
MAX_ROLLOUT_STEPS = 10_000_000  # a rollout is kept in memory, at 32 bytes per step


class GridLearnerSettings(common.LearnerSettings):
    stint: int = Field(default=10_000, ge=100, le=10**9)


class GridEvaluationSettings(common.SeedSettings):
    task: GridConfig = GridConfig()
    instance: Literal["seed"] | int = "seed"
    test: common.EpisodeCountSettings = common.EpisodeCountSettings(episodes=100_000)

    @field_validator("instance", mode="before")
    @classmethod
    def _validate_instance(cls, value: Any) -> Any:
        if value == "seed" or (type(value) is int and 0 <= value < 2**63):
            return value
        raise ValueError(f'instance={value!r} must be "seed" or a non-negative integer')

    @property
    def instance_index(self) -> int:
        return self.seed if self.instance == "seed" else self.instance


class GridTrainingSettings(common.BaseTrainingSettings, GridEvaluationSettings):
    world: Literal["grid-world"] = "grid-world"
    learner: GridLearnerSettings = GridLearnerSettings()
    budget: common.StepBudgetSettings = common.StepBudgetSettings()

    def iterate_key_rules(self) -> Iterator[KeyRule]:
        yield from self.learner.iterate_key_rules("learner")
        is_search = self.learner.method == common.SEARCH
        has_search = is_search or self.learner.transfer != common.NEVER
        requirement = f'learner.method="{common.SEARCH}"'
        search_keys = list_section_keys("search", self.search)
        yield KeyRule(search_keys, has_search, f"{requirement} or a learner.transfer")
        yield KeyRule(["search.starts"], is_search, requirement)


class MazeSettings(StrictModel):
    delay: int = Field(default=0, ge=0, le=MAX_TAPS)


class ControllerSettings(StrictModel):
    states: int = Field(default=4, ge=1, le=256)
    links: int = Field(default=3, ge=1, le=256)
    stay: float = Field(default=0.9, ge=0, lt=1)


class GpomdpSettings(StrictModel):
    taps: list[float] = Field(default=[1.0], min_length=1, max_length=MAX_TAPS)
    feedback: list[float] = Field(default=[0.9], max_length=100)
    step_size: float = Field(default=0.05, gt=0, le=100)
    stint: int = Field(default=5000, ge=100, le=MAX_ROLLOUT_STEPS)
    shards: int = Field(default=2, ge=1, le=4096)

    @model_validator(mode="after")
    def _check_trace_filter(self) -> Self:
        if not 0 < max(map(abs, self.taps)) <= 1:
            raise ValueError(f"gpomdp.taps={self.taps} must be from −1 to 1, and not all 0")
        if (abs(np.roots([1, *np.negative(self.feedback)])) > 1 - 1e-9).any():
            raise ValueError(
                f"gpomdp.feedback={self.feedback} gives an unstable trace filter; its poles must"
                " lie inside the unit circle"
            )
        return self


class MazeTestSettings(common.EpisodeCountSettings):
    steps: int = Field(default=10_000, ge=100, le=MAX_ROLLOUT_STEPS)


class MazeEvaluationSettings(common.SeedSettings):
    task: MazeSettings = MazeSettings()
    test: MazeTestSettings = MazeTestSettings()


class MazeTrainingSettings(common.BaseTrainingSettings, MazeEvaluationSettings):
    world: Literal["load-unload", "heaven-hell"] = "load-unload"
    method: Literal["gpomdp", "search"] = "gpomdp"
    controller: ControllerSettings = ControllerSettings()
    gpomdp: GpomdpSettings = GpomdpSettings()
    budget: common.StepBudgetSettings = common.StepBudgetSettings()

    def iterate_key_rules(self) -> Iterator[KeyRule]:
        for method, section in (common.SEARCH, self.search), ("gpomdp", self.gpomdp):
            keys = list_section_keys(method, section)
            yield KeyRule(keys, self.method == method, f'method="{method}"')
        memory_keys = ["controller.links", "controller.stay"]
        yield KeyRule(memory_keys, self.controller.states > 1, "controller.states above 1")
