"""A policy for each slot: the keepers' Pass and GetOpen, and the takers."""

import functools
from collections.abc import Callable
from typing import Self

from keepaway.agents.policies.dispatch import CompiledProfile, compile_policy
from keepaway.agents.policies.registry import BUILTIN_POLICIES
from keepaway.agents.policies.spec import SLOTS, CompiledPolicy, PolicySpec
from keepaway.agents.user_code.functions import UserFunction


class PolicyProfile:
    """Immutable. A string stands for the built-in policy of that name."""

    def __init__(
        self,
        passing: PolicySpec | str = "hand",
        get_open: PolicySpec | str = "hand",
        takers: PolicySpec | str = "hand",
    ) -> None:
        self.policies = {
            slot: BUILTIN_POLICIES[slot][policy] if isinstance(policy, str) else policy
            for slot, policy in zip(SLOTS, (passing, get_open, takers), strict=True)
        }
        for slot, policy_spec in self.policies.items():
            if slot not in policy_spec.slots:  # The dispatch would run another type's kernel.
                raise ValueError(f"{slot=} cannot have a policy of kind={policy_spec.kind!r}")
        self.passing, self.get_open, self.takers = self.policies.values()
        # Derived profiles share these, since compiling a large table takes longer than an episode.
        self._compilers: dict[str, Callable[[], CompiledPolicy]] = {
            slot: functools.cache(functools.partial(compile_policy, policy_spec))
            for slot, policy_spec in self.policies.items()
        }

    def __reduce__(self) -> tuple[type[Self], tuple[PolicySpec, ...]]:
        return type(self), tuple(self.policies.values())

    @functools.cached_property
    def compiled(self) -> CompiledProfile:
        """The first access compiles any user functions."""
        return CompiledProfile(*(compile_slot() for compile_slot in self._compilers.values()))

    @functools.cached_property
    def user_functions(self) -> list[UserFunction]:
        return list(filter(None, (spec.get_user_function() for spec in self.policies.values())))

    def with_policy(self, slot: str, policy_spec: PolicySpec | str) -> Self:
        profile = type(self)(*(self.policies | {slot: policy_spec}).values())
        profile._compilers = self._compilers | {slot: profile._compilers[slot]}
        return profile
