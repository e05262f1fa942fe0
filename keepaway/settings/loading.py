"""Loading and validation of settings, from a recipe and overrides."""

import functools
import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from keepaway.agents.user_code.loading import is_function_reference
from keepaway.data import RECIPES
from keepaway.errors import InputError, format_suggestion
from keepaway.problems.registry import DEFAULT_WORLD, ENVIRONMENTS, load_environment
from keepaway.settings.common import BaseTrainingSettings
from keepaway.settings.keys import flatten_keys
from keepaway.settings.sources import TRAINING_KEYWORDS, resolve_sources
from keepaway.settings.unused import find_unused_keys

MAX_RECIPE_BYTES = 2**20
_FREE_FORM_PREFIX = "env.options."  # any key may follow it


def load_training_settings(
    recipe: str | Path, overrides: Mapping[str, Any], directory: Path = Path()
) -> BaseTrainingSettings:
    """Load a built-in recipe or a TOML file. Paths in `overrides` are relative to `directory`."""
    path, values = _read_recipe(recipe)
    overrides = flatten_keys(overrides)
    values = {key: value for key, value in values.items() if key not in overrides}
    values = resolve_sources(_relocate_sources(values, path), TRAINING_KEYWORDS, path.parent)
    values |= resolve_sources(overrides, TRAINING_KEYWORDS, directory)
    world = str(values.get("world", DEFAULT_WORLD))
    model = load_environment(world).settings_model
    settings = validate_settings(model, _read_default_recipe(world) | values)
    search = settings.search
    if search.elites >= search.population and "search.elites" not in find_unused_keys(settings):
        raise InputError(
            f"search.elites={search.elites} must be less than search.population={search.population}"
        )
    return settings


def list_builtin_recipes() -> list[str]:
    """Return the bundled recipes' names, and each `world` that stands for its default recipe."""
    return sorted(RECIPES.keys() | (ENVIRONMENTS.keys() - {DEFAULT_WORLD}))


def list_explicit_keys(recipe: str | Path) -> list[str]:
    """Return the keys that a user chose in `recipe`.

    A built-in recipe has none. Nor has a run's `settings.toml`, which lists every key.
    """
    path, values = _read_recipe(recipe)
    world = values.get("world")
    is_complete = world in ENVIRONMENTS and values.keys() >= set(
        _list_model_keys(load_environment(world).settings_model)
    )
    is_stored = is_complete or _is_in_run_directory(path)
    return [] if is_stored or path in RECIPES.values() else list(values)


def validate_settings[Model: BaseModel](model: type[Model], values: Mapping[str, Any]) -> Model:
    """Build `model` from values by dotted key, or raise `InputError`."""
    known_keys = _list_model_keys(model)
    nested_values: dict[str, Any] = {}
    for key, value in values.items():
        is_free_form = key.startswith(_FREE_FORM_PREFIX) and "env.id" in known_keys
        if key not in known_keys and not is_free_form:
            raise InputError(f"unknown setting {key}; {_format_key_suggestion(key, known_keys)}")
        *section_names, name = key.split(".")
        section = nested_values
        for section_name in section_names:
            section = section.setdefault(section_name, {})
        section[name] = value
    try:
        return model.model_validate(nested_values)
    except ValidationError as error:
        raise InputError("; ".join(map(_format_validation_error, error.errors()))) from None


def read_toml(path: Path, kind: str, builtin_names: Iterable[str]) -> dict[str, Any]:
    """Parse a TOML file. `kind`, such as "recipe", and `builtin_names` are for error messages."""
    if not path.is_file():
        suggestion = format_suggestion(str(path), builtin_names)
        raise InputError(f"{path} is not a file or a built-in {kind}; {suggestion}")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is too large for a {kind}: the limit is 1 MiB")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _read_recipe(recipe: str | Path) -> tuple[Path, dict[str, Any]]:
    """Return the recipe's path, and its values by dotted key."""
    builtin_names = list_builtin_recipes()
    if recipe in builtin_names and recipe not in RECIPES:
        return Path(), {"world": recipe}
    path = RECIPES[str(recipe)] if recipe in RECIPES else Path(recipe).expanduser()
    if not (values := flatten_keys(read_toml(path, "recipe", builtin_names))):
        raise InputError(f"the recipe {path} has no settings; for the defaults, omit the recipe")
    return path, values


@functools.cache
def _read_default_recipe(world: str) -> dict[str, Any]:
    bundled_values = _read_recipe(world)[1] if world in RECIPES else {}
    return flatten_keys(load_environment(world).default_recipe) | bundled_values


def _is_in_run_directory(recipe: Path) -> bool:
    return recipe.name == "settings.toml" and recipe.with_name("run.json").is_file()


def _relocate_sources(values: dict[str, Any], recipe: Path) -> dict[str, Any]:
    """Redirect the absolute paths in a run's `settings.toml` to files that moved with the run."""
    if not _is_in_run_directory(recipe):
        return values
    try:
        old_directory = json.loads(recipe.with_name("run.json").read_bytes())["location"]
    except (ValueError, KeyError):  # version 0.1.0 stored no location
        return values
    relocated = {}
    for key in values.keys() & TRAINING_KEYWORDS.keys():
        if Path(source := str(values[key])).is_absolute():
            relative_source = os.path.relpath(source, old_directory)
            new_source = os.path.abspath(recipe.parent / relative_source)  # noqa: PTH100
            is_function = is_function_reference(new_source)
            if Path(new_source.rpartition(":")[0] if is_function else new_source).exists():
                relocated[key] = new_source
    return values | relocated


@functools.cache
def _list_model_keys(model: type[BaseModel]) -> list[str]:
    return list(flatten_keys(model().model_dump()))


def _format_key_suggestion(key: str, known_keys: list[str]) -> str:
    section, _, name = key.rpartition(".")
    name_matches = [known for known in known_keys if known.rpartition(".")[2] == name]
    if len(name_matches) == 1:
        return f"did you mean {name_matches[0]}?"
    section_keys = [known for known in known_keys if known.partition(".")[0] == (section or name)]
    return format_suggestion(key, section_keys or name_matches or known_keys)


def _format_validation_error(error: ErrorDetails) -> str:
    if error["type"] == "value_error":  # from a custom validator, whose message names the key
        return str(error["ctx"]["error"])
    key = ".".join(map(str, error["loc"]))
    return f"{key} {error['msg'].removeprefix('Input ')}, not {error['input']!r}"
