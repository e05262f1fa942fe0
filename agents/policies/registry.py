"""The registry of policy types."""

from collections.abc import Iterable

from keepaway.agents.policies import hand_coded
from keepaway.agents.policies.network import GetOpenNetwork
from keepaway.agents.policies.spec import SLOTS, PolicySpec
from keepaway.agents.policies.tiles import PassTable
from keepaway.agents.policies.user_policy import UserPolicy

POLICY_TYPES: tuple[type[PolicySpec], ...] = (
    hand_coded.HoldPolicy,
    hand_coded.RandomPolicy,
    hand_coded.HandCodedPass,
    hand_coded.HandCodedGetOpen,
    hand_coded.HandCodedTakers,
    PassTable,
    GetOpenNetwork,
    UserPolicy,
)


def index_policy_types(
    policy_types: Iterable[type[PolicySpec]],
) -> dict[str, dict[str, type[PolicySpec]]]:
    """Return the types by slot, and then by kind."""
    index: dict[str, dict[str, type[PolicySpec]]] = {slot: {} for slot in SLOTS}
    for cls in policy_types:
        for slot in cls.slots:
            if slot not in index:
                raise ValueError(f"{cls.__name__} has {slot=}, which must be one of {SLOTS}")
            if index[slot].setdefault(cls.kind, cls) is not cls:
                raise ValueError(f"{cls.__name__} has kind={cls.kind!r}, which {slot=} already has")
    return index


TYPES_BY_SLOT = index_policy_types(POLICY_TYPES)
BUILTIN_POLICIES = {
    slot: {kind: cls() for kind, cls in types.items() if cls.is_builtin}
    for slot, types in TYPES_BY_SLOT.items()
}
