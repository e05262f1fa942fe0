"""Replaces the tables and figures of a study or comparison, and preserves the user's files."""

import contextlib
import json
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from keepaway.storage.directories import write_json
from keepaway.storage.files import TEMPORARY_SUFFIX, compute_file_digest, find_unused_path
from keepaway.storage.run_record import get_marker_path

REPORTS_KEY = "reports"  # In the marker file: the digest of each report, by file name.
BACKUP_DIRECTORY_NAME = "replaced-files"

# The reports that a study from version 0.1.0 may contain. That version recorded no digests.
_UNRECORDED_REPORTS = [
    *(f"{stem}.csv" for stem in ("scores", "differences", "curves", "runs", "effects", "wins")),
    *(f"{stem}.{suffix}" for stem in ("curves", "panels", "effects") for suffix in ("png", "pdf")),
    "trace-filters.csv",
]


def list_reports(directory: Path, directory_type: str) -> dict[str, str]:
    """Return the digest of each report that is unmodified since keepaway wrote it, by name."""
    recorded = json.loads(get_marker_path(directory, directory_type).read_bytes()).get(REPORTS_KEY)
    paths = [directory / name for name in (_UNRECORDED_REPORTS if recorded is None else recorded)]
    digests = {path.name: compute_file_digest(path) for path in paths if path.is_file()}
    return digests if recorded is None else dict(digests.items() & recorded.items())


@contextlib.contextmanager
def stage_reports(
    directory: Path, directory_type: str, *, keep_stale: bool = False
) -> Iterator[Path]:
    """Yield a temporary directory whose files replace the reports, unless the block raises.

    Earlier reports without a replacement are then deleted, unless `keep_stale` is set.
    """
    with tempfile.TemporaryDirectory(TEMPORARY_SUFFIX, prefix=".", dir=directory) as staging:
        yield Path(staging)
        marker = get_marker_path(directory, directory_type)
        metadata = json.loads(marker.read_bytes())
        old_reports = list_reports(directory, directory_type) if REPORTS_KEY in metadata else {}
        new_reports = {}
        for staged in Path(staging).iterdir():
            target = directory / staged.name
            if target.exists() and target.name not in old_reports:
                _back_up_file(target, should_warn=REPORTS_KEY in metadata)
            new_reports[staged.name] = compute_file_digest(staged)
            staged.replace(target)
    if keep_stale:
        new_reports = old_reports | new_reports
    for name in old_reports.keys() - new_reports.keys():
        (directory / name).unlink()
    write_json(marker, metadata | {REPORTS_KEY: new_reports})


def _back_up_file(path: Path, should_warn: bool) -> None:
    """Move `path` into the backup directory.

    Without recorded digests every report is backed up, edited or not, so there is no warning.
    """
    backup = find_unused_path(path.parent / BACKUP_DIRECTORY_NAME / path.name)
    backup.parent.mkdir(exist_ok=True)
    path.rename(backup)
    if should_warn:
        message = f"{path} was created or edited outside keepaway; moved it to {backup}"
        warnings.warn(message, stacklevel=1)
