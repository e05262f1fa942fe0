"""Multiagent learning on RoboCup Keepaway."""

import importlib
from typing import TYPE_CHECKING

from keepaway.registration import register_environments

if TYPE_CHECKING:
    from keepaway.agents.rollouts.recording import Trajectory as Trajectory
    from keepaway.api.compare import compare as compare
    from keepaway.api.connect import connect as connect
    from keepaway.api.evaluate import evaluate as evaluate
    from keepaway.api.evaluator import Evaluator as Evaluator
    from keepaway.api.replay import replay as replay
    from keepaway.api.replay import trajectory as trajectory
    from keepaway.api.study import study as study
    from keepaway.api.train import train as train
    from keepaway.errors import ClusterError as ClusterError
    from keepaway.errors import InputError as InputError
    from keepaway.errors import OwnCodeError as OwnCodeError
    from keepaway.errors import ServerError as ServerError
    from keepaway.problems.gym import load_controller as load_controller
    from keepaway.result import Result as Result
    from keepaway.tracking.sync_client import sync as sync
    from keepaway.tracking.ui_server import ui as ui

__version__ = "0.2.0"

# Imported on first use, so that `keepaway --help` and Ray workers load only what they need.
_LAZY_EXPORTS = {
    "ClusterError": "errors",
    "Evaluator": "api.evaluator",
    "InputError": "errors",
    "OwnCodeError": "errors",
    "Result": "result",
    "ServerError": "errors",
    "Trajectory": "agents.rollouts.recording",
    "compare": "api.compare",
    "connect": "api.connect",
    "evaluate": "api.evaluate",
    "load_controller": "problems.gym",
    "replay": "api.replay",
    "study": "api.study",
    "sync": "tracking.sync_client",
    "train": "api.train",
    "trajectory": "api.replay",
    "ui": "tracking.ui_server",
}

register_environments()


def __getattr__(name: str) -> object:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'keepaway' has no attribute {name!r}")
    return getattr(importlib.import_module(f"keepaway.{_LAZY_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return list(_LAZY_EXPORTS)
