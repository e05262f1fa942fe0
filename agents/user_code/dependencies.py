"""Discovery of the helpers that a user function calls, to compile and serialize them with it."""

import contextlib
import dis
import inspect
import io
import pickle
import pkgutil
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from numba.extending import is_jitted, register_jitable

_KNOWN_TO_NUMBA = {"keepaway", "numba", "numpy", *sys.stdlib_module_names}
_PACKAGE_ROOT = Path(__file__).parents[2]  # Contains `agents` and `envs`.
_SITE_DIRECTORIES = [*site.getsitepackages(), site.getusersitepackages()]
_LIBRARY_DIRECTORIES = [
    *(Path(path).resolve() for path in (sysconfig.get_path("stdlib"), *_SITE_DIRECTORIES)),
    *((_PACKAGE_ROOT / name).resolve() for name in ("agents", "envs")),
]
# Cached functions name the modules of what they import from `keepaway.toolkit`, and of their
# declarations. Whenever one of those modules moves, add its old name here.
_MOVED_MODULES = {
    "keepaway.agents.own.declarations": "keepaway.agents.user_code.declarations",
    "keepaway.envs.lanes": "keepaway.envs.jit.simd",
    "keepaway.envs.soccer.toolkit": "keepaway.agents.user_code.toolkit",
}
_registered_functions: set[FunctionType] = set()


def register_jitable_dependencies(function: FunctionType) -> None:
    """Let Numba compile, with bounds checks, each plain Python function that `function` calls."""
    for helper in _find_dependencies(function):
        if isinstance(helper, FunctionType) and helper not in _registered_functions:
            _registered_functions.add(helper)
            register_jitable(boundscheck=True)(helper)


def serialize_by_value(value: object, modules: Iterable[ModuleType]) -> bytes:
    """Pickle `value` with the definitions that it needs from `modules`, which workers may lack."""
    registered_names = cloudpickle.list_registry_pickle_by_value()
    buffer = io.BytesIO()
    with contextlib.ExitStack() as stack:
        for module in modules:
            name = module.__name__
            if name not in registered_names and sys.modules.get(name) is module:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(buffer).dump(value)
    return buffer.getvalue()


def deserialize_value(content: bytes) -> Any:
    """Load the result of `serialize_by_value`, which may be from an earlier version's cache."""
    return _Unpickler(io.BytesIO(content)).load()


def find_name_usages(name: str, function: FunctionType) -> Iterator[tuple[str, int]]:
    """Yield each file and line where `function` or a helper uses a variable or attribute `name`."""
    for helper in _find_dependencies(function):
        if isinstance(helper, FunctionType):
            for instruction in dis.get_instructions(helper):
                positions = instruction.positions
                if instruction.argval == name and positions and positions.lineno:
                    yield helper.__code__.co_filename, positions.lineno


def find_user_modules(function: FunctionType) -> set[ModuleType]:
    """Return the modules that `function` depends on, except installed ones."""
    modules = set()
    for value in _find_dependencies(function):
        module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        is_dynamic = isinstance(value, ModuleType) and not value.__spec__  # It cannot be imported.
        if module and (is_dynamic or is_user_file(vars(module).get("__file__"))):
            modules.add(module)
    return modules


def find_imported_user_modules(value: object) -> list[ModuleType]:
    """Return the module that defines `value` and its transitive imports, except installed ones."""
    modules = []
    pending = [inspect.getmodule(value)]
    while pending:
        module = pending.pop()
        if module and module not in modules and is_user_module(module):
            modules.append(module)
            pending += map(inspect.getmodule, vars(module).values())
    return [module for module in modules if not module.__name__.startswith("keepaway.")]


def is_user_file(file: str | None) -> bool:
    """Whether `file` is outside the standard library, installed packages, `agents` and `envs`."""
    path = Path(file).resolve() if file else None
    return path is not None and not any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))


def is_user_module(module: ModuleType) -> bool:
    return is_user_file(getattr(module, "__file__", None))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Pickle built-in kernels by name, since a copy would have to be compiled again."""
        if is_jitted(value) and not is_unknown_to_numba(value.py_func):
            return pkgutil.resolve_name, (f"{value.__module__}:{value.__name__}",)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # With its tracking id, a class would be unpickled into the original, whose methods
            # would then keep the globals of this copy permanently.
            constructor, (*arguments, _, extra), *state = reduced
            return constructor, (*arguments, None, extra), *state
        return reduced


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("pkgutil", "resolve_name"):
            return lambda reference: self.find_class(*reference.split(":"))
        return super().find_class(_MOVED_MODULES.get(module, module), name)


def _find_dependencies(function: FunctionType) -> list[FunctionType | ModuleType]:
    """Return `function`, and the functions and modules that it references transitively."""
    dependencies: list[FunctionType | ModuleType] = [function]
    for caller in dependencies:  # Both loops extend the lists that they iterate over.
        if isinstance(caller, FunctionType):
            names = list(iterate_names(caller.__code__))
            values: list[Any] = [caller.__globals__.get(name) for name in names]
            values += [cell.cell_contents for cell in caller.__closure__ or ()]
            visited = set()
            for value in values:
                dependency = value.py_func if is_jitted(value) else value
                if is_unknown_to_numba(dependency) and dependency not in visited:
                    visited.add(dependency)
                    if dependency not in dependencies:
                        dependencies.append(dependency)
                    if isinstance(dependency, ModuleType):
                        values += map(vars(dependency).get, names)
    return dependencies


def is_unknown_to_numba(value: object) -> bool:
    """Whether `value` is a function or module that Numba cannot compile without registration."""
    if not isinstance(value, FunctionType | ModuleType):
        return False
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    return name == "__main__" or name.partition(".")[0] not in _KNOWN_TO_NUMBA


def iterate_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that `code` and its nested functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_names(constant)
