"""Validates the runs of a study, and trains those that have a directory on a shared pool."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from keepaway.cluster.pool import Pool
from keepaway.errors import InputError, OwnCodeError
from keepaway.progress import Progress
from keepaway.storage.directories import check_output_directory
from keepaway.storage.function_cache import TrustedFiles
from keepaway.storage.run_record import RUN
from keepaway.studies.definition import RunOutcomes, StudyRun
from keepaway.studies.sweep import compute_settings_digest, read_sweep_outcomes
from keepaway.tracking.sync_client import SyncClient
from keepaway.training.run import TrainingRun
from keepaway.workers import WarmUp

MAX_CONCURRENT_RUNS = 64


class PendingWork(NamedTuple):
    """The resource requirements of a study's unfinished runs."""

    step_count: int  # The total step budget, excluding score-only runs.
    warm_ups: list[WarmUp]  # Empty if every run has finished.
    use_threads: bool

    def warm_up(self) -> None:
        for warm_up in self.warm_ups:
            warm_up()


def find_pending_work(
    runs: Sequence[StudyRun], code: TrustedFiles, device: str, directory: Path | None
) -> PendingWork:
    """Validate `runs`, and return the requirements of those unfinished in `directory`.

    No `TrainingRun` is retained, because weight tables are large.
    """
    step_count = 0
    warm_ups = {}
    use_threads = True
    sweep_outcomes = read_sweep_outcomes(directory) if directory else {}
    validated_labels = set()
    for run in runs:
        if run.is_score_only and (
            run.label in validated_labels or compute_settings_digest(run.settings) in sweep_outcomes
        ):
            continue
        validated_labels.add(run.label)
        try:
            training = TrainingRun(run.settings, code, run.recipe, device)
        except InputError as error:
            raise InputError(f"in {run.label}: {error}") from None
        if directory is not None and not run.is_score_only:
            check_output_directory(path := directory / run.relative_path, RUN, None)
            if training.open_directory(path).load_finished_result() is not None:
                continue
        problem = training.problem
        if problem.learner_specs and not run.is_score_only:
            step_count += problem.step_budget
        warm_ups[tuple(map(type, problem.learner_specs))] = problem.warm_up
        use_threads &= problem.initial_policy.backend.is_compiled and not run.is_score_only
    return PendingWork(step_count, list(warm_ups.values()), use_threads)


def train_run(
    study_directory: Path,
    code: TrustedFiles,
    device: str,
    sync_client: SyncClient,
    run: StudyRun,
    pool: Pool,
    progress: Progress,
) -> None:
    """Start or resume `run`, and synchronize it to MLflow as a child of the study."""
    training = TrainingRun(run.settings, code, run.recipe, device)
    directory = training.open_directory(study_directory / run.relative_path)
    sync = functools.partial(sync_client.request_sync, directory.path, parent=study_directory)
    training.execute(directory, pool, progress, report_status=sync)


def train_concurrently(
    runs: Sequence[StudyRun],
    train: Callable[[StudyRun, Pool, Progress], None],
    pool: Pool,
    progress: Progress,
) -> RunOutcomes:
    """Call `train` for each run that is not score-only, and return the failures.

    Each run has a driver thread, so that the workers stay busy while one run is between jobs.
    Divergence or an error in user code fails only its run; any other exception stops all runs.
    """
    runs = [run for run in runs if not run.is_score_only]
    stop_event = threading.Event()
    finished_runs = []
    failures: RunOutcomes = {}

    def try_train(run: StudyRun) -> None:
        try:
            if not stop_event.is_set():
                train(run, pool, Progress(False, lambda steps: progress.advance(steps, steps)))
                finished_runs.append(run)
                progress.score = f"{len(finished_runs)} of {len(runs)} runs done"
        except (OwnCodeError, FloatingPointError) as error:
            failures[run.relative_path] = error
        except Exception:
            stop_event.set()
            raise

    if pool.worker_count == 0:
        for run in runs:
            try_train(run)
    else:
        with ThreadPoolExecutor(min(2 * pool.worker_count, MAX_CONCURRENT_RUNS)) as executor:
            try:
                list(executor.map(try_train, runs))
            except BaseException:
                stop_event.set()
                pool.cancel_jobs()
                raise
    return failures
