"""The `@parameters` and `@features` decorators, which only attach a declaration to a function."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.features.registry import MAX_FEATURES

MAX_PARAMETERS = 100_000
MAX_TILES = 2000  # For each feature.


# Cached functions are pickles that name these two classes, and fingerprints name their fields.
class Parameters(NamedTuple):
    start: Float32Array
    spread: Float32Array


class FeatureRanges(NamedTuple):
    low: Float32Array
    high: Float32Array
    tile_width: Float32Array


Declaration = Parameters | FeatureRanges


def parameters[Function](
    start: Sequence[float], spread: float | Sequence[float] = 1.0
) -> Callable[[Function], Function]:
    """Mark `policy(situation, parameters)` as a policy whose parameters can be searched.

    Args:
        start: The initial parameters of the search, which an untrained policy also uses.
        spread: The expected distance of good values from `start`: a scalar, or one for each.
    """
    values = np.array(start, np.float32)
    spreads = np.array(spread, np.float32)
    if values.ndim != 1 or not 1 <= len(values) <= MAX_PARAMETERS or not np.isfinite(values).all():
        raise ValueError(f"@parameters: start={values} needs 1 to {MAX_PARAMETERS:,} finite values")
    if spreads.shape not in ((), values.shape) or not (np.isfinite(spreads) & (spreads > 0)).all():
        raise ValueError(
            f"@parameters: {spread=} must be positive: one value, or one per parameter"
        )
    return _make_decorator(Parameters(values, spreads * np.ones_like(values)))


def features[Function](*ranges: tuple[float, float, float]) -> Callable[[Function], Function]:
    """Mark `function(situation)` as returning Pass features, one per (low, high, tile_width).

    A value outside [low, high] is clipped.
    """
    if not 1 <= len(ranges) <= MAX_FEATURES or any(np.shape(entry) != (3,) for entry in ranges):
        raise ValueError(f"@features takes 1 to {MAX_FEATURES} tuples (low, high, tile_width)")
    low, high, width = np.array(ranges, np.float32).T.copy()
    if not (np.isfinite(ranges).all() and (low < high).all() and (width > 0).all()):
        raise ValueError(f"@features: {ranges=} must be finite, with low < high and tile_width > 0")
    if (count := ((high - low) / width).max()) > MAX_TILES:
        raise ValueError(f"@features: (high - low) / tile_width = {count:g} exceeds {MAX_TILES}")
    return _make_decorator(FeatureRanges(low, high, width))


def get_declaration(function: object) -> Declaration | None:
    """Return what `@parameters` or `@features` attached to `function`, if anything."""
    return getattr(function, "keepaway_declaration", None)


def _make_decorator[Function](declaration: Declaration) -> Callable[[Function], Function]:
    def attach_declaration(function: Any) -> Any:
        getattr(function, "py_func", function).keepaway_declaration = declaration
        return function

    return attach_declaration
