"""The built-in Pass feature sets, with their specifications and their kernel dispatch."""

from enum import IntEnum

from keepaway.envs.jit.decorators import inline_kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.features import classic, fine, rich, timed
from keepaway.envs.soccer.features.layout import FeatureSpec, list_added_specs
from keepaway.envs.soccer.perception.belief import BeliefState

MAX_FEATURES = 192  # The timed set has 182 in 11v10.


class FeatureSet(IntEnum):
    """Each set consists of the previous one and further features."""

    CLASSIC = 0
    RICH = 1
    FINE = 2
    TIMED = 3


FEATURE_SETS = {feature_set.name.lower(): feature_set for feature_set in FeatureSet}


def list_feature_specs(feature_set: FeatureSet, task: TaskConfig) -> list[FeatureSpec]:
    """Return the specification of each feature in `feature_set`, in the order of the vector."""
    return [spec for specs in list_added_specs(task)[: feature_set + 1] for spec in specs]


@inline_kernel
def write_builtin_features(
    feature_set: int, belief: BeliefState, holder: int, features: Float32Array
) -> None:
    """Write the features of the keeper `holder` to the start of `features`."""
    if feature_set == FeatureSet.CLASSIC:
        classic.write_classic_features(belief, holder, features)
        return
    rich.write_rich_features(belief, holder, features)
    if feature_set != FeatureSet.RICH:
        fine.add_fine_features(belief, holder, features)
    if feature_set == FeatureSet.TIMED:
        timed.add_timed_features(belief, holder, features)
