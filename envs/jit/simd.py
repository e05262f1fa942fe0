"""Explicit SIMD operations on vectors of `SIMD_WIDTH` float32 lanes.

In plain Python a vector is a NumPy array. In kernels it is an LLVM vector with the same operators.
Scalar operands are broadcast, and a mask has 1 in its true lanes and 0 in the others. LLVM
auto-vectorizes loops this short badly or not at all.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from keepaway.envs.jit.records import Array

SIMD_WIDTH = 32
LANE_INDICES = np.arange(SIMD_WIDTH, dtype=np.float32)
SimdVector = Any  # SIMD_WIDTH float32 lanes

Emitter = Callable[..., Any]  # (IR builder, *operands) -> IR value
OperandTypes = tuple[type, ...]
_IR_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_IR_INDEX = ir.IntType(32)


class _SimdType(types.Type):  # type: ignore[misc]
    pass


SIMD_TYPE = _SimdType("vector")  # Numba prints this name in typing errors
register_model(_SimdType)(lambda manager, type_: models.PrimitiveModel(manager, type_, _IR_VECTOR))


class _PythonVector(np.ndarray[Any, np.dtype[np.float32]]):
    """A vector in plain Python. As in kernels, operands and results are cast to float32."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **_: Any) -> Any:
        ufunc = {np.bitwise_and: np.logical_and, np.bitwise_or: np.logical_or}.get(ufunc, ufunc)
        with np.errstate(all="ignore"):
            return _make_vector(ufunc(*(np.asarray(operand, np.float32) for operand in inputs)))


def _make_vector(values: Any) -> SimdVector:
    return np.array(values, np.float32).view(_PythonVector)


def broadcast(value: Any) -> SimdVector:
    return _make_vector(np.full(SIMD_WIDTH, value))


def load(array: Array[np.float32]) -> SimdVector:
    """Load the first `SIMD_WIDTH` elements of a contiguous array."""
    return _make_vector(array[:SIMD_WIDTH])


def store(array: Array[np.float32], values: SimdVector) -> None:
    """Overwrite the first `SIMD_WIDTH` elements of a contiguous array."""
    array[:SIMD_WIDTH][:] = values


def sqrt(values: SimdVector) -> SimdVector:
    return np.sqrt(values)


def multiply_add(first: Any, second: Any, addend: Any) -> SimdVector:
    """Return first × second + addend, rounded once if the processor has fused multiply-add."""
    a, b, c = (np.asarray(x, np.float32).astype(float) for x in (first, second, addend))
    return _make_vector(a * b + c)


def where(condition: SimdVector, if_true: Any, if_false: Any) -> SimdVector:
    """Select `if_true` in the lanes where `condition` is nonzero, and `if_false` elsewhere."""
    return _make_vector(np.where(condition, if_true, if_false))


def minimum(first: SimdVector, second: SimdVector) -> SimdVector:
    return where(first < second, first, second)


def maximum(first: SimdVector, second: SimdVector) -> SimdVector:
    return where(first > second, first, second)


def reduce_sum(values: SimdVector) -> np.float32:
    """Sum the lanes by repeated halving, in the same order as the compiled implementation."""
    while len(values) > 1:
        values = values[: len(values) // 2] + values[len(values) // 2 :]
    return np.float32(values[0])


def argmax(values: SimdVector) -> int:
    """Return the first lane with the maximum value. NaN is treated as −∞."""
    return int(np.asarray(maximum(values, broadcast(-np.inf))).argmax())


def find_first_true(mask: SimdVector) -> int:
    """Return the first nonzero lane of `mask`, or `SIMD_WIDTH` if there is none."""
    return int(np.argmax(np.append(np.asarray(mask), True) != 0))


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.Constant(_IR_VECTOR, ir.Undefined), scalar, _IR_INDEX(0))
    return _emit_shuffle(builder, first, [0] * SIMD_WIDTH)


def _emit_shuffle(builder: Any, vector: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_IR_INDEX, len(indices))(indices))


def _make_intrinsic(name: str, gpu_symbol: str) -> Emitter:
    def emit_call(builder: Any, symbol: str, operands: Sequence[Any]) -> Any:
        function_type = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        return builder.call(function, operands)

    def emit_operation(builder: Any, *vectors: Any) -> Any:
        if not builder.module.triple.startswith("nvptx"):
            return emit_call(builder, f"llvm.{name}.v{SIMD_WIDTH}f32", vectors)
        result = _IR_VECTOR(None)  # GPU threads have no vector instructions
        for lane in map(_IR_INDEX, range(SIMD_WIDTH)):
            scalars = [builder.extract_element(vector, lane) for vector in vectors]
            result = builder.insert_element(result, emit_call(builder, gpu_symbol, scalars), lane)
        return result

    return emit_operation


def _emit_nonzero(builder: Any, vector: Any) -> Any:
    return builder.fcmp_unordered("!=", vector, _IR_VECTOR(None))


def _make_comparison(predicate: str) -> Emitter:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(predicate, a, b), _IR_VECTOR)


def _make_logical_operator(name: str) -> Emitter:
    def emit_operation(builder: Any, *operands: Any) -> Any:
        masks = (_emit_nonzero(builder, operand) for operand in operands)
        return builder.uitofp(getattr(builder, name)(*masks), _IR_VECTOR)

    return emit_operation


def _make_selection(predicate: str) -> Emitter:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(predicate, a, b), a, b)


def _emit_reduction(builder: Any, values: Any, combine: Emitter) -> Any:
    while (half := values.type.count // 2) > 0:
        halves = (_emit_shuffle(builder, values, [*range(n, n + half)]) for n in (0, half))
        values = combine(builder, *halves)
    return builder.extract_element(values, _IR_INDEX(0))


def _emit_argmax(builder: Any, values: Any) -> Any:
    values = _make_selection(">")(builder, values, _IR_VECTOR([-np.inf] * SIMD_WIDTH))
    max_value = _emit_broadcast(builder, _emit_reduction(builder, values, _make_selection(">")))
    return _emit_cttz(builder, builder.fcmp_ordered("==", values, max_value))


def _emit_cttz(builder: Any, bits: Any) -> Any:
    """Count trailing zeros: the index of the first set bit, or `SIMD_WIDTH` if there is none."""
    first = builder.cttz(builder.bitcast(bits, ir.IntType(SIMD_WIDTH)), cgutils.false_bit)
    return builder.zext(first, ir.IntType(64))


def _convert_operand(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    """Convert an array to a vector pointer, and a scalar to a vector."""
    if numba_type == SIMD_TYPE:
        return value
    if isinstance(numba_type, types.Array):
        address = context.make_array(numba_type)(context, builder, value).data
        return builder.bitcast(address, _IR_VECTOR.as_pointer())
    return _emit_broadcast(builder, context.cast(builder, value, numba_type, types.float32))


def _add_op(
    function: Any, overloads: list[OperandTypes], emit: Emitter, return_type: Any = SIMD_TYPE
) -> None:
    """Register the typing and lowering of a function or operator, for each of `overloads`."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, operands: Any, keywords: Any) -> Any:
            same_arity = (overload for overload in overloads if len(overload) == len(operands))
            is_match = any(all(map(isinstance, operands, overload)) for overload in same_arity)
            if keywords or not is_match:
                return None
            return return_type(*map(types.unliteral, operands))

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_convert_operand(context, builder, *pair) for pair in operands))

    infer_global(function)(Template)
    for overload in overloads:
        lower_builtin(function, *overload)(lower_call)


_SCALAR_TYPES = types.Integer, types.Float, types.Boolean
_OPERAND_TYPES = _SimdType, *_SCALAR_TYPES
_UNARY: list[OperandTypes] = [(_SimdType,)]
_BINARY = [pair for pair in itertools.product(_OPERAND_TYPES, repeat=2) if _SimdType in pair]
_TERNARY = [triple for triple in itertools.product(_OPERAND_TYPES, repeat=3) if _SimdType in triple]

for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _variant in _name, f"i{_name}":
        _add_op(getattr(operator, _variant), _BINARY, getattr(ir.IRBuilder, _instruction))
for _name, _predicate in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _add_op(getattr(operator, _name), _BINARY, _make_comparison(_predicate))
for _name in "and_", "or_":
    _add_op(getattr(operator, _name), _BINARY, _make_logical_operator(_name))
_add_op(operator.neg, _UNARY, lambda builder, x: builder.fsub(_IR_VECTOR([-0.0] * SIMD_WIDTH), x))
_add_op(abs, _UNARY, _make_intrinsic("fabs", "__nv_fabsf"))
_add_op(sqrt, _UNARY, _make_intrinsic("sqrt", "__nv_sqrtf"))
_add_op(where, _TERNARY, lambda b, mask, *vectors: b.select(_emit_nonzero(b, mask), *vectors))
_add_op(minimum, [(_SimdType, _SimdType)], _make_selection("<"))
_add_op(maximum, [(_SimdType, _SimdType)], _make_selection(">"))
_add_op(reduce_sum, _UNARY, lambda b, x: _emit_reduction(b, x, ir.IRBuilder.fadd), types.float32)
_add_op(multiply_add, _TERNARY, _make_intrinsic("fmuladd", "__nv_fmaf"))
_add_op(broadcast, [(scalar_type,) for scalar_type in _SCALAR_TYPES], lambda _, x: x)
_add_op(argmax, _UNARY, _emit_argmax, types.int64)
_add_op(find_first_true, _UNARY, lambda b, x: _emit_cttz(b, _emit_nonzero(b, x)), types.int64)
_add_op(load, [(types.Array,)], lambda builder, array: builder.load(array, align=4))
_add_op(store, [(types.Array, _SimdType)], lambda b, array, x: b.store(x, array, 4) and x)
