"""Updates the artifact URIs of an SQLite store after its project is moved or copied."""

import contextlib
import sqlite3
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

ARTIFACT_DIRECTORY_NAME = "mlartifacts"  # In the directory of the database.
EXPERIMENT_TAG = "mlflow.experimentKind", "custom_model_development"  # Set by keepaway.
_LOCK_TIMEOUT_SECONDS = 30


def relocate_artifacts(database: Path) -> None:
    """Point keepaway's experiments in `database` at the artifact directory next to that file.

    MLflow stores absolute artifact URIs and has no interface to change them, so this uses SQL.
    """
    directory = database.parent / ARTIFACT_DIRECTORY_NAME
    connection = sqlite3.connect(database, timeout=_LOCK_TIMEOUT_SECONDS)
    with contextlib.closing(connection), connection:
        experiments = connection.execute(
            "SELECT experiment_id, artifact_location FROM experiments"
            " JOIN experiment_tags USING (experiment_id)"
            " WHERE key = ? AND value = ? AND artifact_location LIKE ? AND artifact_location != ?",
            (*EXPERIMENT_TAG, f"file://%/{ARTIFACT_DIRECTORY_NAME}", directory.as_uri()),
        ).fetchall()
        for experiment_id, old_uri in experiments:
            _relocate_experiment(connection, experiment_id, old_uri, directory)


def _relocate_experiment(
    connection: sqlite3.Connection, experiment_id: int, old_uri: str, new_directory: Path
) -> None:
    old_directory = Path(url2pathname(urlsplit(old_uri).path))
    rows = connection.execute(
        "SELECT run_uuid FROM runs WHERE experiment_id = ? AND instr(artifact_uri, ?) = 1",
        (experiment_id, f"{old_uri}/"),
    )
    run_ids = [run_id for (run_id,) in rows]
    if old_directory.exists() and not any((new_directory / run_id).exists() for run_id in run_ids):
        return  # The artifacts did not move with the database.
    connection.execute(
        "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
        (new_directory.as_uri(), experiment_id),
    )
    for run_id in run_ids:
        if (new_directory / run_id).exists() or not (old_directory / run_id).exists():
            connection.execute(
                "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?",
                ((new_directory / run_id / "artifacts").as_uri(), run_id),
            )
