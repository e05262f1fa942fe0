"""Comparison of the inputs of runs: the functions and policy files that their settings name."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

# Maps each component, "KIND of NAME" or only "KIND", to a digest or to a number as text.
Fingerprint = dict[str, str]
CODE, VALUE, DATA_FILE, WEIGHTS = "code", "value", "content", "weights"  # The stored kinds.
VOLATILE = "volatile"  # A wildcard that matches any digest.

_SOURCE_KEY = re.compile(r"\w+\.policy|pass\.(features|reward)|get_open\.start")
_DIGEST = re.compile("[0-9a-f]{16}")


class RunInputs(NamedTuple):
    """The settings of a run and the content that they reference, by dotted settings key."""

    settings: Mapping[str, Any]
    digests: Mapping[str, str]  # Of source files and weights.
    fingerprints: Mapping[str, Fingerprint] | None  # Version 0.1.0 stored none.
    cached_fingerprints: Mapping[str, Fingerprint] = {}  # The fallback, from the function cache.

    def get_function_fingerprint(self, key: str) -> Fingerprint:
        """Return the fingerprint without weights; empty if `key` names no known function."""
        fingerprint = (self.fingerprints or self.cached_fingerprints).get(key, {})
        return {name: digest for name, digest in fingerprint.items() if name != WEIGHTS}


def is_reference(key: str, value: Any) -> bool:
    """Whether a setting names a file or a function, rather than a built-in choice."""
    return bool(_SOURCE_KEY.fullmatch(key)) and not str(value).isidentifier()


def find_input_changes(old: RunInputs, new: RunInputs, key: str) -> list[str]:
    """Describe how the content that `key` names differs. Its location does not matter."""
    if old.fingerprints is not None and new.fingerprints is not None:
        return describe_changes(old.fingerprints.get(key, {}), new.fingerprints.get(key, {}))
    fingerprints = old.get_function_fingerprint(key), new.get_function_fingerprint(key)
    if all(fingerprints) and (changes := describe_changes(*fingerprints)):
        return changes
    old_value, new_value = old.settings.get(key), new.settings.get(key)
    # A digest covers a whole file, so it does not distinguish the functions in that file.
    if is_reference(key, old_value) and Path(str(old_value)).name != Path(str(new_value)).name:
        return [f"it was {old_value} and is now {new_value}"]
    return ["its content differs"] if old.digests.get(key) != new.digests.get(key) else []


def find_changed_components(old: Fingerprint, new: Fingerprint) -> list[str]:
    """Return the keys that differ between `old` and `new`, or that only one of them has."""
    return [key for key in old | new if not _is_same_component(key, old.get(key), new.get(key))]


def describe_changes(old: Fingerprint, new: Fingerprint) -> list[str]:
    """Return one phrase for each changed component, such as "the code of helper differs"."""
    changed = find_changed_components(old, new)
    if CODE in changed:  # Different code references different names, so omit those.
        changed = [key for key in changed if key in old and key in new] or [CODE]
    return [
        f"the {key} was {old[key]} and is now {new[key]}"
        if _is_number(key, old) and _is_number(key, new)
        else f"the {key} {'differ' if key == WEIGHTS else 'differs'}"
        for key in changed
    ]


def compute_summary_digest(fingerprint: Fingerprint) -> str:
    """Return one digest of all components, which does not depend on the Python version."""
    digests = {
        key: digest.split()[-1] if key.startswith(CODE) else digest
        for key, digest in fingerprint.items()
    }
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:8]


def format_component(key: str, fingerprint: Fingerprint) -> str:
    """Return a short label, such as "threshold=5.0" or "code=3fa1b2"."""
    value = fingerprint.get(key, "none")
    if not _is_number(key, fingerprint):
        value = value.split()[1][:6] if " " in value else value[:6]
    return f"{key.rpartition(' of ')[2]}={value}"


def _is_number(key: str, fingerprint: Fingerprint) -> bool:
    return key.startswith(VALUE) and key in fingerprint and not _DIGEST.fullmatch(fingerprint[key])


def _is_same_component(key: str, old: str | None, new: str | None) -> bool:
    """Compare two values of the component `key`.

    A code component is "PYTHON_VERSION BYTECODE_DIGEST SOURCE_DIGEST". The bytecode is preferred,
    because the file may have been edited since its import. Only the source can be compared
    between Python versions.
    """
    if VOLATILE in (old, new):
        return True
    if old is None or new is None or not key.startswith(CODE):
        return old == new
    old_fields, new_fields = old.split(), new.split()
    compared = slice(1, 2) if old_fields[:1] == new_fields[:1] else slice(2, 3)
    return old_fields[compared] == new_fields[compared]
