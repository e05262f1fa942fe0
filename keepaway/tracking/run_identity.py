"""Finds the MLflow run that belongs to a directory, which may have been moved or copied.

A copy has the id of its original, so the id alone is ambiguous. A run belongs to the directory
in its tags or, if that no longer exists, to the directory that was moved from there.
"""

import json
import os
import re
import socket
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from keepaway.storage.run_record import MetricPoint, RunRecord, read_run_record

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

ID_TAG = "keepaway.id"
ORIGIN_TAG = "keepaway.origin_run_id"
_DIRECTORY_TAG = "keepaway.run_folder"
_RELATIVE_DIRECTORY_TAG = "keepaway.relative_run_folder"  # Relative to the SQLite store.
_HOST_TAG = "keepaway.host"
_CURVE_KEY = re.compile("(hold_s|return|score)_by_(hour|step)/")

MetricId = tuple[str, int, int]  # Key, timestamp in milliseconds, and step.


class RunMatch(NamedTuple):
    """The run of a directory or, if it has none, the run of the directory it was copied from."""

    run: "Run | None"
    origin: "Run | None"


def make_location_tags(directory: Path, database: Path | None) -> dict[str, str]:
    tags = {_DIRECTORY_TAG: str(directory), _HOST_TAG: socket.gethostname()}
    if database is not None:
        relative_path = os.path.relpath(directory.resolve(), database.resolve().parent)
        tags[_RELATIVE_DIRECTORY_TAG] = relative_path
    return tags


def get_metric_id(record: RunRecord, point: MetricPoint) -> MetricId:
    timestamp = int(1000 * (record.metadata["started"] + point.wall_seconds))
    cost_unit, score_unit = record.units
    key = f"{score_unit}_by_{cost_unit.removesuffix('s')}/{point.curve}"
    return key, timestamp, int(point.cost)


def find_run(
    client: "MlflowClient", experiment_ids: list[str], database: Path | None, record: RunRecord
) -> RunMatch:
    runs = client.search_runs(
        experiment_ids,
        f"tags.`{ID_TAG}` = '{record.metadata['id']}'",
        order_by=["attributes.created ASC"],
    )
    if not runs:
        return RunMatch(None, None)
    logged = {run.info.run_id: _fetch_curve_points(client, run) for run in runs}
    # Read again, since a training process may have written and sent points in the meantime.
    stored = {get_metric_id(record, point) for point in read_run_record(record.path).points}
    owners = {run.info.run_id: _find_owner(run, database, record) for run in runs}
    for owner in record.path.resolve(), None:
        for run in runs:
            # A run with points that the directory lacks belongs to a copy that has diverged.
            if owners[run.info.run_id] == owner and logged[run.info.run_id] <= stored:
                return RunMatch(run, None)
    return RunMatch(None, max(runs, key=lambda run: len(logged[run.info.run_id] & stored)))


def _fetch_curve_points(client: "MlflowClient", run: "Run") -> set[MetricId]:
    return {
        (key, metric.timestamp, metric.step)
        for key in run.data.metrics
        if _CURVE_KEY.match(key)
        for metric in client.get_metric_history(run.info.run_id, key)
    }


def _find_owner(run: "Run", database: Path | None, record: RunRecord) -> Path | str | None:
    """Return the directory of `run`, its host name if remote, or None if it no longer exists."""
    tags = run.data.tags
    directories = [Path(tags[_DIRECTORY_TAG])] if _DIRECTORY_TAG in tags else []
    if database is not None and _RELATIVE_DIRECTORY_TAG in tags:
        directories.insert(0, database.resolve().parent / tags[_RELATIVE_DIRECTORY_TAG])
    for directory in directories:
        if _read_directory_id(directory / f"{record.directory_type}.json") == record.metadata["id"]:
            return directory.resolve()
    host = tags.get(_HOST_TAG)
    return None if host == socket.gethostname() else host


def _read_directory_id(metadata_path: Path) -> str | None:
    try:
        return str(json.loads(metadata_path.read_bytes())["id"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
