"""The settings of Keepaway. `docs/settings.md` describes each key."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, InstanceOf, PlainSerializer

from keepaway.agents.policies.network import MAX_HIDDEN
from keepaway.agents.user_code.functions import UserFunction
from keepaway.envs.config import StrictModel
from keepaway.envs.soccer.config import TaskConfig
from keepaway.settings.common import (
    LEARN,
    MAX_EPISODES,
    NEVER,
    SEARCH,
    TIME_REWARD,
    ZEROS,
    BaseTrainingSettings,
    LearnerSettings,
    SeedSettings,
)
from keepaway.settings.methods import KeyRule, list_section_keys

MAX_EPISODE_SECONDS = 1_000_000
MAX_HOURS = 1e9

# A keyword, the path of a policy file, or a user function. `resolve_sources` has validated it.
Source = Annotated[str | InstanceOf[UserFunction], PlainSerializer(str, return_type=str)]


class PolicySettings(StrictModel):
    policy: Source = "hand"


class PassSettings(LearnerSettings, PolicySettings):
    policy: Source = LEARN
    features: Source = "rich"
    reward: Source = TIME_REWARD
    tables: Literal["shared", "per-keeper"] = "shared"
    hours: float = Field(default=20.0, ge=0.01, le=MAX_HOURS)


class GetOpenSettings(PolicySettings):
    policy: Source = LEARN
    start: Source = ZEROS
    inputs: Literal["classic", "rich", "stance"] = "rich"
    hidden: int = Field(default=5, ge=1, le=MAX_HIDDEN)


class BudgetSettings(StrictModel):
    hours: float = Field(default=1400.0, ge=0.01, le=MAX_HOURS)
    cap_s: float = Field(default=150.0, ge=1, le=MAX_EPISODE_SECONDS)


class FinalTestSettings(StrictModel):
    episodes: int = Field(default=1000, ge=1, le=MAX_EPISODES)
    cap_s: float = Field(default=3600, ge=0.1, le=MAX_EPISODE_SECONDS)


class EvaluationSettings(SeedSettings):
    task: TaskConfig = TaskConfig()
    passing: PolicySettings = Field(default=PolicySettings(), alias="pass")
    get_open: PolicySettings = PolicySettings()
    takers: PolicySettings = PolicySettings()
    test: FinalTestSettings = FinalTestSettings()

    @property
    def sources(self) -> dict[str, str | UserFunction]:
        """The policy source of each slot."""
        sections = {"pass": self.passing, "get_open": self.get_open, "takers": self.takers}
        return {slot: section.policy for slot, section in sections.items()}


class TrainingSettings(BaseTrainingSettings, EvaluationSettings):
    world: Literal["keepaway"] = "keepaway"
    passing: PassSettings = Field(default=PassSettings(), alias="pass")
    get_open: GetOpenSettings = GetOpenSettings()
    budget: BudgetSettings = BudgetSettings()

    @property
    def learned_slots(self) -> list[str]:
        """The slots in training order.

        GetOpen is first, since a change in how teammates move invalidates a Pass table. Pass is
        first if the GetOpen network is pretrained.
        """
        is_pretrained = self.get_open.policy == LEARN and self.get_open.start != ZEROS
        return [
            slot
            for slot in (("pass", "get_open") if is_pretrained else ("get_open", "pass"))
            if (source := self.sources[slot]) == LEARN
            or (isinstance(source, UserFunction) and source.has_parameters)
        ]

    def iterate_key_rules(self) -> Iterator[KeyRule]:
        passing = self.passing
        training_keys = ["budget.hours", "budget.cap_s", "validation.episodes", "validation.keep"]
        yield KeyRule(training_keys, bool(self.learned_slots), "a policy to learn")
        table_keys = set(list_section_keys("pass", passing)) - {"pass.policy"}
        yield KeyRule(table_keys, passing.policy == LEARN, f'pass.policy="{LEARN}"')
        yield from passing.iterate_key_rules("pass", "pass.policy", "pass.features", "pass.tables")
        network_keys = ["get_open.start", "get_open.inputs", "get_open.hidden"]
        yield KeyRule(network_keys, self.get_open.policy == LEARN, f'get_open.policy="{LEARN}"')

        is_online = passing.policy == LEARN and passing.method != SEARCH
        has_initial_search = len(self.learned_slots) > (1 if is_online else 0)
        has_search = has_initial_search or (is_online and passing.transfer != NEVER)
        causes = f'get_open.policy="{LEARN}", pass.method="{SEARCH}", or a policy with @parameters'
        search_keys = list_section_keys("search", self.search)
        yield KeyRule(search_keys, has_search, f"a search, such as {causes}")
        yield KeyRule(["search.starts"], has_initial_search, causes)
