"""The environment definition of Keepaway."""

import functools
from pathlib import Path

from keepaway.agents.learners.segment import SegmentStatistics
from keepaway.agents.policies.network import GetOpenNetwork
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.policies.tiles import PassTable
from keepaway.agents.rollouts.pass_learning import PassDomain
from keepaway.agents.user_code.functions import UserFunction
from keepaway.envs.soccer.config import convert_seconds_to_cycles
from keepaway.envs.soccer.game import SIMULATOR_VERSION
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.errors import InputError
from keepaway.policy_resolution import load_profile
from keepaway.problems.learner_specs import (
    LearnerSpec,
    SearchSpec,
    create_linear_spec,
    create_linear_warm_up,
)
from keepaway.problems.opponents import format_matchup, get_opponent_name
from keepaway.problems.problem import EnvironmentDefinition, Problem
from keepaway.problems.soccer_backend import create_backend, make_test_range
from keepaway.problems.soccer_fingerprint import compute_digests, compute_fingerprints
from keepaway.replays.html import render_run_replay
from keepaway.rollout import BoundPolicy
from keepaway.scores import HOLD_TIME
from keepaway.settings.common import LEARN, ZEROS
from keepaway.settings.soccer import GetOpenSettings, TrainingSettings
from keepaway.settings.unused import find_unused_keys
from keepaway.storage.function_cache import TrustedFiles, check_function_cache
from keepaway.storage.policy_file import PolicyFileReader

SEGMENT_HOURS = 5


def build_problem(settings: TrainingSettings, trusted_files: TrustedFiles, device: str) -> Problem:
    task = settings.task
    passing = settings.passing
    unused_keys = find_unused_keys(settings)
    functions = {
        key: source if isinstance(source, UserFunction) and key not in unused_keys else None
        for key, source in [("pass.features", passing.features), ("pass.reward", passing.reward)]
    }
    for function in filter(None, functions.values()):
        function.ensure_compiled()
    reward = functions["pass.reward"]

    # `template` has each learned slot's policy type, where `initial_profile` has a hand-coded one.
    initial_profile = template = load_profile(settings.sources, task, trusted_files)
    if settings.get_open.policy == LEARN:
        template = template.with_policy("get_open", _create_initial_network(settings.get_open))
        if settings.get_open.start != ZEROS:
            initial_profile = template
    domain = None
    if passing.policy == LEARN:
        table = PassTable.zeros(task, passing.features, per_keeper=passing.tables == "per-keeper")
        template = template.with_policy("pass", table)
        domain = PassDomain(task, table, reward)
    step_budget = int(settings.budget.hours * HOLD_TIME.steps_per_unit)

    def create_spec(slot: str) -> LearnerSpec:
        policy_spec = template.policies[slot]
        search = SearchSpec(slot, policy_spec.get_weights(), policy_spec.get_parameter_scale())
        if slot != "pass" or domain is None:
            return search
        return create_linear_spec(
            passing,
            domain,
            search,
            compute_fitness=_compute_mean_hold_seconds,
            step_budget=step_budget,
            phase_steps=round(passing.hours * HOLD_TIME.steps_per_unit),
            segment_steps=SEGMENT_HOURS * HOLD_TIME.steps_per_unit,
        )

    backend = create_backend(task, template, device)
    if template.user_functions:
        check_function_cache()  # saving the policy requires it
    policy = BoundPolicy(backend, template)
    test_range = make_test_range(settings)
    return Problem(
        title=format_matchup(task, get_opponent_name(template)),
        initial_policy=BoundPolicy(backend, initial_profile),
        learner_specs=[create_spec(slot) for slot in settings.learned_slots],
        step_budget=step_budget,
        max_episode_steps=convert_seconds_to_cycles(settings.budget.cap_s),
        test_range=test_range,
        baseline_name="hand_coded",
        baseline=BoundPolicy(backend, PolicyProfile(takers=initial_profile.takers)),
        warm_up=create_linear_warm_up(passing, domain, policy) if domain else policy.warm_up,
        metadata={"task": task.model_dump()},
        input_files={
            Path("code") / path: content
            for function in filter(None, (*template.user_functions, reward))
            for path, content in function.sources.items()
        },
        digests=compute_digests(initial_profile, functions),
        fingerprints=compute_fingerprints(settings, initial_profile, functions),
        simulator_version=SIMULATOR_VERSION,
        opponent=get_opponent_name(template),
        render_artifacts=functools.partial(render_run_replay, task, test_range),
    )


def _compute_mean_hold_seconds(statistics: list[SegmentStatistics], cycle_count: int) -> float:
    loss_count = sum(segment.terminated_count for segment in statistics)
    return cycle_count / CYCLES_PER_SECOND / max(loss_count, 1)


def _create_initial_network(settings: GetOpenSettings) -> GetOpenNetwork:
    """A network's inputs do not depend on the team sizes, so any task's network can be loaded."""
    if settings.start == ZEROS:
        return GetOpenNetwork.zeros(settings.hidden, settings.inputs)
    reader = PolicyFileReader(settings.start) if isinstance(settings.start, str) else None
    network = reader and reader.read_slot("get_open", reader.task)
    if not isinstance(network, GetOpenNetwork):
        raise InputError(f"get_open.start={settings.start} must contain a learned GetOpen network")
    network = network.extend_inputs(settings.inputs)
    for key, value in ("hidden", network.hidden_size), ("inputs", network.inputs):
        if getattr(settings, key) != value:
            raise InputError(f"get_open.start={settings.start} requires get_open.{key}={value}")
    return network


DEFINITION = EnvironmentDefinition(
    TrainingSettings, HOLD_TIME, build_problem, load_evaluation_spec=None, supports_cuda=True
)
