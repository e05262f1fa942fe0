"""The progress bar and log messages, on standard error."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

LOG_INTERVAL_SECONDS = 10.0  # Between status lines, when there is no terminal to redraw.


class Progress:
    """Shows the phase, score, cycle rate and remaining time of the current stage.

    Callers may assign `phase` and `score`. The remaining time extrapolates the whole stage,
    because the rate differs between its phases; `rich.progress` would use only recent samples.
    """

    def __init__(self, visible: bool, on_advance: Callable[[int], object] = lambda _: None) -> None:
        """`on_advance` receives the `cycle_count` of each `advance` call."""
        self._on_advance = on_advance
        self._console = Console(stderr=True, quiet=not visible)
        self._is_live = visible and (self._console.is_terminal or self._console.is_jupyter)
        self.start_stage("starting")
        self._live = Live(
            console=self._console,
            get_renderable=self._render_bar,
            transient=True,
            redirect_stdout=False,
        )

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def start_stage(self, phase: str, total: float | None = None, completed: float = 0.0) -> None:
        """Start a stage of `total` work, in any unit, of which `completed` is already done."""
        self.phase = phase
        self.score = ""
        self._total = total
        self._completed = self._initial_completed = completed
        self._cycle_count = 0
        self._start_time = self._last_log_time = time.perf_counter()

    def advance(self, amount: float, cycle_count: int) -> None:
        """Add `amount` of work, in the unit of `total`, that simulated `cycle_count` cycles."""
        self._completed += amount
        self._cycle_count += cycle_count
        self._on_advance(cycle_count)
        if not self._is_live and time.perf_counter() - self._last_log_time >= LOG_INTERVAL_SECONDS:
            self._last_log_time = time.perf_counter()
            self.log_info(f"{self.phase}  {self._format_metrics()}")

    def log_info(self, message: str) -> None:
        self._console.print(Text(message), soft_wrap=True)

    def log_warning(self, message: str) -> None:
        """Print a warning, even when progress is not visible."""
        console = Console(stderr=True) if self._console.quiet else self._console
        console.print(Text(f"Warning: {message}"), soft_wrap=True)

    def _format_metrics(self) -> str:
        if not self._total or self._completed == self._initial_completed:
            return ""
        elapsed_seconds = time.perf_counter() - self._start_time
        fraction = min(self._completed / self._total, 1)
        fraction_gained = (self._completed - self._initial_completed) / self._total
        remaining_seconds = min(elapsed_seconds * (1 - fraction) / fraction_gained, 1e12)
        rate = self._cycle_count / elapsed_seconds
        rate_text = f"{rate / 1000:,.0f}k cycles/s" if rate >= 10_000 else f"{rate:,.0f} cycles/s"
        time_text = f"{timedelta(seconds=round(remaining_seconds))} left"
        fields = [f"{fraction:.0%}", self.score, rate_text if rate else "", time_text]
        return "  ".join(filter(None, fields))

    def _render_bar(self) -> Table:
        grid = Table.grid(padding=(0, 1))
        bar = ProgressBar(self._total, self._completed, width=12)
        grid.add_row(Text(self.phase.ljust(18)), bar, Text(self._format_metrics()))
        return grid
