"""Running one episode again, and recording every cycle of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepaway.agents.policies.dispatch import CompiledProfile
from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.cpu import run_episodes
from keepaway.agents.rollouts.plan import EpisodeRange
from keepaway.agents.user_code.functions import translate_user_errors
from keepaway.envs.interface import OUTCOME_NAMES, Outcome
from keepaway.envs.jit.decorators import kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer import decisions
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.game import reset_game, step_cycle
from keepaway.envs.soccer.perception.belief import find_player_at_rank
from keepaway.envs.soccer.players.roles import ROLE_NAMES, TARGET_COUNT, Role
from keepaway.envs.soccer.state import GameState, create_game, get_belief
from keepaway.errors import InputError, OwnCodeError

MAX_DEFAULT_BELIEF_COUNT = 900_000  # cycles × observers × players: an hour of 3v2


@dataclass(frozen=True)
class Trajectory:
    """One recorded episode. [state] has a row for each cycle and one for the end, [cycle] does not.

    Players are the keepers and then the takers. Units are meters, cycles and degrees.
    """

    task: TaskConfig
    episode: int
    cycles: int  # in the whole episode
    outcome: str  # "taken", "out" or "truncated"
    first_cycle: int  # of the rows
    ball_position: NDArray[np.float64]  # [state, xy]
    ball_velocity: NDArray[np.float64]  # [state, xy]
    position: NDArray[np.float64]  # [state, player, xy]
    velocity: NDArray[np.float64]  # [state, player, xy]
    body: NDArray[np.float64]  # [state, player], from +x towards +y
    stamina: NDArray[np.float64]  # [state, player]
    role: NDArray[np.int8]  # [cycle, player], an index into `role_names`
    action: NDArray[np.int8]  # [cycle, player] that is being executed, or −1
    scores: Float32Array  # [cycle, keeper, action] that its policy gave in that cycle, or NaN
    receivers: NDArray[np.int8]  # [cycle, keeper, Pass action]: the receiver, or −1
    observers: tuple[str, ...]  # the players whose beliefs are kept, as "K0" or "T1"
    believed_ball: NDArray[np.float64]  # [state, observer, xy]
    believed_position: NDArray[np.float64]  # [state, observer, player, xy]
    believed_body: NDArray[np.float64]  # [state, observer, player]
    role_names: tuple[str, ...] = ROLE_NAMES


class _TrajectoryBuffers(NamedTuple):
    """The arrays of a `Trajectory`, with each vector as a complex number."""

    ball_position: NDArray[np.complex128]
    ball_velocity: NDArray[np.complex128]
    position: NDArray[np.complex128]
    velocity: NDArray[np.complex128]
    body: NDArray[np.complex128]
    stamina: NDArray[np.float64]
    role: NDArray[np.int8]
    action: NDArray[np.int8]
    scores: Float32Array
    receivers: NDArray[np.int8]
    believed_ball: NDArray[np.complex128]
    believed_position: NDArray[np.complex128]
    believed_body: NDArray[np.complex128]


class _ScoreRecorder(NamedTuple):
    """A `Policy` that copies the scores of each keeper's decision to `scores[row]`."""

    profile: CompiledProfile
    scores: Float32Array  # [cycle, keeper, action]
    row: int  # negative before the recorded cycles

    def select_action(self, context: decisions.DecisionContext) -> int:
        scores = context.workspace.scores
        for index in range(TARGET_COUNT):
            scores[index] = np.nan
        action = decisions.select_action(self.profile, context)
        if self.row >= 0 and context.player < context.belief.keeper_count:
            for index in range(TARGET_COUNT):
                self.scores[self.row, context.player, index] = scores[index]
        return action


def record_trajectory(
    task: TaskConfig,
    profile: PolicyProfile,
    episodes: EpisodeRange,
    last: int | None,
    limit: int,
    observer: int | None = None,
) -> Trajectory:
    """Record the first of `episodes`, or its `last` cycles. Exceeding `limit` cycles is an error.

    The recorded beliefs are those of `observer`, or else those of all players with vision if they
    are within `MAX_DEFAULT_BELIEF_COUNT`.
    """
    episode_cycles = run_episodes(task, profile, episodes._replace(episode_count=1)).total_cycles
    cycle_count = episode_cycles if last is None else min(episode_cycles, last)
    if cycle_count > limit:
        raise InputError(
            f"that is {cycle_count / 10:,.1f} s of play, and the limit is {limit / 10:,.0f} s;"
            f" record only the end, as with --last {limit // 10}"
        )
    observers = np.array(task.vision_player_range if observer is None else [observer], np.int64)
    belief_count = cycle_count * len(observers) * (task.keepers + task.takers)
    if observer is None and belief_count > MAX_DEFAULT_BELIEF_COUNT:
        observers = observers[:0]
    buffers = _allocate_buffers(task, cycle_count, len(observers))
    first_cycle = episode_cycles - cycle_count
    game = create_game(task)
    reset_game(game, episodes.rng_key, episodes.first_episode, episodes.max_episode_steps)
    workspace = decisions.PolicyWorkspace.zeros()
    with translate_user_errors(*profile.user_functions):
        _record_episode(game, workspace, profile.compiled, first_cycle, observers, buffers)
    if game.referee.outcome == Outcome.PLAYING or game.referee.cycle != episode_cycles:
        raise OwnCodeError(
            "the episode differed when it was run again; a policy must draw its random numbers"
            " with keepaway.toolkit.random"
        )
    _backfill_receivers(buffers.role[:, : task.keepers], buffers.receivers)
    return Trajectory(
        task=task,
        episode=episodes.first_episode,
        cycles=episode_cycles,
        outcome=OUTCOME_NAMES[game.referee.outcome],
        first_cycle=first_cycle,
        observers=tuple(task.player_names[index] for index in observers),
        **{name: _convert_to_real(name, array) for name, array in buffers._asdict().items()},
    )


def _allocate_buffers(
    task: TaskConfig, cycle_count: int, observer_count: int
) -> _TrajectoryBuffers:
    state_count = cycle_count + 1
    player_count = task.keepers + task.takers
    return _TrajectoryBuffers(
        ball_position=np.zeros(state_count, complex),
        ball_velocity=np.zeros(state_count, complex),
        position=np.zeros((state_count, player_count), complex),
        velocity=np.zeros((state_count, player_count), complex),
        body=np.zeros((state_count, player_count), complex),
        stamina=np.zeros((state_count, player_count)),
        role=np.zeros((cycle_count, player_count), np.int8),
        action=np.zeros((cycle_count, player_count), np.int8),
        scores=np.full((cycle_count, task.keepers, TARGET_COUNT), np.nan, np.float32),
        receivers=np.full((cycle_count, task.keepers, task.keepers), -1, np.int8),
        believed_ball=np.zeros((state_count, observer_count), complex),
        believed_position=np.zeros((state_count, observer_count, player_count), complex),
        believed_body=np.zeros((state_count, observer_count, player_count), complex),
    )


def _convert_to_real(name: str, array: NDArray[Any]) -> Any:
    """Convert a body direction to degrees, and any other complex number to (x, y)."""
    if name in ("body", "believed_body"):
        return np.angle(array, deg=True)
    return np.stack([array.real, array.imag], axis=-1) if np.iscomplexobj(array) else array


def _backfill_receivers(keeper_roles: NDArray[np.int8], receivers: NDArray[np.int8]) -> None:
    """Overwrite `receivers` in each cycle of a pass with those of its last kick.

    A Pass action names a rank by distance, which is evaluated again at each kick, as the benchmark
    players do. If teammates swap ranks between two kicks, the last one decides who gets the ball.
    """
    is_passing = keeper_roles == Role.PASS
    for row, keeper in np.argwhere(is_passing[:-1] & is_passing[1:])[::-1]:
        receivers[row, keeper] = receivers[row + 1, keeper]


@kernel
def _record_episode(
    game: GameState,
    workspace: decisions.PolicyWorkspace,
    profile: CompiledProfile,
    first_cycle: int,
    observers: NDArray[np.int64],
    buffers: _TrajectoryBuffers,
) -> None:
    cycle_count = len(buffers.role)
    for row in range(-first_cycle, cycle_count + 1):
        if row >= 0:
            _record_state(game, observers, row, buffers)
        if game.referee.outcome != Outcome.PLAYING or row == cycle_count:
            return
        recorder = _ScoreRecorder(profile, buffers.scores, row)
        decisions.resolve_decisions(game, recorder, workspace, decisions.NO_DECISIONS)
        if row >= 0:
            _record_actions(game, row, buffers)
        step_cycle(game)


@kernel
def _record_state(
    game: GameState, observers: NDArray[np.int64], row: int, buffers: _TrajectoryBuffers
) -> None:
    world = game.world
    buffers.ball_position[row] = world.ball.position
    buffers.ball_velocity[row] = world.ball.velocity
    for player in range(world.player_count):
        buffers.position[row, player] = world.players[player].position
        buffers.velocity[row, player] = world.players[player].velocity
        buffers.body[row, player] = world.players[player].body
        buffers.stamina[row, player] = world.players[player].stamina
    for index in range(len(observers)):
        belief = get_belief(game, observers[index])
        buffers.believed_ball[row, index] = belief.ball.position
        for player in range(world.player_count):
            buffers.believed_position[row, index, player] = belief.players[player].position
            buffers.believed_body[row, index, player] = belief.players[player].body


@kernel
def _record_actions(game: GameState, row: int, buffers: _TrajectoryBuffers) -> None:
    keeper_count = game.world.keeper_count
    for player in range(game.world.player_count):
        control_state, belief = game.control_states[player], get_belief(game, player)
        has_ball = player < keeper_count and control_state.role in (Role.HOLD, Role.PASS)
        has_action = has_ball or control_state.role in (Role.GET_OPEN, Role.MARK)
        buffers.role[row, player] = control_state.role
        buffers.action[row, player] = control_state.action if has_action else -1
        for action in range(keeper_count if has_ball else 0):
            origin = belief.players[player].position
            receiver = find_player_at_rank(belief, origin, action, (0, keeper_count))
            buffers.receivers[row, player, action] = receiver
