"""The fingerprint of a Gymnasium environment: its code, its registration and its data files."""

import contextlib
import contextvars
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from keepaway.agents.user_code.dependencies import is_user_file
from keepaway.storage.fingerprints import compute_creator_fingerprint
from keepaway.storage.inputs import VOLATILE, Fingerprint

_SYSTEM_DIRECTORIES = "/proc", "/sys", "/dev", "/etc", "/usr"

# For each path that has been opened, whether it was only read.
_opened_files = contextvars.ContextVar[dict[str, bool] | None]("opened_files", default=None)


def compute_environment_fingerprint(spec: EnvSpec) -> Fingerprint:
    """The data files are those that the environment reads up to the end of its first step."""
    arguments = spec.kwargs | {"max_episode_steps": spec.max_episode_steps}
    _run_first_step(spec, seed=0)  # not recorded, since imports read files only the first time
    initial = compute_creator_fingerprint(spec.entry_point, arguments, ())
    with _record_opened_files() as opened_files:
        _run_first_step(spec, seed=1)
    read_paths = [Path(file) for file, is_read_only in opened_files.items() if is_read_only]
    data_files = filter(_is_data_file, read_paths)
    fingerprint = compute_creator_fingerprint(spec.entry_point, arguments, data_files)
    # What running the environment changes, such as a counter or a cache, is not part of it.
    return fingerprint | {key: VOLATILE for key in initial if initial[key] != fingerprint.get(key)}


def _is_data_file(path: Path) -> bool:
    is_system_file = any(map(path.absolute().is_relative_to, _SYSTEM_DIRECTORIES))
    is_regular_user_file = path.is_file() and is_user_file(str(path)) and not is_system_file
    return is_regular_user_file and path.suffix != ".pyc"


def _run_first_step(spec: EnvSpec, seed: int) -> None:
    # The rollout reports a failure later, with the environment's id.
    with contextlib.suppress(Exception), contextlib.closing(gymnasium.make(spec)) as env:
        env.reset(seed=seed)
        env.action_space.seed(seed)
        env.step(env.action_space.sample())


@contextlib.contextmanager
def _record_opened_files() -> Iterator[dict[str, bool]]:
    _install_audit_hook()
    opened_files: dict[str, bool] = {}
    token = _opened_files.set(opened_files)
    try:
        yield opened_files
    finally:
        _opened_files.reset(token)


@functools.cache  # an audit hook cannot be removed
def _install_audit_hook() -> None:
    def record_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened_files := _opened_files.get()) is not None:
            file, _, flags = arguments
            if not isinstance(file, int):
                is_read_only = not flags & (os.O_WRONLY | os.O_RDWR)
                name = os.fsdecode(file)
                opened_files[name] = is_read_only and opened_files.get(name, True)

    sys.addaudithook(record_event)
