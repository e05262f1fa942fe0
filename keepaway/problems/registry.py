"""The registry of environments. It imports a definition on first use, so any layer may use it."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from keepaway.errors import InputError, format_suggestion

if TYPE_CHECKING:
    from keepaway.problems.problem import EnvironmentDefinition, Problem
    from keepaway.settings.common import BaseTrainingSettings
    from keepaway.storage.function_cache import TrustedFiles

DEFAULT_WORLD = "keepaway"
# The values of `world`, as "module:name" of an `EnvironmentDefinition`.
ENVIRONMENTS = {
    "keepaway": "keepaway.problems.soccer:DEFINITION",
    "gymnasium": "keepaway.problems.gym:DEFINITION",
    "grid-world": "keepaway.problems.grid:DEFINITION",
    "load-unload": "keepaway.problems.mazes:DEFINITION",
    "heaven-hell": "keepaway.problems.mazes:DEFINITION",
}


def load_environment(world: str) -> "EnvironmentDefinition":
    if world not in ENVIRONMENTS:
        raise InputError(f"world={world!r} is unknown; {format_suggestion(world, ENVIRONMENTS)}")
    definition: EnvironmentDefinition = resolve_name(ENVIRONMENTS[world])
    return definition


def load_problem(
    settings: "BaseTrainingSettings", trusted_files: "TrustedFiles", device: str
) -> "Problem":
    definition = load_environment(settings.world)
    if device != "cpu" and not definition.supports_cuda:
        raise InputError(f"device={device!r} is unsupported: world={settings.world!r} needs 'cpu'")
    return definition.build_problem(settings, trusted_files, device)
