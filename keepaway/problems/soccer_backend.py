"""Rollouts of Keepaway on a CPU or a GPU, and their fitness."""

from dataclasses import dataclass, field

import numpy as np

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.policies.spec import SLOTS
from keepaway.agents.rollouts import cpu, cuda
from keepaway.agents.rollouts.plan import EpisodeRange, EpisodeResults, RolloutPlan
from keepaway.envs.interface import Outcome
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.config import TaskConfig, convert_seconds_to_cycles
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.problems.opponents import get_opponent_name
from keepaway.problems.problem import create_test_range
from keepaway.rollout import Candidates, FitnessTerms
from keepaway.scores import HOLD_TIME, HoldTimeSummary
from keepaway.settings.soccer import EvaluationSettings
from keepaway.storage.policy_file import encode_policy


@dataclass(frozen=True)
class KeepawayBackend:
    """A `RolloutBackend` whose policies are `PolicyProfile`s."""

    units = HOLD_TIME
    is_compiled = True

    task: TaskConfig
    # Has the policy type of each learned slot, which is hand-coded until it gets weights.
    template_profile: PolicyProfile = field(default_factory=PolicyProfile)
    device: str = "cpu"

    @property
    def min_job_size(self) -> int:
        return cuda.SATURATING_BATCH_COUNT if self.device == "cuda" else 1

    def run_plan(
        self, profile: PolicyProfile, plan: RolloutPlan, candidates: Candidates | None
    ) -> EpisodeResults:
        parameters = cpu.CandidateParameters()
        if candidates is not None:
            slot, weights = candidates
            template = self.template_profile.policies[slot]
            rows = np.stack([template.with_weights(row).compile().parameters for row in weights])
            profile = self.with_weights(profile, slot, weights[0])
            target = profile.compiled[SLOTS.index(slot)].parameters
            parameters = cpu.CandidateParameters(target, rows)
        run_plan = cuda.run_plan if self.device == "cuda" else cpu.run_plan
        return run_plan(self.task, profile, plan, parameters)

    def with_weights(
        self, profile: PolicyProfile, slot: str, weights: Float32Array
    ) -> PolicyProfile:
        return profile.with_policy(slot, self.template_profile.policies[slot].with_weights(weights))

    def compute_fitness_terms(self, results: EpisodeResults) -> FitnessTerms:
        """Fitness is seconds held for each ball lost, and a truncated episode is not a loss."""
        return results.cycles / CYCLES_PER_SECOND, results.outcomes != Outcome.TRUNCATED

    def summarize_results(
        self, results: EpisodeResults, max_episode_steps: int, wall_seconds: float
    ) -> HoldTimeSummary:
        opponent = get_opponent_name(self.template_profile)
        return HoldTimeSummary.from_episodes(results, max_episode_steps, wall_seconds, opponent)

    def encode_policy(self, profile: PolicyProfile) -> bytes:
        return encode_policy(profile, self.task)


def create_backend(task: TaskConfig, profile: PolicyProfile, device: str) -> KeepawayBackend:
    if device == "cuda":
        cuda.check_profile(profile)
    return KeepawayBackend(task, profile, device)


def make_test_range(settings: EvaluationSettings) -> EpisodeRange:
    max_cycles = convert_seconds_to_cycles(settings.test.cap_s)
    return create_test_range(settings.seed, settings.test.episodes, max_cycles)
