"""Public exceptions. The command line prints their messages without a traceback."""

import difflib
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """An argument, setting, file or directory is invalid."""


class OwnCodeError(RuntimeError):
    """A user function or environment failed during an episode.

    Compiled code cannot format strings, so the message is `args` joined with spaces.
    """

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


class ClusterError(RuntimeError):
    """Workers could not be started or were lost."""


class ServerError(RuntimeError):
    """An rcssserver is unreachable or incompatible, or failed during an episode."""

    result: Any = None  # The `Result` of the episodes completed before the failure, if any.


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Return an error message suffix with the closest match to `value`, or else all `choices`."""
    choices = list(choices)
    matches = difflib.get_close_matches(value, choices, n=1, cutoff=0.7)
    return f"did you mean {matches[0]}?" if matches else f"choose from {', '.join(choices)}"
