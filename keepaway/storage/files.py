"""Output path checks, and atomic writes: a crash leaves either the old file or the new one."""

import contextlib
import hashlib
import itertools
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path

from keepaway.errors import InputError

# Default parent of output directories and the MLflow store, relative to the working directory.
RUNS_DIRECTORY = Path("runs")
TEMPORARY_SUFFIX = ".keepaway-draft"


@contextlib.contextmanager
def stage_atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is synced and renamed to `path` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(6)}{TEMPORARY_SUFFIX}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with stage_atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_files_in_order(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents` by file name. All files are synced before any is renamed, in order."""
    with contextlib.ExitStack() as stack:
        for name in reversed(list(contents)):  # The stack unwinds in reverse order.
            with stack.enter_context(stage_atomic_write(directory / name)).open("wb") as file:
                file.write(contents[name])
                file.flush()
                os.fsync(file.fileno())


def compute_file_digest(path: Path) -> str:
    """Return the first 16 hexadecimal digits of the file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def check_output_path(file: str | Path, *suffixes: str) -> Path:
    """Return `file` as a writable path that ends in one of `suffixes`, or raise `InputError`.

    The suffix is required so that a mistyped argument cannot overwrite a policy or source file.
    """
    path = Path(file).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"output path {path} must end in {' or '.join(suffixes)}")
    if path.is_dir():
        raise InputError(f"output path {path} is a directory; it must be a file")
    check_writable(path.parent)
    return path


def check_writable(directory: Path) -> None:
    """Raise `InputError` unless `directory` is writable or can be created."""
    existing = next(filter(os.path.lexists, (directory, *directory.parents)))
    if not existing.is_dir():
        raise InputError(f"cannot write to {directory}: {existing} is not a directory")
    if not os.access(existing, os.W_OK):
        raise InputError(f"cannot write to {directory}: {existing} is not writable")


def find_unused_path(path: Path) -> Path:
    """Return `path`, with a numeric suffix on its stem if it already exists."""
    numbered_paths = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(itertools.filterfalse(os.path.lexists, itertools.chain([path], numbered_paths)))
