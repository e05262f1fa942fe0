"""Digests and fingerprints of the policy files and user functions that a Keepaway run names."""

import hashlib
from collections.abc import Mapping

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.agents.user_code.functions import UserFunction
from keepaway.settings.common import LEARN
from keepaway.settings.soccer import TrainingSettings
from keepaway.storage.fingerprints import compute_value_digest
from keepaway.storage.function_cache import get_fingerprint, get_source_bytes
from keepaway.storage.inputs import WEIGHTS, Fingerprint, is_reference

type FunctionsByKey = Mapping[str, UserFunction | None]


def compute_digests(profile: PolicyProfile, functions: FunctionsByKey) -> dict[str, str]:
    """Return a digest of the source file and the weights that each setting names, by dotted key."""
    contents = {key: get_source_bytes(function) for key, function in functions.items()}
    for slot, policy_spec in profile.policies.items():
        source_bytes = get_source_bytes(policy_spec.get_user_function())
        contents[f"{slot}.policy"] = source_bytes + policy_spec.get_weights().tobytes()
    return {key: hashlib.sha256(content).hexdigest() for key, content in contents.items()}


def compute_fingerprints(
    settings: TrainingSettings, profile: PolicyProfile, functions: FunctionsByKey
) -> dict[str, Fingerprint]:
    """Return the fingerprint of what each setting names, if that is a file or a function."""
    fingerprints = {key: get_fingerprint(value) for key, value in functions.items() if value}
    for slot, source in settings.sources.items():
        key = f"{slot}.policy"
        if slot == "get_open" and source == LEARN:
            key, source = "get_open.start", settings.get_open.start
        if isinstance(source, UserFunction):
            fingerprints[key] = get_fingerprint(source)
        elif is_reference(key, source):
            policy_spec = profile.policies[slot]
            function = policy_spec.get_user_function()
            value = policy_spec.kind if policy_spec.is_fixed else policy_spec.get_weights()
            fingerprints[key] = {WEIGHTS: compute_value_digest(value)}
            fingerprints[key] |= get_fingerprint(function) if function else {}
    return fingerprints
