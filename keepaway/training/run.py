"""One run in its directory: training, the final test, and writing the result."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from keepaway.cluster.pool import Pool
from keepaway.envs.rng import KeyPurpose, derive_key
from keepaway.problems.registry import load_problem
from keepaway.progress import Progress
from keepaway.rollout import BoundPolicy
from keepaway.settings.common import BaseTrainingSettings
from keepaway.storage.function_cache import TrustedFiles
from keepaway.storage.policy_file import POLICY_NAME, read_policy, read_weights
from keepaway.storage.run_directory import RunDirectory
from keepaway.storage.run_record import MetricPoint
from keepaway.tracking.sync_client import get_error_status
from keepaway.training.loop import run_training_loop
from keepaway.training.results import collect_metrics, render_learning_curve
from keepaway.training.trainer import Trainer, check_search_limits
from keepaway.workers import run_evaluation

_COMPARISON_KEY_PATH = KeyPurpose.VALIDATION, 0, 0  # gives a longer path than any in the trainer


class TrainingRun:
    def __init__(
        self, settings: BaseTrainingSettings, trusted_files: TrustedFiles, recipe: str, device: str
    ) -> None:
        """Validate the input. Nothing is written before `execute`."""
        self.settings = settings
        self.problem = load_problem(settings, trusted_files, device)
        self.units = self.problem.initial_policy.backend.units
        self._recipe = recipe
        self._device = device
        check_search_limits(settings, self.problem)

    def open_directory(self, path: Path) -> RunDirectory:
        problem = self.problem
        identity = problem.digests, problem.fingerprints, problem.opponent
        return RunDirectory(path, self.settings, self.units, *identity, problem.simulator_version)

    def execute(
        self,
        directory: RunDirectory,
        pool: Pool,
        progress: Progress,
        report_status: Callable[[str], None],
    ) -> dict[str, Any]:
        """Start or resume the run, and return the content of its `result.json`.

        `report_status` is called with the MLflow status whenever the directory changes.
        """
        with directory.acquire_lock(self._recipe, self._device):
            try:
                metrics = directory.load_finished_result()
                if metrics is None:
                    for relative_path, content in self.problem.input_files.items():
                        directory.write_file(relative_path, content)
                    report_status("RUNNING")
                    trainer = Trainer(self.settings, self.problem, pool, progress)
                    policy, points = run_training_loop(
                        trainer, self.problem, directory, progress, lambda: report_status("RUNNING")
                    )
                    if directory.has_result:
                        policy = self._select_policy(policy, directory, pool, progress)
                    metrics, files = self._run_final_test(policy, points, pool, progress)
                    directory.write_result(metrics, files)
            except BaseException as error:
                report_status(get_error_status(error))
                raise
        report_status("FINISHED")
        return metrics

    def _select_policy(
        self, new_policy: BoundPolicy, directory: RunDirectory, pool: Pool, progress: Progress
    ) -> BoundPolicy:
        """Return the saved policy, unless `new_policy` scores higher on the same fresh episodes."""
        problem = self.problem
        archive = read_policy(directory.path)
        saved_policy = problem.initial_policy
        for spec in problem.learner_specs:
            if (weights := read_weights(archive, spec.slot)) is not None:
                saved_policy = saved_policy.with_weights(spec.slot, weights)
        episode_count = max(problem.test_range.episode_count, self.settings.validation.episodes)
        rng_key = derive_key(self.settings.seed, *_COMPARISON_KEY_PATH, problem.step_budget)
        episode_range = problem.test_range._replace(rng_key=rng_key, episode_count=episode_count)
        label = "comparing policies"
        saved_mean, new_mean = (
            run_evaluation(pool, policy, episode_range, progress, label)[0].estimate[0]
            for policy in (saved_policy, new_policy)
        )
        is_better = new_mean > saved_mean
        progress.log_info(
            f"{'Replacing' if is_better else 'Keeping'} the earlier policy: on {episode_count:,}"
            f" validation episodes it scored {saved_mean:.4g}, and the new one {new_mean:.4g}."
        )
        return new_policy if is_better else saved_policy

    def _run_final_test(
        self, policy: BoundPolicy, points: list[MetricPoint], pool: Pool, progress: Progress
    ) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Evaluate `policy` and the baseline, and return the metrics and the files by name."""
        problem = self.problem
        summary, results = run_evaluation(pool, policy, problem.test_range, progress, "final test")
        label = problem.baseline_label
        baseline, _ = run_evaluation(pool, problem.baseline, problem.test_range, progress, label)
        progress.start_stage("saving")
        curve_png = render_learning_curve(problem, self.settings.seed, points, summary, baseline)
        files = {POLICY_NAME: policy.backend.encode_policy(policy.policy), "curve.png": curve_png}
        files |= problem.render_artifacts(policy.policy, results)
        return collect_metrics(problem, policy, points, summary, baseline), files
