"""The settings that all environments share. `docs/settings.md` describes each key."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from keepaway.agents.learners.interface import LEARNERS, OPTIMIZERS
from keepaway.envs.config import StrictModel
from keepaway.settings import methods
from keepaway.settings.methods import KeyRule

LEARN = "learn"
ZEROS = "zeros"
TIME_REWARD = "time"
SEARCH = "search"
NEVER = "never"
AUTO = "auto"
MAX_EPISODES = 100_000_000


class SearchSettings(*methods.list_settings_models(OPTIMIZERS), StrictModel):  # type: ignore[misc]
    method: Annotated[str, methods.create_method_validator(OPTIMIZERS)] = "cross-entropy"
    racing: bool = False
    starts: int = Field(default=3, ge=1, le=1000)
    population: int = Field(default=32, ge=2, le=16_384)
    elites: int = Field(default=8, ge=1)
    episodes: int = Field(default=6, ge=1, le=10_000)
    generations: int = Field(default=8, ge=1, le=1_000_000)
    initial_std: float = Field(default=1.0, gt=0, le=100)
    added_variance: float = Field(default=0.015, ge=0, le=100)
    variance_halving: float = Field(default=30.0, ge=0)

    def iterate_key_rules(self) -> Iterator[KeyRule]:
        yield from methods.iterate_method_rules("search", OPTIMIZERS, self.method)
        adds_variance = self.added_variance > 0
        yield KeyRule(["search.variance_halving"], adds_variance, "search.added_variance above 0")


class ValidationSettings(StrictModel):
    episodes: int = Field(default=200, ge=1, le=MAX_EPISODES)
    keep: Literal["best", "last"] = "best"


class LearnerSettings(*methods.list_settings_models(LEARNERS), StrictModel):  # type: ignore[misc]
    """How linear weights are learned. Durations are in the unit of the environment's budget."""

    method: Annotated[str, methods.create_method_validator(LEARNERS, SEARCH)] = "sarsa"
    traces: Literal["replacing", "accumulating", "true-online"] = "replacing"
    trace_decay: float = Field(default=0.6, ge=0, le=1)
    epsilon: float = Field(default=0.01, ge=0, le=1)
    step_size: float = Field(default=0.25, gt=0, le=1)
    actor_step_size: float = Field(default=0.02, gt=0, le=100)
    step_halving: float = Field(default=60.0, ge=0)
    shards: int = Field(default=2, ge=1, le=4096)
    transfer: Literal["never", "auto"] | float = "never"

    @field_validator("transfer", mode="before")
    @classmethod
    def _validate_transfer(cls, value: Any) -> Any:
        if value in (NEVER, AUTO) or (type(value) in (int, float) and 0 < value < 1e15):
            return value
        raise ValueError(f'transfer={value!r} must be "{NEVER}", "{AUTO}" or a duration above 0')

    def iterate_key_rules(self, section: str, *search_keys: str) -> Iterator[KeyRule]:
        """`search_keys` are the dotted keys of a subclass that a policy search reads too."""
        method_key = f"{section}.method"
        online_keys = set(methods.list_section_keys(section, self)) - {method_key, *search_keys}
        yield KeyRule(online_keys, self.method != SEARCH, f'a {method_key} other than "{SEARCH}"')
        yield from methods.iterate_method_rules(section, LEARNERS, self.method)


class SeedSettings(StrictModel):
    seed: int = Field(default=0, ge=0, lt=2**63)


class BaseTrainingSettings(SeedSettings):
    """A subclass gives `world` a default, and adds `budget` and the environment's own sections."""

    world: str
    search: SearchSettings = SearchSettings()
    validation: ValidationSettings = ValidationSettings()

    def iterate_key_rules(self) -> Iterable[KeyRule]:
        """Yield a rule for the keys whose effect depends on other keys, most general rule first."""
        return ()


class StepBudgetSettings(StrictModel):
    steps: int = Field(default=1_000_000, ge=100, le=10**15)


class EpisodeCountSettings(StrictModel):
    episodes: int = Field(default=100, ge=1, le=MAX_EPISODES)
