"""Episodes on a server: its states drive the simulator's players, which return the commands."""

from collections.abc import Iterator

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.rollouts.external_state import compute_commands, predict_outcome
from keepaway.agents.rollouts.plan import EpisodeRange
from keepaway.agents.user_code.functions import translate_user_errors
from keepaway.client.protocol import BENCH_Y, FullState, format_command
from keepaway.client.team_connection import TeamConnection, make_team_size_error
from keepaway.envs.interface import Outcome
from keepaway.envs.jit.decorators import bind_kernel
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.decisions import PolicyWorkspace
from keepaway.envs.soccer.game import reset_game
from keepaway.envs.soccer.perception.visual_sensor import VISION_PERIOD_CYCLES
from keepaway.envs.soccer.server.world import NO_COMMAND, Command, CommandType
from keepaway.envs.soccer.state import create_game
from keepaway.errors import ServerError


class LateCommandCounter:
    """Counts the first keeper's dashes and turns that did not reach the server in their cycle."""

    def __init__(self) -> None:
        self.sent_count = self.late_count = 0
        self._previous_move_count: int | None = None  # The server's, while a move is in flight.

    def record_command(self, state: FullState, command: Command) -> None:
        """Check the previous command against `state`, and track `command`, the reply to it."""
        if state.move_count == self._previous_move_count:
            self.late_count += 1
        if self._previous_move_count is not None:
            self.sent_count += 1
        is_move = command.kind in (CommandType.DASH, CommandType.TURN)
        self._previous_move_count = state.move_count if is_move else None


class ServerEpisodeRunner:
    """Runs a profile on a server. Construction compiles every kernel that the episodes need.

    Players with vision are blind at server time `blind_time`, modulo `VISION_PERIOD_CYCLES`.
    """

    def __init__(
        self,
        task: TaskConfig,
        profile: PolicyProfile,
        episode_range: EpisodeRange,
        blind_time: int = 0,
    ) -> None:
        self._task, self._profile = task, profile
        self._episode_range = episode_range
        self._blind_time = blind_time
        self._game = game = create_game(task)
        workspace = PolicyWorkspace.zeros()
        self._write_commands = bind_kernel(compute_commands, game, profile.compiled, workspace)
        self._predict_outcome = bind_kernel(predict_outcome, game)
        reset_game(game, episode_range.rng_key, 0, episode_range.max_episode_steps)
        # Access to a record's fields is slow in Python, so the views are cached.
        player_count = task.keepers + task.takers
        self._referee, self._ball = game.referee, game.world.ball
        self._players = game.world.players[:player_count]
        self._commands = game.world.commands[:player_count]
        self.late_commands = LateCommandCounter()

    def run_episodes(self, team: TeamConnection) -> Iterator[tuple[int, int]]:
        """Yield (cycles, outcome) for each episode indefinitely, skipping the one in progress."""
        max_cycles = self._episode_range.max_episode_steps
        episode_index = 0
        start_time = None
        is_scored = True
        for state, is_new_episode in team.receive_states():
            state = self._validate_state(state)
            cycle = 0 if start_time is None else state.time - start_time
            # A loss in cycle `max_cycles` is a loss, not a truncation.
            if not is_scored and is_new_episode and cycle <= max_cycles:
                yield cycle, self._predict_outcome()
            elif not is_scored and cycle >= max_cycles:
                yield max_cycles, Outcome.TRUNCATED
                is_scored = True
            if is_new_episode or start_time is None:
                reset_game(self._game, self._episode_range.rng_key, episode_index, max_cycles)
                blind_phase = (self._blind_time - state.time) % VISION_PERIOD_CYCLES
                self._game.vision.blind_phase = blind_phase
                episode_index += 1
                start_time, cycle = state.time, 0
                is_scored = not is_new_episode
            commands = self._compute_commands(state, cycle)
            if cycle >= max_cycles:  # The server ends an episode only on a loss, so keepers idle.
                commands[: self._task.keepers] = [NO_COMMAND] * self._task.keepers
            team.send_messages([format_command(command) for command in commands[: len(team)]])
            self.late_commands.record_command(state, commands[0])

    def _compute_commands(self, state: FullState, cycle: int) -> list[Command]:
        self._referee.cycle = cycle
        self._ball.position, self._ball.velocity = state.ball
        self._players[:] = state.keepers + state.takers
        with translate_user_errors(*self._profile.user_functions):
            self._write_commands()
        return list(map(Command._make, self._commands.tolist()))

    def _validate_state(self, state: FullState) -> FullState:
        """Return `state` without extra players on the bench, which may leave before they play."""
        task = self._task
        extra_players = state.keepers[task.keepers :] + state.takers[task.takers :]
        if any(position.imag != BENCH_Y for position, *_ in extra_players):
            raise make_team_size_error(state, task, "another player has joined")
        if len(state.keepers) < task.keepers or len(state.takers) < task.takers:
            raise make_team_size_error(state, task, "a player has left")
        if not state.has_default_types:
            raise ServerError(
                "a kick-off has assigned heterogeneous player types; let this command start play,"
                " or start the server with player::allow_mult_default_type=1"
            )
        if state.play_mode not in ("play_on", "kick_off_l"):
            raise ServerError(
                f"the server has stopped play, with play_mode={state.play_mode}; start it with"
                " server::half_time=-1 and server::use_offside=0"
            )
        keepers, takers = state.keepers[: task.keepers], state.takers[: task.takers]
        return state._replace(keepers=keepers, takers=takers)
