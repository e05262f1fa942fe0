"""Groups runs and logs, so that the members of a group are samples of one configuration."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from keepaway.errors import InputError
from keepaway.reports.estimates import Estimate
from keepaway.reports.series import RunCurves, extract_run_curves, join_opponents, read_log_curves
from keepaway.storage import inputs
from keepaway.storage.episode_files import read_kwy_header
from keepaway.storage.inputs import RunInputs
from keepaway.storage.run_record import (
    STUDY,
    detect_directory_type,
    list_study_runs,
    read_run_record,
)

MAX_LABEL_COMPONENTS = 3  # With more differences, the versions of a function are numbered.


class RunGroup(NamedTuple):
    """Runs that differ only in their seed, or logs with the same label."""

    label: str
    members: list[RunCurves]

    @property
    def final_scores(self) -> list[Estimate]:
        """The final scores of the finished members."""
        return [member.final_score for member in self.members if member.final_score]

    @property
    def opponent(self) -> str | None:
        return join_opponents(member.opponent for member in self.members)


def load_groups(sources: Sequence[str | Path]) -> list[RunGroup]:
    """Load and group `sources`, each a PATH or LABEL=PATH of a run, a study or a log."""
    by_label: dict[str, dict[Path, RunCurves]] = {}  # Unlabeled runs have the label "".
    for source in sources:
        user_label, path = _parse_source(source)
        for study_label, member in load_labeled_curves(path):
            label = ", ".join(filter(None, [user_label, study_label]))
            if not label and member.inputs is None:
                label = path.name if path.name not in by_label else str(path)
            by_label.setdefault(label, {})[member.path.resolve()] = member
    groups = [RunGroup(label, list(by_path.values())) for label, by_path in by_label.items()]
    paths = {member.units: member.path for group in groups for member in group.members}
    if not paths:
        raise InputError("runs must name at least one run or log")
    if len(paths) > 1:
        details = ", ".join(f"{path} has {units.score_label}" for units, path in paths.items())
        raise InputError(f"runs must all have the same score units, but {details}")
    return [subgroup for group in groups for subgroup in _split_group(group)]


def load_labeled_curves(path: Path) -> list[tuple[str, RunCurves]]:
    """Return (label, curves) for each run of a study, or ("", curves) for a run or log."""
    if not path.is_dir():
        return [("", read_log_curves(path))]
    groups = list_study_runs(path) if detect_directory_type(path) == STUDY else {"": [path]}
    return [
        (label, extract_run_curves(read_run_record(directory)))
        for label, directories in groups.items()
        for directory in directories
    ]


def _split_group(group: RunGroup) -> list[RunGroup]:
    """Split `group` by each setting on which its members differ, and add it to the labels."""
    prefix, members = group
    runs = [member.inputs for member in members if member.inputs is not None]
    if runs and len(runs) < len(members):
        raise InputError(f"label {prefix!r} has both runs and logs, which are not comparable")
    differences = _find_run_differences(runs) if runs else _find_log_differences(members)
    seeds = [run.settings.get("seed") for run in runs]
    groups: dict[str, RunGroup] = {}
    for index, member in enumerate(members):
        parts = [prefix, *(f"{key}={values[index]}" for key, values in differences.items())]
        label = ", ".join(filter(None, parts)) or "runs"
        for other in groups.setdefault(label, RunGroup(label, [])).members:
            if other.inputs and other.inputs.settings.get("seed") == seeds[index]:
                raise InputError(
                    f"{other.path} and {member.path} have the same settings and seed, so they are"
                    " not independent samples; omit one, or pass each as LABEL=PATH"
                )
        groups[label].members.append(member)
    return list(groups.values())


def _find_log_differences(logs: Sequence[RunCurves]) -> dict[str, list[str]]:
    """Return the value in each log, for each header field on which the logs differ.

    The server writes no perception or opponent, so a missing field is not a difference.
    """
    headers = [read_kwy_header(log.path) for log in logs]
    return {
        key: [header.get(key, "unknown") for header in headers]
        for key in dict.fromkeys(key for header in headers for key in header)
        if len({header[key] for header in headers if key in header}) > 1
    }


def _find_run_differences(runs: Sequence[RunInputs]) -> dict[str, list[str]]:
    """Return the label of each run, for each key other than `seed` on which the runs differ."""
    keys = dict.fromkeys(key for run in runs for key in run.settings if key != "seed")
    labels = {key: _make_value_labels(key, runs) for key in keys}
    return {key: values for key, values in labels.items() if len(set(values)) > 1}


def _make_value_labels(key: str, runs: Sequence[RunInputs]) -> list[str]:
    """Return a label for each run, equal only where `key` has the same value or content."""
    labels = [str(run.settings.get(key)) for run in runs]
    representatives: list[RunInputs] = []  # One run for each distinct content.
    content_indices = {}  # By run index.
    for run_index, run in enumerate(runs):
        if inputs.is_reference(key, run.settings.get(key)) or key == "env.id":
            matches = [_has_same_content(key, run, other) for other in representatives]
            content_indices[run_index] = [*matches, True].index(True)
            if not any(matches):
                representatives.append(run)
    content_labels = [_make_content_label(key, run, representatives) for run in representatives]
    for run_index, content_index in content_indices.items():
        labels[run_index] = content_labels[content_index]
    return labels


def _has_same_content(key: str, first: RunInputs, second: RunInputs) -> bool:
    if key == "env.id" and first.settings.get(key) != second.settings.get(key):
        return False
    # Version 0.1.0 stored the digest of the initial network under "get_open.policy".
    has_fingerprints = first.fingerprints is not None and second.fingerprints is not None
    is_start_digest = key == "get_open.start" and not has_fingerprints
    stored_key = "get_open.policy" if is_start_digest else key
    return not inputs.find_input_changes(first, second, stored_key)


def _make_content_label(key: str, run: RunInputs, representatives: Sequence[RunInputs]) -> str:
    """Return the value of `key`, and what distinguishes `run` from others with that value."""
    value = str(run.settings[key])
    same_value_runs = [other for other in representatives if other.settings[key] == value]
    if len(same_value_runs) == 1:
        return value
    fingerprints = [other.get_function_fingerprint(key) for other in same_value_runs]
    components = dict.fromkeys(
        component
        for fingerprint in fingerprints
        for component in inputs.find_changed_components(fingerprints[0], fingerprint)
    )
    index = [other is run for other in same_value_runs].index(True)
    if not (all(fingerprints) and 0 < len(components) <= MAX_LABEL_COMPONENTS):
        return f"{value} (version {index + 1})"
    details = ", ".join(inputs.format_component(name, fingerprints[index]) for name in components)
    return f"{value} ({details})"


def _parse_source(source: str | Path) -> tuple[str, Path]:
    """Parse PATH or LABEL=PATH. Both may contain "=", so the longest existing path is used."""
    if (path := Path(source).expanduser()).exists():
        return "", path
    parts = str(source).split("=")
    for index in range(1, len(parts)):
        label, path_text = "=".join(parts[:index]), "=".join(parts[index:])
        if label and path_text and (path := Path(path_text).expanduser()).exists():
            return label, path
    raise InputError(f"there is no run, study or log at {source}")
