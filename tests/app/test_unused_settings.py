"""A setting that has no effect is refused, and only such a setting."""

import shutil
from pathlib import Path

import pytest
from helpers import EXAMPLES, STORED

import keepaway
from keepaway import InputError
from keepaway.cluster.pool import InlinePool
from keepaway.problems.registry import load_problem
from keepaway.progress import Progress
from keepaway.settings.loading import load_training_settings
from keepaway.settings.unused import find_unused_keys
from keepaway.studies.definition import expand_study
from keepaway.training.trainer import Trainer


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("pass", {"search.population": 8}),
        ("pass", {"get_open.hidden": 8}),
        ("pass", {"get_open.start": "champion-3v2"}),
        ("pass", {"pass.actor_step_size": 0.1}),
        ("get-open", {"pass.epsilon": 0.1}),
        ("get-open", {"pass.features": "fine"}),
        ("joint", {"pass.method": "search", "pass.transfer": 5}),
        ("joint", {"pass.method": "search", "pass.reward": lambda transition: 1.0}),
        ("gymnasium", {"search.method": "cma", "search.elites": 4}),
        ("load-unload", {"method": "search", "gpomdp.step_size": 0.1}),
        ("load-unload", {"search.racing": True}),
    ],
)
def test_train_refuses_unused_override(recipe, overrides):
    with pytest.raises(InputError, match=f"^{list(overrides)[-1]} would have no effect without"):
        keepaway.train(recipe, overrides=overrides)
    assert list(Path().iterdir()) == []


def test_train_refuses_unused_recipe_key():
    Path("mine.toml").write_text('get_open.policy = "hand"\n[search]\nstarts = 1\nracing = true')
    with pytest.raises(InputError, match=r"search\.starts, search\.racing would have no effect"):
        keepaway.train("mine.toml")


def test_stored_settings_load_with_unused_keys(train_without_mlflow):
    shutil.copy(STORED / "run-format-1/settings.toml", "copied.toml")
    overrides = {"get_open.policy": "hand", "budget.hours": 0.1, "test.episodes": 5}
    assert train_without_mlflow("copied.toml", overrides=overrides).episodes == 5


def test_study_accepts_key_that_one_run_uses():
    Path("study.toml").write_text(
        'recipe = "pass"\nsettings.search.episodes = 3\ngrid.pass.method = ["sarsa", "search"]'
    )
    assert len(expand_study(Path("study.toml"), {"pass.epsilon": 0.1})) == 6
    with pytest.raises(InputError, match=r"pass\.actor_step_size would have no effect"):
        expand_study(Path("study.toml"), {"pass.actor_step_size": 0.1})
    assert all(expand_study(file, {}) for file in EXAMPLES.glob("*.toml"))


CHANGED_VALUES = {
    "learner.traces": "accumulating",
    "learner.trace_decay": 0.9,
    "learner.epsilon": 0.9,
    "learner.step_size": 0.05,
    "learner.actor_step_size": 5,
    "learner.step_halving": 100,
    "learner.shards": 3,
    "learner.stint": 150,
    "search.racing": True,
    "search.population": 9,
    "search.elites": 3,
    "search.episodes": 3,
    "search.initial_std": 0.1,
    "search.added_variance": 2,
    "search.variance_halving": 1,
}


@pytest.mark.parametrize(
    "overrides",
    [
        *({"learner.method": name} for name in ("sarsa", "actor-critic", "reinforce", "search")),
        *({"learner.method": "search", "search.method": name} for name in ("cma", "antithetic")),
        {"learner.transfer": 5000},
    ],
    ids=str,
)
def test_unused_keys_leave_training_unchanged(overrides):
    def compute_curves(settings):
        problem = load_problem(settings, (), "cpu")
        return list(iter(Trainer(settings, problem, InlinePool(), Progress(False)).step, {}))

    overrides = overrides | {"budget.steps": 20_000, "task.size": 6, "learner.trace_decay": 0.5}
    overrides |= {"search.population": 12, "search.episodes": 8, "task.expressiveness": 0.5}
    settings = load_training_settings("grid-world", overrides)
    curves = compute_curves(settings)
    ineffective_keys = {
        key
        for key, value in CHANGED_VALUES.items()
        if compute_curves(load_training_settings("grid-world", overrides | {key: value})) == curves
    }
    assert ineffective_keys == find_unused_keys(settings).keys() & CHANGED_VALUES.keys()
