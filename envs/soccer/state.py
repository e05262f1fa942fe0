"""The mutable state of one game."""

from typing import Annotated

from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.jit.records import Array, Record
from keepaway.envs.rng import RngState
from keepaway.envs.soccer.config import GameParameters, TaskConfig
from keepaway.envs.soccer.perception.belief import BeliefState
from keepaway.envs.soccer.perception.visual_sensor import PerceptionState
from keepaway.envs.soccer.players.roles import PlayerControlState
from keepaway.envs.soccer.server.collisions import clear_contacts
from keepaway.envs.soccer.server.referee import Referee
from keepaway.envs.soccer.server.world import MAX_PLAYERS, World

# Indices into `GameState.beliefs`. The players with exact perception share these two, and a player
# with vision has the belief at its own index.
TRUE_BELIEF = MAX_PLAYERS
RESTING_BALL_BELIEF = MAX_PLAYERS + 1


class GameState(Record):
    world: World
    referee: Referee
    control_states: Annotated[Array[PlayerControlState], MAX_PLAYERS]
    physics_rng: RngState
    policy_rng: RngState
    beliefs: Annotated[Array[BeliefState], MAX_PLAYERS + 2]
    vision: PerceptionState


def create_game(task: TaskConfig) -> GameState:
    game = GameState.zeros()
    initialize_game(game, task.game_parameters)
    return game


@kernel
def initialize_game(game: GameState, parameters: GameParameters) -> None:
    """Write the constants of `game`, whose memory may be uninitialized."""
    world = game.world
    world.keeper_count = parameters.keeper_count
    world.player_count = parameters.player_count
    world.field_size = parameters.field_size
    world.min_dash_power = parameters.min_dash_power
    world.taker_capacity = parameters.taker_capacity
    world.noise_scale = 1.0
    game.vision.observer_start = parameters.vision_start
    game.vision.observer_stop = parameters.vision_stop
    clear_contacts(world)


@inline_kernel
def get_belief(game: GameState, player: int) -> BeliefState:
    return game.beliefs[game.control_states[player].belief_index]
