"""The fine Pass features, for long runs. They describe the causes of inaccurate passes."""

import math

from keepaway.envs.jit.decorators import kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.features.layout import (
    FINE_TEAMMATE_SIZE,
    NEAREST_COUNT,
    RICH_TEAMMATE_SIZE,
    FineTeammateFeature,
    RichFeature,
    RichTeammateFeature,
    compute_feature_layout,
)
from keepaway.envs.soccer.geometry import compute_angle_degrees, norm, normalize, rotate_to_frame
from keepaway.envs.soccer.perception.belief import BeliefState, find_player_at_rank
from keepaway.envs.soccer.players.kicks import compute_max_kick_acceleration, compute_pass_speed
from keepaway.envs.soccer.server.world import BALL_DECAY, BALL_MAX_ACCELERATION, BALL_MAX_SPEED


@kernel
def add_fine_features(belief: BeliefState, holder: int, features: Float32Array) -> None:
    """Write the fine features to `features`, which must already hold the rich ones."""
    layout = compute_feature_layout(belief)
    ball, player = belief.ball, belief.players[holder]
    kick_penalty = 2.0 - compute_max_kick_acceleration(player, ball) / BALL_MAX_ACCELERATION
    noise = 0.1 * (kick_penalty + 0.5 * norm(ball.velocity) / (BALL_MAX_SPEED * BALL_DECAY))
    for rank in range(NEAREST_COUNT):
        keeper = find_player_at_rank(belief, player.position, rank + 1, (0, belief.keeper_count))
        teammate = belief.players[keeper]
        rich_block = layout.rich_teammates + RICH_TEAMMATE_SIZE * rank
        kick_ratio = features[rich_block + RichTeammateFeature.KICK_RATIO]
        margin = features[rich_block + RichTeammateFeature.PASS_MARGIN]
        dashed_distance = features[layout.rich + RichFeature.DASHED_TAKER_DISTANCE]
        to_teammate = teammate.position - ball.position
        distance, direction = norm(to_teammate), normalize(to_teammate)
        speed = min(compute_pass_speed(distance), BALL_MAX_ACCELERATION)
        velocity = rotate_to_frame(teammate.velocity, direction)

        block = layout.fine_teammates + FINE_TEAMMATE_SIZE * rank
        kick_error = noise * min(kick_ratio, 1.0) * distance / speed
        features[block + FineTeammateFeature.KICK_ERROR] = kick_error
        features[block + FineTeammateFeature.SPEED_ALONG_PASS] = velocity.real + 0.5
        features[block + FineTeammateFeature.SPEED_ACROSS_PASS] = abs(velocity.imag)
        turn = compute_angle_degrees(rotate_to_frame(-direction, teammate.body))
        features[block + FineTeammateFeature.TURN_TO_BALL] = abs(turn)
        features[block + FineTeammateFeature.STEP_ERROR] = _compute_step_error(distance, speed)
        features[block + FineTeammateFeature.BEARING] = compute_angle_degrees(direction) + 180.0
        to_boundary = _compute_boundary_distance(teammate.position, direction, belief.field_size)
        features[block + FineTeammateFeature.BOUNDARY_DISTANCE] = to_boundary
        features[block + FineTeammateFeature.KICK_RATIO_AND_MARGIN] = 5.0 * kick_ratio + margin
        diagonal = 5.0 * kick_ratio - 2.0 * dashed_distance + 8.0
        features[block + FineTeammateFeature.KICK_RATIO_AND_DASHED_DISTANCE] = max(diagonal, 0.0)


@kernel
def _compute_step_error(distance: float, speed: float) -> float:
    """Return how close to `distance` a ball kicked at `speed` ends a cycle."""
    while distance > speed / 2 and speed > 0.5:
        distance -= speed
        speed *= BALL_DECAY
    return abs(distance)


@kernel
def _compute_boundary_distance(position: complex, direction: complex, field_size: float) -> float:
    """Return the distance from `position` to the boundary along the unit vector `direction`."""
    along_x = (math.copysign(field_size / 2, direction.real) - position.real) / direction.real
    along_y = (math.copysign(field_size / 2, direction.imag) - position.imag) / direction.imag
    return max(0.0, min(field_size, along_x, along_y))
