"""Kernels for a game whose states come from a real server, or from a recording of one."""

from keepaway.agents.policies.dispatch import CompiledProfile
from keepaway.envs.interface import Outcome
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.soccer.decisions import NO_DECISIONS, PolicyWorkspace, resolve_decisions
from keepaway.envs.soccer.game import assign_roles, write_commands
from keepaway.envs.soccer.server.physics import step_physics
from keepaway.envs.soccer.server.referee import update_possession_count, update_referee
from keepaway.envs.soccer.state import GameState


@kernel
def compute_commands(game: GameState, profile: CompiledProfile, workspace: PolicyWorkspace) -> None:
    """Write `game.world.commands` for the state and the cycle that the caller has written."""
    update_possession_count(game.referee, game.world)
    assign_roles(game)
    resolve_decisions(game, profile, workspace, NO_DECISIONS)
    write_commands(game)


@kernel
def predict_outcome(game: GameState) -> int:
    """Simulate the cycle that ended an episode, since the server does not report the outcome."""
    step_physics(game.world, game.physics_rng)
    update_referee(game.referee, game.world)
    return Outcome.TAKEN if game.referee.outcome == Outcome.TAKEN else Outcome.OUT
