"""The interface between an environment and the code that trains and evaluates in it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from keepaway.agents.rollouts.plan import EpisodeRange, EpisodeResults
from keepaway.envs.rng import KeyPurpose, derive_key
from keepaway.problems.learner_specs import LearnerSpec
from keepaway.rollout import BoundPolicy
from keepaway.scores import MetricUnits
from keepaway.settings.common import BaseTrainingSettings
from keepaway.storage.archives import Archive
from keepaway.storage.function_cache import TrustedFiles
from keepaway.storage.inputs import Fingerprint
from keepaway.workers import WarmUp


class EvaluationSpec(NamedTuple):
    """A stored policy, with the episodes that `evaluate` runs."""

    title: str
    policy: BoundPolicy
    episode_range: EpisodeRange
    metadata: dict[str, Any]  # added to the result


class Problem(NamedTuple):
    """What one run trains, and how it is tested."""

    title: str
    initial_policy: BoundPolicy  # supplies each slot until its first update
    learner_specs: list[LearnerSpec]  # in the order of their phases
    step_budget: int
    max_episode_steps: int  # in learning and validation
    test_range: EpisodeRange
    baseline_name: str  # a key of the result
    baseline: BoundPolicy
    warm_up: WarmUp
    metadata: Mapping[str, Any] = {}  # added to the result
    input_files: Mapping[Path, bytes] = {}  # copied to the run directory
    digests: Mapping[str, str] = {}  # by dotted key, of the file or function that the setting names
    fingerprints: Mapping[str, Fingerprint] = {}  # the same, with a digest for each component
    opponent: str | None = None
    # Returns files for the run directory by name, given the policy and its final test.
    render_artifacts: Callable[[Any, EpisodeResults], Mapping[str, bytes]] = lambda *_: {}
    # Returns the exact score of a policy. It is reported, and never used for learning.
    compute_exact_score: Callable[[Any], float] | None = None
    simulator_version: int = 1  # an unfinished run resumes only with the one that it started with

    @property
    def baseline_label(self) -> str:
        return self.baseline_name.replace("_", "-")


class EnvironmentDefinition(NamedTuple):
    """Everything that depends on the `world` setting."""

    settings_model: type[BaseTrainingSettings]
    units: MetricUnits  # the runs of one study must have equal units
    build_problem: Callable[[Any, TrustedFiles, str], Problem]  # from settings, `code` and `device`
    # From a policy file and overrides by dotted key. Keepaway has `resolve_evaluation` instead.
    load_evaluation_spec: Callable[[Archive, Mapping[str, Any]], EvaluationSpec] | None
    # Values by dotted key that replace the model's defaults, as a bundled WORLD.toml also does.
    default_recipe: Mapping[str, Any] = {}
    supports_cuda: bool = False
    # Whether a study runs each run outside its `focus` as one job, and keeps only the final score.
    supports_sweeps: bool = False


def create_test_range(seed: int, episode_count: int, max_episode_steps: int) -> EpisodeRange:
    """Return the episodes of the final test, which training and validation never use."""
    return EpisodeRange(derive_key(seed, KeyPurpose.TEST), 0, episode_count, max_episode_steps)
