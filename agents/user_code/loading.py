"""Loading a `UserFunction` from a `FILE.py:FUNCTION` reference or from a function object."""

import inspect
import sys
import traceback
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from keepaway.agents.user_code.dependencies import find_user_modules, is_user_module
from keepaway.agents.user_code.functions import FunctionKind, UserFunction
from keepaway.errors import InputError, format_suggestion


def is_function_reference(source: object) -> bool:
    """Whether `source` is a callable, `FILE.py:FUNCTION`, or the incomplete `FILE.py`."""
    if isinstance(source, str):
        return source.endswith(".py") or source.rpartition(":")[0].endswith(".py")
    return callable(source)


def load_function(source: Any, kind: FunctionKind, directory: Path = Path()) -> UserFunction:
    """Load a function object or `FILE.py:FUNCTION`, whose path is relative to `directory`."""
    if not isinstance(source, str):
        return UserFunction(_unwrap_function(source, repr(source)), kind)
    if source.endswith(".py"):
        raise InputError(f"{source} names no function; use {source}:NAME")
    file, _, name = source.rpartition(":")
    return load_function_from_file(directory / Path(file).expanduser(), name, kind)


def load_function_from_file(file: Path, name: str, kind: FunctionKind) -> UserFunction:
    """Execute `file`, and return its function `name` with `sources` set."""
    module, sibling_modules = _execute_file(file)
    if not hasattr(module, name):
        names = [key for key, value in vars(module).items() if _is_defined_in(module, value)]
        hint = format_suggestion(name, names) if names else "it defines none"
        raise InputError(f"{file} has no function {name}; {hint}")
    function = _unwrap_function(getattr(module, name), f"{name} in {file}")
    user_function = UserFunction(function, kind, str(file.absolute()), name)
    directory = file.absolute().parent
    for dependency in {module, *sibling_modules, *find_user_modules(function)}:
        path = Path(vars(dependency).get("__file__") or "")
        if path.is_relative_to(directory):
            user_function.sources[path.relative_to(directory)] = path.read_bytes()
    return user_function


def _execute_file(file: Path) -> tuple[ModuleType, list[ModuleType]]:
    """Execute `file`, and return its module and the sibling modules that it imported.

    None stays in `sys.modules`, so edits take effect, and two directories can each have `util.py`.
    """
    if not file.is_file():
        raise InputError(f"there is no Python file at {file}")
    file = file.absolute()
    module = ModuleType(f"keepaway_own_{file.stem}")  # Cached functions store this name.
    module.__file__ = str(file)
    initial_names = set(sys.modules)
    sys.path.insert(0, str(file.parent))
    sys.modules[module.__name__] = module  # `dataclasses` looks the module up there.
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"cannot load {file}{''.join(lines[-1:])}: {cause}") from error
    finally:
        sys.path.remove(str(file.parent))
        del sys.modules[module.__name__]
        names = [name for name in sys.modules.keys() - initial_names if _is_sibling(name, file)]
        sibling_modules = [sys.modules.pop(name) for name in names]
    return module, sibling_modules


def _is_sibling(module_name: str, file: Path) -> bool:
    package = module_name.partition(".")[0]
    is_present = (file.parent / package).exists() or (file.parent / f"{package}.py").exists()
    return is_present and package != "keepaway" and is_user_module(sys.modules[module_name])


def _is_defined_in(module: ModuleType, value: object) -> bool:
    return callable(value) and getattr(value, "__module__", None) == module.__name__


def _unwrap_function(value: object, description: str) -> FunctionType:
    function = getattr(value, "py_func", value)  # The user may have applied `numba.njit`.
    if not inspect.isfunction(function):
        raise InputError(f"{description} is not a plain Python function")
    return function
