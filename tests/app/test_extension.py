"""Extending a finished run preserves its result until a better one is complete."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import read_csv, read_files

import keepaway
from keepaway import InputError
from keepaway.storage import run_directory
from keepaway.training import run, trainer

RESULT_FILES = ["result.json", "policy.npz", "settings.toml", "curve.png", "replay.html"]


@pytest.fixture
def train(train_without_mlflow):
    def train(hours, **settings):
        overrides = {"budget.hours": hours, "test.episodes": 100, **settings}
        return train_without_mlflow("pass", overrides=overrides, out="run")

    return train


def read_result_files():
    return {name: Path("run", name).read_bytes() for name in RESULT_FILES}


@pytest.mark.parametrize("stage", ["training", "writing"])
def test_interrupted_extension_keeps_result(train, monkeypatch, stage):
    first = train(1)
    files = read_result_files()
    record_steps = trainer.Trainer._record_steps
    fsync = os.fsync

    def interrupt_training(self, step_count):
        record_steps(self, step_count)
        if self.spent_steps > 3 * 36_000:
            raise KeyboardInterrupt

    def fail_on_result(descriptor):
        if b'"mean_s"' in Path(f"/dev/fd/{descriptor}").read_bytes():
            raise OSError("No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        if stage == "training":
            patch.setattr(trainer.Trainer, "_record_steps", interrupt_training)
        else:
            patch.setattr(os, "fsync", fail_on_result)
        with pytest.raises((KeyboardInterrupt, OSError)):
            train(6)
    assert read_result_files() == files
    assert train(1).as_dict() == first.as_dict()
    curves = read_csv(Path(keepaway.compare("run").folder, "curves.csv"))
    assert max(float(row["x"]) for row in curves if row["against"] == "hours") <= 1
    assert read_result_files() == files

    extended = train(6)
    assert extended.mean_s == keepaway.evaluate("run", episodes=100).mean_s > first.mean_s
    files = read_files("run")
    with pytest.raises(InputError, match=r"budget\.hours was 6 and is now 1\."):
        train(1)
    assert read_files("run") == files


@pytest.mark.parametrize("keep", ["best", "last"])
def test_extension_keeps_better_earlier_policy(train, monkeypatch, keep):
    settings = {"validation.keep": keep}
    first = train(5, **settings)
    policy_bytes = Path("run/policy.npz").read_bytes()
    step = trainer.Trainer.step

    def step_with_overestimated_policy(self):
        if not (points := step(self)):
            return points
        self._best_weights = {"pass": np.zeros_like(self._weights["pass"])}  # always holds
        return points | {"best": 100.0}

    monkeypatch.setattr(trainer.Trainer, "step", step_with_overestimated_policy)
    extended = train(6, **settings)
    assert Path("run/policy.npz").read_bytes() == policy_bytes
    assert extended.mean_s == first.mean_s
    assert extended.simulated_hours > 5


def test_policy_comparison_uses_no_test_episodes(train, monkeypatch):
    train(1)
    keys_by_label = {}
    run_evaluation = run.run_evaluation

    def record_test(pool, policy, episode_range, progress, label):
        keys_by_label.setdefault(label, []).append(episode_range.rng_key)
        return run_evaluation(pool, policy, episode_range, progress, label)

    monkeypatch.setattr(run, "run_evaluation", record_test)
    train(2)
    saved_key, new_key = keys_by_label["comparing policies"]
    assert saved_key == new_key != keys_by_label["final test"][0]


def test_soccer_simulator_version_affects_only_soccer(train, train_without_mlflow, monkeypatch):
    def train_maze(steps):
        overrides = {"budget.steps": steps, "test.episodes": 2}
        return train_without_mlflow("load-unload", overrides=overrides, out="maze")

    train(0.1)
    train_maze(20_000)
    monkeypatch.setattr("keepaway.problems.soccer.SIMULATOR_VERSION", 2)
    assert train_maze(40_000).simulated_steps > 20_000
    with pytest.raises(InputError, match="simulator_version was 1 and is now 2"):
        train(0.2)


def test_checkpoint_over_one_gibibyte_is_readable():
    parents = np.zeros(2**28 + 1, np.float32)
    Path("checkpoint.npz").write_bytes(run_directory.CHECKPOINT_FORMAT.encode_archive({}, {}))
    # The lowest compression level takes a quarter of the time.
    with (
        zipfile.ZipFile("checkpoint.npz", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("parents.npy", "w") as member,
    ):
        np.save(member, parents)
    arrays = run_directory.CHECKPOINT_FORMAT.read_archive(Path("checkpoint.npz")).arrays
    assert arrays["parents"].shape == parents.shape
