"""The public functions for custom policies, features and rewards. See `docs/custom-policies.md`."""

from keepaway.agents.user_code.declarations import features, parameters
from keepaway.agents.user_code.toolkit import (
    ball,
    best_point,
    blockers,
    distance,
    fastest_keeper,
    least_angle,
    me,
    opponent,
    pass_features,
    pass_origin,
    point,
    point_blockers,
    point_distances,
    point_values,
    random,
    show_score,
    space,
    teammate,
)
from keepaway.envs.jit.simd import where

__all__ = [
    "ball",
    "best_point",
    "blockers",
    "distance",
    "fastest_keeper",
    "features",
    "least_angle",
    "me",
    "opponent",
    "parameters",
    "pass_features",
    "pass_origin",
    "point",
    "point_blockers",
    "point_distances",
    "point_values",
    "random",
    "show_score",
    "space",
    "teammate",
    "where",
]
