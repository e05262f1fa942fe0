"""One cycle of the game: commands, physics, referee, perception and roles.

Each cycle ends with some players waiting for a decision, so every driver has this loop:

    reset_game(game, rng_key, episode, max_cycles)
    while game.referee.outcome == Outcome.PLAYING:
        resolve_decisions(game, policy, workspace, external_mask)
        step_cycle(game)
"""

from keepaway.envs.jit.decorators import inline_kernel, kernel, unlikely
from keepaway.envs.rng import RngStream, seed_rng
from keepaway.envs.soccer.geometry import is_within_radius
from keepaway.envs.soccer.perception.belief import copy_true_state
from keepaway.envs.soccer.perception.belief_update import update_beliefs
from keepaway.envs.soccer.perception.visual_sensor import is_blind, reset_sensors
from keepaway.envs.soccer.players import roles
from keepaway.envs.soccer.players.intercept import clear_intercept_target
from keepaway.envs.soccer.server.physics import step_physics
from keepaway.envs.soccer.server.referee import reset_episode, update_referee
from keepaway.envs.soccer.server.world import KICKABLE_DISTANCE, CommandType
from keepaway.envs.soccer.state import RESTING_BALL_BELIEF, TRUE_BELIEF, GameState, get_belief

SIMULATOR_VERSION = 1  # incremented whenever the same seed and policy would give another episode


@kernel
def reset_game(game: GameState, rng_key: int, episode: int, max_cycles: int) -> None:
    """Start an episode, which does not depend on any earlier one."""
    seed_rng(game.physics_rng, rng_key, episode, RngStream.WORLD)
    seed_rng(game.policy_rng, rng_key, episode, RngStream.POLICY)
    reset_sensors(game.vision, rng_key, episode)
    reset_episode(game.referee, game.world, max_cycles, game.physics_rng)
    for player in range(game.world.player_count):
        control_state = game.control_states[player]
        control_state.role = roles.Role.FACE_BALL
        control_state.decision = roles.Decision.NONE
        control_state.action = 0
        clear_intercept_target(control_state.intercept_target)
    assign_roles(game)


@kernel
def step_cycle(game: GameState) -> None:
    """Advance `game` by one cycle. No decision may be pending."""
    write_commands(game)
    step_physics(game.world, game.physics_rng)
    update_referee(game.referee, game.world)
    assign_roles(game)


@kernel
def assign_roles(game: GameState) -> None:
    """Update each player's belief, and give it a role or a pending decision."""
    _update_perception(game)
    for player in range(game.world.player_count):
        if player < game.world.keeper_count:
            roles.assign_keeper_role(get_belief(game, player), player, game.control_states[player])
        else:
            roles.assign_taker_role(get_belief(game, player), player, game.control_states[player])


@inline_kernel
def write_commands(game: GameState) -> None:
    """Write the command of each player's role to `game.world.commands`."""
    for player in range(game.world.player_count):
        belief, control_state = get_belief(game, player), game.control_states[player]
        command = roles.compute_command(belief, player, control_state, game.referee.cycle)
        record = game.world.commands[player]
        record.kind = command.kind
        record.magnitude = _truncate_to_integer(command.magnitude)
        record.direction = _truncate_to_integer(command.direction)
    if unlikely(game.referee.cycle == 0) and is_blind(game.vision, 0):
        # On the server, a blind player's first command follows from the previous episode. Here
        # episodes are independent, so it sends none.
        for player in range(game.vision.observer_start, game.vision.observer_stop):
            game.world.commands[player].kind = CommandType.NONE


@inline_kernel
def _truncate_to_integer(argument: float) -> float:
    """Round toward zero as the benchmark players do, but never turn 99.999… into 99."""
    return float(int(argument * (1.0 + 1e-12)))


@inline_kernel
def _update_perception(game: GameState) -> None:
    vision = game.vision
    if vision.observer_stop - vision.observer_start < game.world.player_count:
        _update_exact_beliefs(game)
    if unlikely(vision.observer_start < vision.observer_stop):
        update_beliefs(vision, game.beliefs, game.world, game.referee.cycle)
        for player in range(vision.observer_start, vision.observer_stop):
            game.control_states[player].belief_index = player


@inline_kernel
def _update_exact_beliefs(game: GameState) -> None:
    """Give players the true state, except that a ball that only others can kick seems at rest.

    Without that exception takers turn after every small holding kick, and holding is nearly
    unbeatable.
    """
    world = game.world
    copy_true_state(game.beliefs[TRUE_BELIEF], world, world.ball.velocity)
    is_held = False
    for player in range(world.player_count):
        offset = world.ball.position - world.players[player].position
        can_kick = is_within_radius(offset, KICKABLE_DISTANCE)
        game.control_states[player].belief_index = TRUE_BELIEF if can_kick else RESTING_BALL_BELIEF
        is_held |= can_kick
    if is_held:
        copy_true_state(game.beliefs[RESTING_BALL_BELIEF], world, 0j)
    else:
        for player in range(world.player_count):
            game.control_states[player].belief_index = TRUE_BELIEF
