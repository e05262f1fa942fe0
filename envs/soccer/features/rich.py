"""The rich Pass features, which describe how the players and the ball move."""

import math

from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.features.classic import write_classic_features
from keepaway.envs.soccer.features.layout import (
    MAX_MARGIN,
    MIN_KICK_ACCELERATION,
    MIN_MARGIN,
    PAIR_SHIFTS,
    PAIR_SIZE,
    RICH_TEAMMATE_SIZE,
    FeatureLayout,
    FeaturePair,
    PairTerm,
    RichFeature,
    RichTeammateFeature,
    compute_feature_layout,
)
from keepaway.envs.soccer.geometry import (
    clamp,
    compute_angle_degrees,
    norm,
    normalize,
    rotate_to_frame,
    scale_vector,
    squared_norm,
)
from keepaway.envs.soccer.perception.belief import BeliefState, compute_distance_rank
from keepaway.envs.soccer.players import kicks
from keepaway.envs.soccer.players.prediction import (
    LINE_TOLERANCE,
    MAX_DASH_ACCELERATION,
    MAX_DRIFT_CYCLES,
    predict_coasting_position,
)
from keepaway.envs.soccer.server.world import BALL_DECAY, BALL_MAX_ACCELERATION, KICKABLE_DISTANCE

_MIN_PASS_SPEED = 0.8
_MAX_PASS_CYCLES = 15
_ACCELERATION_CYCLES = 0.65  # The time that a player loses in accelerating from rest.


@kernel
def write_rich_features(belief: BeliefState, holder: int, features: Float32Array) -> None:
    """Write the classic and the rich features of the keeper `holder` to `features`."""
    write_classic_features(belief, holder, features)
    layout = compute_feature_layout(belief)
    ball, player = belief.ball, belief.players[holder]
    coasted_squared = dashed_squared = math.inf
    for index in range(belief.keeper_count, belief.player_count):
        taker = belief.players[index]
        coasted_offset = predict_coasting_position(taker, MAX_DRIFT_CYCLES) - ball.position
        coasted_squared = min(coasted_squared, squared_norm(coasted_offset))
        to_ball = rotate_to_frame(ball.position - predict_coasting_position(taker, 1), taker.body)
        dashed_offset = to_ball - clamp(to_ball.real, 0.0, MAX_DASH_ACCELERATION)
        dashed_squared = min(dashed_squared, squared_norm(dashed_offset))
    max_kick = kicks.compute_max_kick_acceleration(player, ball)
    features[layout.rich + RichFeature.COASTED_TAKER_DISTANCE] = math.sqrt(coasted_squared)
    features[layout.rich + RichFeature.DASHED_TAKER_DISTANCE] = math.sqrt(dashed_squared)
    features[layout.rich + RichFeature.BALL_SPEED] = norm(ball.velocity)
    features[layout.rich + RichFeature.MAX_KICK] = max_kick - MIN_KICK_ACCELERATION
    for keeper in range(belief.keeper_count):
        if keeper != holder:
            teammate = belief.players[keeper]
            rank = compute_distance_rank(belief, player.position, keeper, (0, belief.keeper_count))
            kick_ratio, pass_margin = _evaluate_pass(belief, holder, teammate.position, max_kick)
            reception_margin, taker_turn = _compute_reception_margin(belief, teammate.position)
            block = layout.rich_teammates + RICH_TEAMMATE_SIZE * (rank - 1)  # Skip the holder.
            features[block + RichTeammateFeature.SPEED] = norm(teammate.velocity)
            features[block + RichTeammateFeature.KICK_RATIO] = kick_ratio
            features[block + RichTeammateFeature.PASS_MARGIN] = pass_margin - MIN_MARGIN
            features[block + RichTeammateFeature.RECEPTION_MARGIN] = reception_margin - MIN_MARGIN
            features[block + RichTeammateFeature.TAKER_TURN] = taker_turn
    _write_pair_features(layout, features)


@inline_kernel
def _write_pair_features(layout: FeatureLayout, features: Float32Array) -> None:
    dashed = layout.rich + RichFeature.DASHED_TAKER_DISTANCE
    margin = layout.rich_teammates + RichTeammateFeature.PASS_MARGIN
    for pair, first_index, second_index in (
        (FeaturePair.TAKER_DISTANCES, layout.taker_distances, layout.taker_distances + 1),
        (FeaturePair.TEAMMATE_DISTANCES, layout.teammate_distances, layout.teammate_distances + 1),
        (FeaturePair.CLEARANCES, layout.teammate_clearances, layout.teammate_clearances + 1),
        (FeaturePair.TEAMMATE_ANGLES, layout.teammate_angles, layout.teammate_angles + 1),
        (FeaturePair.PASS_MARGINS, margin, margin + RICH_TEAMMATE_SIZE),
        (FeaturePair.MARGIN1_AND_DASHED_DISTANCE, margin, dashed),
        (FeaturePair.MARGIN2_AND_DASHED_DISTANCE, margin + RICH_TEAMMATE_SIZE, dashed),
    ):
        first, second = features[first_index], features[second_index]
        block = layout.pairs + PAIR_SIZE * pair.value
        features[block + PairTerm.SUM] = first + second
        features[block + PairTerm.DIFFERENCE] = max(first - second + PAIR_SHIFTS[pair.value], 0.0)


@inline_kernel
def _compute_reception_margin(belief: BeliefState, receiver: complex) -> tuple[float, float]:
    """Return `RECEPTION_MARGIN`, unshifted, and `TAKER_TURN` for a teammate at `receiver`."""
    to_receiver = receiver - belief.ball.position
    distance = norm(to_receiver)
    speed = min(kicks.PASS_END_SPEED + (1.0 - BALL_DECAY) * distance, BALL_MAX_ACCELERATION)
    cycles = distance / (0.8 * speed + 1.0)  # The ball slows, and the teammate runs toward it.
    reception = receiver - scale_vector(normalize(to_receiver), max(cycles - 1.5, 0.0))
    margin = MAX_MARGIN
    nearest_offset = complex(math.inf, 0.0)
    for index in range(belief.keeper_count, belief.player_count):
        taker = belief.players[index]
        taker_position = predict_coasting_position(taker, MAX_DRIFT_CYCLES)
        offset = rotate_to_frame(reception - taker_position, taker.body)
        margin = min(margin, _compute_intercept_margin(offset, taker.effort, cycles))
        is_nearer = squared_norm(offset) < squared_norm(nearest_offset)
        nearest_offset = offset if is_nearer else nearest_offset
    return max(margin, MIN_MARGIN), abs(compute_angle_degrees(nearest_offset))


@inline_kernel
def _compute_intercept_margin(offset: complex, effort: float, cycles: float) -> float:
    """Estimate how far out of reach `offset`, in a taker's body frame, is after `cycles`."""
    distance = norm(offset)
    is_aligned = (abs(offset.imag) < LINE_TOLERANCE) & (offset.real > 0.0)
    dash_cycles = cycles - (0 if is_aligned else 1 if offset.real > 0.2 * distance else 2)
    dash_distance = max(
        0.0, MAX_DASH_ACCELERATION * dash_cycles, dash_cycles - _ACCELERATION_CYCLES
    )
    return distance - KICKABLE_DISTANCE - dash_distance * effort


@inline_kernel
def _evaluate_pass(
    belief: BeliefState, holder: int, target: complex, max_kick: float
) -> tuple[float, float]:
    """Return `KICK_RATIO` and `PASS_MARGIN`, unshifted, for a pass to `target`."""
    ball = belief.ball
    distance, direction = norm(target - ball.position), normalize(target - ball.position)
    speed = kicks.compute_pass_speed(distance)
    kick_ratio = norm(scale_vector(direction, speed) - ball.velocity) / max_kick
    delay_cycles = int(kick_ratio > kicks.get_kick_tolerance(belief, holder))  # For a setup kick.
    if kick_ratio > 1.0 and not delay_cycles:
        velocity = rotate_to_frame(ball.velocity, direction)
        speed = velocity.real + math.sqrt(max(max_kick**2 - velocity.imag**2, 0.0))
    speed = clamp(speed, _MIN_PASS_SPEED, BALL_MAX_ACCELERATION)
    return kick_ratio, _compute_pass_margin(belief, direction, distance, speed, delay_cycles)


@inline_kernel
def _compute_pass_margin(
    belief: BeliefState, direction: complex, distance: float, speed: float, delay_cycles: int
) -> float:
    """Return the minimum intercept margin over all takers and all cycles of a pass."""
    traveled = 0.0
    margin = MAX_MARGIN
    for cycles in range(1 + delay_cycles, 1 + delay_cycles + _MAX_PASS_CYCLES):
        traveled += speed
        speed *= BALL_DECAY
        ball = belief.ball.position + scale_vector(direction, traveled)
        for index in range(belief.keeper_count, belief.player_count):
            taker = belief.players[index]
            offset = rotate_to_frame(ball - predict_coasting_position(taker, cycles), taker.body)
            margin = min(margin, _compute_intercept_margin(offset, taker.effort, float(cycles)))
        if traveled > distance - KICKABLE_DISTANCE / 2:
            break
    return max(margin, MIN_MARGIN)
