"""Training in this process. A test that takes `store` uses a real MLflow store."""

import csv
import inspect
import json
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import keepaway
from keepaway import InputError, evaluate, toolkit
from keepaway.agents.learners import td_learner
from keepaway.agents.rollouts.pass_learning import PassDomain
from keepaway.problems.soccer_backend import KeepawayBackend
from keepaway.settings.loading import load_training_settings
from keepaway.storage.policy_file import PolicyFileReader
from keepaway.studies.sweep import compute_final_score
from keepaway.tracking.store import TrackingStore

SMALL_OVERRIDES = {"budget.hours": 2, "test.episodes": 20}


@pytest.fixture(scope="module")
def store(tracking_uri):
    return TrackingStore.from_uri(tracking_uri)


@pytest.fixture
def train(store, request):
    if "store" not in inspect.signature(request.function).parameters:
        request.getfixturevalue("disabled_mlflow")

    def train(recipe="joint", overrides=SMALL_OVERRIDES, **options):
        options = {"workers": 0, "tracking_uri": store.uri, "progress": False, **options}
        return keepaway.train(recipe, overrides=overrides, **options)

    return train


def read_curve(result, curve):
    rows = csv.DictReader(Path(result.run_folder, "metrics.csv").read_text().splitlines())
    return [(float(row["hours"]), float(row["hold_s"])) for row in rows if row["curve"] == curve]


@pytest.mark.parametrize("tables", ["shared", "per-keeper"])
def test_pass_recipe_learns_within_30_hours(train, tables):
    result = train("pass", {"pass.tables": tables})
    assert result.ci95_s[0] > 11.5
    assert result.simulated_hours <= 30
    weights = PolicyFileReader(result.policy).profile.passing.weights
    assert len(weights) == (1 if tables == "shared" else 3)


def test_get_open_recipe_beats_hand_coded_with_random_pass(train):
    result = train("get-open", {"pass.policy": "random", "budget.hours": 60})
    assert result.ci95_s[0] > evaluate(pass_policy="random").ci95_s[1]


def test_joint_recipe_doubles_hand_coded_hold_time(train):
    result = train("joint", {"budget.hours": 120, "test.episodes": 400})
    assert result.ci95_s[0] > 2 * result.hand_coded.mean_s

    # The saved and reported policy is the best of those with both slots learned.
    validations = read_curve(result, "validation")[1:]
    assert read_curve(result, "best")[-1] == max(validations, key=lambda point: point[1])
    assert evaluate(result.run_folder, episodes=400).cycles == result.cycles


@pytest.mark.parametrize("hours", [0.5, 6])
def test_train_counts_every_cycle_and_uses_no_test_episodes(train, monkeypatch, hours):
    cycle_counts = []
    rollout_keys = []
    sarsa_keys = set()
    run_plan = KeepawayBackend.run_plan
    train_segment = PassDomain.train_td_segment

    def record_rollout(self, profile, plan, candidates):
        results = run_plan(self, profile, plan, candidates)
        rollout_keys.append(plan.rng_key)
        cycle_counts.append(results.total_cycles)
        return results

    def record_segment(self, profile, weights, segment, hyperparameters):
        weights, statistics = train_segment(self, profile, weights, segment, hyperparameters)
        sarsa_keys.add(segment.rng_key)
        cycle_counts.append(statistics.total_reward)
        return weights, statistics

    monkeypatch.setattr(KeepawayBackend, "run_plan", record_rollout)
    monkeypatch.setattr(PassDomain, "train_td_segment", record_segment)
    result = train(overrides={"budget.hours": hours, "test.episodes": 1})
    spent_cycles = sum(cycle_counts) - result.cycles - result.hand_coded.cycles
    assert 0.9 * hours < spent_cycles / 36_000 == result.simulated_hours <= hours
    *training_keys, test_key, _ = rollout_keys
    assert test_key not in {*training_keys, *sarsa_keys}
    assert sarsa_keys.isdisjoint(set(training_keys) - {0})  # the warm-up has RNG key 0
    profile = PolicyFileReader(result.policy).profile
    assert not profile.passing.is_builtin
    assert not profile.get_open.is_builtin


@pytest.mark.parametrize("method", ["cma", "antithetic", "genetic"])
def test_optimizer_improves_random_networks_with_racing(train, method):
    overrides = {"search.method": method, "search.racing": True, "search.episodes": 8}
    result = train("get-open", overrides | {"budget.hours": 25, "test.episodes": 200})
    assert result.simulated_hours <= 25
    assert result.ci95_s[0] > 1.3 * read_curve(result, "get-open")[0][1]


@pytest.mark.parametrize(
    "method", ["q-learning", "expected-sarsa", "actor-critic", "reinforce", "search"]
)
def test_pass_method_beats_random_pass(method):
    overrides = {"pass.method": method, "pass.traces": "true-online", "pass.trace_decay": 0.5}
    settings = load_training_settings("pass", overrides | {"budget.hours": 12})
    assert compute_final_score(settings) > 6.5  # the real server gives 5.36 s


def test_searched_slots_use_independent_streams(train_without_mlflow, monkeypatch):
    plan_keys = {}
    first_rows = {}
    run_plan = KeepawayBackend.run_plan

    def record_rollout(self, profile, plan, candidates):
        if candidates is not None:
            plan_keys.setdefault(candidates.slot, set()).add(plan.rng_key)
            first_rows.setdefault(candidates.slot, candidates.weights[0, :90])
        return run_plan(self, profile, plan, candidates)

    monkeypatch.setattr(KeepawayBackend, "run_plan", record_rollout)
    train_without_mlflow(
        overrides=SMALL_OVERRIDES | {"pass.method": "search", "pass.features": "classic"}
    )
    assert plan_keys["pass"].isdisjoint(plan_keys["get_open"])
    assert abs(np.corrcoef(first_rows["pass"], first_rows["get_open"])[0, 1]) < 0.4


@pytest.mark.parametrize(("method", "population"), [("genetic", 11_000), ("cma", 2200)])
def test_train_refuses_generation_past_limit(train, method, population):
    search = {"search.method": method, "search.population": population}
    with pytest.raises(InputError, match=f"search.population={population} .* limit for {method}"):
        train("pass", search | {"pass.method": "search", "budget.hours": 1000})


def test_train_refuses_table_past_policy_limit(train):
    @toolkit.features(*[(0, 2000, 1)] * 192)
    def compute_features(situation):
        return np.zeros(192)

    large_game = {"task.keepers": 11, "pass.tables": "per-keeper"}
    with pytest.raises(InputError, match="Pass table would have 1,487,591,424 weights"):
        train("pass", large_game | {"pass.features": compute_features})


def test_train_refuses_profile_without_learned_slot(train):
    with pytest.raises(InputError, match="nothing to learn"):
        train(pass_policy="hand", get_open="random")


def test_search_starts_from_network_of_smaller_task(train):
    overrides = SMALL_OVERRIDES | {
        "task.keepers": 4,
        "task.takers": 3,
        "get_open.start": "champion-3v2",
    }
    result = train(overrides=overrides | {"search.initial_std": 0.001, "search.added_variance": 0})
    actual, expected = (
        PolicyFileReader(path).profile.get_open for path in (result.policy, "champion-3v2")
    )
    assert actual.weights == pytest.approx(expected.weights, abs=0.02)
    assert read_curve(result, "pass")[0][0] < read_curve(result, "get-open")[0][0]


def test_train_keeps_slot_from_policy_file(train):
    first = train(
        overrides=SMALL_OVERRIDES | {"task.keepers": 5, "task.takers": 4, "task.field": 30}
    )
    settings = SMALL_OVERRIDES | {"get_open.policy": first.run_folder}
    second = train("pass", settings | {"task.keepers": 5, "task.takers": 4})
    weights = [
        PolicyFileReader(run.policy).profile.get_open.weights.tolist() for run in (first, second)
    ]
    assert weights[0] == weights[1]
    with pytest.raises(InputError, match="made for 5v4"):
        train("pass", settings)


def test_stored_settings_reproduce_run(train):
    first, other_seed = train(seed=3), train(seed=4)
    repeated = train(Path(first.run_folder, "settings.toml"), {})
    content = [Path(run.policy).read_bytes() for run in (first, repeated, other_seed)]
    assert content[0] == content[1] != content[2]


def test_mlflow_run_matches_run_directory(train, store):
    result = train("pass", {"test.episodes": 20}, out="first try")
    client, _ = store.connect()
    run = client.get_run(result.mlflow_run_id)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "first try")
    assert run.data.params["budget.hours"] == "30.0"
    assert run.data.tags["keepaway.version"] == keepaway.__version__
    assert run.data.metrics["mean_s"] == result.mean_s
    history = client.get_metric_history(run.info.run_id, "hold_s_by_hour/validation")
    expected = [(int(hours), hold_s) for hours, hold_s in read_curve(result, "validation")]
    assert sorted((metric.step, metric.value) for metric in history) == expected

    artifact_directory = Path(client.download_artifacts(run.info.run_id, ""))
    assert (artifact_directory / "policy.npz").read_bytes() == Path(result.policy).read_bytes()
    assert (artifact_directory / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert (artifact_directory / "replay.html").read_text().startswith("<!doctype html>")
    assert json.loads((artifact_directory / "result.json").read_text())["mean_s"] == result.mean_s
    assert [path.name for path in Path().iterdir()] == ["first try"]


def test_train_fails_on_non_finite_weights(train, store, monkeypatch):
    hyperparameter_class = td_learner.TdHyperparameters

    def create_diverging_hyperparameters(**values):
        return hyperparameter_class(**values | {"step_size": 1e6})

    monkeypatch.setattr(td_learner, "TdHyperparameters", create_diverging_hyperparameters)
    with pytest.raises(FloatingPointError, match="no longer finite"):
        train("pass", out="diverged")
    client, experiment = store.connect()
    (run,) = client.search_runs([experiment], "run_name = 'diverged'")
    assert run.info.status == "FAILED"


def test_train_refuses_occupied_output_directory(train):
    user_file = Path("mine/notes.txt")
    user_file.parent.mkdir()
    user_file.write_text("keep")
    for out, message in (
        ("mine", "other files"),
        (user_file, "not a directory"),
        (user_file / "x", "not a"),
    ):
        with pytest.raises(InputError, match=message):
            train(out=out)
    assert (list(user_file.parent.iterdir()), user_file.read_text()) == ([user_file], "keep")

    train(out="run")
    with pytest.raises(InputError, match="contains a different run"):
        train(out="run", seed=1)


def test_train_refuses_output_directory_containing_store(train):
    with pytest.raises(InputError, match="would contain the MLflow store"):
        train(out="runs", tracking_uri=None)


def test_train_refuses_budget_too_small_for_population(train):
    with pytest.raises(InputError, match=r"at least 1\.39"):  # 100 × 50 cycles in a tenth of it
        train(overrides={"budget.hours": 1, "search.population": 100})


def test_train_refuses_unrelated_database(train):
    with sqlite3.connect("mine.db") as database:
        database.execute("CREATE TABLE mine (x)")
    original_bytes = Path("mine.db").read_bytes()
    with pytest.raises(InputError, match="is not an MLflow database"):
        train(tracking_uri="sqlite:///mine.db")
    assert Path("mine.db").read_bytes() == original_bytes
