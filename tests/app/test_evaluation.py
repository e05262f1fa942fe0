import csv
import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pytest
from helpers import REFERENCE
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import load_reference_profile

from keepaway import InputError, evaluate, trajectory
from keepaway.agents.policies.network import GetOpenNetwork
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.cpu import run_episodes
from keepaway.agents.rollouts.plan import EpisodeRange, EpisodeResults
from keepaway.envs.interface import Outcome
from keepaway.envs.soccer.config import TaskConfig
from keepaway.problems.soccer_backend import KeepawayBackend
from keepaway.rollout import BoundPolicy, Candidates, RolloutWorkload
from keepaway.scores import HoldTimeSummary, Summary
from keepaway.storage.policy_file import encode_policy


@pytest.fixture
def policy_path():
    path = Path("probe.npz")
    path.write_bytes(
        encode_policy(load_reference_profile(REFERENCE, "probe-b"), TaskConfig(field=21))
    )
    return path


def test_hold_time_summary_matches_manual_calculation():
    outcomes = np.array([Outcome.TAKEN, Outcome.TAKEN, Outcome.OUT, Outcome.TRUNCATED])
    results = EpisodeResults(np.array([80, 90, 90, 140]), outcomes)
    summary = HoldTimeSummary.from_episodes(
        results, max_episode_steps=1000, wall_seconds=2, opponent="mine"
    )
    margin = 3.1824 * (22 / 3) ** 0.5 / 2  # t for 3 degrees of freedom × deviation / √4
    assert 0 < summary.ci95_s[0] <= 10 - margin < 10 + margin <= summary.ci95_s[1] <= 100
    assert summary == HoldTimeSummary(10, summary.ci95_s, 9, 4, 0.5, 0.25, 400, 200, "mine")


@pytest.mark.parametrize("summary_class", Summary.__subclasses__())
def test_summary_attributes_match_json_keys(summary_class):
    field_names = tuple(field.name for field in dataclasses.fields(summary_class))
    assert field_names == summary_class.JSON_KEYS


def test_interval_of_one_episode_covers_all_durations():
    assert evaluate(episodes=1).ci95_s == (0, 3600)


@settings(max_examples=30)
@given(st.integers(1, 10**6), st.integers(1, 10**4), st.integers(0, 10**9))
def test_workload_plan_preserves_episodes_and_step_budget(episode_count, max_steps, step_budget):
    episode_range = EpisodeRange(1, 5, episode_count, max_steps, step_budget)
    plan = RolloutWorkload.from_range(KeepawayBackend(TaskConfig()), episode_range).create_plan()
    _, starts, sizes = plan.batches.T
    assert [5, *(starts + sizes)] == [*starts, 5 + episode_count]
    assert plan.step_budget * len(sizes) <= step_budget
    assert (sizes > 0).all()


@given(st.lists(st.integers(1, 14), unique=True))
@settings(max_examples=20)
def test_workload_results_do_not_depend_on_slicing(split_indices):
    weights = np.random.default_rng(0).normal(size=(3, 90)).astype(np.float32)
    template = PolicyProfile(get_open=GetOpenNetwork.zeros(5, "classic"))
    backend = KeepawayBackend(TaskConfig(), template)
    policy = BoundPolicy(backend, PolicyProfile())
    episode_range = EpisodeRange(1, 2, 5, 99)
    workload = RolloutWorkload.from_range(backend, episode_range, Candidates("get_open", weights))
    slices = itertools.pairwise([0, *sorted(split_indices), 15])
    actual = workload.merge_results([workload.slice_items(*pair).run(policy) for pair in slices])
    for index, row in enumerate(weights):
        profile = PolicyProfile(get_open=GetOpenNetwork(5, row))
        expected = run_episodes(TaskConfig(), profile, episode_range)
        assert (actual.cycles[actual.candidates == index] == expected.cycles).all()


def test_evaluate_seed_selects_episodes():
    first, repeated, other_seed = (evaluate(episodes=50, seed=seed).cycles for seed in (1, 1, 2))
    assert first == repeated != other_seed


def test_evaluate_counts_step_limit_as_truncation():
    summary = evaluate(episodes=30, overrides={"test.cap_s": 1})
    assert (summary.mean_s, summary.truncated_fraction, summary.taken_fraction) == (1, 1, 0)


def test_evaluate_uses_stored_task_and_replaces_slots(policy_path):
    def count_cycles(*policy, **sources):
        return evaluate(*policy, episodes=40, **sources).cycles

    assert evaluate(policy_path, episodes=1).task["field"] == 21
    assert count_cycles(policy_path) == count_cycles(pass_policy=policy_path, get_open=policy_path)
    hand_pass = count_cycles(policy_path, pass_policy="hand")
    assert count_cycles(policy_path) != hand_pass == count_cycles(get_open=policy_path)
    hand_coded = count_cycles(overrides={"task.field": 21})
    assert count_cycles(policy_path, pass_policy="hand", get_open="hand") == hand_coded


def test_evaluate_writes_csv_row_per_episode():
    summary = evaluate(episodes=200, overrides={"test.cap_s": 20}, csv="out/rows.csv")
    rows = list(csv.DictReader(Path("out/rows.csv").read_text().splitlines()))
    assert [int(row["episode"]) for row in rows] == list(range(200))
    assert sum(int(row["cycles"]) for row in rows) == summary.cycles
    assert np.median([float(row["hold_s"]) for row in rows]) == pytest.approx(summary.median_s)
    outcomes = [row["outcome"] for row in rows]
    assert outcomes.count("taken") / 200 == summary.taken_fraction
    assert outcomes.count("truncated") / 200 == summary.truncated_fraction > 0
    with pytest.raises(InputError, match=r"must end in \.csv"):
        evaluate(csv="policy.npz")


def test_evaluate_refuses_invalid_input(policy_path):
    with pytest.raises(InputError, match="made for 3v2, and cannot play 4v2"):
        evaluate(policy_path, overrides={"task.keepers": 4})
    with pytest.raises(InputError, match="did you mean hand"):
        evaluate(pass_policy="hnad")
    with pytest.raises(InputError, match="episodes should be greater"):
        evaluate(episodes=0)
    with pytest.raises(InputError, match=r"unknown setting budget\.hours"):
        evaluate(overrides={"budget.hours": 1})


def test_takers_tire_setting_controls_stamina():
    def get_final_taker_stamina(takers_tire):
        options = {"episodes": 8, "overrides": {"task.takers_tire": takers_tire, "test.cap_s": 300}}
        recording = trajectory("champion-3v2", episode="longest", **options)
        assert recording.cycles > 2000
        return recording.stamina[-1, 3:]

    assert get_final_taker_stamina(True).max() < 2400 < get_final_taker_stamina(False).min()
