"""Expands a study's TOML file into the settings of each of its runs."""

import hashlib
import itertools
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from keepaway.data import STUDIES
from keepaway.errors import InputError, format_suggestion
from keepaway.problems.registry import load_environment
from keepaway.settings import loading
from keepaway.settings.common import BaseTrainingSettings
from keepaway.settings.keys import flatten_keys
from keepaway.settings.sources import TRAINING_KEYWORDS, resolve_sources
from keepaway.settings.unused import check_keys_used

MAX_RUN_DIRECTORY_COUNT = 10_000
MAX_RUN_COUNT = 100_000  # Including score-only runs.
DEFAULT_SEED_COUNT = 3
_DOTTED_KEY_TABLES = ("settings", "grid", "focus")
_STUDY_KEYS = ("recipe", "seeds", "settings", "grid", "variants", "focus", "quick")
_QUICK_KEYS = ("seeds", *_DOTTED_KEY_TABLES)
_PLACEHOLDER_SETTINGS = BaseTrainingSettings(world="")

# The final score of each run, or the error that ended it, by `StudyRun.relative_path`.
type RunOutcomes = dict[Path, float | Exception]


class StudyRun(NamedTuple):
    """One run of a study."""

    variant: str
    grid_point: dict[str, Any]  # By dotted key.
    is_in_focus: bool
    recipe: str
    settings: BaseTrainingSettings

    @property
    def grid_point_label(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.grid_point.items())

    @property
    def label(self) -> str:
        """The name shared by the runs that differ only in their seed."""
        return ", ".join(filter(None, [self.variant, self.grid_point_label])) or self.recipe

    @property
    def relative_path(self) -> Path:
        """The run directory, relative to the study directory."""
        return Path(_make_directory_name(self.label), f"seed{self.settings.seed}")

    @property
    def is_score_only(self) -> bool:
        """Whether the run stores only its final score, and has no directory."""
        return not self.is_in_focus and load_environment(self.settings.world).supports_sweeps


def expand_study(file: Path, overrides: Mapping[str, Any], quick: bool = False) -> list[StudyRun]:
    """Return one run for each variant, grid point and seed, nested in that order."""
    study = _read_study(file, quick)
    changes = resolve_sources(flatten_keys(overrides), TRAINING_KEYWORDS)
    seeds = _parse_seeds(changes.pop("seeds", study.get("seeds", DEFAULT_SEED_COUNT)))
    quick_settings = read_quick_settings(file) if quick else {}
    base_settings, grid, focus = (study[name] for name in _DOTTED_KEY_TABLES)
    tables = _get_table(study, "variants") or {"": {}}
    variants = {name: flatten_keys(_get_table(tables, name)) for name in tables}
    _check_grid(grid, focus)
    run_count = len(seeds) * len(variants) * math.prod(map(len, grid.values()))
    if run_count > (limit := MAX_RUN_COUNT if focus else MAX_RUN_DIRECTORY_COUNT):
        raise InputError(f"{file} has {run_count:,} runs; the limit is {limit:,}")

    runs = []
    # These two list the settings of each grid point once, not once per seed.
    settings_by_variant: dict[str, list[BaseTrainingSettings]] = {}
    settings_by_recipe: dict[str | Path, list[BaseTrainingSettings]] = {}
    global_keys = {*changes, *quick_settings}
    for name, values in itertools.product(variants, itertools.product(*grid.values())):
        variant = dict(variants[name])
        point = dict(zip(grid, values, strict=True))
        recipe = str(variant.pop("recipe", study.get("recipe", "joint")))
        if "seed" in (run_overrides := base_settings | variant | point | changes):
            raise InputError("a study takes its seeds from `seeds`, so it cannot set `seed`")
        for key in point.keys() & {*variant, *global_keys} | variant.keys() & global_keys:
            raise InputError(f"{key} varies in this study, so it cannot also be set")
        is_in_focus = all(point[key] in focus[key] for key in focus)
        run = StudyRun(name, point, is_in_focus, Path(recipe).stem, _PLACEHOLDER_SETTINGS)
        is_builtin = recipe in loading.list_builtin_recipes()
        source = recipe if is_builtin else file.parent / Path(recipe).expanduser()
        try:
            settings = loading.load_training_settings(source, run_overrides, file.parent)
        except InputError as error:
            raise InputError(f"in {run.label}: {error}") from None
        settings_by_variant.setdefault(name, []).append(settings)
        settings_by_recipe.setdefault(source, []).append(settings)
        for seed in seeds:
            runs.append(run._replace(settings=settings.model_copy(update={"seed": seed})))

    all_settings = list(itertools.chain(*settings_by_variant.values()))
    check_keys_used(changes, all_settings)
    if file not in STUDIES.values():
        check_keys_used(quick_settings, all_settings)
        if quick:  # The other keys may apply only to runs of the full study, so validate that.
            expand_study(file, {**overrides, **changes, "seeds": 1})
        else:
            check_keys_used([*base_settings, *grid], all_settings)
            common_variant_keys = set.intersection(*map(set, variants.values()))
            for key in base_settings.keys() & {*grid, *common_variant_keys}:
                raise InputError(f"settings.{key} would have no effect: every run overrides it")
            for name, variant_settings in settings_by_variant.items():
                check_keys_used(variants[name], variant_settings, f"in {name}: ")
            for source, recipe_settings in settings_by_recipe.items():
                recipe_keys = loading.list_explicit_keys(source)
                check_keys_used(recipe_keys, recipe_settings, f"in {source}: ")
    worlds = sorted({settings.world for settings in all_settings})
    if len({load_environment(world).units for world in worlds}) > 1:
        raise InputError(f"world={worlds} must all have the same score units, to be compared")
    directory_count = sum(not run.is_score_only for run in runs)
    if directory_count > (limit := MAX_RUN_DIRECTORY_COUNT):
        raise InputError(f"{file} has {directory_count:,} run directories; the limit is {limit:,}")
    return runs


def read_quick_settings(file: Path) -> dict[str, Any]:
    """Return the settings that `--quick` changes, by dotted key."""
    quick_table = _get_table(loading.read_toml(file, "study", STUDIES), "quick")
    return flatten_keys(_get_table(quick_table, "settings"))


def _read_study(file: Path, quick: bool) -> dict[str, Any]:
    """Return the study with `_DOTTED_KEY_TABLES` flattened, and `[quick]` applied if `quick`."""
    study = loading.read_toml(file, "study", STUDIES)
    if not study:
        raise InputError(f"{file} is empty; a study has the keys {', '.join(_STUDY_KEYS)}")
    if quick and "quick" not in study:
        raise InputError(f"quick=True requires a [quick] table, and {file} has none")
    quick_table = _get_table(study, "quick")
    for table, keys in (study, _STUDY_KEYS), (quick_table, _QUICK_KEYS):
        for key in table.keys() - keys:
            raise InputError(f"{file} has an unknown key, {key}; {format_suggestion(key, keys)}")
    changes = quick_table if quick else {}
    tables = {
        name: flatten_keys(_get_table(study, name)) | flatten_keys(_get_table(changes, name))
        for name in _DOTTED_KEY_TABLES
    }
    return study | changes | tables


def _get_table(parent: Mapping[str, Any], name: str) -> dict[str, Any]:
    table = parent.get(name, {})
    if not isinstance(table, dict):
        raise InputError(f"{name}={table!r} must be a table of settings")
    return table


def _check_grid(grid: Mapping[str, Any], focus: Mapping[str, Any]) -> None:
    for key, values in grid.items():
        if not isinstance(values, list) or not values or len(set(map(str, values))) < len(values):
            raise InputError(f"grid.{key}={values!r} must be a non-empty list of distinct values")
    for key, values in focus.items():
        is_subset = isinstance(values, list) and all(value in grid.get(key, []) for value in values)
        if not values or not is_subset:
            raise InputError(f"focus.{key}={values!r} must be a non-empty subset of grid.{key}")


def _parse_seeds(value: object) -> list[int]:
    """Return the seeds for `value`, which is a seed count or a list of seeds."""
    seeds = list(range(value)) if type(value) is int and value <= MAX_RUN_DIRECTORY_COUNT else value
    if isinstance(seeds, list):
        valid_seeds = {seed for seed in seeds if type(seed) is int and 0 <= seed < 2**63}
        if 0 < len(valid_seeds) == len(seeds):
            return seeds
    raise InputError(
        f"seeds={value!r} must be a count from 1 to {MAX_RUN_DIRECTORY_COUNT:,},"
        " or a list of distinct seeds"
    )


def _make_directory_name(label: str) -> str:
    """Return a portable name that is unique to `label`, even on a case-insensitive file system."""
    name = label.replace(", ", ",")
    safe = re.sub(r"[^\w.,=+-]+|^\.", "_", name).lower().encode()[:120].decode(errors="ignore")
    return safe if safe == name else f"{safe}-{hashlib.sha256(label.encode()).hexdigest()[:6]}"
