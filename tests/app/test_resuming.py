import errno
import os
from pathlib import Path

import pytest

import keepaway
from keepaway import InputError
from keepaway.storage.directories import lock_output_directory
from keepaway.storage.run_record import read_run_record
from keepaway.tracking.store import TrackingStore
from keepaway.training import loop, trainer

SMALL_OVERRIDES = {"budget.hours": 20, "test.episodes": 20, "search.episodes": 3, "pass.hours": 1}


@pytest.fixture
def train(tracking_uri):
    def train(out="run", overrides=None, **options):
        options |= {"out": out, "workers": 0, "tracking_uri": tracking_uri}
        return keepaway.train(overrides=SMALL_OVERRIDES | (overrides or {}), **options)

    return train


def read_curves(directory):
    return [point[:3] for point in read_run_record(Path(directory)).points]


def read_mlflow_validations(tracking_uri, result):
    client, _ = TrackingStore.from_uri(tracking_uri).connect()
    history = client.get_metric_history(result.mlflow_run_id, "hold_s_by_hour/validation")
    return [metric.value for metric in sorted(history, key=lambda metric: metric.timestamp)]


def test_resume_after_interrupt_or_full_disk_matches_uninterrupted_run(
    train, tracking_uri, monkeypatch
):
    expected = train("baseline")
    record_steps = trainer.Trainer._record_steps
    fsync = os.fsync
    monkeypatch.setattr(loop, "MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop, "MAX_CHECKPOINT_TIME_FRACTION", 1e9)

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    for hours, error in (0.5, KeyboardInterrupt), (3, OSError), (11, KeyboardInterrupt):

        def fail_during_step(self, step_count, hours=hours, error=error):
            record_steps(self, step_count)
            if self.spent_steps > hours * 36_000:
                if error is KeyboardInterrupt:
                    raise error
                monkeypatch.setattr(os, "fsync", raise_disk_full)

        monkeypatch.setattr(trainer.Trainer, "_record_steps", fail_during_step)
        with pytest.raises(error):
            train()
        monkeypatch.setattr(os, "fsync", fsync)
        assert 0 < read_curves("run")[-1][0] <= hours
    monkeypatch.setattr(trainer.Trainer, "_record_steps", record_steps)
    result = train()
    assert Path(result.policy).read_bytes() == Path(expected.policy).read_bytes()
    assert read_curves("run") == read_curves("baseline")
    assert read_mlflow_validations(tracking_uri, result) == read_mlflow_validations(
        tracking_uri, expected
    )
    assert not list(Path("run").glob(".*draft"))


@pytest.mark.usefixtures("disabled_mlflow")
def test_resume_during_restarts_continues_best_restart(train, monkeypatch):
    overrides = {"budget.hours": 30, "search.generations": 1, "pass.hours": 0.2, "search.starts": 3}
    overrides["validation.episodes"] = 40
    load_restart = trainer.Trainer._load_restart
    restart_indices = []

    def record_restart(self, restart):
        restart_indices.append(restart.restart_index)
        load_restart(self, restart)

    monkeypatch.setattr(trainer.Trainer, "_load_restart", record_restart)
    train("baseline", overrides)
    scores = [score for _, curve, score in read_curves("baseline") if curve == "validation"]
    restart_scores = scores[5:18:6]
    assert restart_indices == [1, 2, restart_scores.index(max(restart_scores))]

    step = trainer.Trainer.step

    def interrupt_third_restart(self):
        if self._counters.phase_index == 14:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(trainer.Trainer, "step", interrupt_third_restart)
    with pytest.raises(KeyboardInterrupt):
        train("run", overrides)
    monkeypatch.setattr(trainer.Trainer, "step", step)
    train("run", overrides)
    assert read_curves("run") == read_curves("baseline")


def test_finished_run_returns_result_and_accepts_larger_budget(train, tracking_uri):
    first = train()
    first_curves = read_curves("run")
    assert train().as_dict() == first.as_dict()
    extended = train(overrides={"budget.hours": 30})
    assert 20 < extended.simulated_hours <= 30
    assert extended.mlflow_run_id == first.mlflow_run_id
    assert read_curves("run")[: len(first_curves)] == first_curves
    scores = [score for _, curve, score in read_curves("run") if curve == "validation"]
    assert read_mlflow_validations(tracking_uri, extended) == scores
    client, _ = TrackingStore.from_uri(tracking_uri).connect()
    metrics = client.get_run(extended.mlflow_run_id).data.metrics
    assert metrics["mean_s"] == extended.mean_s
    assert metrics["simulated_hours"] == extended.simulated_hours

    contents = {path: path.read_bytes() for path in Path("run").iterdir()}
    with pytest.raises(InputError, match=r"budget\.hours was 30 and is now 20"):
        train()
    with pytest.raises(InputError, match=r"task\.field was 20.0 and is now 25"):
        train(overrides={"budget.hours": 40, "task.field": 25})
    with (
        lock_output_directory(Path("run"), "run", {}),
        pytest.raises(InputError, match="another process"),
    ):
        train(overrides={"budget.hours": 40})
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == contents
    Path("run/checkpoint.npz").write_bytes(contents[Path("run/checkpoint.npz")][:500])
    with pytest.raises(InputError, match=r"checkpoint\.npz is truncated"):
        train(overrides={"budget.hours": 40})


@pytest.mark.usefixtures("disabled_mlflow")
def test_budget_extension_revalidates_best_policy(tracking_uri):
    def train(hours):
        options = {"out": "run", "workers": 0, "tracking_uri": tracking_uri}
        return keepaway.train("pass", overrides={"budget.hours": hours}, **options)

    short_run = train(0.3)
    assert train(30).ci95_s[0] > short_run.ci95_s[1]


@pytest.mark.usefixtures("disabled_mlflow")
def test_resume_refuses_edited_function(train):
    Path("mine.py").write_text("def chase(situation):\n    return 0")
    train(overrides={"budget.hours": 1}, taker_policy="mine.py:chase")
    Path("mine.py").write_text("def chase(situation):\n    return 1")
    with pytest.raises(InputError, match=r"takers\.policy refers to changed content"):
        train(taker_policy="mine.py:chase")
