"""Synchronizes directories to MLflow through a child process, so that training never blocks.

The child is not a `multiprocessing` process: spawning one re-executes the user's main script.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from keepaway.arguments import check_argument_types
from keepaway.errors import InputError
from keepaway.storage.directories import is_locked
from keepaway.storage.run_record import (
    STUDY,
    detect_directory_type,
    list_study_runs,
    read_run_record,
)
from keepaway.tracking.store import TrackingStore

RESPONSE_TIMEOUT_SECONDS = 40.0  # On exit, for each response of the worker.
SHORT_TIMEOUT_SECONDS = 3.0  # The same while the store fails; also until the Ctrl-C warning.
_RETRY_SUFFIX = " (will retry)"


class SyncClient:
    """A context manager that runs `sync_worker` and sends it requests.

    Attributes:
        run_ids: The MLflow run id of each directory that has been synchronized.
        is_complete: After exit, whether the worker finished every request.
    """

    def __init__(self, store: TrackingStore, log_warning: Callable[[str], None]) -> None:
        self.run_ids: dict[Path, str] = {}
        self.is_complete = False
        self._store = store
        self._log_warning = log_warning
        self._is_failing = False
        self._has_requests = False
        self._success_count = 0
        self._write_lock = threading.Lock()

    def __enter__(self) -> Self:
        environment = os.environ | {
            "MLFLOW_TRACKING_URI": self._store.uri,  # Not an argument: it may contain a password.
            "OPENBLAS_NUM_THREADS": "1",  # Idle threads would spin on the cores that simulate.
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "keepaway.tracking.sync_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            bufsize=0,
            start_new_session=True,  # It must survive Ctrl-C to record the final status.
        )
        self._reader = threading.Thread(target=self._read_responses, daemon=True)
        self._reader.start()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        """Wait for the worker, even after one Ctrl-C: otherwise the status would stay RUNNING."""
        self._send_request(None)
        interrupt_count = _count_interrupts(error)
        with self._process:
            try:
                if self._has_requests and interrupt_count < 2:
                    self._wait_for_worker(is_interrupted=interrupt_count == 1)
                self.is_complete = not self._reader.is_alive() and self._process.wait() == 0
            finally:
                self._process.kill()
                self._reader.join()
                if self._has_requests and not self.is_complete:
                    self._log_warning(
                        f"MLflow at {self._store} is not up to date. The output directory is"
                        " complete; run `keepaway sync DIRECTORY` to send the missing data."
                    )

    def request_sync(
        self, directory: Path, status: str = "RUNNING", parent: Path | None = None
    ) -> None:
        """Queue `directory` for synchronization. `parent` is the directory of its study."""
        self._has_requests = True
        request = {"directory": str(directory), "status": status, "parent": parent and str(parent)}
        self._send_request(request)

    def _wait_for_worker(self, is_interrupted: bool) -> None:
        """Wait until the worker exits, or completes no request within the timeout."""
        if is_interrupted:
            self._reader.join(SHORT_TIMEOUT_SECONDS)
            if self._reader.is_alive():
                self._log_warning("waiting for MLflow to record the status; press Ctrl-C to skip")
        previous_count = -1
        while self._reader.is_alive() and previous_count != self._success_count:
            previous_count = self._success_count
            timeout = SHORT_TIMEOUT_SECONDS if self._is_failing else RESPONSE_TIMEOUT_SECONDS
            self._reader.join(timeout)

    def _send_request(self, request: object) -> None:
        assert self._process.stdin is not None
        with self._write_lock, contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")

    def _read_responses(self) -> None:
        for response in map(json.loads, self._process.stdout or ()):
            if "run_id" in response:
                self.run_ids[Path(response["directory"])] = response["run_id"]
                self._success_count += 1
            elif not self._is_failing:
                message = f"MLflow at {self._store} failed: {response['error']}"
                self._log_warning(message + _RETRY_SUFFIX)
            self._is_failing = "error" in response


def _count_interrupts(error: BaseException | None) -> int:
    """Count the signals in the context chain of `error`. One may arrive during cleanup."""
    if error is None:
        return 0
    return int(not isinstance(error, Exception)) + _count_interrupts(error.__context__)


def get_error_status(error: BaseException) -> str:
    """Return the MLflow status of a run that ended with `error`."""
    return "FAILED" if isinstance(error, Exception) else "KILLED"


@check_argument_types
def sync(*directories: str | Path, tracking_uri: str | None = None) -> dict[str, str]:
    """Send MLflow the missing data of these runs or studies. Return the run ids by directory.

    Raises:
        InputError: A directory cannot be read, or the store cannot be reached.
    """
    records = [read_run_record(Path(path).expanduser().absolute()) for path in directories]
    for study_directory in [record.path for record in records if record.directory_type == STUDY]:
        for run_directories in list_study_runs(study_directory).values():
            records += map(read_run_record, run_directories)
    store = TrackingStore.from_uri(tracking_uri)
    store.validate()
    warning_messages: list[str] = []
    with SyncClient(store, warning_messages.append) as client:
        for record in records:
            final_status = "KILLED" if record.result is None else "FINISHED"
            status = "RUNNING" if is_locked(record.path) else final_status
            is_in_study = detect_directory_type(parent := record.path.parent.parent) == STUDY
            client.request_sync(record.path, status, parent if is_in_study else None)
    if warning_messages and not client.is_complete:
        raise InputError(warning_messages[0].removesuffix(_RETRY_SUFFIX))
    return {str(directory): run_id for directory, run_id in client.run_ids.items()}
