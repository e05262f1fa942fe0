"""Styling and layout shared by the figures and text tables of reports."""

import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keepaway.storage.files import stage_atomic_write

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_DASH_PATTERNS = ("-", "--", ":")
MAX_LINE_COUNT = len(_COLORS) * len(_DASH_PATTERNS)  # The number of distinct line styles.


def get_line_style(index: int) -> dict[str, Any]:
    """Return the Matplotlib keyword arguments for the line at `index`."""
    dash_index, color_index = divmod(index % MAX_LINE_COUNT, len(_COLORS))
    return {"color": _COLORS[color_index], "linestyle": _DASH_PATTERNS[dash_index]}


def create_panels(panel_count: int, share_y: bool = True) -> tuple[Figure, list[Axes]]:
    """Return a figure and its axes, in a grid of up to three columns."""
    column_count = 2 if panel_count == 4 else min(panel_count, 3)
    row_count = math.ceil(panel_count / column_count)
    size_inches = max(4.2 * column_count, 7.5), 3.4 * row_count + 1
    figure = Figure(figsize=size_inches, dpi=110, layout="constrained")
    panels: list[Axes] = []
    for index in range(panel_count):
        shared_axes = panels[0] if panels and share_y else None
        panels.append(figure.add_subplot(row_count, column_count, index + 1, sharey=shared_axes))
        panels[-1].spines[["top", "right"]].set_visible(False)
    return figure, panels


def add_legend(figure: Figure, lines: Mapping[str, Any], title: str, column_count: int = 3) -> None:
    """Add a legend below the axes. `lines` maps each label to its Matplotlib artist."""
    handles, labels = list(lines.values()), list(lines)
    legend = figure.legend(
        handles, labels, loc="outside lower center", title=title, frameon=False, ncols=column_count
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def save_figure(figure: Figure, stem: Path) -> None:
    """Write `stem`.png and `stem`.pdf."""
    for extension in "png", "pdf":
        path = stem.with_suffix(f".{extension}")
        with stage_atomic_write(path) as temporary_path, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The font may lack a label's characters.
            figure.savefig(temporary_path, format=extension)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as text with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
