"""`connect` against a recording of a real server, and against faulty variants of it."""

import json
import re
import socket
from pathlib import Path

import pytest
from helpers import KEEPAWAY_COMMAND, REFERENCE, read_csv, run_command
from recorded_server import OPTIONS_MESSAGE, PLAY_MESSAGES, WAITING_STATE, RecordedServer
from recordings import COMMAND_TYPES

import keepaway
from keepaway import InputError, ServerError
from keepaway.client import protocol, team_connection, udp_connection
from keepaway.envs.rng import RngState
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.server.physics import step_physics
from keepaway.envs.soccer.state import create_game
from keepaway.progress import Progress
from keepaway.storage.episode_files import read_kwy

SERVER_LOG = read_kwy(REFERENCE / "exchange.kwy")  # Written by the real server.
NO_TAKERS = WAITING_STATE.partition(" ((p r 1")[0] + ")"
ONE_TAKER = WAITING_STATE.partition(" ((p r 2")[0] + ")"
THIRD_EPISODE_INDEX = [i for i, text in enumerate(PLAY_MESSAGES) if "training Keepaway" in text][1]


@pytest.fixture(autouse=True)
def short_startup_delay(monkeypatch):
    monkeypatch.setattr(team_connection, "STARTUP_DELAY_SECONDS", 0.05)


def connect(server, **options):
    return keepaway.connect(port=server.port, **{"with_takers": True, "episodes": 3} | options)


def make_options_message(**changes):
    text = OPTIONS_MESSAGE
    for name, value in changes.items():
        text = re.sub(rf"\({name} \S+?\)", f"({name} {value})", text)
    return text


def read_episodes(path):
    return [(int(row["cycles"]), row["outcome"]) for row in read_csv(path)]


def test_connect_episodes_match_server_log():
    result = connect(RecordedServer(), kwy="client.kwy")
    actual = read_kwy(Path("client.kwy"))
    assert actual.cycles.tolist() == SERVER_LOG.cycles[1:].tolist()
    assert actual.outcomes.tolist() == SERVER_LOG.outcomes[1:].tolist()
    assert result.mean_s == pytest.approx((6.1 + 5.4 + 5.4) / 3)
    assert set(keepaway.evaluate(episodes=2).as_dict()) < set(result.as_dict())


def test_connect_commands_reproduce_next_recorded_state():
    connect(server := RecordedServer())
    states = [
        protocol.parse_fullstate(text) for text in PLAY_MESSAGES if text.startswith("(fullstate")
    ]
    world = create_game(TaskConfig()).world
    kick_count = 0
    world.noise_scale = 0
    for before, commands, after in zip(states, server.commands, states[1:], strict=False):
        if before.time == 1 or after.time in SERVER_LOG.cycles.cumsum():
            continue
        world.ball.position, world.ball.velocity = before.ball
        world.players[:5] = before.keepers + before.takers
        for index, command in enumerate(commands):
            kind, *arguments = command.strip("()").split()
            world.commands[index] = (COMMAND_TYPES[kind], *map(int, [*arguments, 0][:2]))
            kick_count += kind == "kick"
        step_physics(world, RngState.zeros())
        assert abs(world.ball.position - after.ball[0]) < 0.35  # The bounds cover server noise.
        for player, row in zip(world.players, after.keepers + after.takers, strict=False):
            assert abs(player.position - row[0]) < 0.2
            assert abs(player.body - row[2]) < 0.32
    assert kick_count > 50


def test_connect_with_external_takers_controls_only_keepers_and_adopts_server_task(capfd):
    options = make_options_message(keepaway_length=25, keepaway_width=25, visible_angle=90)
    result = connect(server := RecordedServer(3, options), with_takers=False)
    assert {len(commands) for commands in server.commands} == {3}
    assert (result.task["field"], result.task["perception"]) == (25, "mixed")
    assert result.opponent == "external"
    warnings = capfd.readouterr().err
    assert "task.field=25 instead of 20" in warnings
    assert "visible_angle=90" in warnings


def test_protocol_parses_exponents():
    options = protocol.parse_server_options("(server_param (a 1e+06)(b -2.5E3)(c 1e-05)(d 1e+999))")
    assert options == {"a": 1e6, "b": -2500, "c": 1e-5}
    message = re.sub(r"(\(stamina \S+ \S+ \S+) [^)]+", r"\1 1e+06", WAITING_STATE)
    assert {row[-1] for row in protocol.parse_fullstate(message).keepers} == {1e6}


def test_connect_plays_takers_named_by_setting():
    server = RecordedServer()
    result = connect(server, with_takers=False, overrides={"takers.policy": "hand"})
    assert (result.opponent, len(server.commands[0])) == ("hand-coded", 5)


def connect_with_vision(**server_arguments):
    server = RecordedServer(3, **server_arguments)
    return server, connect(server, with_takers=False, overrides={"task.perception": "vision"})


@pytest.mark.parametrize(
    ("join_states", "blind_time", "in_step"),
    [
        ([WAITING_STATE], 0, True),
        ([WAITING_STATE] * 2, -1, True),
        ([WAITING_STATE] * 3, -2, True),
        ([*[ONE_TAKER] * 3, WAITING_STATE], -3, True),
        ([ONE_TAKER, WAITING_STATE], -1, False),
    ],
)
def test_connect_adopts_vision_phase_of_first_taker(join_states, blind_time, in_step):
    """Play starts at time 1. A taker is blind in its first cycle and in every third after it."""
    start_times = SERVER_LOG.cycles.cumsum()[:3].tolist()
    server, result = connect_with_vision(join_states=[NO_TAKERS, *join_states], waiting_state=None)
    # Keepers that are blind in an episode's first cycle send no command.
    is_idle = [server.commands[time - 1] == [""] * 3 for time in start_times]
    assert is_idle == [(time - blind_time) % 3 == 0 for time in start_times]
    assert result.in_step == in_step


@pytest.mark.parametrize(
    ("server_arguments", "cause"),
    [
        ({"join_states": []}, "already connected"),
        ({"join_states": [NO_TAKERS, ONE_TAKER]}, "joined in different cycles"),
        (
            {"join_states": [NO_TAKERS], "options_message": make_options_message(synch_mode=0)},
            "real time",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_connect_warns_if_vision_phases_may_differ(server_arguments, cause, capfd):
    assert not connect_with_vision(**server_arguments)[1].in_step
    stderr_text = capfd.readouterr().err
    assert cause in stderr_text
    assert ("Start the 2 takers" in stderr_text) == bool(server_arguments["join_states"])


@pytest.mark.parametrize("is_late", [False, True])
def test_connect_warns_about_late_commands(is_late, capfd):
    zero_count_messages = [
        re.sub(r"\(count \d+ \d+ \d+", "(count 0 0 0", text) for text in PLAY_MESSAGES
    ]
    connect(RecordedServer(play_messages=zero_count_messages if is_late else PLAY_MESSAGES))
    warnings = capfd.readouterr().err
    if is_late:
        assert "100% of commands missed their cycle" in warnings
    else:
        assert "Warning" not in warnings


def test_connect_truncates_at_episode_limit_and_idles_keepers():
    connect(server := RecordedServer(), csv="a.csv", overrides={"test.cap_s": 5.4})
    assert read_episodes("a.csv") == [(54, "truncated"), (54, "taken"), (54, "taken")]
    idle_times = [time for time, sent in enumerate(server.commands, 1) if sent[:3] == [""] * 3]
    assert idle_times[-7:] == list(range(123 + 54, 184))


@pytest.mark.parametrize(
    ("final_messages", "message"),
    [
        ([], "stopped responding"),
        (["\xff\xfe"], "malformed message"),
        ([PLAY_MESSAGES[3][:300] + ")"], "malformed message"),
        ([re.sub(r"\(\(b\) \S+", "((b) nan", PLAY_MESSAGES[3])], "malformed message"),
        ([PLAY_MESSAGES[3].replace("8000 1 1", "8000 0 1")], "malformed message"),
        ([PLAY_MESSAGES[3].replace("p r 2 0", "p r 2 7")], "heterogeneous player types"),
        ([PLAY_MESSAGES[3].partition(" ((p r 2")[0] + ")"], "a player has left"),
        (
            [PLAY_MESSAGES[3].replace("play_on", "time_over")],
            "stopped play, with play_mode=time_over",
        ),
    ],
    ids=["exit", "bytes", "truncated", "nan", "zero effort", "types", "taker leaves", "time over"],
)
def test_connect_saves_episodes_on_server_error(final_messages, message, monkeypatch):
    monkeypatch.setattr(udp_connection, "RECEIVE_TIMEOUT_SECONDS", 1)
    server = RecordedServer(play_messages=PLAY_MESSAGES[: THIRD_EPISODE_INDEX + 9] + final_messages)
    with pytest.raises(ServerError, match=message) as raised:
        connect(server, csv="a.csv")
    assert read_episodes("a.csv") == [(61, "out")]
    assert raised.value.result.mean_s == 6.1


@pytest.mark.parametrize(
    ("server_arguments", "message"),
    [
        ({"options_message": make_options_message(fullstate_l=0)}, "server::fullstate_l=1"),
        ({"options_message": make_options_message(keepaway=0)}, "server::keepaway=1"),
        (
            {"options_message": make_options_message(keepaway_width=30)},
            "keepaway_width=30 must be equal",
        ),
        ({"options_message": make_options_message(keepaway_length=5, keepaway_width=5)}, "field"),
        ({"options_message": "(server_param)"}, "malformed"),
        ({"init_reply": "(error no_more_player_or_goalie_or_illegal_client_version)"}, "is full"),
        ({"init_reply": "(error no_more_team)"}, "two teams"),
        ({"init_reply": "(init r 1 before_kick_off)"}, "start the takers after"),
        ({"init_reply": "HTTP/1.1 400"}, "malformed"),
        ({"waiting_state": NO_TAKERS}, "0 of 2 takers joined"),
        ({"waiting_state": WAITING_STATE.replace("p l 3", "p r 3")}, "2 keepers and 3 takers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_connect_rejects_unusable_server(server_arguments, message):
    with pytest.raises(ServerError, match=message) as raised:
        connect(RecordedServer(**server_arguments), csv="a.csv", wait_s=0)
    assert raised.value.result is None
    assert not Path("a.csv").exists()


def test_connect_times_out_without_server(monkeypatch):
    monkeypatch.setattr(udp_connection, "RECEIVE_TIMEOUT_SECONDS", 0.2)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as silent_socket:
        silent_socket.bind(("127.0.0.1", 0))
        with pytest.raises(ServerError, match=r"no rcssserver responds at 127\.0\.0\.1:"):
            keepaway.connect(port=silent_socket.getsockname()[1])


def test_connect_rejects_invalid_port_and_conflicting_overrides():
    with pytest.raises(InputError, match="port=70000 must be"):
        keepaway.connect(port=70_000)
    with pytest.raises(InputError, match="perception=exact must match the server's value, mixed"):
        connect(RecordedServer(3), with_takers=False, overrides={"task.perception": "exact"})
    with pytest.raises(InputError, match=r"task\.field=25.*the server's value, 20"):
        connect(RecordedServer(), overrides={"task.field": 25})


@pytest.mark.parametrize("position", ["-12 -37", "1 2"])
def test_connect_ignores_extra_player_only_on_bench(position):
    extra_player = f"((p l 4 0) {position} 0 0 0 0 (stamina 8000 1 1 130600)) ((p r 1"
    later_messages = [text.replace("((p r 1", extra_player) for text in PLAY_MESSAGES[20:]]
    server = RecordedServer(play_messages=PLAY_MESSAGES[:20] + later_messages)
    if position == "1 2":
        with pytest.raises(ServerError, match="another player has joined"):
            connect(server)
    else:
        assert connect(server).cycles == SERVER_LOG.cycles[1:].sum()


def test_connect_saves_episodes_on_keyboard_interrupt(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "advance", raise_interrupt)  # Called after each episode.
    with pytest.raises(KeyboardInterrupt) as raised:
        connect(RecordedServer(), csv="a.csv")
    assert (read_episodes("a.csv"), raised.value.result.cycles) == ([(61, "out")], 61)


def test_connect_command_prints_partial_result_on_error():
    server = RecordedServer(play_messages=[*PLAY_MESSAGES[: THIRD_EPISODE_INDEX + 9], "nonsense"])
    result = run_command(
        *KEEPAWAY_COMMAND, "connect", "--with-takers", "--port", server.port, "--json"
    )
    assert (result.returncode, json.loads(result.stdout)["episodes"]) == (1, 1)
    assert result.stderr.splitlines()[-1].startswith("Error: the server sent a malformed message")
