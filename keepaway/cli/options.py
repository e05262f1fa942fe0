"""Options shared by several commands, and their conversion to arguments of the public API."""

import json
import tomllib
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from keepaway.errors import InputError
from keepaway.result import Result

_POLICY_SOURCES = "a policy file, or FILE.py:FUNCTION."

Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a setting, such as task.field=25."),
]
PassPolicy = Annotated[
    str | None,
    Option("--pass", metavar="POLICY", help=f"Pass policy: hold, random, hand, {_POLICY_SOURCES}"),
]
GetOpenPolicy = Annotated[
    str | None, Option(metavar="POLICY", help=f"GetOpen policy: random, hand, {_POLICY_SOURCES}")
]
TakerPolicy = Annotated[
    str | None, Option(metavar="POLICY", help=f"Taker policy: hand, {_POLICY_SOURCES}")
]
Code = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="Python file that defines the functions a policy file refers to."),
]
Policy = Annotated[
    str | None, Argument(help="Policy file, run directory or champion name. [default: hand-coded]")
]
Episodes = Annotated[int | None, Option(help="Number of episodes. [default: 1000]")]
Csv = Annotated[str | None, Option(metavar="FILE.csv", help="Write one row per episode.")]
Kwy = Annotated[str | None, Option(metavar="FILE.kwy", help="Write a log in rcssserver's format.")]
Seed = Annotated[int | None, Option(help="Random seed; it determines the result. [default: 0]")]
Workers = Annotated[int | None, Option(help="Number of Ray workers; 0 runs without Ray.")]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="Existing Ray cluster to use.")]
Device = Annotated[str, Option(metavar="cpu|cuda", help="Device that simulates the episodes.")]
TrackingUri = Annotated[
    str | None,
    Option(metavar="URI", help="MLflow store. [default: $MLFLOW_TRACKING_URI, or runs/mlflow.db]"),
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Out = Annotated[
    str | None,
    Option(metavar="DIR", help="Output directory: new, or one to resume. [default: under runs/]"),
]
Wait = Annotated[
    float, Option("--wait", metavar="SECONDS", help="Timeout while the cluster has no free CPU.")
]


def call_api(function: Callable[..., Result], options: dict[str, Any]) -> Result:
    """Call a public function with a command's `locals()`, print its result and return it.

    Every command parameter except `as_json` must have the name of a parameter of `function`.
    """
    arguments = {name: value for name, value in options.items() if name != "as_json"}
    arguments["overrides"] = parse_overrides(options["overrides"])
    arguments["code"] = options["code"] or ()
    result = function(**arguments)
    print_result(result, options["as_json"])
    return result


def parse_overrides(assignments: list[str] | None) -> dict[str, Any]:
    """Parse KEY=VALUE strings. A value is TOML, or else an unquoted string such as a path."""
    overrides = {}
    for assignment in assignments or []:
        key, separator, text = map(str.strip, assignment.partition("="))
        if not key or not separator:
            raise InputError(f"--set {assignment!r} must have the form KEY=VALUE")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides


def print_result(result: Result, as_json: bool) -> None:
    print(json.dumps(result.as_dict()) if as_json else result)
