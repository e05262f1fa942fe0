"""Serves the MLflow UI on loopback."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from keepaway.arguments import check_argument_types
from keepaway.errors import InputError
from keepaway.tracking.store import TrackingStore

HOST = "127.0.0.1"
DEFAULT_PORT = 5000
STARTUP_TIMEOUT_SECONDS = 120.0

# A view of the runs table that shows scores. MLflow stores such views in an experiment's tags.
_VIEW_KEY = "keepaway"
_VIEW_COLUMNS = [
    "attributes.`Duration`",
    *(f"metrics.`{name}`" for name in ("mean_s", "ci95_low_s", "ci95_high_s", "simulated_hours")),
    *(f"params.`{name}`" for name in ("opponent", "recipe", "seed")),
]
# Without the workflow type, an experiment opens on a page about language models.
_QUERY = f"workflowType=machine_learning&viewStateShareKey={_VIEW_KEY}"


@contextlib.contextmanager
@check_argument_types
def ui(*, tracking_uri: str | None = None, port: int | None = None) -> Iterator[str]:
    """Serve the MLflow UI for the duration of a `with` block, and yield the URL of the runs.

    Args:
        tracking_uri: The store, as in `train`. A tracking server already has a UI, so no
            process is started for it.
        port: The loopback port. The default is MLFLOW_PORT, then 5000, or any free port if 5000
            is in use.

    Raises:
        InputError: The store does not exist, or the port is in use.
    """
    store = TrackingStore.from_uri(tracking_uri)
    if store.database is not None and not store.database.exists():
        raise InputError(f"there are no runs in {store.database}; run `keepaway train` first")
    store.validate()
    view = json.dumps({"selectedColumns": _VIEW_COLUMNS})
    try:
        client, experiment_id = store.connect()
        client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{_VIEW_KEY}", view)
    except Exception as error:  # MLflow propagates the exceptions of its database drivers.
        raise InputError(f"cannot use MLflow at {store}: {store.format_error(error)}") from None
    url_path = f"/#/experiments/{experiment_id}/runs?{_QUERY}"
    if store.is_server:
        yield str(store).rstrip("/") + url_path
    else:
        port = _find_free_port(_read_port_variable() if port is None else port)
        with _run_server(store, port):
            yield f"http://{HOST}:{port}{url_path}"


def _read_port_variable() -> int | None:
    text = os.environ.get("MLFLOW_PORT", "")
    return int(text) if text.isdecimal() else None  # Kubernetes sets it to a URL.


def _find_free_port(requested_port: int | None) -> int:
    for port in (DEFAULT_PORT, 0) if requested_port is None else (requested_port,):
        with (
            contextlib.suppress(OSError, OverflowError),
            socket.create_server((HOST, port)) as probe,
        ):
            return int(probe.getsockname()[1])
    raise InputError(f"cannot listen on port={requested_port}; choose a free port from 0 to 65535")


@contextlib.contextmanager
def _run_server(store: TrackingStore, port: int) -> Iterator[None]:
    # One worker and no job runner take a third of the time and a sixth of the memory.
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    command += ["--workers", "1"]
    environment = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_BACKEND_STORE_URI": store.uri,  # Not an argument: it may contain a password.
        "MLFLOW_TRACKING_URI": store.uri,
    }
    # The server imports from its working directory and writes files there, so it gets a new one.
    with tempfile.TemporaryDirectory() as directory, Path(directory, "log").open("wb") as log:
        server = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            _wait_until_serving(server, store, port, Path(log.name))
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _wait_until_serving(
    server: subprocess.Popen[bytes], store: TrackingStore, port: int, log_path: Path
) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        connection = http.client.HTTPConnection(HOST, port, timeout=STARTUP_TIMEOUT_SECONDS)
        with contextlib.suppress(OSError), contextlib.closing(connection):
            connection.request("GET", "/health")
            connection.getresponse()
            return
        time.sleep(0.1)
    log_tail = store.redact_secrets(log_path.read_text(errors="replace")[-1000:])
    raise OSError(f"the MLflow server did not start:\n{log_tail}")
