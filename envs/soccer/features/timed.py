"""The timed Pass features, for noisy vision, where the risk of a pass depends on its timing."""

import math

from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.features.layout import (
    FINE_TEAMMATE_SIZE,
    NEAREST_COUNT,
    REPEATED_FINE_TEAMMATE,
    REPEATED_RICH,
    REPEATED_RICH_TEAMMATE,
    REPEATED_SPECS,
    REPEATED_TIMED,
    REPEATED_TIMED_TEAMMATE,
    RICH_TEAMMATE_SIZE,
    TILES_PER_CONTEXT,
    TIMED_TEAMMATE_SIZE,
    BallContext,
    FeatureLayout,
    TimedFeature,
    TimedTeammateFeature,
    compute_feature_layout,
)
from keepaway.envs.soccer.geometry import (
    clamp,
    compute_angle_degrees,
    norm,
    normalize,
    rotate_to_frame,
)
from keepaway.envs.soccer.perception.belief import BeliefState, find_player_at_rank
from keepaway.envs.soccer.perception.visual_sensor import VISION_PERIOD_CYCLES

_MAX_REVERSE_SPEED = 2.5
_FAST_BALL_SPEED = 0.6
_TOUCHING_DISTANCE = 0.45
_REPEATED_TILE_WIDTHS = tuple(spec.tile_width for spec in REPEATED_SPECS)


@kernel
def add_timed_features(belief: BeliefState, holder: int, features: Float32Array) -> None:
    """Write the timed features to `features`, which must already hold the fine ones."""
    layout = compute_feature_layout(belief)
    ball, player = belief.ball, belief.players[holder]
    to_ball = ball.position - player.position
    features[layout.timed + TimedFeature.SQRT_HOLDER_SPEED] = math.sqrt(norm(player.velocity))
    features[layout.timed + TimedFeature.BALL_DISTANCE] = norm(to_ball)
    next_to_ball = to_ball + ball.velocity - player.velocity
    features[layout.timed + TimedFeature.NEXT_BALL_DISTANCE] = norm(next_to_ball)
    ball_angle = compute_angle_degrees(rotate_to_frame(to_ball, player.body))
    features[layout.timed + TimedFeature.BALL_ANGLE] = abs(ball_angle)
    for rank in range(NEAREST_COUNT):
        keeper = find_player_at_rank(belief, player.position, rank + 1, (0, belief.keeper_count))
        to_teammate = belief.players[keeper].position - ball.position
        velocity = rotate_to_frame(ball.velocity, normalize(to_teammate))
        side_angle = compute_angle_degrees(rotate_to_frame(to_ball, to_teammate))
        block = layout.timed_teammates + TIMED_TEAMMATE_SIZE * rank
        features[block + TimedTeammateFeature.PASS_LENGTH] = norm(to_teammate)
        features[block + TimedTeammateFeature.BALL_SIDE_ANGLE] = abs(side_angle)
        features[block + TimedTeammateFeature.BALL_SPEED_ALONG] = velocity.real + _MAX_REVERSE_SPEED
        features[block + TimedTeammateFeature.BALL_SPEED_ACROSS] = abs(velocity.imag)
    ball_context = BallContext.FAST if norm(ball.velocity) > _FAST_BALL_SPEED else BallContext.SLOW
    if norm(to_ball) < _TOUCHING_DISTANCE:
        ball_context = BallContext.TOUCHING_HOLDER
    context_index = belief.phase + VISION_PERIOD_CYCLES * ball_context.value
    _write_context_features(layout, context_index, features)


@inline_kernel
def _write_context_features(
    layout: FeatureLayout, context_index: int, features: Float32Array
) -> None:
    """Repeat the features of `REPEATED_SPECS`, in tiles, shifted to the range of the context."""
    index = layout.repeated
    for rich_feature in REPEATED_RICH:
        features[index] = features[layout.rich + rich_feature]
        index += 1
    for timed_feature in REPEATED_TIMED:
        features[index] = features[layout.timed + timed_feature]
        index += 1
    for rank in range(NEAREST_COUNT):
        features[index] = features[layout.teammate_angles + rank]
        index += 1
        for feature in REPEATED_RICH_TEAMMATE:
            features[index] = features[layout.rich_teammates + RICH_TEAMMATE_SIZE * rank + feature]
            index += 1
        fine_block = layout.fine_teammates + FINE_TEAMMATE_SIZE * rank
        features[index] = features[fine_block + REPEATED_FINE_TEAMMATE]
        index += 1
        timed_block = layout.timed_teammates + TIMED_TEAMMATE_SIZE * rank
        for teammate_feature in REPEATED_TIMED_TEAMMATE:
            features[index] = features[timed_block + teammate_feature]
            index += 1
    for index in range(len(_REPEATED_TILE_WIDTHS)):
        tiles = features[layout.repeated + index] / _REPEATED_TILE_WIDTHS[index]
        tiles = clamp(tiles, 0.0, TILES_PER_CONTEXT - 1.0)
        features[layout.repeated + index] = tiles + context_index * TILES_PER_CONTEXT
