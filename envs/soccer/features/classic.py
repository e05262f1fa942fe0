"""The benchmark's Pass features: distances and angles between the players, 13 in 3v2."""

import math

from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.features.layout import compute_feature_layout
from keepaway.envs.soccer.geometry import compute_angle_degrees, norm, rotate_to_frame, squared_norm
from keepaway.envs.soccer.perception.belief import (
    BeliefState,
    compute_distance_rank,
    compute_offset_to_nearest,
)


@kernel
def write_classic_features(belief: BeliefState, holder: int, features: Float32Array) -> None:
    """Write the classic features of the keeper `holder` to the start of `features`."""
    layout = compute_feature_layout(belief)
    keepers, takers = (0, belief.keeper_count), (belief.keeper_count, belief.player_count)
    origin = belief.players[holder].position
    features[layout.holder_center_distance] = norm(origin)
    for player in range(belief.player_count):
        if player == holder:
            continue
        position = belief.players[player].position
        if player < belief.keeper_count:
            rank = compute_distance_rank(belief, origin, player, keepers) - 1  # Skip the holder.
            clearance = norm(compute_offset_to_nearest(belief, position, takers))
            features[layout.teammate_clearances + rank] = clearance
            angle = compute_min_taker_angle(belief, origin, position)
            features[layout.teammate_angles + rank] = angle
            distances = layout.teammate_distances
            center_distances = layout.teammate_center_distances
        else:
            rank = compute_distance_rank(belief, origin, player, takers)
            distances, center_distances = layout.taker_distances, layout.taker_center_distances
        features[distances + rank] = norm(position - origin)
        features[center_distances + rank] = norm(position)


@inline_kernel
def compute_min_taker_angle(belief: BeliefState, origin: complex, point: complex) -> float:
    """Return the smallest angle at `origin` between `point` and a taker, in degrees."""
    best_offset = -1.0 + 0.0j
    max_alignment = -math.inf
    for taker in range(belief.keeper_count, belief.player_count):
        offset = belief.players[taker].position - origin
        rotated = rotate_to_frame(offset, point - origin)
        alignment = rotated.real * abs(rotated.real) / squared_norm(offset)  # Grows with cosine.
        if alignment > max_alignment:
            best_offset, max_alignment = rotated, alignment
    return abs(compute_angle_degrees(best_offset))
