"""Episode logs: CSV tables and rcssserver's `.kwy` format, with one line per episode."""

import array
import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keepaway.agents.rollouts.plan import EpisodeResults
from keepaway.envs.interface import OUTCOME_NAMES, Outcome
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.server.world import CYCLES_PER_SECOND
from keepaway.errors import InputError
from keepaway.storage.directories import escape_formula
from keepaway.storage.files import stage_atomic_write

MAX_KWY_BYTES = 8 * 2**30  # Exceeds the log of `evaluate` at its maximum episode count.
HOLD_TIME_COLUMNS = ("episode", "hold_s", "cycles", "outcome", "perception", "opponent")
RETURN_COLUMNS = ("episode", "return", "steps", "outcome")
_KWY_ROW = re.compile(r"\s*\d+\s+\d+\s+\d+\s+(\d{1,9})\s+([A-Za-z])\s*")
_KWY_HEADER_LINE = re.compile(r"\s*# *([A-Za-z ]+): *(\S.*?)\s*")
_KWY_HEADER_KEYS = {
    "Keepers": "task.keepers",
    "Takers": "task.takers",
    "Region": "task.field",
    "Perception": "task.perception",
    "Minimum dash power": "task.min_dash_power",
    "Takers tire": "task.takers_tire",
    "Opponent": "opponent",
    "Opponent digest": "opponent_digest",
}
_OUTCOME_LETTERS: dict[int, str] = {Outcome.TAKEN: "t", Outcome.OUT: "o", Outcome.TRUNCATED: "c"}


def write_episodes_csv(path: Path, results: EpisodeResults, perception: str, opponent: str) -> None:
    """Write the return of each episode if `results` has returns, or else its hold time."""
    rows = _generate_csv_rows(results, perception, escape_formula(opponent))
    with stage_atomic_write(path) as staged, staged.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def write_kwy(
    path: Path, task: TaskConfig, opponent: str, opponent_digest: str, results: EpisodeResults
) -> None:
    """Write a `.kwy` log. The server's format has no truncated outcome, so this adds `c`."""
    end_cycles = results.cycles.cumsum(dtype=np.int64)
    with stage_atomic_write(path) as staged, staged.open("w", encoding="utf-8") as file:
        file.write(f"# Keepers: {task.keepers}\n# Takers:  {task.takers}\n")
        file.write(f"# Region:  {task.field:g} x {task.field:g}\n")
        file.write(f"# Perception: {task.perception}\n")
        file.write(f"# Minimum dash power: {task.min_dash_power:g}\n")
        file.write(f"# Takers tire: {str(task.takers_tire).lower()}\n")
        file.write(f"# Opponent: {' '.join(opponent.split())}\n")
        if opponent_digest:
            file.write(f"# Opponent digest: {opponent_digest}\n")
        file.write("# Episode, first cycle, last cycle, cycles, and (t)aken, (o)ut or (c)apped\n")
        rows = zip(end_cycles, results.cycles, map(int, results.outcomes), strict=True)
        for number, (end, cycles, outcome) in enumerate(rows, start=1):
            file.write(f"{number}\t{end - cycles}\t{end}\t{cycles}\t{_OUTCOME_LETTERS[outcome]}\n")


def read_kwy(path: Path) -> EpisodeResults:
    """Parse a `.kwy` log, and ignore an incomplete last line.

    An unknown outcome letter, from a modified server, is read as `Outcome.OUT`.
    """
    if path.stat().st_size > MAX_KWY_BYTES:
        raise InputError(f"{path} exceeds the limit of 8 GiB for a .kwy log")
    cycles = array.array("i")
    outcomes = array.array("b")
    outcome_by_letter = {letter: outcome for outcome, letter in _OUTCOME_LETTERS.items()}
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            if row := _KWY_ROW.fullmatch(line):
                cycles.append(int(row[1]))
                outcomes.append(outcome_by_letter.get(row[2].lower(), Outcome.OUT))
            elif line.strip()[:1] not in ("", "#") and line.endswith("\n"):
                raise InputError(
                    f"{path}, line {number}: a .kwy log must be UTF-8 text, with four integers and"
                    " an outcome letter on each line"
                )
    if not cycles:
        raise InputError(f"{path} contains no episodes")
    return EpisodeResults(np.array(cycles, np.int32), np.array(outcomes, np.int8))


def read_kwy_header(path: Path) -> dict[str, str]:
    """Return the task settings and opponent that the leading comments contain, by dotted key."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        comments = itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), file)
        fields = (match.groups() for match in map(_KWY_HEADER_LINE.fullmatch, comments) if match)
        return {
            _KWY_HEADER_KEYS[name]: " ".join(value.split())
            for name, value in fields
            if name in _KWY_HEADER_KEYS
        }


def _generate_csv_rows(
    results: EpisodeResults, perception: str, opponent: str
) -> Iterator[tuple[object, ...]]:
    rows = enumerate(zip(map(int, results.cycles), map(int, results.outcomes), strict=True))
    if len(results.returns):
        yield RETURN_COLUMNS
        for index, (steps, outcome) in rows:
            outcome_name = "truncated" if outcome == Outcome.TRUNCATED else "terminated"
            yield index, float(results.returns[index]), steps, outcome_name
    else:
        yield HOLD_TIME_COLUMNS
        for index, (cycles, outcome) in rows:
            hold_seconds = cycles / CYCLES_PER_SECOND
            yield index, hold_seconds, cycles, OUTCOME_NAMES[outcome], perception, opponent
