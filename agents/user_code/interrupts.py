"""Signal checks in the loops of compiled user functions.

Python runs its signal handlers only between bytecodes, so without these checks neither Ctrl-C nor
SIGTERM could stop a compiled loop that never ends.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import numba
from llvmlite import ir as llvm
from numba.core import cgutils, ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.rewrites import Rewrite, register_rewrite
from numba.extending import intrinsic

from keepaway.agents.user_code.dependencies import is_unknown_to_numba

CHECK_INTERVAL = 2**14  # Iterations of one loop within one call. It must be a power of two.

_is_enabled = contextvars.ContextVar("is_signal_check_enabled", default=False)


@contextlib.contextmanager
def enable_signal_checks() -> Iterator[None]:
    """Add the checks to each user function that is compiled inside the `with` block."""
    token = _is_enabled.set(True)
    try:
        yield
    finally:
        _is_enabled.reset(token)


@intrinsic  # type: ignore[untyped-decorator]
def _check_signals(_: Any) -> Any:
    def generate_code(context: Any, builder: Any, *_: Any) -> Any:
        counter = cgutils.alloca_once(builder, cgutils.intp_t)  # It is 0 at function entry.
        iteration_count = builder.add(builder.load(counter), cgutils.intp_t(1))
        builder.store(iteration_count, counter)
        remainder = builder.and_(iteration_count, cgutils.intp_t(CHECK_INTERVAL - 1))
        with builder.if_then(cgutils.is_null(builder, remainder), likely=False):
            python_api = context.get_python_api(builder)
            function_type = llvm.FunctionType(cgutils.int32_t, [])
            run_handlers = cgutils.get_or_insert_function(
                builder.module, function_type, "PyErr_CheckSignals"
            )
            gil_state = python_api.gil_ensure()
            status = builder.call(run_handlers, [])
            python_api.gil_release(gil_state)
            with builder.if_then(cgutils.is_not_null(builder, status), likely=False):
                context.call_conv.return_exc(builder)  # Propagate the handler's exception.
        return context.get_dummy_value()

    return numba.none(), generate_code


@register_rewrite("before-inference")
class _SignalCheckRewrite(Rewrite):  # type: ignore[misc]
    """Insert `_check_signals()` before each jump back to the header of a loop."""

    def __init__(self, state: Any) -> None:
        super().__init__(state)
        self._pending_labels: set[int] = set()
        # Numba also rewrites internal fragments, whose state has no `flags`.
        is_user_function = hasattr(state, "flags") and is_unknown_to_numba(state.func_id.func)
        # The body of a parallel loop cannot raise.
        if _is_enabled.get() and is_user_function and not state.flags.auto_parallel.enabled:
            graph = compute_cfg_from_blocks(state.func_ir.blocks)
            self._pending_labels = {
                label
                for loop in graph.loops().values()
                for label, _ in graph.predecessors(loop.header)
                if label in loop.body
            }

    def match(self, function_ir: Any, block: Any, *_: Any) -> bool:
        self._block = block
        labels = {label for label in self._pending_labels if function_ir.blocks[label] is block}
        self._pending_labels -= labels
        return bool(labels)

    def apply(self) -> Any:
        block, location = self._block, self._block.terminator.loc
        function = block.scope.redefine("$check_signals", location)
        result = block.scope.redefine("$check_signals_result", location)
        reference = ir.Global("check_signals", _check_signals, location)
        call = ir.Expr.call(function, (), (), location)
        block.insert_before_terminator(ir.Assign(reference, function, location))
        block.insert_before_terminator(ir.Assign(call, result, location))
        return block
