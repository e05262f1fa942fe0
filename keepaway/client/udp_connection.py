"""One player's or monitor's UDP connection to the server."""

import contextlib
import socket
from collections.abc import Iterator
from typing import NamedTuple, Self

from keepaway.client import protocol
from keepaway.errors import InputError, ServerError

RECEIVE_TIMEOUT_SECONDS = 5.0  # A synchronous server waits at most 1.25 s for a slow player.
_MAX_MESSAGE_BYTES = 65_536

_ERROR_DESCRIPTIONS = {
    "no_more_team": "it already has two teams with other names",
    "no_more_player_or_goalie_or_illegal_client_version": (
        "that team is full, or the server is older than version 18; disconnected players count"
        " toward the team size until the server is restarted"
    ),
}


class ServerAddress(NamedTuple):
    host: str  # An IPv4 address; the server does not support IPv6.
    port: int

    @classmethod
    def from_host(cls, host: str, port: int) -> Self:
        """Validate `port` and resolve `host`."""
        if not 0 < port < 2**16:
            raise InputError(f"port={port} must be from 1 to 65535")
        try:
            return cls(socket.gethostbyname(host), port)
        except (OSError, UnicodeError):
            raise InputError(f"{host=} must resolve to an IPv4 address") from None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class UdpConnection(NamedTuple):
    server: ServerAddress
    udp_socket: socket.socket
    init_reply: str

    def send_message(self, message: str) -> None:
        try:
            self.udp_socket.send(_encode_message(message))
        except ConnectionError:
            raise self._make_disconnect_error() from None

    def receive_message(self) -> str:
        try:
            return _decode_message(self.udp_socket.recv(_MAX_MESSAGE_BYTES))
        except (ConnectionError, TimeoutError):
            raise self._make_disconnect_error() from None

    def _make_disconnect_error(self) -> ServerError:
        return ServerError(f"the server at {self.server} has stopped responding")


@contextlib.contextmanager
def open_connection(
    server: ServerAddress, init_message: str, bye_message: str
) -> Iterator[UdpConnection]:
    """Connect with `init_message`, and send `bye_message` on exit from the context.

    The server replies from a new port, which it uses for this client from then on.
    """
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
        udp_socket.settimeout(RECEIVE_TIMEOUT_SECONDS)
        udp_socket.bind((_find_local_address(server), 0))
        udp_socket.sendto(_encode_message(init_message), server)
        try:
            datagram, sender = udp_socket.recvfrom(_MAX_MESSAGE_BYTES)
        except TimeoutError:
            raise ServerError(
                f"no rcssserver responds at {server}; start one, or pass its --host and --port"
            ) from None
        if sender[0] != server.host:
            raise ServerError(f"{sender[0]} replied instead of {server}; pass it as --host")
        udp_socket.connect(sender)
        init_reply = _decode_message(datagram)
        if protocol.parse_message_type(init_reply) == "error":
            error_code = init_reply.removeprefix("(error ").removesuffix(")")
            description = _ERROR_DESCRIPTIONS.get(error_code, ascii(error_code[:60]))
            raise ServerError(f"the server rejected {init_message}: {description}")
        try:
            yield UdpConnection(server, udp_socket, init_reply)
        finally:
            with contextlib.suppress(OSError):  # The server may have exited.
                udp_socket.send(_encode_message(bye_message))


def _find_local_address(server: ServerAddress) -> str:
    """Return the address of the interface that routes to `server`, so that no other is bound."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect(server)  # Sends no packet.
        return str(probe.getsockname()[0])


def _encode_message(message: str) -> bytes:
    return f"{message}\0".encode()


def _decode_message(datagram: bytes) -> str:
    return datagram.decode("latin-1").rstrip("\0")
