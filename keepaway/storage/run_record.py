"""Reads a run or study directory without importing the simulator."""

import contextlib
import csv
import json
import tomllib
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keepaway.errors import InputError
from keepaway.settings.keys import flatten_keys

FORMAT_VERSION = 1  # Shared by all directory types.
DIRECTORY_TYPES = RUN, STUDY, COMPARISON = "run", "study", "comparison"
MEMBERS_NAME = "members.json"
METRICS_NAME = "metrics.csv"
RESULT_NAME = "result.json"
SETTINGS_NAME = "settings.toml"
HAND_CODED_OPPONENT = "hand-coded"  # The opponent name of the standard takers.


class MetricPoint(NamedTuple):
    """A point on a learning curve, in the environment's `MetricUnits`."""

    cost: float  # Cumulative simulated time or steps.
    curve: str  # The learning phase's name, "validation", "best" or "exact".
    score: float
    wall_seconds: float  # Cumulative training time, including that before each resume.


class RunRecord(NamedTuple):
    """The stored state of a run or study."""

    path: Path
    directory_type: str  # RUN or STUDY.
    metadata: dict[str, Any]  # The content of the marker file.
    settings: dict[str, Any]  # By dotted key.
    units: tuple[str, str]  # The names of the cost and score columns.
    points: list[MetricPoint]
    result: dict[str, Any] | None
    opponent: str | None  # None unless this is a Keepaway run.

    @property
    def result_cost(self) -> float:
        """The cost at which `result` was written. The points of an extension exceed it."""
        return float((self.result or {}).get(f"simulated_{self.units[0]}", 0))

    @property
    def has_unfinished_extension(self) -> bool:
        return bool(self.result and self.points) and self.points[-1].cost > self.result_cost


def get_marker_path(directory: Path, directory_type: str) -> Path:
    """Return the path of the JSON file that identifies a directory and stores its metadata."""
    return directory / f"{directory_type}.json"


def detect_directory_type(path: Path) -> str | None:
    """Return the member of `DIRECTORY_TYPES` whose marker file is in `path`, if any."""
    return next((name for name in DIRECTORY_TYPES if get_marker_path(path, name).is_file()), None)


def list_study_runs(study: Path) -> dict[str, list[Path]]:
    """Return the directories of the started runs in the study's latest definition, by label."""
    try:
        members = json.loads((study / MEMBERS_NAME).read_text(encoding="utf-8-sig"))
        groups = {label: [study / path for path in paths] for label, paths in members.items()}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"cannot read {study / MEMBERS_NAME}: {error}") from None
    return {label: list(filter(detect_directory_type, paths)) for label, paths in groups.items()}


def read_run_record(path: Path) -> RunRecord:
    """Read a run or study directory. Files that do not exist yet give empty fields."""
    directory_type = detect_directory_type(path)
    if directory_type is None or directory_type == COMPARISON:
        raise InputError(f"{path} is not a run or study directory")

    def read_text(file: Path) -> str:
        return file.read_text(encoding="utf-8-sig") if file.exists() else ""

    file = get_marker_path(path, directory_type)  # Tracks the current file, for the error message.
    try:
        metadata = json.loads(read_text(file))
        if metadata["format"] != f"keepaway-{directory_type}":
            raise ValueError("it was not written by keepaway")
        if metadata["version"] > FORMAT_VERSION:
            raise ValueError(f"it has format version {metadata['version']}; upgrade keepaway")
        settings = flatten_keys(tomllib.loads(read_text(file := path / SETTINGS_NAME)))
        lines = read_text(file := path / METRICS_NAME).splitlines()
        header, *rows = [*csv.reader(lines)] or [[""] * 3]
        points = [
            MetricPoint(float(cost), curve, float(score), float(wall_seconds))
            for cost, curve, score, wall_seconds, *_ in filter(None, rows)
        ]
        result = json.loads(read_text(file := path / RESULT_NAME) or "null")
        opponent = metadata.get("opponent") or _infer_opponent(path, settings)
        if result is not None and opponent is not None:
            result["opponent"] = result["hand_coded"]["opponent"] = opponent
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot read {file}: {error}") from None
    units = header[0], header[2]
    return RunRecord(path, directory_type, metadata, settings, units, points, result, opponent)


def _infer_opponent(path: Path, settings: dict[str, Any]) -> str | None:
    """Return the opponent name of a run from version 0.1.0, which did not store it."""
    source = settings.get("takers.policy")
    if source is None or source == "hand":
        return source and HAND_CODED_OPPONENT
    # `source` may be a policy file. The header of the run's policy identifies its takers.
    with contextlib.suppress(OSError, zipfile.BadZipFile), np.load(path / "policy.npz") as policy:
        takers = json.loads(str(policy["header"]))["takers"]
        return f"{takers['file']}:{takers['function']}" if "file" in takers else HAND_CODED_OPPONENT
    return Path(source).name
