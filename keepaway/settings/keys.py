"""Conversion of nested settings to flat mappings by dotted key."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np


def flatten_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the leaves by dotted key, with absolute path strings and built-in scalar types."""
    return dict(_iterate_leaves(values, ""))


def drop_none_values(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _iterate_leaves(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _iterate_leaves(value, f"{prefix}{key}.")
        elif isinstance(value, os.PathLike):
            yield f"{prefix}{key}", str(Path(value).expanduser().absolute())
        else:
            yield f"{prefix}{key}", value.item() if isinstance(value, np.generic) else value
