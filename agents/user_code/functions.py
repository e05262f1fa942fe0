"""User functions, compiled on demand in each process that calls them."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, Literal

import numba
import numpy as np
from numba import types

from keepaway.agents.user_code import checked_calls
from keepaway.agents.user_code.compilation import (
    DISABLE_JIT_HINT,
    compile_user_function,
    format_compilation_error,
)
from keepaway.agents.user_code.declarations import FeatureRanges, Parameters, get_declaration
from keepaway.agents.user_code.dependencies import (
    deserialize_value,
    find_user_modules,
    serialize_by_value,
)
from keepaway.agents.user_code.toolkit import UserTransition, make_user_situation
from keepaway.envs.jit.callbacks import Callback, compile_callback
from keepaway.envs.rng import RngState
from keepaway.envs.soccer.decisions import DecisionContext, PolicyWorkspace
from keepaway.envs.soccer.pass_environment import Transition
from keepaway.envs.soccer.perception.belief import BeliefState
from keepaway.errors import InputError, OwnCodeError

FunctionKind = Literal["policy", "features", "reward"]

_RETURN_TYPES = {  # The accepted Numba types for each kind, and their description.
    "policy": (types.Integer | types.Boolean, "an integer"),
    "reward": (types.Integer | types.Float, "a number"),
    "features": (types.BaseTuple | types.Array | types.List, "a tuple or array of numbers"),
}
_NO_PARAMETERS = np.zeros(0, np.float32)
_address_cache: dict[tuple[bytes, FunctionKind], int] = {}  # Equal functions compile only once.


class UserFunction:
    """A policy, feature or reward function. It is pickled by value: workers need no user files.

    Attributes:
        sources: If it was loaded from a file, the content of that file and of the sibling modules
            that it imports, by relative path.
        fingerprint: Cached by `function_cache.get_fingerprint`.
    """

    def __init__(
        self,
        function: FunctionType,
        kind: FunctionKind,
        file: str | None = None,
        name: str | None = None,
    ) -> None:
        self.function = function
        self.kind = kind
        self.file = file or function.__code__.co_filename
        self.name = name or function.__name__
        self.sources: dict[Path, bytes] = {}
        self.fingerprint: dict[str, str] | None = None
        self.declaration = get_declaration(function)
        self.has_parameters = isinstance(self.declaration, Parameters)
        self._validate_signature()

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return deserialize_function, (self.serialized, self.kind, self.file, self.name)

    def ensure_compiled(self) -> None:
        """Compile the function now, so that any `InputError` is raised before work starts."""
        _ = self.address

    @functools.cached_property
    def serialized(self) -> bytes:
        try:
            return serialize_by_value(self.function, find_user_modules(self.function))
        except Exception as error:  # Pickling propagates whatever the user's objects raise.
            message = f"{self} uses a value that cannot be compiled or serialized ({error})"
            raise InputError(f"{message}; {DISABLE_JIT_HINT}") from error

    @functools.cached_property
    def address(self) -> int:
        """The address of the compiled callback, which is valid only in this process."""
        if numba.config.DISABLE_JIT:
            return compile_callback(self._make_callback(self.function), None, _NO_PARAMETERS)
        if (self.serialized, self.kind) not in _address_cache:
            _address_cache[self.serialized, self.kind] = self._compile_callback()
        return _address_cache[self.serialized, self.kind]

    def _compile_callback(self) -> int:
        # Numba uses only the types of these example arguments.
        workspace = PolicyWorkspace.zeros()
        context = DecisionContext(BeliefState.zeros(), 0, 0, RngState.zeros(), workspace)
        situation = make_user_situation.py_func(context, _NO_PARAMETERS)  # type: ignore[attr-defined]
        is_reward = self.kind == "reward"
        callback_argument = Transition(context, 0, context, 0, False) if is_reward else context
        argument = UserTransition(situation, 0, situation, 0, False) if is_reward else situation
        read_only_parameters = np.frombuffer(b"", np.float32)
        arguments = (argument, read_only_parameters) if self.has_parameters else (argument,)
        try:
            # Numba permanently freezes the globals that a function and its helpers read. A new
            # copy has the current values, as the copies on the workers do.
            compiled = compile_user_function(deserialize_value(self.serialized), arguments)
        except Exception:  # Numba raises built-in exception types too.
            try:  # Only the original has its source location.
                compiled = compile_user_function(self.function, arguments)
            except Exception as error:
                raise InputError(format_compilation_error(self.function, error)) from error
        return_type = compiled.nopython_signatures[0].return_type
        accepted_types, expected = _RETURN_TYPES[self.kind]
        actual = "None on some paths" if isinstance(return_type, types.Optional) else return_type
        message = f"{self} must always return {expected}, not {actual}"
        if not isinstance(return_type, accepted_types):
            raise InputError(message)
        callback = self._make_callback(compiled)
        try:
            return compile_callback(callback, callback_argument, _NO_PARAMETERS)
        except numba.TypingError as error:  # Some of the features are not numbers.
            raise InputError(message) from error

    def _make_callback(self, function: Callable[..., Any]) -> Callback:
        if isinstance(self.declaration, FeatureRanges):
            return checked_calls.make_features_callback(function, self.name, self.declaration)
        if self.kind == "reward":
            return checked_calls.make_reward_callback(function, self.name)
        return checked_calls.make_policy_callback(function, self.name, self.has_parameters)

    def _validate_signature(self) -> None:
        if (self.kind == "features") != isinstance(self.declaration, FeatureRanges):
            raise InputError(
                f"{self} is used as {self.kind}, but @features((low, high, tile_width), ...)"
                " is required on a feature function, and allowed on no other"
            )
        if self.has_parameters and self.kind != "policy":
            raise InputError(f"{self} has @parameters, which only a policy can have")
        expected = "(transition)" if self.kind == "reward" else "(situation)"
        if self.kind == "policy":
            expected += ", or (situation, parameters) if it has @parameters([...])"
        parameters = inspect.signature(self.function).parameters.values()
        required_count = sum(parameter.default is parameter.empty for parameter in parameters)
        if not required_count <= (2 if self.has_parameters else 1) <= len(parameters):
            raise InputError(f"{self} must take {expected}")


@functools.cache
def deserialize_function(content: bytes, kind: FunctionKind, file: str, name: str) -> UserFunction:
    """Rebuild the `UserFunction` whose `serialized` attribute is `content`."""
    user_function = UserFunction(deserialize_value(content), kind, file, name)
    user_function.serialized = content
    return user_function


@contextlib.contextmanager
def translate_user_errors(*functions: UserFunction) -> Iterator[None]:
    """Reraise a kernel's exception as an `OwnCodeError` that names `functions`.

    Built-in kernels raise nothing, so the exception must come from one of them.
    """
    try:
        yield
    except OwnCodeError:
        raise
    except Exception as error:
        if not functions or numba.config.DISABLE_JIT:
            raise
        raise OwnCodeError(
            f"{' or '.join(map(str, functions))} raised {type(error).__name__}: {error}."
            f" For a traceback, {DISABLE_JIT_HINT}."
        ) from error
