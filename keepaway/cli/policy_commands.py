"""The commands that run a fixed policy."""

from typing import Annotated

from typer import Option

import keepaway
from keepaway.cli import options


def evaluate(
    policy: options.Policy = None,
    pass_policy: options.PassPolicy = None,
    get_open: options.GetOpenPolicy = None,
    taker_policy: options.TakerPolicy = None,
    code: options.Code = None,
    episodes: options.Episodes = None,
    overrides: options.Overrides = None,
    seed: options.Seed = None,
    csv: options.Csv = None,
    kwy: options.Kwy = None,
    workers: options.Workers = None,
    address: options.Address = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Measure a policy's hold time."""
    options.call_api(keepaway.evaluate, locals())


def replay(
    policy: options.Policy = None,
    episode: Annotated[
        str, Option(metavar="INDEX", help="Episode index from 0, or shortest, median or longest.")
    ] = "median",
    out: Annotated[
        str | None,
        Option(metavar="FILE", help="Output file, .html or .gif. [default: episode-N.html]"),
    ] = None,
    last: Annotated[
        float | None, Option(metavar="SECONDS", help="Render only the episode's last SECONDS.")
    ] = None,
    beliefs: Annotated[
        str | None, Option(metavar="PLAYER", help="Show the belief of K0, K1, … or T0, ….")
    ] = None,
    pass_policy: options.PassPolicy = None,
    get_open: options.GetOpenPolicy = None,
    taker_policy: options.TakerPolicy = None,
    code: options.Code = None,
    episodes: Annotated[
        int | None,
        Option(help="Number of episodes ranked for shortest, median or longest. [default: 1000]"),
    ] = None,
    overrides: options.Overrides = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """Render one evaluation episode as an HTML page or a GIF."""
    options.call_api(
        keepaway.replay, locals() | {"episode": int(episode) if episode.isdecimal() else episode}
    )


def connect(
    policy: options.Policy = None,
    host: Annotated[str, Option(help="Host of rcssserver.")] = "127.0.0.1",
    port: Annotated[int, Option(help="Player port of rcssserver.")] = 6000,
    with_takers: Annotated[bool, Option("--with-takers", help="Control the takers too.")] = False,
    wait_s: Annotated[
        float, Option("--wait", metavar="SECONDS", help="Timeout for external takers to connect.")
    ] = 120.0,
    pass_policy: options.PassPolicy = None,
    get_open: options.GetOpenPolicy = None,
    taker_policy: options.TakerPolicy = None,
    code: options.Code = None,
    episodes: options.Episodes = None,
    overrides: options.Overrides = None,
    seed: options.Seed = None,
    csv: options.Csv = None,
    kwy: options.Kwy = None,
    as_json: options.Json = False,
) -> None:
    """Measure a policy's hold time on a running rcssserver."""
    try:
        options.call_api(keepaway.connect, locals())
    except BaseException as error:
        if partial_result := getattr(error, "result", None):
            options.print_result(partial_result, as_json)
        raise
