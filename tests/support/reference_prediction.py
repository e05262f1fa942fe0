"""Reference implementation of the benchmark players' prediction, in degrees and unoptimized."""

import cmath
import math
from dataclasses import dataclass, replace

KICKABLE_DISTANCE = 1.085
LINE_TOLERANCE = 0.9 * KICKABLE_DISTANCE


def normalize_angle(angle):
    return (angle + 180) % 360 - 180


def compute_bearing(vector):
    return math.degrees(cmath.phase(vector))


def clamp_magnitude(value, limit):
    return max(-limit, min(limit, value))


@dataclass(frozen=True)
class ReferencePlayer:
    position: complex
    velocity: complex
    body: float  # degrees
    effort: float

    @classmethod
    def from_estimate(cls, estimate):
        motion = complex(estimate.position), complex(estimate.velocity)
        return cls(*motion, compute_bearing(estimate.body), float(estimate.effort))

    def rotate_to_body(self, vector):
        return vector * cmath.rect(1, -math.radians(self.body))

    def predict_drift(self, cycles):
        return self.position + sum(self.velocity * 0.4**n for n in range(min(cycles, 4)))

    def apply_turn(self, angle):
        body = self.body + clamp_magnitude(angle, 180 / (1 + 5 * abs(self.velocity)))
        return ReferencePlayer(self.predict_drift(1), self.velocity * 0.4, body, self.effort)

    def apply_dash(self, power):
        step = self.velocity + cmath.rect(power * 0.006 * self.effort, math.radians(self.body))
        step *= min(1, 1.05 / abs(step)) if step else 1
        return replace(self, position=self.position + step, velocity=step * 0.4)

    def compute_dash_power(self, point, cycles):
        distance = self.rotate_to_body(point - self.position).real
        step = min(distance * 0.6 / (1 - 0.4 ** max(cycles, 1)), 1.05)
        speed = self.rotate_to_body(self.velocity).real
        return clamp_magnitude((step - speed) / (0.006 * self.effort), 100)

    def compute_turn_angle(self, point, cycles):
        """Return the turn angle of the next step towards `point`, or None if it is a dash."""
        offset = point - self.predict_drift(cycles)
        distance = abs(point - self.position)
        tolerance = (3 if distance > 20 else 2 if distance > 10 else 0.9) * KICKABLE_DISTANCE
        local = self.rotate_to_body(offset)
        is_close = abs(local) <= 2.5
        if abs(local.imag) <= tolerance and (local.real >= 0 or is_close):
            return None
        front_angle = compute_bearing(local)
        back_angle = normalize_angle(front_angle + 180)
        front_error = abs(self.apply_turn(front_angle).rotate_to_body(offset).imag)
        back_error = abs(self.apply_turn(back_angle).rotate_to_body(offset).imag)
        is_reverse = cycles < 4 and is_close and back_error < LINE_TOLERANCE < front_error
        return back_angle if is_reverse else front_angle


def predict_ball(ball, cycles):
    return complex(ball.position + sum(ball.velocity * 0.94**n for n in range(cycles)))


def compute_miss_distance(player, point, cycles):
    for remaining_cycles in range(cycles, 0, -1):
        if (angle := player.compute_turn_angle(point, remaining_cycles)) is None:
            player = player.apply_dash(player.compute_dash_power(point, remaining_cycles))
        else:
            player = player.apply_turn(angle)
    return abs(point - player.position)


def predict_arrival(player, point):
    initial_bearing = compute_bearing(point - player.position)
    cycles = 0
    while abs(point - player.position) > KICKABLE_DISTANCE:
        angle, power = player.compute_turn_angle(point, 1), player.compute_dash_power(point, 1)
        is_aligned = abs(normalize_angle(player.body - initial_bearing)) <= 20
        if angle is None and (power >= 0 or is_aligned):
            break
        player = player.apply_dash(power) if angle is None else player.apply_turn(angle)
        cycles += 1
    distance, speed = abs(point - player.position), player.rotate_to_body(player.velocity).real
    while distance > KICKABLE_DISTANCE:
        step = min(speed + 0.6 * player.effort, 1.05)
        distance, speed, cycles = distance - step, step * 0.4, cycles + 1
    return cycles


def is_feasible(player, ball, cycles, max_miss):
    point = predict_ball(ball, cycles)
    is_in_range = abs(point - player.predict_drift(cycles)) <= 1.05 * (cycles + KICKABLE_DISTANCE)
    return is_in_range and compute_miss_distance(player, point, cycles) < max_miss


def find_first_feasible_cycle(player, ball):
    return next((n for n in range(31) if is_feasible(player, ball, n, KICKABLE_DISTANCE)), 100)


def is_reachable(player, point, cycles):
    is_in_range = abs(point - player.position) < 1.05 * (cycles + 1)
    return is_in_range and predict_arrival(player, point) <= cycles


def find_fastest_keeper(keepers, takers, ball):
    indices = range(len(keepers))
    for cycles in range(31):
        point = predict_ball(ball, cycles)
        candidates = [index for index in indices if is_reachable(keepers[index], point, cycles)]
        if candidates or any(is_reachable(taker, point, cycles) for taker in takers):
            break
    return min(candidates or indices, key=lambda k: (predict_arrival(keepers[k], point), -k))


def predict_pass_origin(keeper, ball):
    if abs(ball.velocity) < 0.01:
        return predict_ball(ball, 0)
    arrival_cycles = 100
    for cycles in range(1, 31):
        if abs(predict_ball(ball, cycles) - keeper.position) < 1.05 * (cycles + 1):
            arrival_cycles = predict_arrival(keeper, predict_ball(ball, cycles))
        if cycles > arrival_cycles:
            break
    return predict_ball(ball, arrival_cycles)


def find_intercept_cycle(player, ball, previous_target):
    def compute_miss(cycles):
        return compute_miss_distance(player, predict_ball(ball, cycles), cycles)

    candidates = [
        n
        for n in range(1, 31)
        if abs(predict_ball(ball, n) - previous_target) < 1
        and abs(predict_ball(ball, n) - predict_ball(ball, n - 1)) > 0.6
        and is_feasible(player, ball, n, 0.7 * KICKABLE_DISTANCE)
    ]
    if not candidates:
        return find_first_feasible_cycle(player, ball)
    n = min(candidates, key=lambda n: abs(predict_ball(ball, n) - previous_target))
    while n < 30 and compute_miss(n) > max(0.5 * KICKABLE_DISTANCE, compute_miss(n + 1)):
        n += 1
    return n
