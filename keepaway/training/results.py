"""The result of a finished run: its metrics, its files and the text that `train` prints."""

import itertools
import threading
from pathlib import Path
from typing import Any

from keepaway.problems.problem import Problem
from keepaway.reports.run_plot import render_curve_png
from keepaway.result import Result
from keepaway.rollout import BoundPolicy
from keepaway.scores import Summary, parse_summary
from keepaway.storage.policy_file import POLICY_NAME
from keepaway.storage.run_record import MetricPoint
from keepaway.training.phases import POST_TRANSFER_CURVE

_plot_lock = threading.Lock()  # Matplotlib is not thread-safe


def collect_metrics(
    problem: Problem,
    policy: BoundPolicy,
    points: list[MetricPoint],
    summary: Summary,
    baseline: Summary,
) -> dict[str, Any]:
    """Return the content of `result.json`."""
    metrics = summary.to_dict() | {problem.baseline_name: baseline.to_dict(), **problem.metadata}
    metrics[f"simulated_{policy.backend.units.cost}"] = points[-1].cost if points else 0
    if problem.compute_exact_score is not None:
        metrics["exact_score"] = problem.compute_exact_score(policy.policy)
    if any(spec.has_transfer for spec in problem.learner_specs):
        pairs = itertools.pairwise(points)
        costs = (previous.cost for previous, point in pairs if point.curve == POST_TRANSFER_CURVE)
        metrics["transferred_at"] = next(costs, None)
    return metrics


def render_learning_curve(
    problem: Problem, seed: int, points: list[MetricPoint], summary: Summary, baseline: Summary
) -> bytes:
    estimates = {"best policy": summary.estimate, problem.baseline_label: baseline.estimate}
    units = problem.initial_policy.backend.units
    with _plot_lock:
        return render_curve_png(f"{problem.title}, seed {seed}", units, points, estimates)


def create_result(
    problem: Problem, metrics: dict[str, Any], directory: Path, mlflow_run_id: str | None
) -> Result:
    """Convert the content of `result.json` to the return value of `train`."""
    summary = parse_summary(metrics)
    baseline = parse_summary(metrics[problem.baseline_name])
    exact_text = f", exactly {metrics['exact_score']:.4f}" if "exact_score" in metrics else ""
    lines = [
        problem.title,
        f"{'Trained':<11} {summary}{exact_text}",
        f"{problem.baseline_label.capitalize():<11} {baseline}",
    ]
    if (transfer_cost := metrics.get("transferred_at", 0)) is None:
        lines.append("The budget ended before the transfer, so there was no search.")
    elif transfer_cost:
        cost_label = problem.initial_policy.backend.units.cost_label
        lines.append(f"The search started after {transfer_cost:,.7g} {cost_label}.")
    return Result(
        "\n".join(lines),
        **metrics | summary.to_dict() | {problem.baseline_name: baseline, **problem.metadata},
        run_folder=str(directory),
        policy=str(directory / POLICY_NAME),
        mlflow_run_id=mlflow_run_id,
    )
