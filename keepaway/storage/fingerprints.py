"""Fingerprints of user code: a digest for each function, value and data file that it depends on.

A fingerprint does not depend on the process, the location of the files, or code that is never
reached. Its keys name its components, as in "value of threshold" and "code of helper". Stored
files depend on the keys and on the text that is digested.
"""

import bisect
import contextlib
import dis
import hashlib
import inspect
import io
import numbers
import os
import platform
import random
import textwrap
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.extending import is_jitted

from keepaway.agents.user_code.declarations import Parameters
from keepaway.agents.user_code.dependencies import (
    is_unknown_to_numba,
    is_user_file,
    is_user_module,
    iterate_names,
)
from keepaway.storage.files import compute_file_digest
from keepaway.storage.inputs import CODE, DATA_FILE, VALUE, Fingerprint

_RNG_TYPES = np.random.Generator, np.random.RandomState, random.Random  # Each draw mutates them.
# These depend on line breaks, and on whether an import is in the same file or notebook cell.
_LAYOUT_OPERATIONS = {"NOP", "NOT_TAKEN", "PUSH_NULL", "EXTENDED_ARG"}
# The file modes and method names that indicate that a function writes files.
_WRITE_MARKERS = {"a", "ab", "w", "wb", "write", "write_text", "write_bytes", "save", "savetxt"}


def compute_function_fingerprint(function: FunctionType) -> Fingerprint:
    """Return the fingerprint of a policy, features or reward function."""
    builder = _FingerprintBuilder(function, is_environment=False)
    builder.add_component("", function, ())
    return builder.components


def compute_creator_fingerprint(
    creator: Any, arguments: Mapping[str, Any], data_files: Iterable[Path]
) -> Fingerprint:
    """Return the fingerprint of the class or function that creates an environment."""
    builder = _FingerprintBuilder(creator, is_environment=True)
    for name, value in {"": creator, **arguments}.items():
        builder.add_component(name, value, ())
    for path in data_files:
        builder.add_data_file(path)
    return builder.components


def compute_value_digest(value: Any) -> str:
    """Return a digest of `value` that is equal in every process."""
    builder = _FingerprintBuilder(None, is_environment=True)
    return _digest_text(builder.describe_value(value, "", ()))


class _FingerprintBuilder:
    """Collects a component for each value that is reachable from a root function or class.

    In each method, `path` is the attribute path from the root to a value, such as "helper.LIMIT".
    `names` are the attribute names in the referring code: only those are read from a module.
    """

    def __init__(self, root: Any, *, is_environment: bool) -> None:
        """The caller adds an environment's data files. A function's are found from its strings."""
        self.components: Fingerprint = {}
        self._is_environment = is_environment
        self._root_package = _get_package(root)
        self._directory = _find_source_directory(root)
        self._reads_named_files = False  # Whether the current function's strings name input files.
        self._data_files: list[Path] = []
        self._visited: dict[Any, tuple[str, Any]] = {}  # Retains values, so no id is reused.
        self._ancestor_ids: set[int] = set()

    def add_component(self, path: str, value: Any, names: Iterable[str]) -> None:
        if text := self.describe_value(value, path, names):
            is_number = isinstance(value, numbers.Number | np.bool_)
            self.components[_make_key(VALUE, path)] = text if is_number else _digest_text(text)

    def add_data_file(self, path: Path) -> None:
        if (path := path.resolve()) not in self._data_files:
            self._data_files.append(path)
            count = sum(file.name == path.name for file in self._data_files)
            name = path.name if count == 1 else f"{path.name} ({count})"
            self.components[_make_key(DATA_FILE, name)] = compute_file_digest(path)

    def describe_value(self, value: Any, path: str, names: Iterable[str]) -> str:
        """Return text that identifies `value`; empty for user code, which adds its components."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufc":
            return f"{value.item()!r} ({value.dtype})"
        if value is None or type(value) in (bool, int, float, complex, bytes):
            return repr(value)
        if type(value) is str or isinstance(value, os.PathLike):
            return self._describe_text(str(os.fspath(value)))
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        if isinstance(value, ModuleType):
            return self._describe_module(value, path, names)
        if is_jitted(value):
            function = value.py_func
            return self._describe_definition(function, path, is_unknown_to_numba(function))
        if isinstance(value, FunctionType | type):
            return self._describe_definition(value, path, self._is_user_definition(value))
        if id(value) in self._ancestor_ids or isinstance(value, _RNG_TYPES):
            return type(value).__name__
        self._ancestor_ids.add(id(value))
        try:
            return self._describe_container(value, path, names)
        finally:
            self._ancestor_ids.remove(id(value))

    def _describe_container(self, value: Any, path: str, names: Iterable[str]) -> str:
        if isinstance(value, set | frozenset):
            return str(sorted(self.describe_value(element, path, names) for element in value))
        elements = (
            self.describe_value(element, f"{path}[{index}]", names)
            for index, element in enumerate(_get_elements(value))
        )
        return f"{type(value).__name__}{getattr(type(value), '_fields', '')}({','.join(elements)})"

    def _describe_text(self, text: str) -> str:
        """Describe a string, omitting from an absolute path the directories that a move changes."""
        if self._reads_named_files:  # Try the working directory, then the source directory.
            for candidate in os.path.expanduser(text), str(self._directory / text):  # noqa: PTH111
                if os.path.isfile(candidate):  # noqa: PTH113 (`Path` raises for a long string)
                    self.add_data_file(Path(candidate))
                    break
        if (path := Path(text)).is_absolute():
            is_inside = path.is_relative_to(self._directory)
            return repr(str(path.relative_to(self._directory)) if is_inside else path.name)
        return repr(text)

    def _describe_module(self, module: ModuleType, path: str, names: Iterable[str]) -> str:
        if not is_unknown_to_numba(module):
            return module.__name__
        for name in names:
            if name in vars(module) and (id(module), name) not in self._visited:
                self._visited[id(module), name] = path, module
                self.add_component(_join_path(path, name), vars(module)[name], names)
        return ""

    def _is_user_definition(self, definition: FunctionType | type) -> bool:
        package = _get_package(definition)
        if not self._is_environment and package == self._root_package:
            return True  # Even if the user's package is installed.
        if isinstance(definition, FunctionType):
            return is_unknown_to_numba(definition) and is_user_file(definition.__code__.co_filename)
        module = inspect.getmodule(definition)  # None if it was loaded as FILE.py:FUNCTION.
        if module is None or package == "__main__":
            return True
        return is_unknown_to_numba(module) and is_user_module(module)

    def _describe_definition(self, definition: Any, path: str, is_user_code: bool) -> str:
        if not is_user_code:  # Omit the module, because libraries move their definitions.
            return f"{_get_package(definition)}:{definition.__name__}"
        if id(definition) in self._visited:
            return f"same as {self._visited[id(definition)][0]}"
        self._visited[id(definition)] = path, definition
        if isinstance(definition, type):
            self._add_class(definition, path)
        else:
            self._add_function(definition, path)
        return ""

    def _add_class(self, class_: type, path: str) -> None:
        self.add_component(_join_path(path, "__bases__"), class_.__bases__, ())
        for name, member in vars(class_).items():
            is_metadata = name.startswith(("__", "_abc_")) and not isinstance(member, FunctionType)
            if not is_metadata and not name.startswith("__annotat"):
                self.add_component(_join_path(path, name), member, ())

    def _add_function(self, function: FunctionType, path: str) -> None:
        code = function.__code__
        instructions = list(_iterate_instructions(code))
        bytecode_digest = _digest_text(str(instructions))
        source_digest = bytecode_digest
        # Code that was typed at a prompt may have no source.
        with contextlib.suppress(OSError, SyntaxError, tokenize.TokenError):
            source_digest = _digest_text(str(list(_iterate_tokens(inspect.getsource(code)))))
        version = platform.python_version()
        self.components[_make_key(CODE, path)] = f"{version} {bytecode_digest} {source_digest}"
        names = tuple(iterate_names(code))
        constants = list(_iterate_string_constants(code))
        caller_reads_named_files = self._reads_named_files
        # The files that a function writes, such as a log, change without changing the function.
        is_read_only = _WRITE_MARKERS.isdisjoint([*names, *constants])
        self._reads_named_files = is_read_only and not self._is_environment
        for constant in constants:
            self._describe_text(constant)
        global_names = (name for operation, name in instructions if operation == "LOAD_GLOBAL")
        variables = {name: function.__globals__.get(name) for name in global_names}
        variables = {name: value for name, value in variables.items() if value is not None}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell is empty.
                variables[name] = cell.cell_contents
        for parameter in inspect.signature(function, follow_wrapped=False).parameters.values():
            if parameter.default is not parameter.empty:
                variables[parameter.name] = parameter.default
        variables |= vars(function)
        if (declaration := variables.pop("keepaway_declaration", None)) is not None:
            decorator = "@parameters" if isinstance(declaration, Parameters) else "@features"
            variables[decorator] = declaration
        for name, value in variables.items():
            self.add_component(_join_path(path, name), value, names)
        self._reads_named_files = caller_reads_named_files


def _find_source_directory(root: Any) -> Path:
    members = [root, *(vars(root).values() if isinstance(root, type) else ())]
    files = (member.__code__.co_filename for member in members if isinstance(member, FunctionType))
    return Path(next(files, "")).absolute().parent


def _iterate_tokens(source: str) -> Iterator[str]:
    """Yield the tokens of `source`, without comments or the width of its indentation."""
    for token in tokenize.generate_tokens(io.StringIO(textwrap.dedent(source)).readline):
        if token.type not in (tokenize.COMMENT, tokenize.NL):
            yield token.string.strip() or tokenize.tok_name[token.type]


def _get_elements(value: Any) -> Iterable[Any]:
    """Return the values that `value` consists of, in a deterministic order."""
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, Mapping):
        return [element for item in value.items() for element in item]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # An open file, a lock, or a user object that cannot be pickled.
        return []
    if isinstance(reduced, str):
        return [reduced]
    return [list(item) if isinstance(item, Iterator) else item for item in reduced]


def _iterate_instructions(code: CodeType) -> Iterator[tuple[str, str]]:
    """Yield each operation and operand of `code` and its nested functions, without line numbers."""
    yield "ARGUMENTS", str(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    instructions = [op for op in dis.get_instructions(code) if op.opname not in _LAYOUT_OPERATIONS]
    offsets = [instruction.offset for instruction in instructions]
    for instruction in instructions:
        operand = instruction.argval
        if isinstance(operand, CodeType):
            yield from _iterate_instructions(operand)
        elif isinstance(operand, frozenset):  # Its order differs between processes.
            yield instruction.opname, str(sorted(map(repr, operand)))
        elif instruction.opcode in dis.hasjrel:
            yield instruction.opname, str(bisect.bisect_left(offsets, operand))
        else:
            is_name = instruction.opcode in dis.hasname
            yield instruction.opname, operand if is_name else repr(operand)


def _iterate_string_constants(code: CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_string_constants(constant)
        elif isinstance(constant, str):
            yield constant


def _get_package(definition: Any) -> str:
    return (getattr(definition, "__module__", None) or "").partition(".")[0]


def _join_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _make_key(kind: str, path: str) -> str:
    return f"{kind} of {path}" if path else kind


def _digest_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
