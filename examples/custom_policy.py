"""Policies, features and a reward of your own. Each runs at compiled speed:

keepaway evaluate --pass examples/custom_policy.py:hand_coded_pass
keepaway evaluate --taker-policy examples/custom_policy.py:one_marks
keepaway train get-open --get-open examples/custom_policy.py:weighted_get_open
keepaway train pass --set pass.features=examples/custom_policy.py:few_features \
                    --set pass.reward=examples/custom_policy.py:time_less_losses
"""

import math

from keepaway import toolkit as kw


def hand_coded_pass(situation):
    """The standard policy: hold until a taker is near, then pass to an open teammate."""
    me = kw.me(situation)
    if kw.space(situation, me) > 5:
        return 0
    best, best_score = 0, 90.0
    for action in range(1, situation.seen.keepers):
        teammate = kw.teammate(situation, action)
        score = 4 * kw.space(situation, teammate) + kw.least_angle(situation, me, teammate)
        kw.show_score(situation, action, score)
        if score > best_score:
            best, best_score = action, score
    return best


def hand_coded_get_open(situation):
    """The standard policy: the least crowded point that a pass can reach."""
    crowding, seen = kw.point_values(0.0), situation.seen
    for taker in seen.players[seen.keepers :]:
        crowding += 1 / kw.point_distances(situation, taker.position)
    for keeper in range(seen.keepers):
        if keeper != situation.player:
            crowding += 1 / kw.point_distances(situation, seen.players[keeper].position)
    blockers = kw.point_blockers(situation, kw.pass_origin(situation))
    return kw.best_point(situation, kw.where(blockers > 0, -math.inf, -crowding))


@kw.parameters([1.0, 0.0, 0.0, 0.0], spread=1.0)
def weighted_get_open(situation, weights):
    """Scores each point by four measures, whose weights `train` searches."""
    origin, me = kw.pass_origin(situation), kw.me(situation)
    best, best_score = 0, -1e30
    for action in range(25):
        point = kw.point(situation, action)
        score = (
            weights[0] * kw.space(situation, point)
            + weights[1] * kw.distance(point, origin)
            + weights[2] * kw.distance(point, me)
            + weights[3] * 10 * kw.blockers(situation, origin, point)
        )
        kw.show_score(situation, action, score)
        if score > best_score:
            best, best_score = action, score
    return best


def one_marks(situation):
    """The taker who is farther from the ball marks the keeper who is farthest from it."""
    ball, seen = kw.ball(situation), situation.seen
    if kw.distance(kw.me(situation), ball) <= kw.distance(kw.teammate(situation, 1), ball):
        return 0
    farthest, greatest = 0, 0.0
    for keeper in range(seen.keepers):
        away = kw.distance(seen.players[keeper].position, ball)
        if away > greatest:
            farthest, greatest = keeper, away
    return 1 + farthest


@kw.features((0, 30, 2), (0, 180, 10), (0, 180, 10))
def few_features(situation):
    me = kw.me(situation)
    return (
        kw.space(situation, me),
        kw.least_angle(situation, me, kw.teammate(situation, 1)),
        kw.least_angle(situation, me, kw.teammate(situation, 2)),
    )


def time_less_losses(transition):
    return transition.cycles - 50.0 * transition.lost
