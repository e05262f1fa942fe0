"""The commands that create and inspect training runs."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import keepaway
from keepaway.cli import options
from keepaway.cluster.pool import DEFAULT_WAIT_SECONDS


def train(
    recipe: Annotated[
        str, Argument(help="joint, pass, get-open, grid-world, another recipe, or a TOML file.")
    ] = "joint",
    overrides: options.Overrides = None,
    pass_policy: options.PassPolicy = None,
    get_open: options.GetOpenPolicy = None,
    taker_policy: options.TakerPolicy = None,
    code: options.Code = None,
    seed: options.Seed = None,
    out: options.Out = None,
    workers: options.Workers = None,
    address: options.Address = None,
    device: options.Device = "cpu",
    wait_s: options.Wait = DEFAULT_WAIT_SECONDS,
    tracking_uri: options.TrackingUri = None,
    as_json: options.Json = False,
) -> None:
    """Train, save the best policy, and test it on held-out episodes."""
    result = options.call_api(keepaway.train, locals())
    if as_json:
        return
    print(f"Each was tested on {result.episodes:,} held-out episodes.")
    print(f"Run directory: {result.run_folder}")
    if (replay_page := Path(result.run_folder, "replay.html")).exists():
        print(f"Replay: {replay_page.as_uri()}")
    uri_hint = ", and the same --tracking-uri" if tracking_uri else ""
    print(f"Compare runs with: keepaway ui{uri_hint}")


def study(
    name: Annotated[
        str, Argument(help="grid-world, pass-methods, pass-get-open, memory, or a TOML file.")
    ],
    quick: Annotated[bool, Option("--quick", help="Apply the study's [quick] table.")] = False,
    overrides: options.Overrides = None,
    code: options.Code = None,
    out: options.Out = None,
    workers: options.Workers = None,
    address: options.Address = None,
    device: options.Device = "cpu",
    wait_s: options.Wait = DEFAULT_WAIT_SECONDS,
    tracking_uri: options.TrackingUri = None,
    as_json: options.Json = False,
) -> None:
    """Train over a grid of settings and seeds, and compare the results."""
    options.call_api(keepaway.study, locals())


def compare(
    runs: Annotated[
        list[str],
        Argument(help="Run directories, study directories and .kwy logs, as PATH or LABEL=PATH."),
    ],
    out: Annotated[
        str | None, Option(metavar="DIR", help="Output directory. [default: under runs/]")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Plot learning curves, and tabulate final scores and their differences."""
    options.print_result(keepaway.compare(*runs, out=out), as_json)


def sync(
    directories: Annotated[list[str], Argument(help="Run or study directories.")],
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Upload the data that MLflow lacks for these directories."""
    run_ids = keepaway.sync(*directories, tracking_uri=tracking_uri)
    print(f"Runs now up to date in MLflow: {len(run_ids)}")


def ui(
    tracking_uri: options.TrackingUri = None,
    port: Annotated[int | None, Option(help="Loopback port. [default: 5000 if free]")] = None,
) -> None:
    """Serve the MLflow UI for this project's runs."""
    print("Starting MLflow…", file=sys.stderr)
    with keepaway.ui(tracking_uri=tracking_uri, port=port) as url:
        print(url, flush=True)
        print("Open this URL in a browser. Press Ctrl-C to exit.", file=sys.stderr)
        # A remote tracking server provides the UI itself, so there is no child process.
        with contextlib.suppress(ChildProcessError):
            os.wait()
            raise OSError("the MLflow server has exited")
