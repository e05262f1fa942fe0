"""A mock rcssserver on loopback, which replays recorded messages over UDP."""

import gzip
import socket
import threading

from helpers import REFERENCE

MESSAGES = gzip.decompress((REFERENCE / "exchange.txt.gz").read_bytes()).decode().splitlines()
OPTIONS_MESSAGE = MESSAGES[0]
WAITING_STATE = MESSAGES[3]  # Before the kick-off, with all players connected.
PLAY_MESSAGES = MESSAGES[5:]


def _open_socket():
    udp_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp_socket.bind(("127.0.0.1", 0))
    udp_socket.settimeout(200)  # The client may have to compile first.
    return udp_socket


class RecordedServer(threading.Thread):
    """Accepts `player_count` players, sends `play_messages` after a drop ball, and exits.

    Before the drop ball it sends `join_states` once, and then `waiting_state` repeatedly. If
    `waiting_state` is None, play starts without a drop ball.
    """

    def __init__(
        self,
        player_count=5,
        options_message=OPTIONS_MESSAGE,
        waiting_state=WAITING_STATE,
        play_messages=PLAY_MESSAGES,
        init_reply=None,
        join_states=(),
    ):
        super().__init__(daemon=True)
        self._player_count = player_count
        self._options_message = options_message
        self._waiting_state = waiting_state
        self._play_messages = play_messages
        self._init_reply = init_reply
        self._join_states = join_states
        self._listener = _open_socket()
        self._sockets = []  # One per player, then the monitor's.
        self.port = self._listener.getsockname()[1]
        self.commands = []  # [cycle][player]: the last command before "(done)", or "".
        self.start()

    def run(self):
        try:
            self._accept_players()
            self._wait_for_drop_ball()
            self._replay_messages()
        except OSError:  # The client has disconnected.
            pass
        finally:
            for udp_socket in self._listener, *self._sockets:
                udp_socket.close()

    def _accept_players(self):
        for index in range(self._player_count):
            init_message = self._accept_client()
            assert init_message.endswith("(version 18))\0")
            side = "l" if "keepers" in init_message else "r"
            default_reply = f"(init {side} {index % 3 + 1} before_kick_off)"
            self._send_message(index, self._init_reply or default_reply)
            self._send_message(index, self._options_message)

    def _wait_for_drop_ball(self):
        self._listener.settimeout(0.02)
        for state in self._join_states:
            self._send_message(0, state)
        while self._waiting_state and len(self._sockets) == self._player_count:
            self._send_message(0, self._waiting_state)
            try:
                assert self._accept_client().startswith("(dispinit")
            except TimeoutError:
                continue
            self._send_message(-1, self._options_message)
            assert self._sockets[-1].recv(100) == b"(dispfoul 0 0 0)\0"

    def _replay_messages(self):
        for message in self._play_messages:
            self._send_message(0, message)
            if message == "(think)":
                self.commands.append(list(map(self._receive_command, range(self._player_count))))

    def _accept_client(self):
        init_message, address = self._listener.recvfrom(100)
        self._sockets.append(_open_socket())
        self._sockets[-1].connect(address)
        return init_message.decode()

    def _send_message(self, client_index, message):
        self._sockets[client_index].send(message.encode("latin-1") + b"\0")

    def _receive_command(self, client_index):
        command = ""
        while (message := self._sockets[client_index].recv(100).decode().rstrip("\0")) != "(done)":
            if message == "(bye)":
                raise ConnectionError
            command = command if message.startswith("(change_view") else message
        return command
