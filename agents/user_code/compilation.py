"""Compilation of user functions, and the error message when it fails."""

import contextlib
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

from keepaway.agents.user_code import dependencies
from keepaway.agents.user_code.interrupts import enable_signal_checks
from keepaway.agents.user_code.toolkit import UserBelief, UserSituation
from keepaway.envs.jit.simd import SIMD_TYPE
from keepaway.envs.soccer.decisions import DecisionContext

DISABLE_JIT_HINT = "run it as plain Python with NUMBA_DISABLE_JIT=1 and --workers 0"

# Numba's text for a record type that contains no other record type.
_INNERMOST_RECORD = re.compile(r"Record\((?:(?!Record\().)*?;\d+;(?:True|False)\)")
_LOCATION = re.compile(r'File "(.+?)", line (\d+)|[Rr]aised from (.+?) \((\d+)\)')
_UNDEFINED_NAME = re.compile(r"(?:NameError: name|there is no field|has no attribute) '(\w+)'")


def compile_user_function(function: FunctionType, arguments: tuple[object, ...]) -> Any:
    """Compile `function` for the types of `arguments`, with bounds checks and signal checks."""
    dependencies.register_jitable_dependencies(function)
    optional_parameters = list(inspect.signature(function).parameters.values())[len(arguments) :]
    omitted = (numba.types.Omitted(parameter.default) for parameter in optional_parameters)
    with enable_signal_checks(), _unload_new_user_modules():
        return numba.njit((*map(numba.typeof, arguments), *omitted), boundscheck=True)(function)


@contextlib.contextmanager
def _unload_new_user_modules() -> Iterator[None]:
    """Unload the user modules that Numba imports by name, which would hide later edits."""
    initial_names = set(sys.modules)
    try:
        yield
    finally:
        for name in sys.modules.keys() - initial_names:
            module = sys.modules[name]
            if dependencies.is_unknown_to_numba(module) and dependencies.is_user_module(module):
                del sys.modules[name]


def format_compilation_error(function: FunctionType, error: Exception) -> str:
    """Reduce Numba's report, which can fill pages, to the innermost cause and the user's line."""
    text = _simplify_type_names(re.sub(r"\x1b\[[0-9;]*m", "", str(error)))
    if isinstance(error, KeyError):  # Numba reports a missing record field by its name alone.
        text = f"there is no field {text}"
    undefined = _UNDEFINED_NAME.search(text)
    locations = list(dependencies.find_name_usages(undefined[1], function)) if undefined else []
    for match in _LOCATION.finditer(text):
        file, line_text = filter(None, match.groups())
        if dependencies.is_user_file(file):
            locations.append((str(Path(file).resolve()), int(line_text)))
    code = function.__code__
    file, line = locations[0] if locations else (code.co_filename, code.co_firstlineno)

    # Each helper in the call chain adds a heading. The cause and its context follow the last one.
    innermost = re.split(r"Failed in nopython mode pipeline \(step: .*\)", text)[-1]
    cause = re.split(r'File "|During: |There are \d+ candidate|[Rr]aised from', innermost)[0]
    return (
        f"{function.__name__} cannot be compiled: {' '.join(cause.split())[:400]}\n"
        f"  {file}, line {line}: {linecache.getline(file, line).strip()}\n"
        f"Use only the Python that Numba supports, or {DISABLE_JIT_HINT}."
    )


def _simplify_type_names(text: str) -> str:
    """Replace Numba's descriptions of internal types in `text` with the manual's terms."""
    while _INNERMOST_RECORD.search(text):
        text = _INNERMOST_RECORD.sub("record", text)
    for tuple_class in UserBelief, DecisionContext, UserSituation:  # From the innermost outward.
        text = re.sub(rf"\b{tuple_class.__name__}\((?:[^()]|\([^()]*\))*\)", "situation", text)
    if re.search(rf"\({SIMD_TYPE}[,)]|, {SIMD_TYPE}\)", text):
        hint = "vectors support only the operations in the manual, so no implementation"
        text = text.replace("No implementation", hint)
    return text.replace("Function(<intrinsic _impl>)", "@ or dot, which need arrays of one type,")
