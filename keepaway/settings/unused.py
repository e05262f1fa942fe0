"""Detection of the settings that have no effect on a run, given its other settings."""

from collections.abc import Iterable

from keepaway.errors import InputError
from keepaway.settings.common import BaseTrainingSettings


def find_unused_keys(settings: BaseTrainingSettings) -> dict[str, str]:
    """Return the first unmet requirement of each dotted key that has no effect."""
    requirements: dict[str, str] = {}
    for rule in (*settings.iterate_key_rules(), *settings.search.iterate_key_rules()):
        for key in () if rule.has_effect else rule.keys:
            requirements.setdefault(key, rule.requirement)
    return requirements


def check_keys_used(
    keys: Iterable[str], runs: Iterable[BaseTrainingSettings], prefix: str = ""
) -> None:
    """Raise `InputError`, starting with `prefix`, if one of `keys` affects none of `runs`."""
    unused_by_run = [find_unused_keys(settings) for settings in runs]
    keys_by_requirement: dict[str, list[str]] = {}
    for key in keys:
        if all(key in unused_keys for unused_keys in unused_by_run):
            keys_by_requirement.setdefault(unused_by_run[0][key], []).append(key)
    if keys_by_requirement:
        messages = (
            f"{', '.join(unused_keys)} would have no effect without {requirement}"
            for requirement, unused_keys in keys_by_requirement.items()
        )
        raise InputError(prefix + "; ".join(messages))
