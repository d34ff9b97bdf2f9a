"""A builder of ONNX nodes, on which a rule reads much like its numpy kernel."""

import functools
import itertools
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dy2stat.program.types import BOOL, FLOAT32, FLOAT64, INT64, Array, DType, Shape

Size = Any  # an int, or a Wire that holds an int64 scalar

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


def _operator(
    kind: str, reflected: bool = False, dtype: DType | None = None
) -> Callable[["Wire", "Wire | float"], "Wire"]:
    def method(self: "Wire", other: "Wire | float") -> "Wire":
        pair = (self, self.like(other))
        return self.graph.node(kind, *(pair[::-1] if reflected else pair), dtype=dtype)

    return method


class Wire:
    """A named value of the graph. Only one that stands for a Value of the IR knows its shape."""

    __array_ufunc__ = None

    def __init__(self, graph: "Graph", name: str, dtype: DType, shape: Shape = ()) -> None:
        self.graph, self.name, self.dtype, self.shape = graph, name, dtype, shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def shaped(self, shape: Shape) -> "Wire":
        return type(self)(self.graph, self.name, self.dtype, shape)

    def fresh(self) -> "Wire":
        """Another name for a value of this type."""
        return type(self)(self.graph, self.graph.new_name(), self.dtype, self.shape)

    def copy(self) -> "Wire":
        result = self.fresh()
        self.graph.append("Identity", [self], [result])
        return result

    def declaration(self) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, element_type(self.dtype), self.shape)

    def like(self, other: "Wire | float") -> "Wire":
        """A wire as it is, or a number as a constant of this wire's dtype."""
        return other if isinstance(other, Wire) else self.graph.constant(other, self.dtype)

    def to(self, kind: str, *others: Any, **attrs: Any) -> "Wire":
        """The result of a node whose first input is this."""
        return self.graph.node(kind, self, *others, **attrs)

    def cast(self, dtype: DType) -> "Wire":
        if dtype == self.dtype:
            return self
        # onnxruntime would drop a cast there and back, and forget the loops that read it.
        source = self.graph.widened_from.get(self.name, self)
        if dtype == source.dtype:
            return source.shaped(self.shape)
        result = self.to("Cast", to=element_type(dtype), dtype=dtype).shaped(self.shape)
        if source.dtype.itemsize < 8 and np.can_cast(source.dtype, dtype):  # it loses nothing
            self.graph.widened_from[result.name] = source
        return result

    def equals(self, other: "Wire | float") -> "Wire":
        return self.to("Equal", self.like(other), dtype=BOOL)

    def is_nan(self) -> "Wire":
        return self.to("IsNaN", dtype=BOOL)

    def where(self, then: "Wire | float", otherwise: "Wire | float") -> "Wire":
        model = then if isinstance(then, Wire) else otherwise
        assert isinstance(model, Wire)
        return self.to("Where", model.like(then), model.like(otherwise), dtype=model.dtype)

    def size(self, axis: int) -> Size:
        if self.shape[axis] is not None:
            return self.shape[axis]
        return self.dims().to("Gather", axis)

    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.ndim)]

    def dims(self) -> "Wire":
        return self.to("Shape", dtype=INT64)

    def reshape(self, sizes: "Sequence[Size] | Wire") -> "Wire":
        return self.to("Reshape", sizes, allowzero=1)  # or else 0 would mean "as before"

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __lt__, __gt__ = _operator("Less", dtype=BOOL), _operator("Greater", dtype=BOOL)
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")

    def __neg__(self) -> "Wire":
        return self.to("Neg")

    def __abs__(self) -> "Wire":
        return self.to("Abs")

    def __invert__(self) -> "Wire":
        return self.to("Not")


class TensorList(Wire):
    """An ONNX sequence of tensors that have this dtype and shape."""

    def declaration(self) -> onnx.ValueInfoProto:
        kind = element_type(self.dtype)
        return helper.make_tensor_sequence_value_info(self.name, kind, self.shape)


class Graph:
    """Nodes go to the innermost open subgraph; constants to the outermost, which all can see."""

    def __init__(self, reserved: Container[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.depth = 0
        self.widened_from: dict[str, Wire] = {}
        self._constants: dict[Hashable, Wire] = {}
        self._outermost = self.nodes
        # What a runtime may work out while it loads the model, with the value if we know it.
        self._foldable: dict[str, Array | None] = {}
        self._names = (name for n in itertools.count() if (name := f"v{n}") not in reserved)

    def new_name(self) -> str:
        return next(self._names)

    def wire(self, dtype: DType, shape: Shape = ()) -> Wire:
        return Wire(self, self.new_name(), dtype, shape)

    def initializer(self, name: str, array: Array) -> Wire:
        self.initializers.append(numpy_helper.from_array(array, name))
        self._foldable[name] = array
        return Wire(self, name, array.dtype, array.shape)

    def constant(self, value: Any, dtype: DType | None = None) -> Wire:
        array = np.asarray(value, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.initializer(self.new_name(), array)
        return self._constants[key]

    def lift(self, value: Any) -> Wire:
        """A wire as it is, an array as a constant, a Size as a scalar, Sizes as a vector."""
        if isinstance(value, Wire):
            return value
        if isinstance(value, list | tuple) and any(isinstance(size, Wire) for size in value):
            pieces = [s.to("Unsqueeze", [0]) if isinstance(s, Wire) else [s] for s in value]
            return self.node("Concat", *pieces, axis=0)
        return self.constant(value, None if hasattr(value, "dtype") else INT64)

    def node(self, kind: str, *inputs: Any, dtype: DType | None = None, **attrs: Any) -> Wire:
        """A node with one result, which has the dtype of the first input unless told."""
        wires = [self.lift(each) for each in inputs]
        if kind in _ARITHMETIC:
            wires = [self._always.where(x, x) if self._may_be_dropped(x) else x for x in wires]
        result = self.wire(wires[0].dtype if dtype is None else dtype)
        self.append(kind, wires, [result], **attrs)
        return result

    def append(
        self, kind: str, inputs: Sequence[Any], outputs: Sequence[Wire], **attrs: Any
    ) -> None:
        names = [self.lift(each).name for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [wire.name for wire in outputs], **attrs))
        if kind == "Shape" or all(name in self._foldable for name in names):
            self._foldable |= dict.fromkeys(wire.name for wire in outputs)

    def _may_be_dropped(self, operand: Wire) -> bool:
        """onnxruntime drops `x + 0` and `x * 1`, but rounds a float64 constant to float32 to tell.

        So an operand like 1e-60 or 1 + 1e-9 must look as if only a run could give it.
        """
        if operand.dtype != FLOAT64 or operand.name not in self._foldable:
            return False
        value = self._foldable[operand.name]
        if value is None:
            return all(size in (1, None) for size in operand.shape)
        number = value.item() if value.size == 1 else 0
        return abs(number) < 2 and number not in (0, 1) and np.float32(number) in (0, 1)

    @functools.cached_property
    def _always(self) -> Wire:
        """True, but no optimizer may fold a random draw."""
        inner, self.nodes = self.nodes, self._outermost
        draw = self.node("RandomUniformLike", self.constant(0, FLOAT32))
        del self._foldable[draw.name]
        always, self.nodes = draw < 2, inner
        return always

    def subgraph(
        self, params: Sequence[Wire], build: Callable[[], Sequence[Wire]]
    ) -> onnx.GraphProto:
        """The nodes that `build` makes, as an attribute. Params and results need their shapes."""
        outer, self.nodes = self.nodes, []
        self.depth += 1
        # A subgraph must make its results itself, each under a name of its own.
        results = [wire.copy() for wire in build()]
        self.depth -= 1
        inner, self.nodes = self.nodes, outer
        declared = [[wire.declaration() for wire in wires] for wires in (params, results)]
        return helper.make_graph(inner, self.new_name(), declared[0], declared[1])

    def zeros(self, sizes: Sequence[Size], dtype: DType) -> Wire:
        return self.constant(0, dtype).to("Expand", sizes)

    def arange(self, length: Size) -> Wire:
        return self.node("Range", 0, length, 1)


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)
