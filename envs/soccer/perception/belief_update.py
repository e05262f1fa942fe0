"""The belief update under noisy vision: predict, receive a message, and observe unless blind.

What the server does not define was tuned to match recordings of hand-coded 3v2 on a 20 m field.
"""

import math

from keepaway.envs.jit.decorators import inline_kernel, kernel, unlikely
from keepaway.envs.jit.records import Array
from keepaway.envs.rng import RngState
from keepaway.envs.soccer.geometry import is_within_radius, norm, rotate_to_frame, scale_vector
from keepaway.envs.soccer.perception.belief import (
    NO_PLAYER,
    BeliefState,
    compute_offset_to_nearest,
    copy_true_state,
    get_opponent_range,
    has_ball,
)
from keepaway.envs.soccer.perception.communication import receive_message
from keepaway.envs.soccer.perception.visual_sensor import (
    LOCALIZATION_RMS_ERROR,
    VISION_PERIOD_CYCLES,
    PerceptionState,
    SensorState,
    is_blind,
    observe_object,
    quantize_direction,
    sample_velocity_visibility,
)
from keepaway.envs.soccer.server.collisions import COLLISION_VELOCITY_FACTOR
from keepaway.envs.soccer.server.physics import (
    apply_acceleration,
    apply_turn,
    compute_kick_acceleration,
    sample_noise_vector,
)
from keepaway.envs.soccer.server.world import (
    BALL_CONTACT_DISTANCE,
    BALL_DECAY,
    BALL_MAX_ACCELERATION,
    BALL_MAX_SPEED,
    KICKABLE_DISTANCE,
    PLAYER_DECAY,
    CommandType,
    World,
)

# The predicted ball velocity has PRIOR_WEIGHT against an observed one if they differ by at most
# INNOVATION_THRESHOLD plus the observation error, and no weight otherwise.
PRIOR_WEIGHT = 0.4
INNOVATION_THRESHOLD = 0.12

# A player senses its speed to 0.01, so a collision after a shorter displacement reads as speed 0.
MIN_SENSED_DISPLACEMENT = 0.005 / (-COLLISION_VELOCITY_FACTOR * PLAYER_DECAY)


@kernel
def update_beliefs(
    vision: PerceptionState, beliefs: Array[BeliefState], world: World, cycle: int
) -> None:
    """Update each observer's belief in place. `world.commands` must be those of the last cycle."""
    for player in range(vision.observer_start, vision.observer_stop):
        sensor = vision.sensors[player]
        if unlikely(cycle == 0):  # initializes the fields that the first observation may omit
            copy_true_state(beliefs[player], world, 0j)
            sensor.ball_update_cycle = 0
        else:
            _predict_belief(sensor, beliefs[player], player, world, cycle, vision.rng)
    if cycle > 0:
        for player in range(vision.observer_start, vision.observer_stop):
            receive_message(vision, beliefs, player)
    if cycle == 0 or not is_blind(vision, cycle):
        for player in range(vision.observer_start, vision.observer_stop):
            _observe_landmarks(vision, beliefs[player], player, world)
            _observe_ball(vision, beliefs[player], player, world, cycle)
        _observe_players(vision, beliefs, world)
    for player in range(vision.observer_start, vision.observer_stop):
        belief = beliefs[player]
        true_ball_offset = world.ball.position - world.players[player].position
        opponent_range = get_opponent_range(belief, player)
        opponent_offset = compute_offset_to_nearest(belief, belief.ball.position, opponent_range)
        if is_within_radius(opponent_offset, KICKABLE_DISTANCE) and not has_ball(belief, player):
            belief.ball.velocity = 0j  # a ball that an opponent holds is believed to be at rest
        belief.phase = (cycle + VISION_PERIOD_CYCLES - vision.blind_phase) % VISION_PERIOD_CYCLES
        belief.fastest_keeper, belief.has_pass_origin = NO_PLAYER, False
        vision.sensors[player].had_ball = is_within_radius(true_ball_offset, KICKABLE_DISTANCE)


@inline_kernel
def _predict_belief(
    sensor: SensorState, belief: BeliefState, player: int, world: World, cycle: int, rng: RngState
) -> None:
    """Advance `belief` one cycle by noise-free physics, and write the outgoing message to `sensor`.

    The player senses its displacement, and assumes that no other player sent a command.
    """
    command, true_state = world.commands[player], world.players[player]
    observer, ball = belief.players[player], belief.ball
    acceleration = 0j
    displacement = true_state.position + sensor.localization_error - observer.position
    is_moving = not is_within_radius(displacement, MIN_SENSED_DISPLACEMENT)
    if command.kind == CommandType.TURN:
        apply_turn(observer, command.magnitude, 1.0)
    elif command.kind == CommandType.KICK and sensor.had_ball:
        acceleration = compute_kick_acceleration(observer, ball, command, 0.0, rng)
    step = apply_acceleration(ball.velocity, acceleration, BALL_MAX_ACCELERATION, BALL_MAX_SPEED)
    ball.position, ball.velocity = ball.position + step, scale_vector(step, BALL_DECAY)
    for index in range(belief.player_count):
        estimate = belief.players[index]
        estimate.position += estimate.velocity
        estimate.velocity = scale_vector(estimate.velocity, PLAYER_DECAY)
    observer.position = true_state.position + sensor.localization_error
    observer.effort = true_state.effort
    observer.velocity = rotate_to_frame(true_state.velocity, true_state.body) * observer.body
    # A moving player senses a collision, which reverses its velocity. Any other must infer it.
    if is_moving:
        ball_offset = world.ball.position - true_state.position
    else:
        ball_offset = ball.position - observer.position
    if unlikely(is_within_radius(ball_offset, BALL_CONTACT_DISTANCE + 1e-3)):
        ball.velocity = scale_vector(ball.velocity, COLLISION_VELOCITY_FACTOR)
    if acceleration != 0j and not has_ball(belief, player):
        sensor.ball_update_cycle = cycle
    sensor.message_ball.position, sensor.message_ball.velocity = ball.position, ball.velocity
    sensor.message_update_cycle = sensor.ball_update_cycle


@inline_kernel
def _observe_landmarks(
    vision: PerceptionState, belief: BeliefState, player: int, world: World
) -> None:
    """Localize `player`. The localization error also shifts every object that it observes."""
    sensor = vision.sensors[player]
    observer, true_state = belief.players[player], world.players[player]
    max_error = math.sqrt(3) * LOCALIZATION_RMS_ERROR
    sensor.localization_error = sample_noise_vector(vision.rng, max_error)
    observer.position = true_state.position + sensor.localization_error
    observer.velocity, observer.body = true_state.velocity, true_state.body


@inline_kernel
def _observe_ball(
    vision: PerceptionState, belief: BeliefState, player: int, world: World, cycle: int
) -> None:
    observer, true_state = belief.players[player], world.players[player]
    offset, velocity = observe_object(
        world.ball.position - true_state.position, world.ball.velocity - true_state.velocity
    )
    belief.ball.position = observer.position + offset
    if sample_velocity_visibility(offset, vision.rng):
        velocity_error = belief.ball.velocity - (observer.velocity + velocity)
        # The observed velocity itself has an error of up to 0.01 × distance.
        is_consistent = is_within_radius(velocity_error, INNOVATION_THRESHOLD + 0.01 * norm(offset))
        belief.ball.velocity -= scale_vector(velocity_error, 1.0 - PRIOR_WEIGHT * is_consistent)
        vision.sensors[player].ball_update_cycle = cycle


@inline_kernel
def _observe_players(vision: PerceptionState, beliefs: Array[BeliefState], world: World) -> None:
    """Update all player estimates. Two observers share one observation of each other, negated."""
    for index in range(world.player_count):
        vision.sensors[index].observed_body = quantize_direction(world.players[index].body)
    for player in range(vision.observer_start, vision.observer_stop):
        true_state = world.players[player]
        for target in range(world.player_count):
            is_mutual = vision.observer_start <= target < vision.observer_stop
            if target > player or not is_mutual:
                offset, velocity = observe_object(
                    world.players[target].position - true_state.position,
                    world.players[target].velocity - true_state.velocity,
                )
                _update_estimate(vision, beliefs[player], player, target, offset, velocity)
                if is_mutual:
                    _update_estimate(vision, beliefs[target], target, player, -offset, -velocity)


@inline_kernel
def _update_estimate(
    vision: PerceptionState,
    belief: BeliefState,
    player: int,
    target: int,
    offset: complex,
    velocity: complex,
) -> None:
    """Update the estimate of `target` from its `offset` and `velocity` relative to `player`."""
    observer, estimate = belief.players[player], belief.players[target]
    estimate.position = observer.position + offset
    if sample_velocity_visibility(offset, vision.rng):
        estimate.velocity = observer.velocity + velocity
        estimate.body = vision.sensors[target].observed_body
