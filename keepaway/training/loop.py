"""The training loop of a run: it resumes the trainer, records curves and writes checkpoints."""

import contextlib
import time
from collections.abc import Callable

from keepaway.agents.learners.interface import StateDict
from keepaway.problems.problem import Problem
from keepaway.progress import Progress
from keepaway.rollout import BoundPolicy
from keepaway.storage.policy_file import POLICY_NAME
from keepaway.storage.run_directory import RunDirectory
from keepaway.storage.run_record import MetricPoint
from keepaway.training.trainer import Trainer

MIN_CHECKPOINT_INTERVAL_SECONDS = 1.0
MAX_CHECKPOINT_TIME_FRACTION = 0.005  # of the wall time


def run_training_loop(
    trainer: Trainer,
    problem: Problem,
    directory: RunDirectory,
    progress: Progress,
    on_checkpoint: Callable[[], None],
) -> tuple[BoundPolicy, list[MetricPoint]]:
    """Return the best policy and all curve points. An exception also writes a checkpoint."""
    units = problem.initial_policy.backend.units
    points: list[MetricPoint] = []
    if directory.has_checkpoint:
        state, points = directory.read_checkpoint()
        trainer.load_state_dict(state)
        progress.log_info(f"Resuming at {points[-1].cost:,.6g} {units.cost_label}.")
    progress.start_stage("training", total=problem.step_budget, completed=trainer.spent_steps)
    start_time = time.monotonic() - (points[-1].wall_seconds if points else 0)
    next_checkpoint_time = 0.0
    # Replaced in one assignment after each complete step, so that an interrupt cannot split it.
    snapshot = trainer.state_dict(), len(points), trainer.best_policy
    written_policy: BoundPolicy | None = None
    is_extension = directory.has_result  # then the saved policy stays until the final comparison

    def write_snapshot(state: StateDict, point_count: int, policy: BoundPolicy | None) -> None:
        nonlocal written_policy
        if point_count:
            directory.write_checkpoint(state, points[:point_count])
        if policy is not None and policy is not written_policy and not is_extension:
            directory.write_file(POLICY_NAME, policy.backend.encode_policy(policy.policy))
            written_policy = policy

    try:
        while scores := trainer.step():
            if problem.compute_exact_score is not None:
                scores["exact"] = problem.compute_exact_score(trainer.latest_policy.policy)
            cost = trainer.spent_steps / units.steps_per_unit
            now = time.monotonic()
            wall_seconds = round(now - start_time, 3)
            points += [MetricPoint(cost, *item, wall_seconds) for item in scores.items()]
            best_policy = trainer.best_policy if "best" in scores else snapshot[2]
            snapshot = trainer.state_dict(), len(points), best_policy
            if now >= next_checkpoint_time:
                write_snapshot(*snapshot)
                on_checkpoint()
                interval = (time.monotonic() - now) / MAX_CHECKPOINT_TIME_FRACTION
                next_checkpoint_time = now + max(interval, MIN_CHECKPOINT_INTERVAL_SECONDS)
    except BaseException:
        with contextlib.suppress(OSError):  # the original exception may be a full disk
            write_snapshot(*snapshot)
        raise
    write_snapshot(*snapshot)
    return snapshot[2] or problem.initial_policy, points
