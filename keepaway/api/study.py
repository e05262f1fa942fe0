"""`keepaway.study`: trains the runs of a study concurrently, and compares them."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keepaway.arguments import check_argument_types
from keepaway.cluster.pool import DEFAULT_WAIT_SECONDS, PoolConfig
from keepaway.data import STUDIES
from keepaway.progress import Progress
from keepaway.result import Result
from keepaway.storage.directories import (
    check_output_directory,
    create_output_directory,
    lock_output_directory,
    print_resume_hint_on_error,
    write_json,
)
from keepaway.storage.function_cache import TrustedFiles
from keepaway.storage.report_files import REPORTS_KEY
from keepaway.storage.run_record import RESULT_NAME, STUDY
from keepaway.studies import directories, scheduler
from keepaway.studies.definition import expand_study
from keepaway.studies.report import write_report
from keepaway.studies.sweep import run_sweep
from keepaway.tracking.store import TrackingStore
from keepaway.tracking.sync_client import SyncClient, get_error_status
from keepaway.workers import describe_pool, open_simulation_pool


@check_argument_types
def study(
    name: str | Path,
    *,
    quick: bool = False,
    overrides: Mapping[str, Any] | None = None,
    code: TrustedFiles = (),
    out: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
    device: str = "cpu",
    wait_s: float = DEFAULT_WAIT_SECONDS,
    tracking_uri: str | None = None,
    progress: bool = True,
) -> Result:
    """Train every run of a study on one worker pool, and compare them.

    The result has the attributes of `compare`, and `wins` with the rows of `wins.csv`.

    Args:
        name: A built-in study such as "grid-world", or a TOML file.
        quick: Whether to run the reduced study that its `[quick]` table defines.
        overrides: Settings for every run, and `seeds`.
        out: The study directory. If it contains this study, each run resumes from its checkpoint.
            If it is given for both the quick and the full study, the quick one is stored in a
            subdirectory.

    The other arguments and the exceptions are those of `train`. If a run diverges or its user
    code fails, the other runs finish before the exception is raised.
    """
    quick = bool(quick)
    file = STUDIES[str(name)] if name in STUDIES else Path(name).expanduser()
    runs = expand_study(file, overrides or {}, quick)
    store = TrackingStore.from_uri(tracking_uri)
    pool_config = PoolConfig(workers, address, wait_s, device)
    pool_config.validate()
    path = None if out is None else Path(out).expanduser().absolute()
    check_output_directory(path, STUDY, store.database)
    is_stored_quick = None if path is None else directories.is_quick_study(path, file, runs, quick)
    if path is not None and quick and is_stored_quick is False:
        path /= directories.QUICK_DIRECTORY_NAME
        check_output_directory(path, STUDY, store.database)
    should_move_quick = is_stored_quick and not quick
    store.validate()
    pending = scheduler.find_pending_work(runs, code, device, None if should_move_quick else path)
    if not pending.warm_ups:
        pool_config = PoolConfig(0)
    metadata = {"recipe": file.stem, "quick": quick, REPORTS_KEY: {}}

    with (
        Progress(progress) as display,
        SyncClient(store, display.log_warning) as sync_client,
        open_simulation_pool(pool_config, pending.warm_up, pending.use_threads, display) as pool,
    ):
        directory = path or create_output_directory(file.stem).absolute()
        with (
            lock_output_directory(directory, STUDY, metadata),
            print_resume_hint_on_error(directory, display.log_info),
        ):
            if should_move_quick:
                quick_directory = directories.move_quick_study(directory, metadata)
                display.log_info(f"Moved the quick study to {quick_directory}")
            directories.record_study_size(directory, quick)
            try:
                directories.write_members(directory, runs)
                sync_client.request_sync(directory)
                location = f"{describe_pool(pool)}, in {directory}"
                display.log_info(f"Training {len(runs):,} runs {location}")
                display.start_stage("training", total=pending.step_count)
                train = functools.partial(scheduler.train_run, directory, code, device, sync_client)
                outcomes = scheduler.train_concurrently(runs, train, pool, display)
                outcomes |= run_sweep(runs, directory, pool, display)
                display.start_stage("plotting")
                result = write_report(file, runs, outcomes, directory)
                write_json(directory / RESULT_NAME, {"scores": result.scores})
            except BaseException as error:
                sync_client.request_sync(directory, get_error_status(error))
                raise
            sync_client.request_sync(directory, "FINISHED")
        display.start_stage("finishing")
    result.mlflow_run_id = sync_client.run_ids.get(directory)
    return result
