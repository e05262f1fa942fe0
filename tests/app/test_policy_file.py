import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import REFERENCE, ROOT
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from recordings import load_reference_profile

import keepaway
from keepaway import InputError
from keepaway.data import CHAMPIONS
from keepaway.envs.soccer.config import TaskConfig
from keepaway.settings.loading import load_training_settings
from keepaway.storage.policy_file import PolicyFileReader, encode_policy

pytestmark = pytest.mark.usefixtures("disabled_mlflow")

PROFILE = load_reference_profile(REFERENCE, "probe-b")
CONTENT = encode_policy(PROFILE, TaskConfig(field=25))
FILE = Path("team.npz")


def is_same_profile(profile):
    pairs = zip(profile.compiled, PROFILE.compiled, strict=True)
    return all(np.array_equal(actual.parameters, expected.parameters) for actual, expected in pairs)


def test_policy_file_round_trips():
    FILE.write_bytes(CONTENT)
    reader = PolicyFileReader(FILE)
    assert is_same_profile(reader.profile)
    assert reader.task == TaskConfig(field=25)


def test_format_1_run_directory_evaluates_and_extends():
    run_directory = ROOT / "tests/stored/run-format-1"
    low, high = json.loads((run_directory / "result.json").read_text())["ci95_s"]
    score = keepaway.evaluate(run_directory, episodes=300, seed=1, workers=0)
    assert score.ci95_s[0] < high
    assert score.ci95_s[1] > low > 20

    copy = shutil.copytree(run_directory, "copy")
    settings = {"budget.hours": 110}
    extended = keepaway.train(
        run_directory / "settings.toml", overrides=settings, out=copy, workers=0
    )
    assert 100 < extended.simulated_hours <= 110


def test_format_1_tabular_policies_keep_their_scores():
    """The grid's rewards and tiles are not stored, so they must be regenerated exactly."""
    grid, maze = (ROOT / f"tests/stored/{name}-format-1.npz" for name in ("grid", "maze"))
    assert keepaway.evaluate(grid, episodes=10).exact_score == pytest.approx(0.455178613)
    assert keepaway.evaluate(maze, episodes=10).mean_score == pytest.approx(0.249, abs=0.001)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.integers(0, len(CONTENT) - 1), st.integers(1, 255), st.booleans())
def test_truncated_or_corrupt_file_never_loads_another_profile(index, bit_mask, is_near_end):
    FILE.write_bytes(CONTENT[:index])
    with pytest.raises(InputError, match="truncated"):
        _ = PolicyFileReader(FILE).profile

    damaged = bytearray(CONTENT)
    damaged[-(index % 400) if is_near_end else index] ^= bit_mask
    FILE.write_bytes(damaged)
    try:
        profile = PolicyFileReader(FILE).profile
    except InputError:
        return
    assert is_same_profile(profile)  # the byte was a timestamp or other metadata


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"format": "other"}, {}, "not a keepaway policy"),
        ({"version": 99}, {}, "upgrade keepaway"),
        ({"task": {"keepers": 4}}, {}, "does not fit 4v2"),
        ({"pass": {"kind": "table", "features": "classic", "tilings": 5000}}, {}, "5000 tilings"),
        ({"task": {"keepers": 40}}, {}, "corrupt: keepers: Input should be less"),
        ({"get_open": {"kind": "tree"}}, {}, "unknown kind"),
        ({}, {"get_open_weights": np.zeros(3)}, "do not fit"),
        ({}, {"get_open_weights": np.full(90, np.nan)}, "not finite"),
        ({}, {"get_open_weights": np.array([print])}, "corrupt"),  # would need pickle
    ],
)
def test_reader_refuses_invalid_contents(header, arrays, message):
    FILE.write_bytes(CONTENT)
    with np.load(FILE) as original:
        header = json.dumps(json.loads(str(original["header"])) | header)
        arrays = {**original, "header": header, **arrays}
    np.savez(FILE, **arrays)
    with pytest.raises(InputError, match=message):
        _ = PolicyFileReader(FILE).profile


def test_evaluate_warns_of_other_simulator_version(capsys):
    FILE.write_bytes(CONTENT)
    with np.load(FILE) as original:
        header = json.loads(str(original["header"])) | {"simulator_version": 99}
        np.savez("other.npz", **{**original, "header": json.dumps(header)})
    keepaway.evaluate("other.npz", episodes=1, progress=False)
    assert "simulator version 99" in capsys.readouterr().err


@pytest.mark.parametrize("name", CHAMPIONS)
def test_champion_holds_five_times_as_long_as_hand_coded_team(name):
    champion = keepaway.evaluate(name, episodes=100 if name == "champion-3v2" else 1000, seed=12345)
    assert champion.task == load_training_settings(name, {}).task.model_dump()
    assert champion.ci95_s[0] > 5 * keepaway.evaluate(overrides={"task": champion.task}).mean_s


def test_reader_refuses_missing_and_foreign_files():
    with pytest.raises(InputError, match="no policy file"):
        _ = PolicyFileReader(FILE).profile
    with pytest.raises(InputError, match="not a keepaway policy"):
        _ = PolicyFileReader(REFERENCE / "probes/probe-a.npz").profile
