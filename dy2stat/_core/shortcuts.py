"""What `promote` and `bind` do, spelled out for the commonest eager ops, at half the cost.

Each takes floats of one dtype, and returns None for anything else, failures included, so that the
caller goes on to the general path and its error messages.
"""

import functools
from typing import Any

import numpy as np

from dy2stat._core.graph.accumulation import edge_to
from dy2stat._core.graph.node import Node
from dy2stat._core.graph.op_node import OpNode, needs_of
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, stamp_of, wrap
from dy2stat.program import primitives as prim
from dy2stat.program.numpy_rules import quiet_context
from dy2stat.program.primitive import Attrs, Primitive
from dy2stat.program.primitives.shapes import sum_axes
from dy2stat.program.types import FLOAT32, FLOAT64, Array, type_of

_NO_ATTRS: Attrs = {}
_ARITHMETIC = {prim.add, prim.sub, prim.mul, prim.div, prim.maximum, prim.minimum}
_HANDLED = _ARITHMETIC | {prim.eq, prim.ne, prim.lt, prim.le}
_ZEROS = {dtype: np.zeros((), dtype) for dtype in (FLOAT32, FLOAT64)}
_WHOLE = slice(None)
_UNTRANSPOSED = {"transpose_a": False, "transpose_b": False}


def shortcut_binary(primitive: Primitive, x: Any, y: Any) -> Tensor | None:
    """One operand may be a Python number."""
    if state.trace is not None or primitive not in _HANDLED:
        return None
    a, b, first, second, dtype = x, y, None, None, None
    if type(x) is not float and type(x) is not int:
        if not isinstance(x, Tensor):
            return None
        a, first = x._data, None if x._stopped else x._node or edge_to(x)
        dtype = a.dtype
    if type(y) is not float and type(y) is not int:
        if not isinstance(y, Tensor):
            return None
        b, second = y._data, None if y._stopped else y._node or edge_to(y)
        dtype = b.dtype if dtype is None or dtype is b.dtype else None
    if dtype is not FLOAT32 and dtype is not FLOAT64:
        return None
    try:
        array = quiet_context().run(primitive.numpy, a, b)
    except ValueError:
        return None
    shape = array.shape
    result = wrap(array if shape else np.asarray(array))
    if (first or second) and primitive in _ARITHMETIC and state.grad_enabled:
        needs: Any = needs_of(primitive, 2, 3 if first and second else 1 if first else 2)
        keeps_output, kept, _ = needs
        stamps = [stamp_of(result)] if keeps_output else []
        if 0 not in kept:
            a = None
        elif a is not x:
            stamps.append(x._stamp or stamp_of(x))
        if 1 not in kept:
            b = None
        elif b is not y:
            stamps.append(y._stamp or stamp_of(y))
        output = result._data if keeps_output else None
        result._node = OpNode(primitive, _NO_ATTRS, (first, second), shape, output, (a, b), stamps)
        result._stopped = False
    return result


def plain_floats(x: object) -> Array | None:
    """The array of an eager tensor that the functions below take."""
    if state.trace is None and isinstance(x, Tensor):
        data = x._data
        if data.dtype is FLOAT32 or data.dtype is FLOAT64:
            return data
    return None


def _edge(x: Tensor) -> Node | None:
    return None if x._stopped or not state.grad_enabled else x._node or edge_to(x)


def _reshaped(node: Node | None, array: Array, shape: tuple[int, ...]) -> Node | None:
    """The node of `array` in another shape."""
    if node is None:
        return None
    return OpNode(prim.reshape, {"sizes": shape}, (node,), shape, None, (type_of(array),), ())


def shortcut_matmul(x: Any, y: Any) -> Tensor | None:
    """The matmul of matrices with like batches, or of a matrix and a vector."""
    a = plain_floats(x)
    if a is None or a.ndim < 2 or not isinstance(y, Tensor) or y._data.dtype is not a.dtype:
        return None
    b, first, second = y._data, _edge(x), _edge(y)
    if is_vector := b.ndim == 1:
        second, b = _reshaped(second, b, (len(b), 1)), b[:, None]
    if (*a.shape[:-2], a.shape[-1]) != b.shape[:-1]:
        return None
    array = quiet_context().run(np.matmul, a, b)
    node: Node | None = None
    if first or second:  # the gradient of each factor reads the other
        stamps = [y._stamp or stamp_of(y)] if first else []
        if second:
            stamps.append(x._stamp or stamp_of(x))
        kept = a if second else None, b if first else None
        node = OpNode(prim.matmul, _UNTRANSPOSED, (first, second), array.shape, None, kept, stamps)
    if is_vector:
        node, array = _reshaped(node, array, (len(a),)), array[:, 0]
    return wrap(array, node)


def shortcut_sum(x: Any, axis: object, keepdim: bool, is_mean: bool = False) -> Tensor | None:
    """Along one axis or all."""
    data = plain_floats(x)
    if data is None or not (ndim := data.ndim) or not data.size:
        return None
    if axis is None:
        axes = _all_axes(ndim)
    elif type(axis) is int and -ndim <= axis < ndim:
        axes = (axis % ndim,)
    else:
        return None
    array = quiet_context().run(sum_axes, data, axes)
    if node := _edge(x):
        node = OpNode(prim.sum_, {"axes": axes}, (node,), array.shape, None, (type_of(data),), ())
    if is_mean:
        scale = 1 / (data.size // array.size)
        array = np.asarray(array[()] * data.dtype.type(scale))
        if node:
            node = OpNode(prim.mul, _NO_ATTRS, (node, None), array.shape, None, (None, scale), ())
    if keepdim:
        shape = tuple([1 if i in axes else n for i, n in enumerate(data.shape)])
        node, array = _reshaped(node, array, shape), array.reshape(shape)
    return wrap(array, node)


@functools.cache
def _all_axes(ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim))


def shortcut_relu(x: Any) -> Tensor | None:
    data = plain_floats(x)
    if data is None or not data.ndim:
        return None
    zero = _ZEROS[data.dtype]
    array, node = np.maximum(data, zero), _edge(x)
    if node:
        kept = data <= zero, None, None
        node = OpNode(prim.where, _NO_ATTRS, (None, None, node), data.shape, None, kept, ())
    return wrap(array, node)


def shortcut_item(x: Tensor, place: Array, axis: int) -> Tensor | None:
    """`take` of one item, whose place is known to be in range."""
    data = plain_floats(x)
    if data is None:
        return None
    array = np.asarray(data.take(place, axis))
    if node := _edge(x):
        kept = type_of(data), place
        node = OpNode(prim.take, {"axis": axis}, (node, None), array.shape, None, kept, ())
    return wrap(array, node)


def shortcut_window(x: Tensor, axis: int, start: Any, length: Any) -> Tensor | None:
    """`slice` with a step of 1, whose bounds are known to be in range."""
    data = plain_floats(x)
    if data is None:
        return None
    array = data[(_WHOLE,) * axis + (slice(start, start + length),)]
    if node := _edge(x):
        attrs = {"axis": axis, "step": 1, "sizes": (start, length)}
        node = OpNode(prim.slice_, attrs, (node,), array.shape, None, (type_of(data),), ())
    return wrap(array, node)
