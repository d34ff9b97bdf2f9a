"""Every op on tensors goes through `bind`, which computes and records it, or traces it.

Calling a primitive on a Tensor, as in `prim.tanh(x)`, gets here too. Operands are tensors of the
right dtype, or arrays and Python numbers as constants.
"""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from dy2stat._core.graph.accumulation import edge_to
from dy2stat._core.graph.node import Node
from dy2stat._core.graph.op_node import OpNode, needs_of, record, record_several
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, stamp_of, wrap
from dy2stat.program.location import is_library_file
from dy2stat.program.numpy_rules import quiet_context
from dy2stat.program.primitive import Attrs, Primitive, as_array, listed
from dy2stat.program.types import DIFFERENTIABLE, Array, type_of

_FAILURES = (ArithmeticError, IndexError, TypeError, ValueError)


def bind(primitive: Primitive, operands: Sequence[Any], attrs: Attrs) -> Tensor:
    """For a primitive with several results this gives a list, as `apply_several` declares."""
    trace = state.trace
    if trace is not None:
        return trace.bind(primitive, operands, attrs)
    if (
        len(operands) == 1
        and isinstance(operands[0], Tensor)
        and operands[0]._data.dtype.kind != "c"
    ):
        return run_unary(primitive, operands[0], attrs)
    arrays, tracked = [], 0
    edges: list[Node | None] = []
    for operand in operands:
        edge = None
        if isinstance(operand, Tensor):
            arrays.append(operand._data)
            if not operand._stopped and (edge := operand._node or edge_to(operand)):
                tracked |= 1 << len(edges)
        else:
            arrays.append(as_array(operand, operands))
        edges.append(edge)

    if arrays and arrays[0].dtype.kind == "c":
        _check_complex(primitive, arrays, attrs)
    try:
        array = quiet_context().run(primitive.numpy, *arrays, **attrs)
    except _FAILURES as error:
        raise _explained(error, primitive, arrays, attrs) from None
    if type(array) is not np.ndarray:
        if isinstance(array, tuple):
            return record_several(primitive, attrs, edges, operands, arrays, array)
        array = np.asarray(array)
    result = wrap(array)

    if tracked and state.grad_enabled and array.dtype.kind in DIFFERENTIABLE:
        needs = needs_of(primitive, len(arrays), tracked)
        if needs is not None:
            record(primitive, attrs, edges, needs, operands, arrays, result)
    return result


def _check_complex(primitive: Primitive, arrays: Sequence[Array], attrs: Attrs) -> None:
    """Numpy would sort complex numbers, or drop their imaginary parts. A program does neither."""
    try:
        primitive.check_complex()
        primitive.infer(*map(type_of, arrays), **attrs)
    except (TypeError, ValueError) as error:
        raise named(error) from None


def is_eager_float(x: object) -> bool:
    """Whether `x` can go straight to `run_unary`: the common case, which needs no conversion."""
    return state.trace is None and isinstance(x, Tensor) and x._data.dtype.kind == "f"


def run_unary(primitive: Primitive, x: Tensor, attrs: Attrs) -> Tensor:
    """The eager part of `bind` for one operand, which most ops have. It needs no loops."""
    data = x._data
    try:
        array = quiet_context().run(primitive.numpy, data, **attrs)
    except _FAILURES as error:
        raise _explained(error, primitive, [data], attrs) from None
    if type(array) is not np.ndarray:
        if isinstance(array, tuple):
            edges = [None if x._stopped else x._node or edge_to(x)]
            return record_several(primitive, attrs, edges, [x], [data], array)
        array = np.asarray(array)
    if x._stopped or not state.grad_enabled or array.dtype.kind not in DIFFERENTIABLE:
        return wrap(array)
    edge, needs = x._node or edge_to(x), needs_of(primitive, 1, 1)
    if edge is None or needs is None:
        return wrap(array)
    keeps_output, keeps_data, keeps_type = needs
    kept = data if keeps_data else type_of(data) if keeps_type else None
    stamps = [x._stamp or stamp_of(x)] if keeps_data else []
    output = array if keeps_output else None
    result = wrap(array, OpNode(primitive, attrs, (edge,), array.shape, output, (kept,), stamps))
    if keeps_output:
        result._stamp = [0]
        stamps.append(result._stamp)
    return result


Tensor._bind = staticmethod(bind)


def apply(primitive: Primitive, *operands: Any, **attrs: Any) -> Tensor:
    """Like calling the primitive, but gives a tensor even if no operand is one."""
    return bind(primitive, operands, attrs)


def apply_several(primitive: Primitive, *operands: Any, **attrs: Any) -> list[Tensor]:
    """`apply` for a primitive with several results."""
    return listed(bind(primitive, operands, attrs))


def constant(array: Array) -> Tensor:
    """A tensor on an array that nobody will write to. Under a trace, a constant of the program."""
    return wrap(array) if state.trace is None else state.trace.constant(array)


def sizes(x: Tensor) -> tuple[Any, ...]:
    """The shape, for computing with: a size that is unknown under a trace is a traced number."""
    return x._data.shape if state.trace is None else state.trace.sizes(x)


def _explained(
    error: Exception, primitive: Primitive, arrays: Sequence[Array], attrs: Attrs
) -> Exception:
    """The type rule's account of a failure, where it has one, in place of numpy's."""
    try:
        primitive.infer(*map(type_of, arrays), **attrs)
    except (TypeError, ValueError) as clearer:
        error = clearer
    return named(error)


def named(error: Exception) -> Exception:
    """The error again, under the name of the function that the user called."""
    name = "op"
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library_file(frame.f_code.co_filename):
        owner = type(frame.f_locals.get("self"))
        if getattr(owner, "_names_errors", False):  # the innermost layer
            name = owner.__name__
            break
        if _is_public(frame):
            name = owner.__name__ if frame.f_code.co_name == "__init__" else frame.f_code.co_name
        frame = frame.f_back
    kind = next(c for c in type(error).__mro__ if c.__module__ in ("builtins", "numpy.linalg"))
    renamed: Exception = kind(f"{name.strip('_')}: {error}")
    return renamed


def _is_public(frame: FrameType) -> bool:
    """Whether a user may have called this by name. A decorator's wrapper is not ours."""
    name = frame.f_code.co_name
    module = frame.f_globals.get("__name__", "")
    is_ours = module.startswith("dy2stat.") and not module.startswith("dy2stat._tracer")
    return is_ours and (not name.startswith(("_", "<")) or name.endswith("__"))
