"""What `promote` and `bind` do, spelled out for eager arithmetic and comparisons, at half the cost.

It takes floats of one dtype, and returns None for anything else, failures included, so that the
caller goes on to the general path and its error messages.
"""

from typing import Any

import numpy as np

from dy2stat._core.graph.accumulation import edge_to
from dy2stat._core.graph.op_node import OpNode, needs_of
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, stamp_of, wrap
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Attrs, Primitive, quiet_context
from dy2stat.program.types import FLOAT32, FLOAT64

_NO_ATTRS: Attrs = {}
_ARITHMETIC = {prim.add, prim.sub, prim.mul, prim.div, prim.maximum, prim.minimum}
_HANDLED = _ARITHMETIC | {prim.eq, prim.ne, prim.lt, prim.le}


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
