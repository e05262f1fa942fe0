"""The interface of a policy type."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from keepaway.agents.user_code.functions import FunctionKind, UserFunction
from keepaway.envs.jit.callbacks import NO_CALLBACK
from keepaway.envs.jit.records import Float32Array
from keepaway.envs.soccer.config import TaskConfig
from keepaway.envs.soccer.decisions import DecisionContext, FeatureSource

SLOTS = "pass", "get_open", "takers"  # as settings and policy files name them


class CompiledPolicy(NamedTuple):
    """The data that a policy's kernel reads. It is valid only in the process that compiled it."""

    # A writable array of its own: to Numba, the read-only arrays from Ray are of another type.
    parameters: Float32Array = np.zeros(0, np.float32)
    dimensions: tuple[int, int, int] = (0, 0, 0)  # their meaning depends on the policy type
    feature_source: FeatureSource = FeatureSource()
    callback_address: int = NO_CALLBACK  # of a user's policy function
    type_index: int = 0  # into `POLICY_TYPES`; `compile_policy` sets it


class ArchiveEntry(NamedTuple):
    """One slot of a policy file."""

    header: dict[str, Any]  # JSON values
    arrays: dict[str, Float32Array]


class ArchiveReader(NamedTuple):
    """Read access to one slot of a policy file."""

    path: Path
    task: TaskConfig
    header: dict[str, Any]
    read_array: Callable[[str], Float32Array]  # checks that the values are finite
    load_function: Callable[[dict[str, Any], FunctionKind], UserFunction]  # from its reference


FunctionWriter = Callable[[UserFunction], dict[str, Any]]  # stores it, and returns its reference


class PolicySpec(Protocol):
    """A policy in a form that can be stored, or pickled for workers.

    A policy type subclasses this and is listed in `POLICY_TYPES`. It has no weights unless it
    subclasses `WeightedPolicy`.
    """

    kind: ClassVar[str]  # its name in policy files
    slots: ClassVar[tuple[str, ...]]  # those of `SLOTS` that it can fill
    is_builtin: ClassVar[bool] = True  # if so, `kind` names `cls()` in settings and commands

    @staticmethod
    def select_action(context: DecisionContext, policy: CompiledPolicy) -> int:
        """A kernel that returns an action in `range(count_actions(...))`, which is not checked."""

    @property
    def is_fixed(self) -> bool:
        """Whether `kind` alone identifies the policy."""
        return self.is_builtin and len(self.get_weights()) == 0

    @classmethod
    def from_archive(cls, reader: ArchiveReader) -> Self:
        """Raise `ValueError` for any size that does not fit, since kernels check no bounds."""
        policy = cls()
        return policy if policy.is_fixed else policy.with_weights(reader.read_array("weights"))

    def to_archive(self, store_function: FunctionWriter) -> ArchiveEntry:
        return ArchiveEntry({}, {} if self.is_fixed else {"weights": self.get_weights()})

    def compile(self) -> CompiledPolicy:
        return CompiledPolicy(np.array(self.get_weights(), np.float32))

    def get_display_name(self) -> str:
        """Return a short name for results and replays."""
        return self.kind

    def get_weights(self) -> Float32Array:
        """Return everything that can be learned, as a flat vector."""
        return np.zeros(0, np.float32)

    def with_weights(self, weights: Float32Array) -> Self:
        return self

    def get_parameter_scale(self) -> Float32Array:
        """Return, for each weight, the unit in which a search takes its steps."""
        return np.ones_like(self.get_weights())

    def get_user_function(self) -> UserFunction | None:
        return None


class WeightedPolicy(PolicySpec):
    """The base of a dataclass whose field `weights` holds everything that can be learned."""

    is_builtin = False
    weights: Float32Array

    def get_weights(self) -> Float32Array:
        return self.weights.ravel()

    def with_weights(self, weights: Float32Array) -> Self:
        """Raise `ValueError` if `weights` has another size, since kernels check no bounds."""
        return replace(self, weights=weights.reshape(self.weights.shape))  # type: ignore[type-var]
