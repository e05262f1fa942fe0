"""Policy files: a policy for each slot, and their task. See `docs/formats.md`."""

import itertools
from pathlib import Path
from typing import Any

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.policies.registry import TYPES_BY_SLOT
from keepaway.agents.policies.spec import SLOTS, ArchiveReader, PolicySpec
from keepaway.agents.user_code.functions import FunctionKind, UserFunction
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.game import SIMULATOR_VERSION
from keepaway.errors import InputError
from keepaway.settings.sources import resolve_policy_path
from keepaway.storage import function_cache
from keepaway.storage.archives import Archive, ArchiveFormat, translate_format_errors
from keepaway.storage.function_cache import TrustedFiles
from keepaway.storage.inputs import RunInputs, is_reference
from keepaway.storage.run_record import RunRecord

POLICY_FORMAT = ArchiveFormat("policy", version=1, max_gibibytes=1)  # a champion takes up to 11 MB
POLICY_NAME = "policy.npz"  # inside a run directory
KEEPAWAY = "keepaway"  # the world of a file that names none


def read_policy(source: str | Path) -> Archive:
    """Read a policy file of any environment, the one in a run directory, or a champion."""
    path = resolve_policy_path(source)
    return POLICY_FORMAT.read_archive(path / POLICY_NAME if path.is_dir() else path)


def get_world_name(policy: Archive) -> str:
    return str(policy.header.get("world", KEEPAWAY))


def read_weights(policy: Archive, slot: str) -> Float32Array | None:
    """Return the flat weights of one slot, in any environment, or None if it has none."""
    name = f"{slot}_weights" if get_world_name(policy) == KEEPAWAY else "weights"
    with translate_format_errors(policy.path):
        return policy.read_finite_array(name).ravel() if name in policy.arrays else None


def read_inputs(record: RunRecord) -> RunInputs:
    """Return what a run's settings named.

    Version 0.1.0 stored no fingerprints, so those of the policy's cached functions are used.
    """
    metadata = record.metadata
    inputs = RunInputs(record.settings, metadata.get("digests", {}), metadata.get("fingerprints"))
    has_references = any(itertools.starmap(is_reference, record.settings.items()))
    if inputs.fingerprints is not None or not has_references:
        return inputs
    header = read_policy(record.path).header if (record.path / POLICY_NAME).exists() else {}
    references = {f"{slot}.policy": header.get(slot) for slot in SLOTS}
    references["pass.features"] = header.get("pass", {}).get("features")
    fingerprints = {}
    for key, reference in references.items():
        if isinstance(reference, dict) and "digest" in reference:
            kind: FunctionKind = "features" if key == "pass.features" else "policy"
            if function := function_cache.load_cached_function(reference, kind):
                fingerprints[key] = function_cache.get_fingerprint(function)
    return inputs._replace(cached_fingerprints=fingerprints)


def encode_policy(profile: PolicyProfile, task: TaskConfig) -> bytes:
    header: dict[str, Any] = {"simulator_version": SIMULATOR_VERSION, "task": task.model_dump()}
    arrays: dict[str, Float32Array] = {}
    for slot, policy_spec in profile.policies.items():
        entry = policy_spec.to_archive(function_cache.store_function)
        header[slot] = {"kind": policy_spec.kind, **entry.header}
        arrays |= {f"{slot}_{name}": values for name, values in entry.arrays.items()}
    return POLICY_FORMAT.encode_archive(header, arrays)


class PolicyFileReader:
    """Reads slots one at a time, so that only those in use need their user functions."""

    def __init__(self, source: str | Path, code: TrustedFiles = ()) -> None:
        self._archive = read_policy(source)
        self._trusted_files = code
        self.path = self._archive.path
        if (world := get_world_name(self._archive)) != KEEPAWAY:
            raise InputError(f"{self.path} is for the {world} world, not for Keepaway")
        with translate_format_errors(self.path):
            self.task = TaskConfig.model_validate(self._archive.header["task"])
            self.simulator_version = int(self._archive.header["simulator_version"])

    @property
    def profile(self) -> PolicyProfile:
        return PolicyProfile(*(self.read_slot(slot, self.task) for slot in SLOTS))

    def read_slot(self, slot: str, task: TaskConfig) -> PolicySpec:
        """Return the policy in `slot`, which must be for the team sizes of `task`."""
        if task.team_sizes != self.task.team_sizes:
            raise InputError(
                f"{self.path} was made for {self.task.team_sizes},"
                f" and cannot play {task.team_sizes}"
            )
        with translate_format_errors(self.path):
            header = {"takers": {"kind": "hand"}, **self._archive.header}[slot]
            if header["kind"] not in TYPES_BY_SLOT[slot]:
                raise InputError(
                    f"{self.path} has a {slot} policy of an unknown kind={header['kind']!r};"
                    " open it with the version of keepaway that wrote it"
                )
            reader = ArchiveReader(
                self.path,
                self.task,
                header,
                read_array=lambda name: self._archive.read_finite_array(f"{slot}_{name}"),
                load_function=self._load_function,
            )
            return TYPES_BY_SLOT[slot][header["kind"]].from_archive(reader)

    def _load_function(self, reference: dict[str, Any], kind: FunctionKind) -> UserFunction:
        return function_cache.load_stored_function(reference, kind, self._trusted_files, self.path)
