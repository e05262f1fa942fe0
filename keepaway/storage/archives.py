"""Versioned `.npz` archives with a JSON header: the container of policies and checkpoints."""

import contextlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from keepaway.envs.jit.records import Float32Array
from keepaway.errors import InputError


class Archive(NamedTuple):
    """The decoded content of an archive file."""

    path: Path
    header: dict[str, Any]
    arrays: dict[str, Any]

    def read_finite_array(self, name: str) -> Float32Array:
        """Return array `name` as contiguous float32. Raise `ValueError` for NaN or infinity."""
        values = np.ascontiguousarray(self.arrays[name], np.float32)
        if not np.isfinite(values).all():
            raise ValueError(f"{name} contains values that are not finite")
        return values


class ArchiveFormat(NamedTuple):
    """Encodes and validates one type of archive."""

    name: str  # The header's "format" is "keepaway-<name>".
    version: int  # The version that is written, and the newest that can be read.
    max_gibibytes: int  # Limit on the uncompressed size.

    def encode_archive(self, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> bytes:
        """Return the compressed archive. Equal content always gives identical bytes."""
        header = {"format": f"keepaway-{self.name}", "version": self.version, **header}
        content = io.BytesIO()
        np.savez_compressed(content, header=json.dumps(header), **arrays)
        return content.getvalue()

    def read_archive(self, path: Path) -> Archive:
        """Load all arrays, without pickle. Raise `InputError` for a missing or invalid file."""
        if not path.is_file():
            raise InputError(f"there is no {self.name} file at {path}")
        file = path.open("rb")
        try:
            with file, translate_format_errors(path), np.lib.npyio.NpzFile(file) as arrays:
                header = self._read_header(arrays, path)
                return Archive(path, header, {name: arrays[name] for name in arrays})
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError):
            message = f"{path} is truncated, corrupt, or not a keepaway {self.name} file"
            raise InputError(message) from None

    def _read_header(self, arrays: Any, path: Path) -> dict[str, Any]:
        if sum(entry.file_size for entry in arrays.zip.infolist()) > self.max_gibibytes * 2**30:
            raise InputError(f"{path} exceeds the limit of {self.max_gibibytes} GiB uncompressed")
        if arrays.zip.testzip() is not None:  # Verify the checksums before parsing.
            raise zipfile.BadZipFile
        header = json.loads(str(arrays["header"])) if "header" in arrays else None
        if not isinstance(header, dict) or header.get("format") != f"keepaway-{self.name}":
            raise InputError(f"{path} is not a keepaway {self.name} file")
        if header["version"] > self.version:
            raise InputError(
                f"{path} has format version {header['version']}, and this keepaway reads up to"
                f" {self.version}; upgrade keepaway"
            )
        return header


@contextlib.contextmanager
def translate_format_errors(path: Path) -> Iterator[None]:
    """Convert errors caused by malformed content of the archive at `path` to `InputError`."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} is corrupt: key {error} is missing") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise InputError(f"{path} is corrupt: {location}: {first_error['msg']}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is corrupt: {error}") from None
