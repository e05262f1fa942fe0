"""Opens an MLflow tracking store, without log output or telemetry."""

import contextlib
import itertools
import json
import logging
import os
import re
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import parse_qs, quote, unquote

from filelock import FileLock

from keepaway.errors import InputError
from keepaway.storage.files import RUNS_DIRECTORY, check_writable, stage_atomic_write
from keepaway.tracking.relocation import ARTIFACT_DIRECTORY_NAME, EXPERIMENT_TAG, relocate_artifacts

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_EXPERIMENT_NAME = "keepaway"
_SQLITE_PREFIX = "sqlite:///"
_SQLITE_URI = re.compile(r"sqlite(\+pysqlite)?:///(?P<path>[^?]*)(?P<query>.*)")
_REMOTE_URI = re.compile(r"(https?|databricks|(postgresql|mysql|mssql)(\+\w+)?)(://|$)")
_SECRET_VARIABLES = "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN"
_ID_VARIABLES = [  # Each with the table and column of its ids.
    ("MLFLOW_EXPERIMENT_ID", "experiments", "experiment_id"),
    ("MLFLOW_RUN_ID", "runs", "run_uuid"),
]
_SECRETS = re.compile(r"(?<=://)(.*)@|\?(.*)")  # A user and password, or a query.

# MLflow reads some of these at import.
MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # The default retries a dead server for minutes.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


@dataclass(frozen=True, repr=False)
class TrackingStore:
    """The location of an MLflow store. Its `repr` omits credentials."""

    uri: str
    database: Path | None  # The file of an SQLite store.

    @classmethod
    def from_uri(cls, tracking_uri: str | None) -> Self:
        """Parse `tracking_uri`, which defaults to MLFLOW_TRACKING_URI, then `runs/mlflow.db`."""
        uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        match = _SQLITE_URI.fullmatch(uri) if uri else None
        if uri and not match:
            if _REMOTE_URI.match(uri):
                return cls(uri, None)
            if is_variable_true("MLFLOW_ALLOW_FILE_STORE"):
                return cls(uri if ":" in uri else Path(uri).expanduser().absolute().as_uri(), None)
            # The value is omitted, because it may contain a password.
            raise InputError("tracking_uri must have the form sqlite:///FILE or http://HOST:PORT")
        if match and match["path"] in ("", ":memory:"):
            raise InputError(f"tracking_uri={uri!r} must name a file, as in sqlite:///mlflow.db")
        for timeout in parse_qs(match["query"][1:] if match else "").get("timeout", []):
            if not re.fullmatch(r"\d+(\.\d*)?", timeout):
                raise InputError(f"timeout={timeout} in tracking_uri must be a number of seconds")
        path = Path(unquote(match["path"])) if match else RUNS_DIRECTORY / "mlflow.db"
        path = path.expanduser().absolute()
        return cls(_make_sqlite_uri(path) + (match["query"] if match else ""), path)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http:", "https:", "databricks"))

    def __repr__(self) -> str:
        return _SECRETS.sub("", self.uri)

    def validate(self) -> None:
        """Raise `InputError` for an unusable SQLite file or MLflow environment variable.

        A server is not contacted, since it may become available later.
        """
        read_context_tags()
        if self.database is None:
            return
        if not self.database.exists():
            check_writable(self.database.parent)
            self._check_ids(None)
            return
        try:
            with contextlib.closing(sqlite3.connect(self.database, timeout=1)) as connection:
                tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
                self._check_ids(connection if "experiments" in tables else None)
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise InputError(f"cannot use {self.database} for MLflow: {error}") from None
        else:
            if tables and "experiments" not in tables:
                raise InputError(f"{self.database} is not an MLflow database; change tracking_uri")

    def connect(self) -> tuple["MlflowClient", str]:
        """Return a client and the id of the experiment, which is created if necessary."""
        for name, value in MLFLOW_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        with contextlib.ExitStack() as stack:
            if self.database is not None:
                # Concurrent or interrupted creation would corrupt the database.
                self.database.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(f"{self.database}.lock"))
                if not self.database.exists() or self.database.stat().st_size == 0:
                    with stage_atomic_write(self.database) as temporary_path:
                        _close_client(MlflowClient(_make_sqlite_uri(temporary_path)))
                relocate_artifacts(self.database)
            client = MlflowClient(self.uri)
            return client, self._resolve_experiment_id(client)

    def format_error(self, error: BaseException) -> str:
        """Return the first line of the root cause of `error`, without credentials."""
        while (cause := error.__cause__ or error.__context__) is not None:
            error = cause
        return self.redact_secrets(str(error).strip().partition("\n")[0])

    def redact_secrets(self, text: str) -> str:
        """Replace every credential of the URI or the environment in `text` by an ellipsis."""
        uri_secrets = itertools.chain(*_SECRETS.findall(self.uri if self.database is None else ""))
        secrets = " ".join([*uri_secrets, *(os.getenv(name, "") for name in _SECRET_VARIABLES)])
        tokens = re.split(r"[ :/@?#&=]", f"{secrets} {unquote(secrets)}")
        for token in sorted((token for token in tokens if len(token) > 2), key=len, reverse=True):
            text = text.replace(token, "…")
        return text

    def _check_ids(self, connection: sqlite3.Connection | None) -> None:
        """Check that the ids in the environment exist. `connection` is None for a new store."""
        for variable, table, column in _ID_VARIABLES:
            if not (value := os.environ.get(variable)):
                continue
            query = f"SELECT name FROM {table} WHERE {column} = ? AND lifecycle_stage = 'active'"
            # A new store has only MLflow's default experiment.
            row = ("Default",) if (table, value) == ("experiments", "0") else None
            if connection is not None:
                row = connection.execute(query, [value]).fetchone()
            if row is None:
                raise InputError(f"{variable}={value} is not among the {table} in {self.database}")
            if table == "experiments":
                _check_experiment_name(row[0])

    def _resolve_experiment_id(self, client: "MlflowClient") -> str:
        if run_id := os.environ.get("MLFLOW_RUN_ID"):
            return str(client.get_run(run_id).info.experiment_id)
        requested_name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if requested_id := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            _check_experiment_name(client.get_experiment(requested_id).name)
            return requested_id
        # An experiment deleted in the UI keeps its name, but accepts no new runs.
        base_name = requested_name or DEFAULT_EXPERIMENT_NAME
        numbered_names = (f"{base_name}-{number}" for number in itertools.count(2))
        names = itertools.chain([base_name], numbered_names)
        while experiment := client.get_experiment_by_name(name := next(names)):
            if experiment.lifecycle_stage == "active":
                return str(experiment.experiment_id)
        parent_directory = RUNS_DIRECTORY if self.database is None else self.database.parent
        has_artifact_root = self.is_server or self.uri.startswith("file:")
        artifact_directory = (parent_directory / ARTIFACT_DIRECTORY_NAME).absolute()
        artifact_uri = None if has_artifact_root else artifact_directory.as_uri()
        tags = dict([EXPERIMENT_TAG])
        return client.create_experiment(name, artifact_location=artifact_uri, tags=tags)


def _close_client(client: "MlflowClient") -> None:
    """Close the connections of an SQL client. This is the only use of private MLflow attributes."""
    client._tracking_client.store.engine.dispose()


def is_experiment_requested() -> bool:
    names = "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID", "MLFLOW_RUN_ID"
    return any(map(os.environ.get, names))


def _check_experiment_name(name: str) -> None:
    """Check MLFLOW_EXPERIMENT_NAME against `name`, which MLFLOW_EXPERIMENT_ID refers to."""
    if (requested_name := os.environ.get("MLFLOW_EXPERIMENT_NAME")) and requested_name != name:
        raise InputError(
            f"MLFLOW_EXPERIMENT_NAME={requested_name!r} must match MLFLOW_EXPERIMENT_ID, which"
            f" refers to {name!r}; unset one of them"
        )


def is_variable_true(name: str) -> bool:
    """Read a Boolean environment variable as MLflow does."""
    return os.environ.get(name, "").lower() in ("true", "1")


def read_context_tags() -> dict[str, str]:
    """Return the tags that MLFLOW_RUN_CONTEXT gives every new run."""
    text = os.environ.get("MLFLOW_RUN_CONTEXT") or "{}"
    try:
        return {key: str(value) for key, value in json.loads(text).items()}
    except (ValueError, AttributeError):
        raise InputError(f"MLFLOW_RUN_CONTEXT={text!r} must be a JSON object of tags") from None


def _make_sqlite_uri(path: Path) -> str:
    return _SQLITE_PREFIX + re.sub("[%?#]", lambda match: quote(match[0]), str(path))
