"""Output directories: validation, creation, locking, and writers for JSON and CSV files."""

import contextlib
import csv
import io
import itertools
import json
import shlex
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from keepaway import __version__
from keepaway.errors import InputError
from keepaway.storage import files
from keepaway.storage.run_record import FORMAT_VERSION, detect_directory_type, get_marker_path

_LOCK_NAME = ".keepaway-lock"
_LOCK_TIMEOUT_SECONDS = 0.5  # Longer than `is_locked` holds the lock in another process.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def check_output_directory(path: Path | None, directory_type: str, database: Path | None) -> None:
    """Raise `InputError` unless `path` is new, empty, or unlocked and of `directory_type`.

    A `path` of None means a new directory under `runs`. `database` is the MLflow database file,
    which must be outside `path`.
    """
    files.check_writable(files.RUNS_DIRECTORY if path is None else path)
    if path is None:
        return
    if database is not None and database.resolve().is_relative_to(path.resolve()):
        raise InputError(f"out={path} would contain the MLflow store; use a subdirectory of it")
    ignored_suffixes = _LOCK_NAME, files.TEMPORARY_SUFFIX
    is_empty = all(entry.name.endswith(ignored_suffixes) for entry in path.glob("*"))
    if detect_directory_type(path) != directory_type and not is_empty:
        raise InputError(f"out={path} contains other files; use a new or empty directory")
    marker = get_marker_path(path, directory_type)
    if marker.exists() and b"keepaway-" not in marker.read_bytes():
        raise InputError(f"{marker} was not written by keepaway; use a new or empty directory")
    if is_locked(path):
        raise InputError(f"{path} is locked by another process")


def is_locked(path: Path) -> bool:
    try:
        with _acquire_lock(path) if (path / _LOCK_NAME).exists() else contextlib.nullcontext():
            return False
    except InputError:
        return True


@contextlib.contextmanager
def print_resume_hint_on_error(path: Path, log: Callable[[str], object]) -> Iterator[None]:
    """If the block raises, pass `log` a message with the option that resumes from `path`."""
    try:
        yield
    except BaseException:
        log(f"To resume, run the same command with --out {shlex.quote(str(path))}")
        raise


def create_output_directory(name: str) -> Path:
    """Create a unique directory under `runs`, named by `name` and a timestamp."""
    name = f"{name[:40]}-{time.strftime('%Y%m%d-%H%M%S')}"
    files.RUNS_DIRECTORY.mkdir(exist_ok=True)
    for number in itertools.count(1):
        path = files.RUNS_DIRECTORY / (name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


@contextlib.contextmanager
def lock_output_directory(
    path: Path, directory_type: str, metadata: Mapping[str, Any]
) -> Iterator[None]:
    """Hold the write lock of `path`, which the OS releases even if the process is killed.

    Deletes stale temporary files, and writes a marker file with `metadata` if there is none.
    """
    path.mkdir(parents=True, exist_ok=True)
    with _acquire_lock(path):
        for stale_path in path.glob(f".*{files.TEMPORARY_SUFFIX}"):
            shutil.rmtree(stale_path) if stale_path.is_dir() else stale_path.unlink()
        if detect_directory_type(path) is None:
            write_marker(path, directory_type, metadata)
        yield


def write_marker(path: Path, directory_type: str, metadata: Mapping[str, Any]) -> None:
    """Write the marker file that identifies `path` as a new `directory_type`, with a unique id."""
    header = {"format": f"keepaway-{directory_type}", "version": FORMAT_VERSION}
    header |= {"keepaway_version": __version__, "id": uuid.uuid4().hex, "started": time.time()}
    write_json(get_marker_path(path, directory_type), {**header, **metadata})


def encode_json(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    files.write_atomically(path, encode_json(content))


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would parse as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    files.write_atomically(path, text.getvalue().encode(errors="replace"))


def _acquire_lock(path: Path) -> contextlib.AbstractContextManager[object]:
    try:
        return FileLock(path / _LOCK_NAME).acquire(_LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise InputError(f"{path} is locked by another process") from None
