"""Calls from cached kernels to user functions, by address.

An address is a plain integer, so the simulator is compiled once for all callbacks. A callback has
the signature `(argument, parameters) -> float`, and its exceptions propagate to Python.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, overload

from keepaway.envs.jit.records import Float32Array

NO_CALLBACK = 0

Callback = Callable[[Any, Float32Array], float]
_callbacks: dict[int, Callback] = {}  # by address; the references keep the machine code alive


def compile_callback(callback: Callback, argument: object, parameters: Float32Array) -> int:
    """Compile `callback` for these argument types, and return its process-local address."""
    if numba.config.DISABLE_JIT:
        address = id(callback)
    else:
        signature = numba.float64(numba.typeof(argument), numba.typeof(parameters))
        callback = numba.njit(signature)(callback)
        (compiled,) = callback.overloads.values()  # type: ignore[attr-defined]
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    _callbacks[address] = callback
    return address


def invoke_callback(address: int, argument: object, parameters: Float32Array) -> float:
    """Call the callback at `address`, from a kernel or from plain Python."""
    return _callbacks[address](argument, parameters)


def _overload_invoke_callback(address: Any, argument: Any, parameters: Any) -> Any:
    return lambda address, argument, parameters: _call_address(address, argument, parameters)


@intrinsic  # type: ignore[untyped-decorator]
def _call_address(_: Any, address: Any, argument: Any, parameters: Any) -> Any:
    def generate_call(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if builder.module.triple.startswith("nvptx"):  # callbacks never run on a GPU
            return context.get_constant(numba.float64, 0.0)
        types = argument, parameters
        convention = context.call_conv
        pointer_type = ir.PointerType(convention.get_function_type(numba.float64, types))
        function = builder.inttoptr(arguments[0], pointer_type)
        status, result = convention.call_function(
            builder, function, numba.float64, types, arguments[1:]
        )
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return result

    return numba.float64(address, argument, parameters), generate_call


overload(invoke_callback, strict=False, jit_options={"_nrt": False})(_overload_invoke_callback)
