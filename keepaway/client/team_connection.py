"""The connections of all controlled players: joining, waiting for the takers, and starting play."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from keepaway.client import protocol
from keepaway.client.protocol import KEEPERS_SIDE, TAKERS_SIDE, FullState
from keepaway.client.udp_connection import (
    RECEIVE_TIMEOUT_SECONDS,
    ServerAddress,
    UdpConnection,
    open_connection,
)
from keepaway.envs.soccer.config import TaskConfig
from keepaway.errors import ServerError

TEAM_NAMES = {KEEPERS_SIDE: "keepers", TAKERS_SIDE: "takers"}  # The same as the benchmark's.
STARTUP_DELAY_SECONDS = 1.0  # The benchmark's players need this long between joining and playing.
JOIN_CYCLE_SECONDS = 0.3  # Slow enough that takers started together join in the same cycle.


class TeamConnection(contextlib.ExitStack):
    """One connection per player, all closed on exit from the context.

    Every player receives the same state, so only the first connection is read.
    """

    def __init__(self, server: ServerAddress) -> None:
        super().__init__()
        self.server = server
        self._connections: list[UdpConnection] = []
        self._cycle_delay_seconds = 0.0  # Added to each cycle of a synchronous server.

    def __len__(self) -> int:
        return len(self._connections)

    def add_player(self, side: str) -> None:
        messages = protocol.format_init_message(TEAM_NAMES[side]), protocol.BYE_MESSAGE
        connection = self.enter_context(open_connection(self.server, *messages))
        if protocol.parse_side(connection.init_reply) != side:
            raise ServerError(
                "another team joined the server first, which makes it the keepers; restart the"
                " server, and start the takers after this command"
            )
        connection.send_message(protocol.WIDE_VIEW_MESSAGE)
        self._connections.append(connection)

    def receive_options(self) -> dict[str, float]:
        """Read the `server_param` message, which follows the first player's `init` reply."""
        message = self._connections[0].receive_message()
        if protocol.parse_message_type(message) != "server_param":
            raise protocol.make_malformed_error(message)
        return protocol.parse_server_options(message)

    def receive_states(self) -> Iterator[tuple[FullState, bool]]:
        """Yield each cycle's state, and whether it starts a new episode, indefinitely."""
        is_new_episode = False
        last_state_time = time.monotonic()
        while True:
            message = self._connections[0].receive_message()
            message_type = protocol.parse_message_type(message)
            if message_type == "fullstate":
                yield protocol.parse_fullstate(message), is_new_episode
                is_new_episode = False
                last_state_time = time.monotonic()
            elif message_type == "think":  # A synchronous server now waits for every player.
                if self._cycle_delay_seconds:
                    time.sleep(self._cycle_delay_seconds)
                self.send_messages([protocol.DONE_MESSAGE] * len(self))
            elif message_type == "error":
                raise ServerError(f"the server rejected a command: {message[:80]!a}")
            elif protocol.is_new_episode_message(message):
                is_new_episode = True
            if time.monotonic() - last_state_time > RECEIVE_TIMEOUT_SECONDS:
                raise ServerError(f"the server sent no fullstate for {RECEIVE_TIMEOUT_SECONDS:g} s")

    def send_messages(self, messages: Sequence[str]) -> None:
        """Send one message per player. Empty messages are skipped."""
        for connection, message in zip(self._connections, messages, strict=True):
            if message:
                connection.send_message(message)

    def start_play(
        self, task: TaskConfig, timeout_seconds: float, on_waiting: Callable[[], None]
    ) -> list[int | None]:
        """Wait until both teams are complete and the ball is in play.

        `on_waiting` is called if players are missing from the first state. Returns the server time
        at which each taker joined, or None if it was already connected. The server's clock is
        stopped before play, so these times are counted backward from the start of play.
        """
        start_time = last_incomplete_time = time.monotonic()
        join_indices: list[int | None] = []  # For each taker, the first state that has it.
        for index, (state, _) in enumerate(self.receive_states()):
            now = time.monotonic()
            taker_count = len(state.takers)
            del join_indices[taker_count:]
            join_indices += [index if index > 0 else None] * (taker_count - len(join_indices))
            self._cycle_delay_seconds = JOIN_CYCLE_SECONDS if taker_count < task.takers else 0.0
            if len(state.keepers) > task.keepers or taker_count > task.takers:
                cause = "another client is playing, or task.keepers and task.takers are not set"
                raise make_team_size_error(state, task, cause)
            if len(state.keepers) < task.keepers or taker_count < task.takers:
                last_incomplete_time = now
                if index == 0:
                    on_waiting()
                if now - start_time > max(timeout_seconds, STARTUP_DELAY_SECONDS):
                    raise ServerError(
                        f"{taker_count} of {task.takers} takers joined in {timeout_seconds:g} s;"
                        " start them while this command waits, or pass --with-takers"
                    )
            elif state.play_mode != "before_kick_off":
                offset = state.time - index
                return [None if joined is None else joined + offset for joined in join_indices]
            elif now - last_incomplete_time > STARTUP_DELAY_SECONDS + RECEIVE_TIMEOUT_SECONDS:
                raise ServerError("the server did not start play after a drop ball")
            elif now - last_incomplete_time > STARTUP_DELAY_SECONDS:
                self._drop_ball()
        raise AssertionError("receive_states() never returns")

    def _drop_ball(self) -> None:
        messages = protocol.MONITOR_INIT_MESSAGE, protocol.MONITOR_BYE_MESSAGE
        with open_connection(self.server, *messages) as monitor:
            monitor.send_message(protocol.DROP_BALL_MESSAGE)


def make_team_size_error(state: FullState, task: TaskConfig, cause: str) -> ServerError:
    return ServerError(
        f"the server has {len(state.keepers)} keepers and {len(state.takers)} takers,"
        f" but the task is {task.team_sizes}: {cause}"
    )
