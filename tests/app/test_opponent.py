"""Every score names the takers that it was measured against."""

import json
import shutil
from pathlib import Path

from helpers import EXAMPLE_POLICY_FILE, read_csv

import keepaway
from keepaway.tracking.store import TrackingStore


def test_evaluation_outputs_name_opponent():
    shutil.copy(EXAMPLE_POLICY_FILE, "=user.py")
    options = {"taker_policy": "=user.py:one_marks", "episodes": 10}
    results = [
        keepaway.evaluate(**options, csv="a.csv", kwy="a.kwy"),
        keepaway.replay(**options, episode=0),
    ]
    with keepaway.Evaluator(taker_policy=options["taker_policy"], workers=0) as evaluator:
        results.append(evaluator.test(evaluator.initial, episodes=2))
    for result in results:
        assert result.as_dict()["opponent"] == "=user.py:one_marks"
        assert "against =user.py:one_marks takers" in str(result)
    assert {row["opponent"] for row in read_csv("a.csv")} == {"'=user.py:one_marks"}
    assert keepaway.compare("a.kwy").scores[0]["opponent"] == "=user.py:one_marks"
    assert "against hand-coded takers" in str(keepaway.evaluate(episodes=2))


def test_study_outputs_name_opponent(tracking_uri):
    Path("study.toml").write_text(
        f"""
        recipe = "pass"
        seeds = 1
        settings.budget.hours = 0.1
        settings.test.episodes = 10
        settings.takers.policy = "{EXAMPLE_POLICY_FILE}:one_marks"
        grid.task.field = [20]
        variants = {{a = {{}}, b.pass.epsilon = 0.5}}
        """
    )
    expected = "custom_policy.py:one_marks"
    result = keepaway.study("study.toml", out="s", workers=0, tracking_uri=tracking_uri)
    assert f"against {expected} takers" in str(result)
    tables = list(Path("s").rglob("*.csv"))
    assert len(tables) == 6 + 2  # The study's reports, and each run's metrics.csv.
    assert {row["opponent"] for path in tables for row in read_csv(path)} == {expected}
    stored = json.loads(Path("s/a,task.field=20/seed0/result.json").read_text())
    assert stored["opponent"] == stored["hand_coded"]["opponent"] == expected
    client, experiment_id = TrackingStore.from_uri(tracking_uri).connect()
    query = f"tags.mlflow.parentRunId = '{result.mlflow_run_id}'"
    children = client.search_runs([experiment_id], query)
    assert [child.data.params["opponent"] for child in children] == [expected] * 2
