"""What a registry of learners or optimizers implies for its settings section."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pydantic import BeforeValidator
from pydantic_core import PydanticKnownError

from keepaway.envs.config import StrictModel

type Registry = Mapping[str, str]  # "module:Class" of a `Method`, by name


class KeyRule(NamedTuple):
    """Whether some dotted keys affect a run, given its other settings."""

    keys: Iterable[str]
    has_effect: bool
    requirement: str  # completes "... would have no effect without"


def list_settings_models(registry: Registry) -> list[type[StrictModel]]:
    """Return the models of the keys that the registered methods add to their section."""
    models = dict.fromkeys(resolve_name(name).settings_model for name in registry.values())
    key_counts = Counter(key for model in models for key in model.model_fields)
    if shared_keys := [key for key, count in key_counts.items() if count > 1]:
        raise ValueError(f"keys={shared_keys} must each be declared by only one settings_model")
    return [model for model in models if model is not StrictModel]


def create_method_validator(registry: Registry, *other_names: str) -> BeforeValidator:
    """Return a validator that has the error message of a `Literal` of the names."""

    def validate_method(value: Any) -> Any:
        if value not in (names := [*registry, *other_names]):
            raise PydanticKnownError("literal_error", {"expected": _format_choices(names, "'")})
        return value

    return BeforeValidator(validate_method)


def iterate_method_rules(section: str, registry: Registry, method: str) -> Iterator[KeyRule]:
    """Yield a rule for each key of `section` that a registered method declares."""
    methods_by_key: dict[str, list[str]] = {}
    for name, reference in registry.items():
        method_class = resolve_name(reference)
        for key in (*method_class.used_keys, *method_class.settings_model.model_fields):
            methods_by_key.setdefault(key, []).append(name)
    for key, names in methods_by_key.items():
        requirement = f"{section}.method={_format_choices(names, '"')}"
        if len(other_names := registry.keys() - names) == 1:
            requirement = f'a {section}.method other than "{other_names.pop()}"'
        yield KeyRule([f"{section}.{key}"], method in names, requirement)


def list_section_keys(section: str, settings: StrictModel) -> list[str]:
    return [f"{section}.{name}" for name in type(settings).model_fields]


def _format_choices(names: Sequence[str], quote: str) -> str:
    *leading, last = (f"{quote}{name}{quote}" for name in names)
    return f"{', '.join(leading)} or {last}" if leading else last
