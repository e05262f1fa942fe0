"""`keepaway.compare`: tables and figures for groups of runs."""

from pathlib import Path

from keepaway.arguments import check_argument_types
from keepaway.reports.comparison import create_result, write_comparison
from keepaway.reports.grouping import load_groups
from keepaway.result import Result
from keepaway.storage import directories
from keepaway.storage.report_files import REPORTS_KEY, stage_reports
from keepaway.storage.run_record import COMPARISON


@check_argument_types
def compare(*runs: str | Path, out: str | Path | None = None) -> Result:
    """Write learning curves and final scores as PNG, PDF and CSV, and return the tables.

    Args:
        *runs: Run directories, study directories and `.kwy` logs, as PATH or "LABEL=PATH". Runs
            that differ only in their seed form one group, as do logs with the same label.
        out: A new or empty directory, or that of an earlier comparison. By default, a new
            directory under `runs`.
    """
    groups = load_groups(runs)
    path = None if out is None else Path(out).expanduser()
    directories.check_output_directory(path, COMPARISON, None)
    directory = (path or directories.create_output_directory("comparison")).absolute()
    with (
        directories.lock_output_directory(directory, COMPARISON, {REPORTS_KEY: {}}),
        stage_reports(directory, COMPARISON) as staging,
    ):
        return create_result(write_comparison(groups, staging), directory)
