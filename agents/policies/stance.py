"""A rule that makes a waiting keeper stand at an angle to the passer.

A keeper that faces the passer dashes straight at a pass that is a few degrees off, and under noisy
vision often misses it. One that stands at an angle must turn first, and so aligns with the ball's
true path. GetOpen has no action for turning. But a keeper turns toward its target before it dashes,
so one that gets a different target in each cycle only turns.
"""

import math

import numpy as np

from keepaway.envs.jit import simd
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.soccer import geometry, target_grid
from keepaway.envs.soccer.decisions import DecisionContext
from keepaway.envs.soccer.players import roles
from keepaway.envs.soccer.players.interception_order import get_pass_origin
from keepaway.envs.soccer.players.prediction import predict_rest_position

STANCE_WEIGHT_COUNT = 2  # they shift the next two constants, in units of 1 m and of 15°
MIN_STANCE_DISTANCE = 11.5  # meters from the pass origin
STANCE_ANGLE = 65.0  # degrees off the direction to the pass origin

# A keeper turns if the cosine of its heading error is below this.
_MAX_TURN_COSINE = math.cos(math.radians(roles.HEADING_TOLERANCE_DEGREES + 0.2))
_MASKED_SCORE = np.float32(-np.inf)


@kernel
def select_turn_only_target(
    context: DecisionContext, target: int, distance_weight: float, angle_weight: float
) -> int:
    """Return `target`, unless the keeper has arrived there and is far from the pass origin."""
    belief = context.belief
    keeper = belief.players[context.player]
    to_origin = get_pass_origin(belief) - keeper.position
    target_position = geometry.scale_vector(roles.GET_OPEN_TARGETS[target], belief.field_size)
    if not geometry.is_within_radius(target_position - keeper.position, roles.ARRIVAL_RADIUS):
        return target
    if geometry.is_within_radius(to_origin, MIN_STANCE_DISTANCE + distance_weight):
        return target
    x, y = target_grid.compute_offsets(belief.field_size, predict_rest_position(keeper))
    distances = target_grid.compute_distances(belief.field_size, predict_rest_position(keeper))
    angle = geometry.clamp(STANCE_ANGLE + 15.0 * angle_weight, 0.0, 180.0)
    cosines = target_grid.dot(x, y, geometry.normalize(to_origin)) / distances
    errors = abs(cosines - geometry.make_unit_vector(angle).real)
    needs_turn = target_grid.dot(x, y, keeper.body) < _MAX_TURN_COSINE * distances
    is_allowed = needs_turn & (distances > roles.ARRIVAL_RADIUS + 0.5)
    scores = simd.where(is_allowed, 0.0 - errors, _MASKED_SCORE)
    simd.store(context.workspace.scores, scores)
    return simd.argmax(scores)
