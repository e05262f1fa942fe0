"""Comparison of the simulator with recordings of the real server."""

import csv
import shutil
import sys

import numpy as np
import pytest
from fidelity_checks import check_decisions, check_hold_time, check_physics
from helpers import REFERENCE, ROOT, run_command
from recordings import DecisionsFile, load_reference_profile, measure_agreement

HOLD_TIME_ROWS = list(csv.DictReader((REFERENCE / "hold_times.csv").read_text().splitlines()))


def test_physics_matches_recorded_steps():
    result = check_physics(REFERENCE / "physics_steps.jsonl.gz")
    assert result.passed, result


@pytest.mark.parametrize("path", sorted(REFERENCE.glob("decisions/*")), ids=lambda path: path.name)
def test_commands_match_recorded_decisions(path):
    result = check_decisions(DecisionsFile.from_path(path))
    assert result.passed, result


@pytest.mark.parametrize("row", HOLD_TIME_ROWS, ids=lambda row: "-".join([*row.values()][:6]))
def test_hold_time_matches_server(row):
    result = check_hold_time(REFERENCE, row, episode_count=1500)
    assert result.passed, result


def test_check_decisions_fails_for_wrong_policy():
    file = DecisionsFile.from_path(REFERENCE / "decisions" / "3v2_20m_hand.csv.gz")
    assert check_decisions(file._replace(policy="hold")).passed is False


def test_exact_perception_disagrees_with_vision_recording():
    file = DecisionsFile.from_path(REFERENCE / "decisions" / "3v2_20m_hand_vision.csv.gz")
    assert measure_agreement(file._replace(perception="exact")).rate < 0.89


def test_reference_profile_without_pass_table_is_hand_coded(tmp_path):
    (tmp_path / "probes").mkdir()
    with np.load(REFERENCE / "probes/probe-b.npz") as probe:
        layers = {name: probe[name] for name in probe if name != "pass_values"}
    np.savez(tmp_path / "probes/probe-b.npz", **layers)
    actual = load_reference_profile(tmp_path, "probe-b")
    expected = load_reference_profile(REFERENCE, "probe-b")
    assert actual.passing.kind == "hand"
    assert np.array_equal(actual.get_open.weights, expected.get_open.weights)


def test_fidelity_command_checks_present_files_and_exits_1_on_failure(tmp_path):
    command = [sys.executable, ROOT / "benchmarks" / "fidelity.py", tmp_path]
    shutil.copy(REFERENCE / "physics_steps.jsonl.gz", tmp_path)
    assert run_command(*command).returncode == 0

    row = {**HOLD_TIME_ROWS[2], "mean_s": "20"}
    (tmp_path / "hold_times.csv").write_text(f"{','.join(row)}\n{','.join(row.values())}\n")
    result = run_command(*command, "--episodes", 200)
    assert result.returncode == 1
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["ok", "MISS"]
