"""The settings of a policy search in a Gymnasium environment."""

from typing import Any, Literal, Self

import tomli_w
from pydantic import Field, model_validator

from keepaway.envs.config import StrictModel
from keepaway.settings import common


class EnvironmentSettings(StrictModel):
    id: str = "CartPole-v1"
    options: dict[str, Any] = Field(default_factory=dict)
    cap: int = Field(default=10_000, ge=1, le=10**9)

    @model_validator(mode="after")
    def _check_options_serializable(self) -> Self:
        try:
            tomli_w.dumps(self.options)
        except TypeError as error:
            raise ValueError(f"env.options must be numbers, strings and lists: {error}") from None
        return self


class NetworkSettings(StrictModel):
    hidden: int = Field(default=8, ge=0, le=1024)


class GymnasiumEvaluationSettings(common.SeedSettings):
    env: EnvironmentSettings = EnvironmentSettings()
    test: common.EpisodeCountSettings = common.EpisodeCountSettings()


class GymnasiumTrainingSettings(common.BaseTrainingSettings, GymnasiumEvaluationSettings):
    world: Literal["gymnasium"] = "gymnasium"
    network: NetworkSettings = NetworkSettings()
    budget: common.StepBudgetSettings = common.StepBudgetSettings()
