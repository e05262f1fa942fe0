"""Moved and copied runs and projects, with a real MLflow."""

import shutil
from pathlib import Path

import pytest
from helpers import EXAMPLE_POLICY_FILE, STORED, read_files

import keepaway
from keepaway.data import CHAMPIONS
from keepaway.settings.loading import load_training_settings
from keepaway.tracking.store import TrackingStore


def train_pass(hours, out="runs/a", recipe="pass", **options):
    overrides = {"budget.hours": hours, "test.episodes": 20}
    return keepaway.train(recipe, overrides=overrides, out=out, workers=0, **options)


def test_extended_copy_gets_separate_mlflow_run(tracking_uri):
    original = train_pass(0.5, tracking_uri=tracking_uri)
    shutil.copytree("runs/a", "runs/b")
    shutil.copytree("runs/a", "backup")
    client, _ = TrackingStore.from_uri(tracking_uri).connect()
    original_run = client.get_run(original.mlflow_run_id).to_dictionary()

    extended = train_pass(2, "runs/b", tracking_uri=tracking_uri)
    assert client.get_run(original.mlflow_run_id).to_dictionary() == original_run
    policy = Path(client.download_artifacts(original.mlflow_run_id, "policy.npz"))
    assert policy.read_bytes() == Path(original.policy).read_bytes()
    copy_data = client.get_run(extended.mlflow_run_id).data
    assert copy_data.tags["keepaway.origin_run_id"] == original.mlflow_run_id
    assert copy_data.metrics["mean_s"] == extended.mean_s

    # A backup that replaces the extended copy lacks that run's points, so it cannot continue it.
    shutil.rmtree("runs/b")
    Path("backup").rename("runs/b")
    run_ids = keepaway.sync("runs/a", "runs/b", tracking_uri=tracking_uri).values()
    assert len({*run_ids, extended.mlflow_run_id}) == 3
    assert original.mlflow_run_id in run_ids


def test_project_resumes_after_move_and_copy(monkeypatch, tmp_path):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    shutil.copy(EXAMPLE_POLICY_FILE, "takers.py")
    shutil.copy(CHAMPIONS["champion-3v2"], "team.npz")
    inputs = {"taker_policy": "takers.py:one_marks", "get_open": "team.npz"}
    first_result = train_pass(0.5, **inputs)

    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "moved"))
    assert train_pass(1, **inputs).mlflow_run_id == first_result.mlflow_run_id
    assert not (tmp_path / "old").exists()
    moved_files = read_files(tmp_path / "moved")

    monkeypatch.chdir(shutil.copytree(tmp_path / "moved", tmp_path / "copied"))
    settings = load_training_settings("runs/a/settings.toml", {})
    assert settings.get_open.policy == str(tmp_path / "copied/team.npz")
    last_result = train_pass(2, recipe="runs/a/settings.toml")
    assert last_result.mlflow_run_id == first_result.mlflow_run_id
    assert read_files(tmp_path / "moved") == moved_files
    client, _ = TrackingStore.from_uri(None).connect()
    artifact = Path(client.download_artifacts(last_result.mlflow_run_id, "result.json"))
    assert artifact.read_bytes() == Path("runs/a/result.json").read_bytes()

    shutil.copy(CHAMPIONS["champion-3v2-vision"], "team.npz")
    with pytest.raises(keepaway.InputError, match=r"get_open\.policy .*weights differ"):
        train_pass(3, **inputs)


def test_relocation_leaves_artifacts_that_did_not_move(tmp_path):
    client, experiment_id = TrackingStore.from_uri("sqlite:///old/mlflow.db").connect()
    user_experiment_id = client.create_experiment("user", (tmp_path / "data/mlartifacts").as_uri())
    run_ids = [
        client.create_run(parent_id).info.run_id
        for parent_id in (experiment_id, experiment_id, user_experiment_id)
    ]
    client.log_text(run_ids[0], "moved", "a.txt")
    shutil.copytree("old", "new")
    for run_id in run_ids[1:]:
        client.log_text(run_id, "not moved", "a.txt")
    client, _ = TrackingStore.from_uri("sqlite:///new/mlflow.db").connect()
    for run_id, directory in zip(run_ids, ["new", "old", "data"], strict=True):
        assert client.get_run(run_id).info.artifact_uri.startswith((tmp_path / directory).as_uri())
        assert [artifact.path for artifact in client.list_artifacts(run_id)] == ["a.txt"]


def test_stored_champion_path_survives_new_installation():
    stored_text = (STORED / "run-format-1/settings.toml").read_text()
    old_path = "/venv/lib/python3.11/site-packages/keepaway/settings/champion-3v2.npz"
    Path("recipe.toml").write_text(stored_text.replace('start = "zeros"', f'start = "{old_path}"'))
    settings = load_training_settings("recipe.toml", {})
    assert settings.get_open.start == str(CHAMPIONS["champion-3v2"])
