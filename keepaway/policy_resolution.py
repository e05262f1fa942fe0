"""From the names, paths and functions that a user gives to a `PolicyProfile` and its task."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.policies.registry import BUILTIN_POLICIES
from keepaway.agents.policies.spec import SLOTS, PolicySpec
from keepaway.agents.policies.user_policy import UserPolicy
from keepaway.agents.user_code.functions import UserFunction
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.game import SIMULATOR_VERSION
from keepaway.errors import InputError
from keepaway.settings.common import LEARN
from keepaway.settings.keys import drop_none_values, flatten_keys
from keepaway.settings.loading import validate_settings
from keepaway.settings.soccer import EvaluationSettings
from keepaway.settings.sources import EVALUATION_KEYWORDS, resolve_sources
from keepaway.storage.function_cache import TrustedFiles
from keepaway.storage.policy_file import PolicyFileReader

# A built-in policy's name, a policy file or run directory, FILE.py:FUNCTION, or a function.
PolicySource = str | Path | Callable[..., Any]
PolicySources = tuple[PolicySource | None, PolicySource | None, PolicySource | None]  # by slot

_POLICY_KEYS = [f"{slot}.policy" for slot in SLOTS]


class ResolvedEvaluation(NamedTuple):
    settings: EvaluationSettings
    profile: PolicyProfile
    warnings: list[str]


def resolve_evaluation(
    policy: str | Path | None,
    sources: PolicySources,
    overrides: Mapping[str, Any] | None,
    code: TrustedFiles,
    *,
    episodes: int | None = None,
    seed: int | None = None,
) -> ResolvedEvaluation:
    """Load the file `policy`, and replace the slots that `sources` gives.

    The first policy file that is named supplies the default task.
    """
    if isinstance(policy, str) and policy in BUILTIN_POLICIES["pass"] and not Path(policy).exists():
        raise InputError(f"there is no policy file at {policy}; did you mean --pass {policy}?")
    readers = [] if policy is None else [PolicyFileReader(policy, code)]
    values = flatten_keys({key: reader.path for reader in readers for key in _POLICY_KEYS})
    values |= flatten_keys(overrides or {}) | make_policy_overrides(sources)
    values |= flatten_keys(drop_none_values(**{"test.episodes": episodes, "seed": seed}))
    values = resolve_sources(values, EVALUATION_KEYWORDS)
    readers += _open_readers(map(values.get, _POLICY_KEYS), code, readers).values()
    task_values = flatten_keys({"task": readers[0].task.model_dump()} if readers else {})
    settings = validate_settings(EvaluationSettings, task_values | values)
    warnings = {
        f"{reader.path.absolute()} was made with simulator version {reader.simulator_version}, and"
        f" this is {SIMULATOR_VERSION}, so its episodes will differ from the original ones"
        for reader in readers
        if reader.simulator_version != SIMULATOR_VERSION
    }
    profile = load_profile(settings.sources, settings.task, code, readers)
    return ResolvedEvaluation(settings, profile, sorted(warnings))


def make_policy_overrides(sources: PolicySources) -> dict[str, Any]:
    return flatten_keys(drop_none_values(**dict(zip(_POLICY_KEYS, sources, strict=True))))


def load_profile(
    sources: Mapping[str, str | UserFunction],
    task: TaskConfig,
    code: TrustedFiles,
    readers: Iterable[PolicyFileReader] = (),
) -> PolicyProfile:
    """Load the source of each slot. A slot with the source "learn" is hand-coded."""
    readers_by_path = _open_readers(sources.values(), code, readers)

    def load_policy(slot: str, source: str | UserFunction) -> PolicySpec | str:
        if isinstance(source, UserFunction):
            return UserPolicy.from_function(source)
        if _is_path(source):
            return readers_by_path[source].read_slot(slot, task)
        return "hand" if source == LEARN else source

    profile = PolicyProfile(*(load_policy(slot, source) for slot, source in sources.items()))
    for function in profile.user_functions:
        function.ensure_compiled()
    return profile


def _open_readers(
    sources: Iterable[object], code: TrustedFiles, open_readers: Iterable[PolicyFileReader]
) -> dict[str, PolicyFileReader]:
    """Return a reader for each source that is a path, so that no file is read twice."""
    known = {str(reader.path.absolute()): reader for reader in open_readers}
    paths = dict.fromkeys(filter(_is_path, sources))
    return {path: known.get(path) or PolicyFileReader(path, code) for path in paths}


def _is_path(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and Path(source).is_absolute()
