"""Files written by keepaway 0.1.0 open, evaluate to their stored scores, and resume.

These tests use only the public API, so they detect a rename that changes a stored key.
`tests/stored/README.md` describes the fixtures.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import platformdirs
import pytest

import keepaway

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "stored" / "format-1"
EPISODE_CASES = json.loads((FIXTURE_DIRECTORY / "episodes.json").read_text())
RESUMED_RUNS = [
    "cross-entropy",
    "cma-full",
    "cma-diagonal",
    "antithetic",
    "genetic",
    "transfer-before-switch",
    "transfer-after-switch",
    "actor-critic",
    "gpomdp",
    "grid-restart",
]
USER_FUNCTIONS = {
    "pass.features": "team.py:compute_features",
    "get_open.policy": "team.py:choose_point",
    "takers.policy": "team.py:choose_mark",
}
TOLERANCE = 1e-4
LOCAL_OPTIONS = {"workers": 0, "progress": False}


def copy_run(relative_path):
    return Path(shutil.copytree(FIXTURE_DIRECTORY / relative_path, "run"))


def read_csv_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def read_result(run_directory):
    return json.loads((run_directory / "result.json").read_text())


def read_settings(run_directory):
    return tomllib.loads((run_directory / "settings.toml").read_text())


def read_policy(run_directory):
    """Return the header and the arrays of `policy.npz`."""
    with np.load(run_directory / "policy.npz") as archive:
        arrays = dict(archive)
    return json.loads(str(arrays.pop("header"))), arrays


def get_test_options(run_directory):
    """Return the arguments with which `evaluate` repeats the run's final test."""
    settings = read_settings(run_directory)
    overrides = {f"test.{key}": value for key, value in settings["test"].items()}
    return {"seed": settings["seed"], "overrides": overrides, **LOCAL_OPTIONS}


def assert_result_matches(actual, expected, keys=None):
    """Compare `keys`, by default all of `expected`. Speeds and intervals are not compared.

    The method for confidence intervals has changed since 0.1.0.
    """
    for key in expected if keys is None else keys:
        if key.endswith("_per_second") or key.startswith("ci95_"):
            continue
        if isinstance(expected[key], dict):
            assert_result_matches(actual[key], expected[key])
        elif isinstance(expected[key], float):
            assert actual[key] == pytest.approx(expected[key], rel=TOLERANCE), key
        else:
            assert actual[key] == expected[key], key


def assert_score_matches(actual, run_directory):
    """Compare a result of `evaluate` with the run's final test."""
    expected = read_result(run_directory)
    training_keys = {"hand_coded", "random", "simulated_hours", "simulated_steps", "transferred_at"}
    assert_result_matches(actual, expected, expected.keys() - training_keys)


def assert_curves_continue(run_directory, stored_directory):
    """The stored rows of `metrics.csv` are kept, wall time included, and new rows follow."""
    stored_rows = read_csv_rows(stored_directory / "metrics.csv")
    rows = read_csv_rows(run_directory / "metrics.csv")
    assert len(rows) > len(stored_rows)
    assert [{key: row[key] for key in stored_rows[0]} for row in rows[: len(stored_rows)]] == (
        stored_rows
    )


@pytest.mark.parametrize("name", EPISODE_CASES)
def test_evaluate_repeats_stored_episodes(name, monkeypatch, tmp_path):
    case, csv_path = EPISODE_CASES[name], tmp_path / "episodes.csv"
    monkeypatch.chdir(FIXTURE_DIRECTORY)  # policy paths are relative to it
    arguments = case["arguments"] | LOCAL_OPTIONS
    keepaway.evaluate(**arguments, episodes=len(case["cycles"]), csv=csv_path)
    rows = read_csv_rows(csv_path)
    assert [int(row["cycles"]) for row in rows] == case["cycles"]
    assert [row["outcome"] for row in rows] == case["outcomes"]
    positions = keepaway.trajectory(**arguments).position[25]
    np.testing.assert_allclose(positions, case["positions_at_cycle_25"], atol=1e-3)


@pytest.mark.parametrize("name", RESUMED_RUNS)
def test_evaluate_repeats_stored_small_world_score(name):
    run_directory = FIXTURE_DIRECTORY / "resumed" / name
    options = get_test_options(FIXTURE_DIRECTORY / "unfinished" / name)
    result = keepaway.evaluate(run_directory / "policy.npz", **options)
    assert_score_matches(result.as_dict(), run_directory)


@pytest.mark.parametrize("name", RESUMED_RUNS)
def test_train_resumes_checkpoint_to_stored_policy(name, train_without_mlflow):
    run_directory = copy_run(f"unfinished/{name}")
    expected_directory = FIXTURE_DIRECTORY / "resumed" / name
    train_without_mlflow(run_directory / "settings.toml", out=run_directory)

    assert_curves_continue(run_directory, FIXTURE_DIRECTORY / "unfinished" / name)
    rows, expected_rows = (
        read_csv_rows(directory / "metrics.csv")
        for directory in (run_directory, expected_directory)
    )
    for row, expected_row in zip(rows, expected_rows, strict=True):
        assert (row["steps"], row["curve"]) == (expected_row["steps"], expected_row["curve"])
        assert float(row["score"]) == pytest.approx(float(expected_row["score"]), abs=TOLERANCE)

    header, arrays = read_policy(run_directory)
    expected_header, expected_arrays = read_policy(expected_directory)
    assert header.items() >= expected_header.items()
    assert arrays.keys() == expected_arrays.keys()
    for key, expected in expected_arrays.items():
        np.testing.assert_allclose(arrays[key], expected, rtol=TOLERANCE, atol=TOLERANCE)
    assert_result_matches(read_result(run_directory), read_result(expected_directory))


def test_train_resumes_keepaway_run_with_pending_restart(train_without_mlflow):
    run_directory = copy_run("unfinished/keepaway-restart")
    assert keepaway.evaluate(run_directory, episodes=2, **LOCAL_OPTIONS).cycles > 0
    with np.load(run_directory / "checkpoint.npz") as checkpoint:
        stored_keys = set(checkpoint)
    assert {"leader.start", "leader.weights.pass", "leader.phase0.mean"} < stored_keys

    result = train_without_mlflow(run_directory / "settings.toml", out=run_directory)

    budget_hours = read_settings(run_directory)["budget"]["hours"]
    assert 0.9 * budget_hours < result.simulated_hours <= budget_hours
    assert_curves_continue(run_directory, FIXTURE_DIRECTORY / "unfinished/keepaway-restart")
    with np.load(run_directory / "checkpoint.npz") as checkpoint:
        # Selecting the best start removes the `leader.*` keys.
        assert set(checkpoint) >= {key for key in stored_keys if not key.startswith("leader.")}
        assert "leader.start" not in checkpoint


# Without the cached pickles, only the source of a 0.1.0 function is verified, with a warning.
@pytest.mark.filterwarnings(r"ignore:.*0\.1\.0:UserWarning")
@pytest.mark.parametrize(
    ("name", "unit", "overrides"),
    [
        ("gymnasium", "steps", {}),
        ("per-keeper", "hours", {}),
        ("user-functions", "hours", USER_FUNCTIONS),
    ],
)
def test_finished_run_repeats_score_and_extends(name, unit, overrides, train_without_mlflow):
    stored_directory = FIXTURE_DIRECTORY / "finished" / name
    run_directory = copy_run(f"finished/{name}")
    shutil.copy(FIXTURE_DIRECTORY / "team.py", ".")
    recipe, budget = (
        stored_directory / "settings.toml",
        read_settings(run_directory)["budget"][unit],
    )

    code = ["team.py"] if overrides else []
    evaluated = keepaway.evaluate(run_directory, code=code, **get_test_options(run_directory))
    assert_score_matches(evaluated.as_dict(), stored_directory)

    reported = train_without_mlflow(recipe, overrides=overrides, out=run_directory)
    assert_result_matches(reported.as_dict(), read_result(stored_directory))

    extended = train_without_mlflow(
        recipe, overrides=overrides | {f"budget.{unit}": 2 * budget}, out=run_directory
    )
    assert extended.as_dict()[f"simulated_{unit}"] > 1.5 * budget
    assert_curves_continue(run_directory, stored_directory)


def create_cache_directory(path):
    """Return a cache with the stored pickles, which links to the compiled kernels in use."""
    shutil.copytree(FIXTURE_DIRECTORY / "function-cache", path / "functions" / "cpython-314")
    active_cache = os.environ.get("KEEPAWAY_CACHE_DIR") or platformdirs.user_cache_path("keepaway")
    for entry in Path(active_cache).glob("*/"):
        if entry.name != "functions":
            (path / entry.name).symlink_to(entry)
    return path


# `KEEPAWAY_CACHE_DIR` is read at import, so this runs in a subprocess. The first call plays the
# pickles. The second verifies a source file against the fingerprint of the GetOpen pickle, which
# names the most modules; the other two functions are replaced to avoid compiling them again.
EVALUATE_FROM_CACHE = """
import json, sys
import keepaway

policy_path, source_path, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
print(json.dumps(keepaway.evaluate(policy_path, **options).as_dict()))
options |= {"pass_policy": "hand", "taker_policy": "hand"}
keepaway.evaluate(policy_path, code=[source_path], **options)
"""


@pytest.mark.skipif(
    sys.implementation.cache_tag != "cpython-314", reason="the pickles hold CPython 3.14 bytecode"
)
def test_evaluate_repeats_stored_score_from_cached_functions(tmp_path):
    run_directory = FIXTURE_DIRECTORY / "finished/user-functions"
    keepaway.evaluate(episodes=1, **LOCAL_OPTIONS)  # creates the kernel cache, if there is none
    cache_directory = create_cache_directory(tmp_path / "cache")
    # The comment changes the source digest, so only a matching fingerprint accepts this file.
    Path("edited.py").write_text((FIXTURE_DIRECTORY / "team.py").read_text() + "# comment\n")
    arguments = [
        shutil.copy(run_directory / "policy.npz", "."),
        "edited.py",
        json.dumps(get_test_options(run_directory)),
    ]
    process = subprocess.run(
        [sys.executable, "-P", "-c", EVALUATE_FROM_CACHE, *arguments],
        env=os.environ | {"KEEPAWAY_CACHE_DIR": str(cache_directory)},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert process.returncode == 0, process.stderr
    assert_score_matches(json.loads(process.stdout), run_directory)
