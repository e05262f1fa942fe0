"""How results and logs identify the takers that a score was measured against."""

from pathlib import Path

from keepaway.agents.policies.profile import PolicyProfile
from keepaway.envs.soccer.config import TaskConfig
from keepaway.storage.fingerprints import compute_value_digest
from keepaway.storage.function_cache import get_fingerprint
from keepaway.storage.inputs import WEIGHTS, compute_summary_digest


def get_opponent_name(profile: PolicyProfile) -> str:
    """Return the takers' description, or their function as FILE.py:FUNCTION without a directory."""
    if function := profile.takers.get_user_function():
        return f"{Path(function.file).name}:{function.name}"
    return profile.takers.get_display_name()


def compute_opponent_digest(profile: PolicyProfile) -> str:
    """Return a digest that distinguishes takers of one name; empty if the name identifies them."""
    function, weights = profile.takers.get_user_function(), profile.takers.get_weights()
    if function is None and len(weights) == 0:
        return ""
    fingerprint = get_fingerprint(function) if function else {}
    return compute_summary_digest(fingerprint | {WEIGHTS: compute_value_digest(weights)})


def format_matchup(task: TaskConfig, opponent: str) -> str:
    return f"{task}, against {opponent} takers"
