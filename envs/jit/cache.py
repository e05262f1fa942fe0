"""The disk cache of compiled kernels, keyed by a source digest so that no entry is stale."""

import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

from keepaway.errors import InputError

CACHE_VARIABLE = "KEEPAWAY_CACHE_DIR"
_configured_root = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("keepaway")
CACHE_ROOT = Path(_configured_root).expanduser().absolute()


def _compute_source_digest() -> str:
    root = Path(__file__).parents[2]
    sources = sorted(path for name in ("agents", "envs") for path in (root / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


# Numba invalidates a cached function when its file changes, but not when a callee's file does.
# Each version of the compiled source therefore has a separate cache directory.
SOURCE_DIGEST = _compute_source_digest()
CACHE_DIRECTORY = CACHE_ROOT / SOURCE_DIGEST


def check_cache_writable(directory: Path) -> None:
    """Create `directory` within the cache, and raise `InputError` unless it is writable."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(
            f"cannot write to the cache directory {directory} ({error.strerror});"
            f" set {CACHE_VARIABLE} to a writable directory"
        ) from None


# Otherwise Numba would fall back to `__pycache__`, where stale kernels are not detected.
check_cache_writable(CACHE_DIRECTORY)
