"""The tables and figures of a finished study."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from keepaway.data import STUDIES
from keepaway.problems.registry import load_environment
from keepaway.reports.comparison import Comparison, create_result, write_comparison
from keepaway.reports.effects import FinalScore, write_effects
from keepaway.reports.grouping import RunGroup, load_labeled_curves
from keepaway.reports.panels import write_panels
from keepaway.result import Result
from keepaway.storage.directories import write_csv
from keepaway.storage.report_files import stage_reports
from keepaway.storage.run_record import STUDY
from keepaway.studies.definition import RunOutcomes, StudyRun
from keepaway.studies.trace_filters import write_trace_filters


def write_report(
    file: Path, runs: Sequence[StudyRun], outcomes: RunOutcomes, directory: Path
) -> Result:
    """Write the reports of the study that `file` defines, and return its result.

    `outcomes` covers the score-only and failed runs; the other scores are read from `directory`.
    If any run failed, only `runs.csv` is written, and then the first failure is raised.
    """
    groups: dict[str, RunGroup] = {}
    outcomes = dict(outcomes)
    opponents = {}
    for label, member in load_labeled_curves(directory):
        groups.setdefault(label, RunGroup(label, [])).members.append(member)
        relative_path = member.path.relative_to(directory)
        opponents[relative_path] = member.opponent
        if member.final_score is not None:
            outcomes.setdefault(relative_path, member.final_score.mean)
    failures = {path: error for path, error in outcomes.items() if isinstance(error, Exception)}
    with stage_reports(directory, STUDY, keep_stale=bool(failures)) as staging:
        final_scores = _write_runs_table(runs, outcomes, opponents, staging)
        if not failures:
            comparison = _write_group_reports(runs, groups, staging)
            units = load_environment(runs[0].settings.world).units
            wins_summary, wins = write_effects(final_scores, units, staging)
            filter_summary = write_trace_filters(staging) if file == STUDIES["memory"] else ""
            summary = "\n\n".join(filter(None, [comparison.summary, wins_summary, filter_summary]))
            result = create_result(comparison._replace(summary=f"{summary}\n"), directory)
            result.wins = wins
            return result
    path, error = next(iter(failures.items()))
    raise type(error)(
        f"{len(failures)} of {len(runs)} runs failed (see runs.csv); the first is {path}: {error}"
    )


def _write_group_reports(
    runs: Sequence[StudyRun], groups: Mapping[str, RunGroup], directory: Path
) -> Comparison:
    """Write the comparison of all groups, and a panel for each grid point in the focus."""
    # With both variants and a grid, groups may have different tasks.
    has_single_task = not (runs[0].variant and runs[0].grid_point)
    comparison = write_comparison(list(groups.values()), directory, has_single_task)
    panels: dict[str, dict[str, RunGroup]] = {}
    for run in runs:
        if run.is_in_focus:
            panels.setdefault(run.grid_point_label, {})[run.variant or "runs"] = groups[run.label]
    write_panels(panels, directory)
    return comparison


def _write_runs_table(
    runs: Sequence[StudyRun],
    outcomes: RunOutcomes,
    opponents: Mapping[Path, str | None],
    directory: Path,
) -> list[FinalScore]:
    """Write `runs.csv`, and return the scores of the runs that did not fail."""
    units = load_environment(runs[0].settings.world).units
    header = ["variant", *runs[0].grid_point, "seed", units.score, "failure", "opponent"]
    rows: list[Sequence[object]] = [header]
    final_scores = []
    for run in runs:
        seed = run.settings.seed
        outcome = outcomes[run.relative_path]
        opponent = opponents.get(run.relative_path)
        cells = ("", str(outcome)) if isinstance(outcome, Exception) else (outcome, "")
        rows.append([run.variant, *run.grid_point.values(), seed, *cells, opponent])
        if not isinstance(outcome, Exception):
            final_scores.append(FinalScore(run.variant, run.grid_point, seed, outcome, opponent))
    write_csv(directory / "runs.csv", rows)
    return final_scores
