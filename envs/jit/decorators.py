"""Decorators and compiler options for kernels, the functions that Numba compiles."""

import functools
import gc
from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import event
from numba.extending import lower_builtin, overload, overload_method, type_callable

from keepaway.envs.jit.cache import CACHE_DIRECTORY

_JIT_OPTIONS = {
    # Kernels never allocate, and reference counting would cost more than their arithmetic.
    "_nrt": False,
    "nogil": True,
    "forceinline": False,  # if unset, a function inherits the value of its first caller
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


class _CompilerOptionsListener(event.Listener):  # type: ignore[misc]
    """Enables SLP vectorization and disables loop vectorization while a kernel compiles.

    Loops over a few players are too short to vectorize, but (x, y) pairs benefit. Numba has these
    options only process-wide, so they are restored afterwards. The garbage collector is disabled
    for the same period, because it would repeatedly traverse Numba's intermediate objects.
    """

    def __init__(self) -> None:
        self._stack: list[tuple[int, int, bool]] = []

    def on_start(self, compile_event: Any) -> None:
        options = numba.config.LOOP_VECTORIZE, numba.config.SLP_VECTORIZE, gc.isenabled()
        self._stack.append(options)
        if compile_event.data["dispatcher"].targetoptions.get("_nrt") is False:
            numba.config.LOOP_VECTORIZE, numba.config.SLP_VECTORIZE = 0, 1
            gc.disable()

    def on_end(self, _: object) -> None:
        numba.config.LOOP_VECTORIZE, numba.config.SLP_VECTORIZE, gc_enabled = self._stack.pop()
        if gc_enabled:
            gc.enable()


event.register("numba:compile", _CompilerOptionsListener())


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile a function at its first call, and cache the machine code on disk."""
    previous_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(CACHE_DIRECTORY)
    try:
        return cast(Function, numba.njit(cache=True, **_JIT_OPTIONS | options)(function))
    finally:
        numba.config.CACHE_DIR = previous_directory


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that LLVM always inlines. Use it if the body costs less than a call."""
    return kernel(function, forceinline=True)


def simd_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an inline kernel that takes or returns a `SimdVector`. Only kernels can call it."""
    return kernel(function, forceinline=True, no_cpython_wrapper=True)


def ir_inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a function at the Numba IR level, which lets it return a nested record.

    This also saves compilation time, since every separate kernel recompiles all its callees.
    """
    return cast(Function, numba.njit(inline="always", **_JIT_OPTIONS)(function))


def unlikely(condition: bool) -> bool:
    """Return `condition`, and mark its branch as rarely taken.

    Otherwise LLVM may replace the branch with a select, which has the latency of both sides.
    """
    return condition


@type_callable(unlikely)  # type: ignore[untyped-decorator]
def _type_unlikely(_: Any) -> Any:
    return lambda condition: numba.boolean


@lower_builtin(unlikely, numba.types.Boolean)  # type: ignore[untyped-decorator]
def _lower_unlikely(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    with builder.if_then(arguments[0], likely=False):
        # Empty assembly with a side effect: the optimizer cannot remove it, or the branch.
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
    return arguments[0]


def bind_kernel(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """Bind `arguments` to a kernel for repeated calls, resolving their types only once."""
    if not numba.config.DISABLE_JIT:
        function = function.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[attr-defined]
    return functools.partial(function, *arguments)


def kernel_method[Function: Callable[..., Any]](method: Function) -> Function:
    """Mark a protocol's method, so that kernels can call it on any named tuple that has it."""
    # The options must equal those of `kernel`, or Numba compiles the method's callees twice.
    return _register_method(method, no_cpython_wrapper=False)


def inline_kernel_method[Function: Callable[..., Any]](method: Function) -> Function:
    """Mark a protocol's method as `kernel_method` does, and inline it into its callers."""
    return _register_method(method, forceinline=True)


def method_caller[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a call to `function` as the inlined method, of that name, of its first argument.

    That argument is a named tuple. GPU kernels can call such a function, but not a `kernel_method`.
    """
    register = overload(function, strict=False, jit_options=_JIT_OPTIONS | {"forceinline": True})
    register(_make_method_finder(function))
    return function


def _register_method[Function: Callable[..., Any]](method: Function, **options: Any) -> Function:
    base_type, jit_options = numba.types.BaseNamedTuple, _JIT_OPTIONS | options
    register = overload_method(base_type, method.__name__, strict=False, jit_options=jit_options)
    register(_make_method_finder(method))
    return method


def _make_method_finder(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def find_method(tuple_type: Any, *arguments: Any) -> Any:
        return getattr(tuple_type.instance_class, function.__name__, None)

    return find_method
