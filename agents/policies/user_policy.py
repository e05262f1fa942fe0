"""A policy that a user's function implements."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from keepaway.agents.policies import spec
from keepaway.agents.user_code.declarations import Parameters
from keepaway.agents.user_code.functions import UserFunction
from keepaway.envs.jit.callbacks import invoke_callback
from keepaway.envs.jit.decorators import ir_inline_kernel
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.decisions import DecisionContext
from keepaway.errors import InputError


@dataclass(frozen=True, eq=False)
class UserPolicy(spec.WeightedPolicy):
    kind = "own"
    slots = spec.SLOTS

    function: UserFunction
    weights: Float32Array  # the values of its `@parameters`; empty if it has none

    @staticmethod
    @ir_inline_kernel
    def select_action(context: DecisionContext, policy: spec.CompiledPolicy) -> int:
        return int(invoke_callback(policy.callback_address, context, policy.parameters))

    @classmethod
    def from_function(cls, function: UserFunction) -> Self:
        """Return the policy with the declared start as its weights."""
        if isinstance(function.declaration, Parameters):
            return cls(function, function.declaration.start)
        return cls(function, np.zeros(0, np.float32))

    @classmethod
    def from_archive(cls, reader: spec.ArchiveReader) -> Self:
        policy = cls.from_function(reader.load_function(reader.header, "policy"))
        weights = reader.read_array("weights")
        if weights.shape != policy.weights.shape:
            raise InputError(
                f"{policy.function} has {len(policy.weights)} parameters,"
                f" and {reader.path} has values for {weights.size}"
            )
        return policy.with_weights(weights)

    def to_archive(self, store_function: spec.FunctionWriter) -> spec.ArchiveEntry:
        return spec.ArchiveEntry(store_function(self.function), {"weights": self.weights})

    def compile(self) -> spec.CompiledPolicy:
        parameters = np.array(self.weights, np.float32)
        return spec.CompiledPolicy(parameters, callback_address=self.function.address)

    def get_display_name(self) -> str:
        return self.function.name

    def get_parameter_scale(self) -> Float32Array:
        declaration = self.function.declaration
        return declaration.spread if isinstance(declaration, Parameters) else self.weights

    def get_user_function(self) -> UserFunction:
        return self.function
