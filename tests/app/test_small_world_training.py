"""Learning in the grid world and the mazes, through the same code as Keepaway."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import read_csv

import keepaway
from keepaway import InputError
from keepaway.cluster.pool import InlinePool
from keepaway.data import STUDIES
from keepaway.problems.registry import load_problem
from keepaway.progress import Progress
from keepaway.settings.loading import load_training_settings
from keepaway.storage.run_record import read_run_record
from keepaway.studies.definition import expand_study
from keepaway.studies.sweep import compute_final_score
from keepaway.studies.trace_filters import write_trace_filters
from keepaway.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("disabled_mlflow")

SMALL_GRID = {"task.size": 5, "budget.steps": 300_000}


def train_and_score(world, overrides):
    defaults = SMALL_GRID if world == "grid-world" else {}
    return compute_final_score(load_training_settings(world, defaults | overrides))


@pytest.mark.parametrize("method", ["sarsa", "q-learning", "expected-sarsa"])
@pytest.mark.parametrize("traces", ["replacing", "accumulating", "true-online"])
def test_td_method_reaches_optimal_return(method, traces):
    overrides = {"learner.method": method, "learner.traces": traces, "learner.trace_decay": 0.5}
    assert train_and_score("grid-world", overrides) > 0.98


@pytest.mark.parametrize("method", ["actor-critic", "reinforce"])
def test_policy_gradient_method_approaches_optimal_return(method):
    assert train_and_score("grid-world", {"learner.method": method}) > 0.9


@pytest.mark.parametrize("method", ["cross-entropy", "cma", "antithetic", "genetic"])
def test_optimizer_approaches_optimal_return(method):
    overrides = {"learner.method": "search", "search.method": method}
    assert train_and_score("grid-world", overrides) > 0.85


def create_trainer(world, overrides):
    settings = load_training_settings(world, overrides)
    return Trainer(settings, load_problem(settings, (), "cpu"), InlinePool(), Progress(False))


def test_transfer_starts_search_from_learned_weights():
    no_noise = {"search.initial_std": 1e-6, "search.added_variance": 0}
    trainer = create_trainer("grid-world", SMALL_GRID | no_noise | {"learner.transfer": 100_000})
    learned_weights = None
    spent_steps = 0
    while "search" not in trainer.step():
        learned_weights = trainer.latest_policy.policy
        spent_steps = trainer.spent_steps
    assert 100_000 < spent_steps < 105_000  # validation costs the rest
    assert learned_weights.max() > 1
    assert trainer.latest_policy.policy == pytest.approx(learned_weights, abs=1e-4)


@pytest.mark.parametrize(("world", "min_reward"), [("load-unload", 0.24), ("heaven-hell", 0.08)])
def test_controller_needs_memory_to_reach_target_reward(world, min_reward):
    assert train_and_score(world, {}) > min_reward
    memoryless_reward = train_and_score(world, {"controller.states": 1, "budget.steps": 10**6})
    assert memoryless_reward < (0.071 if world == "load-unload" else 0.001)


TRANSFER_OVERRIDES = SMALL_GRID | {"learner.transfer": "auto", "learner.method": "actor-critic"}
parametrize_worlds = pytest.mark.parametrize(
    ("world", "settings"),
    [("grid-world", TRANSFER_OVERRIDES), ("load-unload", {"budget.steps": 300_000})],
)


@parametrize_worlds
def test_trainer_resumed_at_every_step_matches_uninterrupted(world, settings):
    uninterrupted, resumed = (create_trainer(world, settings) for _ in range(2))
    while scores := uninterrupted.step():
        assert resumed.step() == scores
        state = {name: np.array(value) for name, value in resumed.state_dict().items()}
        resumed = create_trainer(world, settings)
        resumed.load_state_dict(state)
    assert (resumed.best_policy.policy == uninterrupted.best_policy.policy).all()


@parametrize_worlds
def test_evaluate_reproduces_final_test(world, settings):
    run = keepaway.train(world, overrides=settings, out="run", seed=3, workers=0)
    assert keepaway.evaluate("run", seed=3, workers=0).mean_score == run.mean_score
    if world == "grid-world":
        assert read_run_record(Path("run")).points[-1].score == run.exact_score
        assert run.ci95_score[0] < run.exact_score < run.ci95_score[1]
        assert 15_000 < run.transferred_at < 250_000
        with pytest.raises(InputError, match=r"the tiles of task\.size=5"):
            keepaway.evaluate("run", overrides={"task.size": 6})


def test_sweep_matches_single_runs_and_resumes():
    Path("sweep.toml").write_text(
        """
        recipe = "grid-world"
        settings = {budget.steps = 50_000, task.size = 5}
        grid.task.state_noise = [0, 1, 2, 3]
        focus.task.state_noise = [0]
        variants.VF = {}
        variants.PS.learner.method = "search"
        quick = {seeds = 2, grid.task.state_noise = [0, 3]}
        """
    )
    result = keepaway.study("sweep.toml", quick=True, out="s", workers=2)
    runs = {
        (row["variant"], row["task.state_noise"], row["seed"]): float(row["score"])
        for row in read_csv("s/runs.csv")
    }
    assert len(runs) == 2 * len(list(Path("s").glob("*/seed*"))) == 8
    for noise in 0, 3:
        overrides = {"seed": 1, "budget.steps": 50_000, "task.state_noise": noise}
        expected = train_and_score("grid-world", overrides)
        assert runs["VF", str(noise), "1"] == expected
    differences = [sum(runs["VF", n, s] - runs["PS", n, s] for s in "01") / 2 for n in "03"]
    assert result.wins[0]["above"] == sum(difference > 0 for difference in differences)
    assert result.wins[0]["mean_difference"] == pytest.approx(sum(differences) / 2)
    expected_mean = (runs["VF", "3", "0"] + runs["VF", "3", "1"]) / 2
    assert float(read_csv("s/effects.csv")[1]["mean"]) == pytest.approx(expected_mean)

    stored = dict.fromkeys(json.loads(Path("s/swept.json").read_text()), 0.125)
    Path("s/swept.json").write_text(json.dumps(stored))
    keepaway.study("sweep.toml", quick=True, out="s", workers=0, overrides={"seeds": 3})
    assert [row["score"] for row in read_csv("s/runs.csv")].count("0.125") == 4


def test_study_keeps_scores_when_other_runs_diverge():
    Path("diverging.toml").write_text(
        """
        recipe = "grid-world"
        seeds = 1
        settings.learner = {traces = "accumulating", trace_decay = 1, step_halving = 0}
        settings.task = {size = 30, expressiveness = 0.001}
        settings.budget.steps = 20_000
        grid = {learner.step_size = [1, 0.001], task.state_noise = [0, 1]}
        focus.task.state_noise = [0]
        """
    )
    with pytest.raises(FloatingPointError, match="2 of 4 runs failed"):
        keepaway.study("diverging.toml", out="s", workers=0)
    outcomes = [(bool(row["score"]), "finite" in row["failure"]) for row in read_csv("s/runs.csv")]
    assert outcomes == [(False, True)] * 2 + [(True, False)] * 2
    with pytest.raises(InputError, match="too little for the search"):
        train_and_score("grid-world", {"learner.transfer": 290_000})


def test_study_includes_fixed_policy_variant():
    overrides = {"seeds": 1, "budget.hours": 1, "test.episodes": 30}
    result = keepaway.study("pass-get-open", overrides=overrides, out="s", workers=0)
    means = {row["label"]: row["mean"] for row in result.scores}
    assert means["hand-coded GetOpen, pass.policy=hand"] == keepaway.evaluate(episodes=30).mean_s
    assert len(means) == 9
    assert Path("s/panels.png").read_bytes().startswith(b"\x89PNG")


def test_builtin_studies_expand():
    for file in STUDIES.values():
        assert 0 < len(expand_study(file, {}, quick=True)) < len(expand_study(file, {}))
    assert len(expand_study(STUDIES["grid-world"], {})) == 1250 * 3 * 3


def test_delay_filter_reduces_variance_with_low_bias():
    write_trace_filters(Path())
    rows = {row["trace"][:13]: row for row in read_csv("trace-filters.csv")}
    filtered, discounted = rows["IIR: the dela"], rows["discount 0.99"]
    assert float(filtered["variance"]) < float(discounted["variance"]) / 3
    assert float(filtered["bias_degrees"]) < 20 < float(rows["discount 0.8"]["bias_degrees"])
