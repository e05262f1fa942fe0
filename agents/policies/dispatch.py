"""The compiled dispatch from a decision to the kernel of its policy.

A `CompiledPolicy` selects its kernel by an index, so the game is compiled once and not once for
each combination of policy types.
"""

from collections.abc import Callable
from typing import NamedTuple

from keepaway.agents.policies.registry import POLICY_TYPES
from keepaway.agents.policies.spec import CompiledPolicy, PolicySpec
from keepaway.envs.jit.decorators import ir_inline_kernel
from keepaway.envs.soccer.decisions import DecisionContext
from keepaway.envs.soccer.players.roles import Decision


class CompiledProfile(NamedTuple):
    """A `Policy` for every type of decision."""

    passing: CompiledPolicy
    get_open: CompiledPolicy
    takers: CompiledPolicy

    def select_action(self, context: DecisionContext) -> int:
        if context.decision == Decision.GET_OPEN:
            return _dispatch_get_open(context, self.get_open)
        if context.decision == Decision.PASS:
            return _dispatch_pass(context, self.passing)
        return _dispatch_takers(context, self.takers)


def compile_policy(policy_spec: PolicySpec) -> CompiledPolicy:
    return policy_spec.compile()._replace(type_index=POLICY_TYPES.index(type(policy_spec)))


def _build_dispatch(slot: str, start: int = 0) -> Callable[[DecisionContext, CompiledPolicy], int]:
    """Return a chain of inlined branches over the types in `POLICY_TYPES[start:]` for `slot`."""
    type_index, *later_indices = [
        index for index in range(start, len(POLICY_TYPES)) if slot in POLICY_TYPES[index].slots
    ]
    select_action = POLICY_TYPES[type_index].select_action
    if not later_indices:
        return select_action
    dispatch_later = _build_dispatch(slot, type_index + 1)

    @ir_inline_kernel
    def dispatch(context: DecisionContext, policy: CompiledPolicy) -> int:
        if policy.type_index == type_index:
            return select_action(context, policy)
        return dispatch_later(context, policy)

    return dispatch


_dispatch_pass = _build_dispatch("pass")
_dispatch_get_open = _build_dispatch("get_open")
_dispatch_takers = _build_dispatch("takers")
