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
from dy2stat._core.graph.op_node import needs_of, record
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program.location import is_library_file
from dy2stat.program.primitive import Attrs, Primitive, as_array, quiet_context
from dy2stat.program.types import Array, type_of


def bind(primitive: Primitive, operands: Sequence[Any], attrs: Attrs) -> Tensor:
    trace = state.trace
    if trace is not None:
        return trace.bind(primitive, operands, attrs)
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

    try:
        array = quiet_context().run(primitive.numpy, *arrays, **attrs)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise _explained(error, primitive, arrays, attrs) from None
    result = wrap(array if type(array) is np.ndarray else np.asarray(array))

    if tracked and state.grad_enabled and array.dtype.kind == "f":
        needs = needs_of(primitive, len(arrays), tracked)
        if needs is not None:
            record(primitive, attrs, edges, needs, operands, arrays, result)
    return result


Tensor._bind = staticmethod(bind)  # type: ignore[attr-defined]


def apply(primitive: Primitive, *operands: Any, **attrs: Any) -> Tensor:
    """Like calling the primitive, but gives a tensor even if no operand is one."""
    return bind(primitive, operands, attrs)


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
        if not frame.f_code.co_name.startswith(("_", "<")) or frame.f_code.co_name.endswith("__"):
            name = frame.f_code.co_name
        frame = frame.f_back
    kind = next(c for c in type(error).__mro__ if c.__module__ in ("builtins", "numpy.linalg"))
    renamed: Exception = kind(f"{name.strip('_')}: {error}")
    return renamed
