"""Score-only runs: each trains entirely on one worker, and stores only its final score."""

import hashlib
import json
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_json

from keepaway.cluster.pool import InlinePool, Pool
from keepaway.cluster.workload import BroadcastValue
from keepaway.errors import InputError
from keepaway.problems.registry import load_problem
from keepaway.progress import Progress
from keepaway.settings.common import BaseTrainingSettings
from keepaway.settings.keys import flatten_keys
from keepaway.storage.directories import write_json
from keepaway.studies.definition import RunOutcomes, StudyRun
from keepaway.training.trainer import Trainer

SWEEP_NAME = "swept.json"
SAVE_INTERVAL_SECONDS = 5.0

# The keys of format 1, in the order that its digests depend on. Never change these lists.
_SEARCH_KEYS = """world search.method search.racing search.starts search.population search.elites
    search.episodes search.generations search.initial_std search.added_variance
    search.variance_halving validation.episodes validation.keep"""
_GRID_KEYS = f"""seed task.size task.action_noise task.expressiveness task.state_noise instance
    test.episodes {_SEARCH_KEYS} learner.method learner.traces learner.trace_decay learner.epsilon
    learner.step_size learner.actor_step_size learner.step_halving learner.shards learner.transfer
    learner.stint budget.steps""".split()
_MAZE_KEYS = f"""seed task.delay test.episodes test.steps {_SEARCH_KEYS} method controller.states
    controller.links controller.stay gpomdp.taps gpomdp.feedback gpomdp.step_size gpomdp.stint
    gpomdp.shards budget.steps""".split()
_FORMAT_1_KEYS = {"grid-world": _GRID_KEYS, "load-unload": _MAZE_KEYS, "heaven-hell": _MAZE_KEYS}

# The final score, or the error message if training diverged, by settings digest.
type SweepOutcomes = dict[str, float | str]


def compute_settings_digest(settings: BaseTrainingSettings) -> str:
    """Return the key of a run in `swept.json`.

    A setting added after format 1 affects the digest only if it differs from its default.
    """
    values = flatten_keys(settings.model_dump())
    stored: dict[str, Any] = {}
    for key in _FORMAT_1_KEYS.get(settings.world, [*values]):
        section, _, name = key.rpartition(".")
        (stored.setdefault(section, {}) if section else stored)[name] = values.pop(key)
    defaults = flatten_keys(type(settings)(world=settings.world).model_dump()) if values else {}
    stored |= {key: values[key] for key in sorted(values) if values[key] != defaults[key]}
    return hashlib.sha256(to_json(stored)).hexdigest()[:16]


def compute_final_score(settings: BaseTrainingSettings) -> float:
    """Train in this process. Return the exact score if there is one, or else the test score."""
    problem = load_problem(settings, (), "cpu")
    trainer = Trainer(settings, problem, InlinePool(), Progress(False))
    while trainer.step():
        pass
    best = trainer.best_policy or problem.initial_policy
    if problem.compute_exact_score is not None:
        return problem.compute_exact_score(best.policy)
    return best.compute_fitness(best.run_episodes(problem.test_range))


@dataclass(frozen=True)
class SweepWorkload:
    """A `Workload` whose items are complete training runs."""

    runs: Sequence[BaseTrainingSettings]
    cost_key: Hashable = "training runs"
    min_job_size: int = 1

    @property
    def item_count(self) -> int:
        return len(self.runs)

    def slice_items(self, start: int, stop: int) -> Self:
        return type(self)(self.runs[start:stop])

    def run(self, _: None) -> SweepOutcomes:
        outcomes: SweepOutcomes = {}
        for settings in self.runs:
            digest = compute_settings_digest(settings)
            try:
                outcomes[digest] = compute_final_score(settings)
            except FloatingPointError as error:
                outcomes[digest] = str(error)
        return outcomes

    def merge_results(self, results: Sequence[SweepOutcomes]) -> SweepOutcomes:
        return {digest: outcome for result in results for digest, outcome in result.items()}


def read_sweep_outcomes(directory: Path) -> SweepOutcomes:
    if not (path := directory / SWEEP_NAME).exists():
        return {}
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def run_sweep(
    runs: Sequence[StudyRun], directory: Path, pool: Pool, progress: Progress
) -> RunOutcomes:
    """Return the outcome of each score-only run. Those stored in `directory` are not repeated."""
    runs = [run for run in runs if run.is_score_only]
    outcomes = read_sweep_outcomes(directory)
    digests = [(run, compute_settings_digest(run.settings)) for run in runs]
    missing = {digest: run.settings for run, digest in digests if digest not in outcomes}
    last_save_time = time.monotonic()

    def record_outcomes(job_outcomes: SweepOutcomes) -> None:
        nonlocal last_save_time
        outcomes.update(job_outcomes)
        progress.advance(len(job_outcomes), 0)
        if time.monotonic() > last_save_time + SAVE_INTERVAL_SECONDS:
            write_json(directory / SWEEP_NAME, outcomes)
            last_save_time = time.monotonic()

    if missing:
        progress.start_stage("sweeping", total=len(runs), completed=len(runs) - len(missing))
        try:
            pool.run(SweepWorkload([*missing.values()]), BroadcastValue(None), record_outcomes)
        finally:
            write_json(directory / SWEEP_NAME, outcomes)
    return {
        run.relative_path: FloatingPointError(outcome) if isinstance(outcome, str) else outcome
        for run, digest in digests
        for outcome in [outcomes[digest]]
    }
