"""Resolution of the settings whose value is a keyword, a policy file or a user function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keepaway.agents.policies.registry import BUILTIN_POLICIES
from keepaway.agents.user_code.functions import FunctionKind, UserFunction
from keepaway.agents.user_code.loading import is_function_reference, load_function
from keepaway.data import CHAMPIONS
from keepaway.envs.soccer.features.registry import FEATURE_SETS
from keepaway.errors import InputError, format_suggestion
from keepaway.settings.common import LEARN, TIME_REWARD, ZEROS

type KeywordsByKey = Mapping[str, list[str]]

EVALUATION_KEYWORDS: KeywordsByKey = {
    **{f"{slot}.policy": list(names) for slot, names in BUILTIN_POLICIES.items()},
    "pass.features": list(FEATURE_SETS),
    "pass.reward": [TIME_REWARD],
}
TRAINING_KEYWORDS: KeywordsByKey = {
    "get_open.start": [ZEROS],
    **EVALUATION_KEYWORDS,
    **{key: [LEARN, *EVALUATION_KEYWORDS[key]] for key in ("pass.policy", "get_open.policy")},
}
_FUNCTION_KINDS: dict[str, FunctionKind] = {"features": "features", "reward": "reward"}
_CHAMPION_PATTERNS = "keepaway/settings/*.npz", "keepaway/data/champions/*.npz"


def resolve_policy_path(source: str | Path, directory: Path = Path()) -> Path:
    """Return the path of a policy. An existing file has precedence over a champion of its name."""
    path = directory / Path(source).expanduser()
    # A run's `settings.toml` has a champion's path in the installation that wrote the file.
    name = path.stem if any(map(path.match, _CHAMPION_PATTERNS)) else str(source)
    return path if path.exists() else CHAMPIONS.get(name, path)


def resolve_sources(
    values: Mapping[str, Any], keywords: KeywordsByKey, directory: Path = Path()
) -> dict[str, Any]:
    """Load user functions, and make the paths that are relative to `directory` absolute."""
    return {
        key: _resolve_source(key, value, keywords[key], directory) if key in keywords else value
        for key, value in values.items()
    }


def _resolve_source(
    key: str, value: Any, keywords: list[str], directory: Path
) -> str | UserFunction:
    kind = _FUNCTION_KINDS.get(key.rpartition(".")[2], "policy")
    if isinstance(value, UserFunction) or (isinstance(value, str) and value in keywords):
        return value
    if is_function_reference(value):
        return load_function(value, kind, directory)
    if kind != "policy":
        raise InputError(f"{key}={value!r} must be {', '.join(keywords)} or FILE.py:FUNCTION")
    # `--set` parses a directory name such as 2024 as a number.
    path = resolve_policy_path(str(value), directory)
    if value == "" or not path.exists():
        raise InputError(
            f"{key}={value!r} is not a policy name, a file, a directory or FILE.py:FUNCTION;"
            f" {format_suggestion(str(value), [*keywords, *CHAMPIONS])}"
        )
    return str(path.absolute())
