"""The per-user cache through which a policy file refers to a user function without holding code.

The policy file stores a digest, under which the serialized function is cached for the user who
saved it. That user gets the function as it was when saved. Any other user must name a Python file
whose function has the fingerprint that the policy file stores.
"""

import hashlib
import os
import re
import sys
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from keepaway.agents.user_code.functions import FunctionKind, UserFunction, deserialize_function
from keepaway.agents.user_code.loading import load_function_from_file
from keepaway.envs.jit.cache import CACHE_ROOT, check_cache_writable
from keepaway.errors import InputError
from keepaway.storage.files import write_atomically
from keepaway.storage.fingerprints import compute_function_fingerprint
from keepaway.storage.inputs import DATA_FILE, VOLATILE, Fingerprint, describe_changes

TrustedFiles = str | Path | Iterable[str | Path] | None  # Python files that may be executed.

_CACHE_DIRECTORY = CACHE_ROOT / "functions" / sys.implementation.cache_tag


def get_fingerprint(user_function: UserFunction) -> Fingerprint:
    """Return the fingerprint of `user_function`, which is computed once and kept on it."""
    if user_function.fingerprint is None:
        user_function.fingerprint = compute_function_fingerprint(user_function.function)
    return user_function.fingerprint


def check_function_cache() -> None:
    """Create the cache directory, and raise `InputError` unless `store_function` can write."""
    check_cache_writable(_CACHE_DIRECTORY.parent)
    _CACHE_DIRECTORY.mkdir(exist_ok=True, mode=0o700)
    check_cache_writable(_CACHE_DIRECTORY)


def store_function(user_function: UserFunction) -> dict[str, Any]:
    """Write `user_function` to the cache, and return the reference that a policy file stores."""
    digest = hashlib.sha256(user_function.serialized).hexdigest()
    if not (_CACHE_DIRECTORY / digest).exists():
        check_function_cache()
        write_atomically(_CACHE_DIRECTORY / digest, user_function.serialized)
    return {
        "file": Path(user_function.file).name,
        "function": user_function.name,
        "digest": digest,
        "source_digest": _compute_source_digest(user_function),
        "fingerprint": get_fingerprint(user_function),
    }


def load_stored_function(
    reference: dict[str, Any], kind: FunctionKind, code: TrustedFiles, policy_path: Path
) -> UserFunction:
    """Load the function of `reference` from the files in `code`, or else from the cache.

    Raises `InputError` if it is unavailable, or has changed since `policy_path` was saved.
    """
    file, name = str(reference["file"]), str(reference["function"])
    trusted_files = [code] if isinstance(code, str | os.PathLike) else code or ()
    if paths := [Path(path).expanduser() for path in trusted_files]:
        source_path = next((path for path in paths if path.name == file), paths[0])
        user_function = load_function_from_file(source_path, name, kind)
        changes = _find_code_changes(reference, user_function, policy_path)
    elif cached := load_cached_function(reference, kind):
        user_function = cached
        changes = _find_data_file_changes(reference, cached)
    else:
        copy = policy_path.parent / "code" / Path(file).name
        raise InputError(
            f"{policy_path} needs the function {name} from {file}, and a policy file never runs"
            f" code by itself. If you trust the file, use --code {copy if copy.is_file() else file}"
        )
    if changes:
        raise InputError(
            f"{user_function} is not the function that {policy_path} was saved with:"
            f" {'; '.join(changes)}. Restore the original code and data files"
        )
    user_function.fingerprint = reference.get("fingerprint", user_function.fingerprint)
    return user_function


def load_cached_function(reference: Mapping[str, Any], kind: FunctionKind) -> UserFunction | None:
    """Return the function of `reference`, or None if this user's cache lacks it."""
    file, name, digest = (str(reference[key]) for key in ("file", "function", "digest"))
    if re.fullmatch("[0-9a-f]{64}", digest) and (_CACHE_DIRECTORY / digest).is_file():
        return deserialize_function((_CACHE_DIRECTORY / digest).read_bytes(), kind, file, name)
    return None


def get_source_bytes(user_function: UserFunction | None) -> bytes:
    """Return the input of `source_digest` and a run's `digests`, which predate fingerprints."""
    if user_function is None:
        return b""
    code = user_function.function.__code__
    numbers = [constant for constant in code.co_consts if isinstance(constant, int | float)]
    return b"".join(sorted(user_function.sources.values())) or code.co_code + repr(numbers).encode()


def _find_code_changes(
    reference: Mapping[str, Any], user_function: UserFunction, policy_path: Path
) -> list[str]:
    stored = reference.get("fingerprint")  # Version 0.1.0 stored none.
    if stored is None and (cached := load_cached_function(reference, user_function.kind)):
        stored = get_fingerprint(cached)
    if stored is not None:
        # The policy's weights replace the declared `start`, so that may differ.
        expected = stored | {"value of @parameters": VOLATILE}
        return describe_changes(expected, get_fingerprint(user_function))
    if reference["source_digest"] not in ("", _compute_source_digest(user_function)):
        return ["the code differs"]
    warnings.warn(
        f"{policy_path} is from keepaway 0.1.0, which did not record the values that"
        f" {user_function} reads, so they cannot be verified",
        stacklevel=1,
    )
    return []


def _find_data_file_changes(reference: Mapping[str, Any], cached: UserFunction) -> list[str]:
    """Compare the files that `cached` opens when called. The cache holds only its values."""
    stored = reference.get("fingerprint", {})
    stored = {key: digest for key, digest in stored.items() if key.startswith(DATA_FILE)}
    current = compute_function_fingerprint(cached.function) if stored else {}
    return describe_changes(stored, {key: current[key] for key in stored if key in current})


def _compute_source_digest(function: UserFunction) -> str:
    return hashlib.sha256(get_source_bytes(function)).hexdigest() if function.sources else ""
