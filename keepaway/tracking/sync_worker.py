"""The child process of `SyncClient`, which synchronizes directories to MLflow.

It reads one JSON request per line, with `null` as the last, and writes one JSON response per
attempt. Synchronization is idempotent: it queries the store and adds only what is missing.
"""

import gc
import hashlib
import json
import os
import re
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keepaway.storage.run_record import MetricPoint, RunRecord, read_run_record
from keepaway.tracking.run_identity import (
    ID_TAG,
    ORIGIN_TAG,
    MetricId,
    find_run,
    get_metric_id,
    make_location_tags,
)
from keepaway.tracking.store import (
    TrackingStore,
    is_experiment_requested,
    is_variable_true,
    read_context_tags,
)

if TYPE_CHECKING:
    from mlflow.entities import Run

RETRY_INTERVAL_SECONDS = 3.0
SYNC_INTERVAL_SECONDS = 5.0  # Limits the CPU time that MLflow takes from the simulation.
MAX_FAILURES_ON_CLOSE = 3  # Consecutive. Above 1, so that one bad directory does not stop others.
_EXCLUDED_ARTIFACTS = {"checkpoint.npz"}
_MAX_KEY_LENGTH = 240  # MLflow allows 250.

_monitors: dict[Path, Any] = {}  # Of system metrics. They outlive a failed `SyncWorker`.


class SyncWorker:
    """One connection to the store, with a cache of what it has sent. An error discards it."""

    def __init__(self, store: TrackingStore) -> None:
        self._client, self._experiment_id = store.connect()
        self._database = store.database
        self._experiment_ids = [self._experiment_id]
        if not is_experiment_requested():  # A resumed run stays in its original experiment.
            experiments = self._client.search_experiments()
            self._experiment_ids += [experiment.experiment_id for experiment in experiments]
        self._run_ids: dict[Path, str] = {}
        self._running_directories: set[Path] = set()
        self._sent_point_counts: dict[Path, int | None] = {}  # None until the store is queried.

    def sync_directory(self, directory: Path, status: str, parent: Path | None) -> str:
        """Send the missing data of `directory`, set its `status`, and return its run id."""
        record = read_run_record(directory)
        run_id = self._resolve_run_id(record, parent)
        if status == "RUNNING" and directory not in self._running_directories:
            self._client.update_run(run_id, status)
            self._running_directories.add(directory)
            if parent is None:
                _start_system_metrics(directory, run_id)
        self._send_points(run_id, record)
        if status != "RUNNING":
            if directory in _monitors:
                _monitors.pop(directory).finish()
            try:
                self._send_final_outputs(run_id, record)
            finally:
                end_time = get_metric_id(record, record.points[-1])[1] if record.points else None
                self._client.set_terminated(run_id, status, end_time)
            self._running_directories.discard(directory)
        return run_id

    def _resolve_run_id(self, record: RunRecord, parent: Path | None) -> str:
        from mlflow.entities import Param, RunTag

        if record.path in self._run_ids:
            return self._run_ids[record.path]
        run, origin = find_run(self._client, self._experiment_ids, self._database, record)
        self._sent_point_counts[record.path] = None if run else 0
        run = run or self._create_run(record, parent, origin)
        run_id: str = run.info.run_id
        tags = make_location_tags(record.path, self._database)
        values = {"recipe": record.metadata["recipe"], **record.settings}
        if record.opponent is not None:
            tags["keepaway.opponent"] = values["opponent"] = record.opponent
        # MLflow parameters are immutable, so an extended run keeps its first budget there.
        params = {_sanitize_key(key): str(value) for key, value in values.items()}
        self._client.log_batch(
            run_id,
            params=[Param(*item) for item in params.items() if item[0] not in run.data.params],
            tags=[RunTag(*item) for item in tags.items()],
        )
        self._run_ids[record.path] = run_id
        return run_id

    def _create_run(self, record: RunRecord, parent: Path | None, origin: "Run | None") -> "Run":
        """Create a run. The first directory adopts MLFLOW_RUN_ID; later ones become children."""
        from mlflow.entities import RunTag

        metadata = record.metadata
        name = record.path.name
        tags = {"mlflow.source.name": f"keepaway {record.directory_type} {metadata['recipe']}"}
        tags |= read_context_tags()
        tags |= {ID_TAG: metadata["id"], "keepaway.version": metadata["keepaway_version"]}
        if origin is not None:
            tags[ORIGIN_TAG] = origin.info.run_id
            tags["mlflow.note.content"] = f"A copy of the run {origin.info.run_id}."
        if parent is not None:
            tags["mlflow.parentRunId"] = self._resolve_run_id(read_run_record(parent), None)
            name = str(record.path.relative_to(parent))
        elif requested_id := os.environ.get("MLFLOW_RUN_ID"):
            requested_run = self._client.get_run(requested_id)
            old_tags = requested_run.data.tags
            if ID_TAG not in old_tags:
                new_tags = [RunTag(*item) for item in tags.items() if item[0] not in old_tags]
                self._client.log_batch(requested_id, tags=new_tags)
                return requested_run
            tags["mlflow.parentRunId"] = requested_id
        start_time = int(1000 * metadata["started"])
        return self._client.create_run(self._experiment_id, start_time, tags, name)

    def _send_points(self, run_id: str, record: RunRecord) -> None:
        sent_count = self._sent_point_counts[record.path]
        points = record.points[sent_count:]
        values = [(get_metric_id(record, point), point.score) for point in points]
        self._log_metrics(run_id, values, deduplicate=sent_count is None)
        self._sent_point_counts[record.path] = len(record.points)

    def _send_final_outputs(self, run_id: str, record: RunRecord) -> None:
        if record.result is not None:
            # The points of an unfinished extension come after the result.
            points = (point for point in record.points[::-1] if point.cost <= record.result_cost)
            _, timestamp, step = get_metric_id(record, next(points, MetricPoint(0, "", 0, 0)))
            scores = _extract_metrics(record.result).items()
            values = [((key, timestamp, step), value) for key, value in scores]
            self._log_metrics(run_id, values, deduplicate=True)
        for path in sorted(record.path.glob("[!.]*")):
            if path.name == "code" and record.directory_type == "run":
                self._client.log_artifacts(run_id, str(path), path.name)
            elif path.is_file() and path.name not in _EXCLUDED_ARTIFACTS:
                self._client.log_artifact(run_id, str(path))

    def _log_metrics(
        self, run_id: str, values: list[tuple[MetricId, float]], deduplicate: bool
    ) -> None:
        from mlflow.entities import Metric

        logged_ids: set[MetricId] = set()
        if deduplicate:
            logged_keys = self._client.get_run(run_id).data.metrics.keys()
            for key in {metric_id[0] for metric_id, _ in values} & logged_keys:
                history = self._client.get_metric_history(run_id, key)
                logged_ids |= {(key, metric.timestamp, metric.step) for metric in history}
        metrics = [
            Metric(key, value, timestamp, step)
            for (key, timestamp, step), value in values
            if (key, timestamp, step) not in logged_ids
        ]
        if metrics:
            self._client.log_batch(run_id, metrics=metrics)


def _start_system_metrics(directory: Path, run_id: str) -> None:
    if is_variable_true("MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING") and directory not in _monitors:
        from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

        monitor_class: Any = SystemMetricsMonitor
        _monitors[directory] = monitor_class(run_id, resume_logging=True)
        _monitors[directory].start()


def _sanitize_key(key: str) -> str:
    """Return a key that MLflow accepts. A digest keeps the keys that had to change distinct."""
    sanitized = re.sub(r"[^\w.\- :]", "_", key)[:_MAX_KEY_LENGTH]
    if sanitized == key:
        return key
    return f"{sanitized}-{hashlib.sha256(key.encode()).hexdigest()[:6]}"


def _extract_metrics(result: Mapping[str, Any]) -> dict[str, float]:
    """Return the numeric entries of `result` as flat MLflow metrics."""
    metrics = {}
    for key, value in result.items():
        if key.startswith("ci95_"):
            unit = key.removeprefix("ci95_")
            metrics[f"ci95_low_{unit}"], metrics[f"ci95_high_{unit}"] = value
        elif isinstance(value, dict):  # The baseline.
            metrics |= {f"{key}_{name}": value[name] for name in value if name.startswith("mean")}
        elif isinstance(value, int | float):
            metrics[key] = value
    return metrics


class _RequestQueue:
    """The latest request for each directory. A thread reads them, so the driver never blocks."""

    def __init__(self) -> None:
        self.requests: dict[str, dict[str, Any]] = {}
        self.is_closing = False
        self._condition = threading.Condition()
        threading.Thread(target=self._read_requests, daemon=True).start()

    def wait_for_request(self) -> dict[str, Any] | None:
        """Return the first request, or None if the queue is closed and empty.

        The request moves to the end, so that it does not block the others if it fails.
        """
        with self._condition:
            self._condition.wait_for(lambda: self.requests or self.is_closing)
            if not self.requests:
                return None
            directory = next(iter(self.requests))
            request = self.requests[directory] = self.requests.pop(directory)
            return request

    def remove_request(self, request: dict[str, Any]) -> None:
        """Remove a completed request. A newer one for its directory stays, at the end."""
        with self._condition:
            if (latest := self.requests.pop(request["directory"])) is not request:
                self.requests[request["directory"]] = latest

    def wait_for_close(self, timeout_seconds: float) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self.is_closing, timeout_seconds)

    def _read_requests(self) -> None:
        for request in map(json.loads, sys.stdin):
            with self._condition:
                if request:
                    self.requests[request["directory"]] = request
                else:
                    self.is_closing = True
                self._condition.notify()
        os._exit(1)  # The driver has died, and a resumed one may soon write to the same run.


def main() -> None:
    gc.set_threshold(200_000)  # At the default, collections take a third of MLflow's import time.
    responses, sys.stdout = sys.stdout, sys.stderr
    store = TrackingStore.from_uri(None)
    queue = _RequestQueue()
    worker: SyncWorker | None = None
    failure_count = 0
    while True:
        try:
            worker = worker or SyncWorker(store)
            if (request := queue.wait_for_request()) is None:
                os._exit(0)
            parent = request["parent"] and Path(request["parent"])
            run_id = worker.sync_directory(Path(request["directory"]), request["status"], parent)
            response = {"directory": request["directory"], "run_id": run_id}
            queue.remove_request(request)
            failure_count = 0
        except Exception as error:  # MLflow propagates the exceptions of its database drivers.
            worker = None
            failure_count += 1
            if failure_count == 1:  # Possibly a race with another run to create the experiment.
                continue
            response = {"error": store.format_error(error)}
        print(json.dumps(response), file=responses, flush=True)
        if failure_count:
            if queue.is_closing and failure_count > min(len(queue.requests), MAX_FAILURES_ON_CLOSE):
                os._exit(1)
            queue.wait_for_close(RETRY_INTERVAL_SECONDS)
        elif not queue.requests:
            queue.wait_for_close(SYNC_INTERVAL_SECONDS)


if __name__ == "__main__":
    main()
