import math

from keepaway import toolkit as kw
from keepaway.toolkit import ball, distance, me, point_distances, teammate, where


def compute_crowding(situation):
    crowding = kw.point_values(0.0)
    for index in range(situation.seen.player_count):
        if index != situation.player:
            crowding += 1 / point_distances(situation, situation.seen.players[index].position)
    return crowding


@kw.parameters([1.0, 0.02], spread=[0.5, 0.02])
def choose_point(situation, weights):
    travel = point_distances(situation, me(situation))
    travel = where(travel < 2.0, 0.0, travel)
    scores = -weights[0] * compute_crowding(situation) - weights[1] * travel
    blockers = kw.point_blockers(situation, kw.pass_origin(situation))
    return kw.best_point(situation, kw.where(blockers > 0, -math.inf, scores))


def choose_mark(situation):
    seen = situation.seen
    target = seen.ball.position + 2 * seen.ball.velocity
    if distance(me(situation), target) <= distance(teammate(situation, 1), target):
        return 0
    keeper = seen.players[(kw.fastest_keeper(situation) + 1) % seen.keepers]
    is_turning = (keeper.velocity * keeper.body.conjugate()).real < 0.05
    is_near = distance(keeper.position, ball(situation)) < seen.field / 2
    return 2 if is_turning and is_near and seen.phase == 1 else 1


@kw.features((0, 30, 3), (0, 180, 15), (0, 30, 3))
def compute_features(situation):
    return (
        kw.space(situation, me(situation)),
        kw.least_angle(situation, me(situation), teammate(situation, 1)),
        float(kw.pass_features(situation)[1]),
    )
