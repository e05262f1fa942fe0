"""`keepaway.train`: input validation, and start-up of the pool and the MLflow client."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keepaway.arguments import check_argument_types
from keepaway.cluster.pool import DEFAULT_WAIT_SECONDS, Pool, PoolConfig
from keepaway.errors import InputError
from keepaway.policy_resolution import PolicySource, make_policy_overrides
from keepaway.progress import Progress
from keepaway.result import Result
from keepaway.settings.keys import drop_none_values, flatten_keys
from keepaway.settings.loading import list_explicit_keys, load_training_settings
from keepaway.settings.unused import check_keys_used
from keepaway.storage import directories
from keepaway.storage.function_cache import TrustedFiles
from keepaway.storage.run_directory import RunDirectory
from keepaway.storage.run_record import RUN, read_run_record
from keepaway.tracking.store import TrackingStore
from keepaway.tracking.sync_client import SyncClient
from keepaway.training.results import create_result
from keepaway.training.run import TrainingRun
from keepaway.workers import describe_pool, open_simulation_pool


@check_argument_types
def train(
    recipe: str | Path = "joint",
    *,
    overrides: Mapping[str, Any] | None = None,
    pass_policy: PolicySource | None = None,
    get_open: PolicySource | None = None,
    taker_policy: PolicySource | None = None,
    code: TrustedFiles = (),
    seed: int | None = None,
    out: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
    device: str = "cpu",
    wait_s: float = DEFAULT_WAIT_SECONDS,
    tracking_uri: str | None = None,
    progress: bool = True,
) -> Result:
    """Train a policy, save the one with the best validation score, and test it on new episodes.

    Args:
        recipe: A built-in recipe such as "joint" or "pass", or a TOML file.
        overrides: Settings by dotted key, such as `{"budget.hours": 100}`. Where a setting takes
            FILE.py:FUNCTION, it also takes a function.
        pass_policy: Shorthand for the setting `pass.policy`.
        get_open: Shorthand for `get_open.policy`.
        taker_policy: Shorthand for `takers.policy`.
        code: The Python files with the functions that a named policy file refers to.
        seed: Determines the whole run, for any number of workers.
        out: The run directory, by default a new one under `runs`. If it contains this run, the
            run resumes from its last checkpoint, with a larger budget if one is given.
        workers: The number of Ray workers, or 0 for none. By default, one for each core.
        address: A Ray cluster, as HOST:PORT. By default a local cluster is started and stopped.
        device: "cpu", or "cuda" to run episodes on GPUs, one for each worker.
        wait_s: The timeout, in seconds, while the cluster has no free CPU.
        tracking_uri: The MLflow store. By default MLFLOW_TRACKING_URI, or `runs/mlflow.db`.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: A setting, file, function or store cannot be used. Nothing was trained.
        OwnCodeError: A user function or environment raised an exception in an episode.
        ClusterError: Workers could not be started, or were lost.
        FloatingPointError: Learning diverged.
    """
    policy_overrides = make_policy_overrides((pass_policy, get_open, taker_policy))
    overrides = flatten_keys(overrides or {}) | policy_overrides
    settings = load_training_settings(recipe, {**overrides, **drop_none_values(seed=seed)})
    recipe_name = Path(recipe).stem
    run = TrainingRun(settings, code, recipe_name, device)
    store = TrackingStore.from_uri(tracking_uri)
    if not run.problem.learner_specs:
        raise InputError(
            'nothing to learn: set pass.policy or get_open.policy to "learn" or to a function with'
            " @parameters, or use `keepaway evaluate`"
        )
    check_keys_used(dict.fromkeys([*list_explicit_keys(recipe), *overrides]), [settings])
    pool_config = PoolConfig(workers, address, wait_s, device)
    path = None if out is None else Path(out).expanduser().absolute()
    pool_config.validate()
    directories.check_output_directory(path, RUN, store.database)
    store.validate()
    if path is not None and run.open_directory(path).load_finished_result() is not None:
        run = TrainingRun(settings, code, recipe_name, "cpu")
        pool_config = PoolConfig(0)
    problem = run.problem
    use_threads = problem.initial_policy.backend.is_compiled
    with (
        Progress(progress) as display,
        SyncClient(store, display.log_warning) as sync_client,
        open_simulation_pool(pool_config, problem.warm_up, use_threads, display) as pool,
    ):
        path = path or directories.create_output_directory(f"{recipe_name}-seed{settings.seed}")
        directory = run.open_directory(path)
        _log_start(run, directory, pool, display)
        with directories.print_resume_hint_on_error(directory.path, display.log_info):
            report_status = functools.partial(sync_client.request_sync, directory.path)
            metrics = run.execute(directory, pool, display, report_status)
        display.start_stage("finishing")
    return create_result(problem, metrics, directory.path, sync_client.run_ids.get(directory.path))


def _log_start(run: TrainingRun, directory: RunDirectory, pool: Pool, progress: Progress) -> None:
    units = run.units
    if directory.load_finished_result() is None:
        budget = f"{run.problem.step_budget / units.steps_per_unit:,.10g} {units.cost_label}"
        location = f"{describe_pool(pool)}, in {directory.path}"
        progress.log_info(f"Training {run.problem.title} for {budget} {location}")
    elif (record := read_run_record(directory.path)).has_unfinished_extension:
        progress.log_info(
            f"This result is from {record.result_cost:g} {units.cost_label}. To resume the"
            f" unfinished extension, give its budget.{units.cost} again."
        )
