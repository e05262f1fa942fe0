"""Synchronization with a real MLflow store, including an unavailable one."""

import json
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
from fault_injection import TrainingProcess, find_free_port
from filelock import FileLock
from helpers import KEEPAWAY_COMMAND, STORED, run_command
from tracking_server import has_every_point_once, run_mlflow_server

import keepaway
from keepaway.tracking.store import TrackingStore
from keepaway.tracking.sync_client import SyncClient


def test_sync_sends_missed_points_without_leaking_password(tmp_path):
    port = find_free_port()
    uri = f"http://me:hunter2@127.0.0.1:{port}"
    training = TrainingProcess(tmp_path / "run", 5, "--workers", 0, "--tracking-uri", uri)
    assert training.wait_for_result()["mlflow_run_id"] is None
    assert "keepaway sync" in training.log_path.read_text()
    sync_process = run_command(*KEEPAWAY_COMMAND, "sync", "run", "--tracking-uri", uri)
    assert sync_process.returncode == 1
    with run_mlflow_server(tmp_path, port):
        for _ in range(2):
            (run_id,) = keepaway.sync("run", tracking_uri=uri).values()
            assert has_every_point_once(uri, run_id, training)
    file_contents = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert b"hunter2" not in file_contents + sync_process.stderr.encode()


def test_concurrent_runs_create_one_store():
    command = [*KEEPAWAY_COMMAND, "train", "pass", "--workers", "0", "--set", "budget.hours=0.1"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    client, experiment_id = TrackingStore.from_uri(None).connect()
    assert [run.info.status for run in client.search_runs([experiment_id])] == ["FINISHED"] * 3


def test_sync_client_skips_wait_after_second_interrupt():
    store = TrackingStore.from_uri("sqlite:///slow.db")
    warning_messages = []

    def interrupt_twice():
        with SyncClient(store, warning_messages.append) as client:
            client.request_sync(Path("run"))
            try:
                raise KeyboardInterrupt
            finally:  # A second Ctrl-C, during cleanup.
                raise KeyboardInterrupt

    with FileLock("slow.db.lock"), pytest.raises(KeyboardInterrupt):
        interrupt_twice()
    (warning,) = warning_messages
    assert "keepaway sync" in warning


@pytest.mark.parametrize(
    "uri", ["https://me:s3cr/et@h/x", "postgresql://me:s3cr%40et@h/x", "http://h/x?token=s3cr"]
)
def test_store_redacts_credentials(uri):
    store = TrackingStore.from_uri(uri)
    assert str(store).endswith("://h/x")
    assert "s3cr" not in store.format_error(ValueError(f"cannot parse {uri[8:]} as s3cr@et"))


@pytest.fixture
def stored_run():
    """A run directory with a unique id, so that tests that share a store stay independent."""
    metadata_path = Path(shutil.copytree(STORED / "run-format-1", "run"), "run.json")
    metadata = json.loads(metadata_path.read_text())
    metadata_path.write_text(json.dumps(metadata | {"id": uuid.uuid4().hex}))
    return "run"


def test_sync_honors_query_experiment_name_and_context(stored_run, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///m.db?timeout=30")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "my thesis")
    monkeypatch.setenv("MLFLOW_RUN_CONTEXT", '{"team": "blue"}')
    (run_id,) = keepaway.sync(stored_run).values()
    assert [path.name for path in Path().glob("m.db*") if path.suffix != ".lock"] == ["m.db"]
    client, _ = TrackingStore.from_uri("sqlite:///m.db").connect()
    mlflow_run = client.get_run(run_id)
    assert client.get_experiment(mlflow_run.info.experiment_id).name == "my thesis"
    assert (mlflow_run.data.tags["team"], mlflow_run.data.params["opponent"]) == (
        "blue",
        "hand-coded",
    )
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    assert list(keepaway.sync(stored_run).values()) == [run_id]
    with pytest.raises(keepaway.InputError, match="timeout=soon"):
        keepaway.sync(stored_run, tracking_uri="sqlite:///m.db?timeout=soon")


def test_sync_honors_experiment_and_run_ids(stored_run, tracking_uri, monkeypatch):
    client, _ = TrackingStore.from_uri(tracking_uri).connect()
    experiment_id = client.create_experiment("by id", Path("artifacts").absolute().as_uri())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "999")
    with pytest.raises(keepaway.InputError, match="MLFLOW_EXPERIMENT_ID=999 is not among"):
        keepaway.sync(stored_run, tracking_uri=tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment_id)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "another")
        with pytest.raises(keepaway.InputError, match="refers to 'by id'"):
            keepaway.sync(stored_run, tracking_uri=tracking_uri)
    (run_id,) = keepaway.sync(stored_run, tracking_uri=tracking_uri).values()
    assert client.get_run(run_id).info.experiment_id == experiment_id

    requested_id = client.create_run(experiment_id).info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", requested_id)
    overrides = {"budget.hours": 0.1, "test.episodes": 5}
    result = keepaway.train("pass", overrides=overrides, workers=0, tracking_uri=tracking_uri)
    metrics = client.get_run(requested_id).data.metrics
    assert (result.mlflow_run_id, metrics["mean_s"]) == (requested_id, result.mean_s)


def test_sync_sanitizes_settings_keys(stored_run, tracking_uri):
    keys = ["a[0]", "a(0)", "../b", "c" * 300]
    with Path(stored_run, "settings.toml").open("a") as file:
        file.write("\n[env.options]\n" + "".join(f'"{key}" = "kept"\n' for key in keys))
    (run_id,) = keepaway.sync(stored_run, tracking_uri=tracking_uri).values()
    mlflow_run = TrackingStore.from_uri(tracking_uri).connect()[0].get_run(run_id).data
    assert list(mlflow_run.params.values()).count("kept") == len(keys)
    assert mlflow_run.metrics["mean_s"] > 20
