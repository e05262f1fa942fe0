"""The study directory: its list of runs, and the separation of quick and full studies."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from keepaway.errors import InputError
from keepaway.settings.keys import flatten_keys
from keepaway.storage.directories import write_json, write_marker
from keepaway.storage.report_files import list_reports
from keepaway.storage.run_record import (
    MEMBERS_NAME,
    RESULT_NAME,
    RUN,
    STUDY,
    detect_directory_type,
    get_marker_path,
    list_study_runs,
    read_run_record,
)
from keepaway.studies.definition import StudyRun, read_quick_settings
from keepaway.studies.sweep import SWEEP_NAME, compute_settings_digest, read_sweep_outcomes

QUICK_DIRECTORY_NAME = "quick-study"  # A subdirectory of the full study's directory.


def write_members(directory: Path, runs: Sequence[StudyRun]) -> None:
    """Write `members.json`, which lists the relative path of each run directory by label."""
    paths_by_label: dict[str, list[str]] = {}
    for run in runs:
        if not run.is_score_only:
            paths_by_label.setdefault(run.label, []).append(str(run.relative_path))
    write_json(directory / MEMBERS_NAME, paths_by_label)


def is_quick_study(
    directory: Path, study_file: Path, runs: Sequence[StudyRun], quick: bool
) -> bool | None:
    """Return whether `directory` contains a quick study, or None if it contains no study.

    `runs` and `quick` describe the requested study, not the stored one.
    """
    if detect_directory_type(directory) != STUDY:
        return None
    metadata = read_run_record(directory).metadata
    if "quick" in metadata:
        return bool(metadata["quick"])

    # Version 0.1.0 did not store "quick", so it is inferred from the stored runs.
    groups = list_study_runs(directory) if (directory / MEMBERS_NAME).exists() else {}
    stored_paths = [path for paths in groups.values() for path in paths]
    if not stored_paths:
        return quick
    quick_settings = read_quick_settings(study_file).items()
    has_quick_settings = quick_settings <= read_run_record(stored_paths[0]).settings.items()
    if not quick:
        requested_settings = flatten_keys(runs[0].settings.model_dump()).items()
        return has_quick_settings and not quick_settings <= requested_settings
    requested_paths = {directory / run.relative_path for run in runs}
    requested_digests = {compute_settings_digest(run.settings) for run in runs if run.is_score_only}
    return (
        has_quick_settings
        and requested_paths >= set(stored_paths)
        and requested_digests >= read_sweep_outcomes(directory).keys()
    )


def record_study_size(directory: Path, quick: bool) -> None:
    """Add the "quick" key to a marker file that lacks it."""
    if "quick" not in (metadata := read_run_record(directory).metadata):
        write_json(get_marker_path(directory, STUDY), metadata | {"quick": quick})


def move_quick_study(directory: Path, full_metadata: Mapping[str, Any]) -> Path:
    """Move the quick study into a subdirectory, which is returned, and initialize the full study.

    The caller must hold the lock. After an interruption, the next call moves the remaining files.
    """
    target = directory / QUICK_DIRECTORY_NAME
    group_names = {marker.parent.parent.name for marker in directory.glob(f"*/seed*/{RUN}.json")}
    names = [*group_names, *list_reports(directory, STUDY), SWEEP_NAME, RESULT_NAME, MEMBERS_NAME]
    names = [name for name in names if (directory / name).exists()]
    if conflicts := [name for name in names if name == target.name or (target / name).exists()]:
        raise InputError(
            f"cannot move the quick study into {target}, which already contains {conflicts[0]};"
            " use a new directory"
        )
    target.mkdir(exist_ok=True)
    quick_metadata = read_run_record(directory).metadata | {"quick": True}
    write_json(get_marker_path(target, STUDY), quick_metadata)
    for name in names:
        (directory / name).rename(target / name)
    write_marker(directory, STUDY, full_metadata)
    return target
