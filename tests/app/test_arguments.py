"""Argument validation in the public functions, and argument forwarding by the commands."""

import inspect
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import keepaway
from keepaway import cli


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("trajectory", {"episode": [0, 1]}),
        ("trajectory", {"episode": np.arange(2)}),
        ("trajectory", {"episode": True}),
        ("trajectory", {"last": "5"}),
        ("replay", {"out": 5}),
        ("replay", {"overrides": "task.field=25"}),
        ("evaluate", {"policy": ["a", "b"]}),
        ("evaluate", {"code": [print]}),
        ("evaluate", {"csv": True}),
        ("train", {"recipe": {"seed": 1}}),
        ("train", {"wait_s": "60"}),
        ("train", {"tracking_uri": Path("mlflow.db")}),
        ("study", {"name": None}),
        ("connect", {"port": "6000"}),
        ("Evaluator", {"hidden": 2.0}),
    ],
    ids=str,
)
def test_type_check_names_invalid_argument(function, arguments):
    with pytest.raises(keepaway.InputError, match=f"^{next(iter(arguments))}=.* must be "):
        getattr(keepaway, function)(**arguments)
    assert list(Path().iterdir()) == []


def test_type_check_rejects_list_as_variadic_argument():
    with pytest.raises(keepaway.InputError, match=r"runs=\['a', 'b'\] must be a string or a path"):
        keepaway.compare(["a", "b"])


def test_type_check_accepts_numpy_scalars():
    trajectory = keepaway.trajectory(episode=np.int64(1), last=np.float32(1), seed=np.uint8(2))
    assert (trajectory.episode, len(trajectory.role)) == (1, 10)


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("evaluate a.npz --pass hold", {"policy": "a.npz", "pass_policy": "hold", "code": ()}),
        ("replay --episode 3 --code a.py", {"episode": 3, "code": ["a.py"]}),
        ("connect --wait 5 --with-takers", {"wait_s": 5, "with_takers": True}),
        ("train pass --set a.b=2 --set c=d", {"overrides": {"a.b": 2, "c": "d"}}),
        ("study memory --wait 5", {"name": "memory", "wait_s": 5, "overrides": {}}),
    ],
)
def test_command_forwards_options_to_public_function(command_line, expected, monkeypatch):
    name, *words = command_line.split()
    parameters = set(inspect.signature(getattr(keepaway, name)).parameters)
    if name == "replay":  # Its `**options` are keyword arguments of `evaluate`.
        parameters |= set(inspect.signature(keepaway.evaluate).parameters)
    actual = {}

    def record_arguments(**arguments):
        actual.update(arguments)
        return keepaway.Result(episodes=1)

    monkeypatch.setitem(vars(keepaway), name, record_arguments)
    result = CliRunner().invoke(cli.app, [name, *words, "--json"], catch_exceptions=False)
    assert result.stdout == '{"episodes": 1}\n'
    assert actual.keys() <= parameters
    assert {key: actual[key] for key in expected} == expected
