"""A policy type, learner, optimizer or environment takes one module and one registration."""

import json
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import example_learner
import pytest
from helpers import ROOT, run_command

import keepaway
from keepaway import InputError, toolkit
from keepaway.agents.learners.interface import OPTIMIZERS
from keepaway.agents.policies.hand_coded import HoldPolicy
from keepaway.agents.policies.registry import POLICY_TYPES, index_policy_types
from keepaway.envs.config import StrictModel
from keepaway.problems.registry import ENVIRONMENTS
from keepaway.reports.grouping import load_groups
from keepaway.settings.loading import load_training_settings
from keepaway.settings.methods import list_settings_models
from keepaway.settings.unused import find_unused_keys
from keepaway.studies.sweep import compute_final_score

# A learner's keys are added when the settings models are imported, so this needs a new process.
LEARNER_PROGRAM = """
import json
from keepaway.agents.learners.interface import LEARNERS

LEARNERS["one-step-sarsa"] = "example_learner:OneStepSarsa"

from keepaway.settings.loading import load_training_settings
from keepaway.settings.unused import find_unused_keys
from keepaway.studies.sweep import compute_final_score

overrides = {"learner.method": "one-step-sarsa", "learner.discount": 0.99, "task.size": 5}
grid = load_training_settings("grid-world", overrides | {"budget.steps": 100_000})
soccer = load_training_settings("pass", {"pass.method": "one-step-sarsa", "budget.hours": 8})
print(json.dumps({
    "grid_score": compute_final_score(grid),
    "hold_seconds": compute_final_score(soccer),
    "unused_keys": find_unused_keys(grid),
    "sarsa_unused_keys": find_unused_keys(load_training_settings("pass", {})),
}))
"""
POLICY_PROGRAM = """
import keepaway

print(keepaway.evaluate(pass_policy="threshold", episodes=2, workers=0).cycles)
with keepaway.Evaluator(pass_policy="threshold", part="pass", workers=0) as evaluator:
    evaluator.save([0], "never_passes.npz")
print(keepaway.evaluate("never_passes.npz", episodes=2, workers=0).cycles)
"""


@toolkit.parameters([5.0])
def pass_within_threshold(situation, threshold):
    position = toolkit.me(situation)
    return int(toolkit.space(situation, position) < threshold[0])


def test_policy_type_from_the_guide_runs_and_is_stored():
    ignore = shutil.ignore_patterns("__pycache__", "*.npz")
    policies = (
        shutil.copytree(ROOT / "keepaway", Path("keepaway"), ignore=ignore) / "agents/policies"
    )
    guide = (ROOT / "docs/development.md").read_text(encoding="utf-8")
    (policies / "threshold.py").write_text(re.search("```python\n(.*?)```", guide, re.DOTALL)[1])
    registry = (policies / "registry.py").read_text()
    registry = registry.replace("    UserPolicy,\n", "    UserPolicy,\n    ThresholdPass,\n")
    import_line = "from keepaway.agents.policies.threshold import ThresholdPass\n"
    (policies / "registry.py").write_text(import_line + registry)
    process = run_command(sys.executable, "-c", POLICY_PROGRAM, NUMBA_DISABLE_JIT="1")
    assert process.returncode == 0, process.stderr
    assert [int(line) for line in process.stdout.split()] == [
        keepaway.evaluate(pass_policy=policy, episodes=2, workers=0).cycles
        for policy in (pass_within_threshold, "hold")
    ]


def test_registered_learner_trains_with_added_keys():
    search_path = str(ROOT / "tests" / "support")
    process = run_command(sys.executable, "-c", LEARNER_PROGRAM, PYTHONPATH=search_path)
    assert process.returncode == 0, process.stderr
    output = json.loads(process.stdout)
    assert output["grid_score"] > 0.9
    assert output["hold_seconds"] > 6.5  # random passing gives 5.36 s on the real server
    assert {key for key in output["unused_keys"] if key.startswith("learner.")} == {
        f"learner.{name}" for name in ("traces", "trace_decay", "actor_step_size", "step_halving")
    }
    assert output["sarsa_unused_keys"]["pass.discount"] == 'pass.method="one-step-sarsa"'


def test_registered_optimizer_trains_and_determines_settings(monkeypatch):
    overrides = {"learner.method": "search", "search.method": "random", "task.size": 5}
    expected_message = "should be 'cross-entropy', 'cma', 'antithetic' or 'genetic', not 'random'"
    with pytest.raises(InputError, match=rf"^search\.method {expected_message}$"):
        load_training_settings("grid-world", overrides)
    monkeypatch.setitem(OPTIMIZERS, "random", "example_optimizer:RandomSearch")
    settings = load_training_settings("grid-world", overrides | {"budget.steps": 300_000})
    assert compute_final_score(settings) > 0.7
    assert {"search.elites", "search.added_variance"} <= find_unused_keys(settings).keys()


def test_registered_environment_trains_extends_and_evaluates(train_without_mlflow, monkeypatch):
    with pytest.raises(InputError, match="world='bandit' is unknown"):
        load_training_settings("joint", {"world": "bandit"})
    monkeypatch.setitem(ENVIRONMENTS, "bandit", "example_environment:DEFINITION")
    overrides = {"task.target": 1}
    result = train_without_mlflow("bandit", overrides=overrides, out="run")
    assert result.mean_score > -0.1 > -1.9 > result.untrained.mean_score
    assert result.simulated_steps <= 4000
    assert keepaway.evaluate("run", workers=0).mean_score == result.mean_score
    extended = train_without_mlflow(
        "bandit", overrides=overrides | {"budget.steps": 6000}, out="run"
    )
    assert extended.simulated_steps > 4000
    with pytest.raises(InputError, match="device='cuda' is unsupported"):
        train_without_mlflow("bandit", device="cuda")
    with pytest.raises(InputError, match="pass_policy='hand' requires world='keepaway'"):
        keepaway.evaluate("run", pass_policy="hand")


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"kind": "hand"}, "already has"), ({"slots": ("get-open",)}, "must be one of")],
)
def test_registry_rejects_duplicate_kind_and_unknown_slot(attributes, message):
    policy_type = type("Invalid", (HoldPolicy,), attributes)
    with pytest.raises(ValueError, match=message):
        index_policy_types([*POLICY_TYPES, policy_type])


def test_registry_rejects_key_of_two_learners(monkeypatch):
    class OtherSettings(StrictModel):
        discount: float = 0.5

    other_learner = SimpleNamespace(settings_model=OtherSettings)
    monkeypatch.setattr(example_learner, "OtherLearner", other_learner, raising=False)
    registry = {"first": "example_learner:OneStepSarsa", "second": "example_learner:OtherLearner"}
    with pytest.raises(ValueError, match=r"keys=\['discount'\]"):
        list_settings_models(registry)


def test_compare_groups_runs_from_before_and_after_a_key_was_added(train_without_mlflow):
    for seed in 0, 1:
        overrides = {"budget.hours": 0.1, "test.episodes": 2}
        train_without_mlflow("pass", overrides=overrides, seed=seed, out=f"run{seed}")
    settings_path = Path("run0/settings.toml")
    text, match_count = re.subn("(?m)^actor_step_size = .*$", "", settings_path.read_text())
    assert match_count == 1
    settings_path.write_text(text)
    assert [len(group.members) for group in load_groups(["run0", "run1"])] == [2]
