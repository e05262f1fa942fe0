"""The fastest keeper to the ball, and the pass origin, where that keeper intercepts it."""

import math

from keepaway.envs.jit import simd
from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.soccer.geometry import squared_norm
from keepaway.envs.soccer.perception.belief import NO_PLAYER, BeliefState, PlayerEstimate
from keepaway.envs.soccer.players.prediction import (
    HORIZON_CYCLES,
    MAX_PREDICTION_CYCLES,
    predict_arrival_cycles,
    predict_ball_path,
    predict_ball_position,
)
from keepaway.envs.soccer.server.world import PLAYER_MAX_SPEED

REST_SPEED_THRESHOLD = 0.01  # a slower ball is its own pass origin
# Lane n is the squared radius of `_is_in_range` for n cycles, with a margin for float32 rounding.
_SQUARED_RANGES = (PLAYER_MAX_SPEED * (simd.LANE_INDICES + 1) + 0.001) ** 2


@inline_kernel
def get_fastest_keeper(belief: BeliefState) -> int:
    """Return the keeper that can intercept the ball first, and cache the result in `belief`."""
    if belief.fastest_keeper == NO_PLAYER:
        belief.fastest_keeper = _find_first_interceptor(belief)
    return belief.fastest_keeper


@inline_kernel
def get_pass_origin(belief: BeliefState) -> complex:
    """Return the fastest keeper's interception point, and cache the result in `belief`."""
    if not belief.has_pass_origin:
        belief.pass_origin, belief.has_pass_origin = _predict_interception_point(belief), True
    return belief.pass_origin


@inline_kernel
def _is_in_range(estimate: PlayerEstimate, point: complex, cycles: int) -> bool:
    """Return whether `point` is nearer than `cycles + 1` steps at `PLAYER_MAX_SPEED`."""
    return squared_norm(point - estimate.position) < (PLAYER_MAX_SPEED * (cycles + 1)) ** 2


@kernel
def _find_first_interceptor(belief: BeliefState) -> int:
    """Return the first keeper to arrive at the ball. Ties go to the highest shirt number.

    If a taker arrives sooner, or no player within `HORIZON_CYCLES`, return the keeper with the
    least arrival time at the ball's position in that cycle.
    """
    for cycles in range(_find_first_cycle_in_range(belief), HORIZON_CYCLES + 1):
        ball_position = predict_ball_position(belief.ball, cycles)
        fastest_keeper, min_arrival_cycles = NO_PLAYER, cycles
        for keeper in range(belief.keeper_count):
            if _is_in_range(belief.players[keeper], ball_position, cycles):
                arrival_cycles = predict_arrival_cycles(belief.players[keeper], ball_position)
                if arrival_cycles <= min_arrival_cycles:
                    fastest_keeper, min_arrival_cycles = keeper, arrival_cycles
        if fastest_keeper != NO_PLAYER:
            return fastest_keeper
        if _is_reachable_by_taker(belief, ball_position, cycles):
            break
    return _find_fastest_keeper_to(belief, ball_position)


@inline_kernel
def _is_reachable_by_taker(belief: BeliefState, point: complex, cycles: int) -> bool:
    for index in range(belief.keeper_count, belief.player_count):
        taker = belief.players[index]
        if _is_in_range(taker, point, cycles) and predict_arrival_cycles(taker, point) <= cycles:
            return True
    return False


@inline_kernel
def _find_first_cycle_in_range(belief: BeliefState) -> int:
    """Return a lower bound, at most `HORIZON_CYCLES`, on the first cycle with a player in range."""
    if belief.ball.velocity == 0j:
        return 0
    x, y = predict_ball_path(belief.ball)
    min_squared_distance = simd.broadcast(math.inf)
    for index in range(belief.player_count):
        position = belief.players[index].position
        dx, dy = x - position.real, y - position.imag
        squared_distance = simd.multiply_add(dx, dx, dy * dy)
        min_squared_distance = simd.minimum(min_squared_distance, squared_distance)
    is_in_range = min_squared_distance < simd.load(_SQUARED_RANGES)
    return min(simd.find_first_true(is_in_range), HORIZON_CYCLES)


@kernel
def _find_fastest_keeper_to(belief: BeliefState, point: complex) -> int:
    fastest_keeper, min_arrival_cycles = 0, predict_arrival_cycles(belief.players[0], point)
    for keeper in range(1, belief.keeper_count):
        arrival_cycles = predict_arrival_cycles(belief.players[keeper], point)
        if arrival_cycles <= min_arrival_cycles:
            fastest_keeper, min_arrival_cycles = keeper, arrival_cycles
    return fastest_keeper


@kernel
def _predict_interception_point(belief: BeliefState) -> complex:
    if squared_norm(belief.ball.velocity) < REST_SPEED_THRESHOLD**2:
        return belief.ball.position
    keeper = belief.players[get_fastest_keeper(belief)]
    arrival_cycles = MAX_PREDICTION_CYCLES
    for cycles in range(1, HORIZON_CYCLES + 1):
        ball_position = predict_ball_position(belief.ball, cycles)
        if _is_in_range(keeper, ball_position, cycles):
            arrival_cycles = predict_arrival_cycles(keeper, ball_position)
        if cycles > arrival_cycles:
            break
    return predict_ball_position(belief.ball, min(arrival_cycles, MAX_PREDICTION_CYCLES))
