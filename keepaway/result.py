"""The return type of the public functions."""

from dataclasses import asdict, is_dataclass
from types import SimpleNamespace
from typing import Any


class Result(SimpleNamespace):
    """A command's output. Its attributes are the `--json` keys, and `str` gives a summary."""

    __slots__ = ("_summary",)

    def __init__(self, summary: str = "", /, **attributes: Any) -> None:
        super().__init__(**attributes)
        self._summary = summary

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._summary,), vars(self)

    def __str__(self) -> str:
        return self._summary

    def as_dict(self) -> dict[str, Any]:
        """Return the attributes, with dataclasses converted to dictionaries."""
        return {
            key: asdict(value) if is_dataclass(value) else value  # type: ignore[arg-type]
            for key, value in vars(self).items()
        }
