"""Typed SSA with nested regions, and the builder that appends to it.

While a block is open, its ops may use values of the open blocks around it. The op that takes
it as a region closes it: those values become operands, so a finished block stands alone.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, cast

import numpy as np

from dy2stat.program.location import ConversionError, Location, user_location
from dy2stat.program.primitive import (
    JOINTLY,
    PRIMITIVES,
    Attrs,
    Operand,
    Primitive,
    Rows,
    as_array,
    merge_sizes,
    split_sizes,
)
from dy2stat.program.sizes import Dim
from dy2stat.program.sizes.ops import size_value
from dy2stat.program.types import DIFFERENTIABLE, INT64, Array, DType, Shape, SizeNames, TensorType

_serials = itertools.count()


def _operator(name: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        result: Value = PRIMITIVES[name](*((other, self) if reflected else (self, other)))
        return result

    return method


class Value:
    """The result of an op, or a parameter of a block. Compared by identity."""

    __slots__ = ("block", "name", "producer", "size_names", "type")
    __array_ufunc__ = None

    def __init__(
        self, type: TensorType, block: "Block", producer: "Op | None" = None, name: str = ""
    ) -> None:
        self.type = type
        self.block = block
        self.producer = producer
        self.name = name
        # Of a param, by axis. Free sizes of one name are equal, which each call checks.
        self.size_names: SizeNames = ()

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape, for code that has already ruled out unknown dimensions."""
        return cast("tuple[int, ...]", self.type.shape)

    @property
    def static_size(self) -> int:
        return math.prod(self.static_shape)

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def is_float(self) -> bool:
        return self.type.dtype.kind == "f"

    @property
    def is_complex(self) -> bool:
        return self.type.dtype.kind == "c"

    @property
    def is_differentiable(self) -> bool:
        return self.type.dtype.kind in DIFFERENTIABLE

    @property
    def constant(self) -> Array | None:
        """The array, if a `constant` op made this value."""
        op = self.producer
        return op.attrs["value"] if op and op.primitive.name == "constant" else None

    def size_name(self, axis: int) -> str | None:
        return self.size_names[axis] if self.size_names else None

    def made_by(self, primitive: Primitive) -> "Op | None":
        op = self.producer
        return op if op and op.primitive is primitive else None

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __mod__ = _operator("floor_div"), _operator("mod")
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> "Value":
        result: Value = PRIMITIVES["neg"](self)
        return result

    def __repr__(self) -> str:
        source = self.producer.primitive.name if self.producer else "param"
        return f"<{self.name or source}: {self.type}>"

    @staticmethod
    def _bind(primitive: Primitive, operands: Sequence[Operand], attrs: Attrs) -> Any:
        return emit(primitive, operands, attrs)


class Origin(NamedTuple):
    """The user's line, and how many gradients passes lie between it and the op."""

    location: Location
    order: int = 0


class Op:
    """One use of a primitive. Only `cond`, `loop` and `custom_vjp` have regions."""

    __slots__ = ("attrs", "operands", "origin", "primitive", "regions", "results", "serial")

    def __init__(
        self,
        primitive: Primitive,
        operands: Sequence[Value],
        attrs: Attrs,
        origin: Origin,
        regions: Sequence["Block"] = (),
    ) -> None:
        self.primitive = primitive
        self.operands = list(operands)
        self.attrs = attrs
        self.origin = origin
        self.regions = tuple(regions)
        self.results: list[Value] = []
        # Sorting by serial puts every op after those it depends on, across open blocks too.
        self.serial: float = next(_serials)

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def location(self) -> Location:
        return self.origin.location

    @property
    def has_effect(self) -> bool:
        return self.primitive.effect or any(
            op.primitive.effect for region in self.regions for op in region.walk()
        )

    @property
    def raises(self) -> type[Exception] | None:
        """The error that this op may raise on some values."""
        fact = self.primitive.raises
        if fact is None or not self.attrs.get("check", True):
            return None
        is_spared = fact.operand is not None and (
            self.operands[fact.operand].dtype.kind not in fact.kinds
        )
        return None if is_spared else fact.error

    @property
    def rows(self) -> Rows:
        """The leading axes along which an op that is not elementwise keeps its problems apart."""
        rule = self.primitive.rows
        return rule(*self._operand_types(), **self.attrs) if rule else Rows(0, ())

    @property
    def row_operands(self) -> Sequence[int]:
        """The positions of the operands whose axis 0 the op carries over to its results."""
        axes, positions = self.rows
        return positions if axes else ()

    @property
    def linear_groups(self) -> list[list[int]]:
        """Each set of operand positions in which the op is linear, with the others held fixed."""
        linear = self.primitive.linear
        if not linear or not self.result.is_differentiable:
            return []
        if linear != JOINTLY:
            return [[position] for position in linear]
        floats = [i for i, value in enumerate(self.operands) if value.is_differentiable]
        return [floats] if floats else []

    @property
    def is_static(self) -> bool:
        """Whether the shapes of all its operands and results are known."""
        return all(value.type.is_static for value in (*self.operands, *self.results))

    @property
    def free_sizes(self) -> list[Dim]:
        """The sizes in its types and attrs that are symbolic."""
        found = [n for x in (*self.operands, *self.results) for n in x.type.shape if type(n) is Dim]
        for attr in self.attrs.values():
            if type(attr) is Dim:
                found.append(attr)
            elif type(attr) is tuple:
                found += [size for size in attr if type(size) is Dim]
        return found

    @property
    def size_operands(self) -> int:
        """How many of the last operands are run-time entries of the attr `sizes`."""
        count: int = self.attrs.get("sizes", ()).count(None)
        return count

    @property
    def sizes(self) -> tuple[int | Value, ...]:
        """The attr `sizes`, with its run-time entries filled in."""
        return tuple(merge_sizes(self.operands, self.attrs)[1]["sizes"])

    def infer(self) -> list[TensorType]:
        """The types that the primitive's rule gives the results."""
        operands = self._operand_types()
        if not self.primitive.takes_complex and any(x.dtype.kind == "c" for x in operands):
            self.primitive.check_complex()
        types = self.primitive.infer(*self.regions, *operands, **self.attrs)
        return types if isinstance(types, list) else [types]

    def _operand_types(self) -> list[TensorType]:
        types = [value.type for value in self.operands]
        return types[: len(types) - self.size_operands] if "sizes" in self.attrs else types

    def __repr__(self) -> str:
        return f"<{self.primitive} {self.operands} {self.attrs}>"


class GradientQuery(NamedTuple):
    """One call of `grad`, kept so that the finished program can be checked and derived again."""

    outputs: Sequence[Value]
    targets: Sequence[Value]
    location: Location
    cotangents: Sequence[Value | None] = ()
    blocked: Sequence[Value] = ()
    results: Sequence[Value | None] = ()
    ops: Sequence[Op] = ()  # the ops that the call appended
    # For a whole Jacobian of the one output by the one target: the batch axes that they share.
    batch_axes: int | None = None


@dataclass(eq=False, repr=False)
class Block:
    """Ops in the order in which they run: the body of a program, or a region of an op."""

    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    queries: list[GradientQuery] = field(default_factory=list)
    # Jacobians and batched calls of `grad`: checked in their parts, and kept for forward mode.
    batched_queries: list[GradientQuery] = field(default_factory=list)
    hooked: list[tuple[Value, Location]] = field(default_factory=list)  # tensors with a user's hook

    def add_param(self, type: TensorType, name: str = "", size_names: SizeNames = ()) -> Value:
        self.params.append(Value(type, self, name=name))
        self.params[-1].size_names = size_names if any(size_names) else ()
        return self.params[-1]

    def add_params_like(self, values: Sequence[Value]) -> list[Value]:
        return [self.add_param(value.type, value.name, value.size_names) for value in values]

    def append(self, op: Op) -> list[Value]:
        op.results = [Value(type, self, op) for type in op.infer()]
        self.ops.append(op)
        return op.results

    def walk(self) -> Iterator[Op]:
        """Every op, those inside regions included."""
        pending = [self]
        while pending:
            for op in pending.pop().ops:
                yield op
                pending += op.regions


class _Active(threading.local):
    builder: "Builder | None" = None
    origin: Origin | None = None


_active = _Active()


class Builder:
    """Inside `with builder:`, primitives called on Values append to `builder.block`."""

    def __init__(self, block: Block | None = None, parent: Self | None = None) -> None:
        self.block = block or Block()
        self.parent = parent
        self.visible: frozenset[Block] = frozenset(
            {self.block, *(parent.visible if parent else ())}
        )
        self._suspended: list[Builder | None] = []

    def __enter__(self) -> Self:
        self._suspended.append(_active.builder)
        _active.builder = self
        return self

    def __exit__(self, *_: object) -> None:
        _active.builder = self._suspended.pop()

    def region(self, repeated: bool = False) -> Self:
        """A builder for a block inside this one. A `repeated` block is the body of a loop."""
        return type(self)(parent=self)

    def append(self, op: Op) -> list[Value]:
        self.check_visible(op.operands)
        return self.block.append(op)

    def check_visible(self, values: Sequence[Value]) -> None:
        for value in values:
            if value.block not in self.visible:
                raise ConversionError(
                    "this tensor was made inside a branch, a loop or another compiled call, "
                    "and does not exist outside it",
                    hint="hand it on through a variable or a return value",
                )


def current_builder() -> Builder:
    if _active.builder is None:
        raise RuntimeError("no program is being built: this value outlived its trace")
    return _active.builder


def current_origin() -> Origin:
    return _active.origin or Origin(user_location())


class originating:  # a generator would cost a tenth of a pass over a program
    """Give new ops this origin, in place of the line that the user's code has reached."""

    __slots__ = ("_origin", "_previous")

    def __init__(self, origin: Origin | None) -> None:
        self._origin = origin

    def __enter__(self) -> None:
        self._previous, _active.origin = _active.origin, self._origin

    def __exit__(self, *_: object) -> None:
        _active.origin = self._previous


def emit(primitive: Primitive, operands: Sequence[Operand], attrs: Attrs) -> Any:
    """Append an op. Returns its result, or a list if it has not exactly one."""
    values = [o if type(o) is Value else _as_operand(o, operands) for o in operands]
    if "sizes" in attrs:
        attrs, dynamic = split_sizes({**attrs, "sizes": [_known(s) for s in attrs["sizes"]]})
        values += dynamic
    results = current_builder().append(Op(primitive, values, attrs, current_origin()))
    return results[0] if len(results) == 1 else results


Dim._bind = staticmethod(emit)


def _as_operand(constant: Operand, siblings: Sequence[Operand]) -> Value:
    if type(constant) is not Dim:
        return literal(as_array(constant, siblings))
    dtype = next((x.dtype for x in reversed(siblings) if hasattr(x, "dtype")), INT64)
    return PRIMITIVES["cast"](literal(constant), dtype=dtype)


def _known(size: Operand) -> Operand:
    # A negative size stays an operand, so that it fails only if the op is reached.
    array = size.constant if type(size) is Value else None
    return size if array is None or array < 0 else int(array)


def literal(array: Any) -> Value:
    """A Value for an array or a free size. An array that numpy has broadcast is stored once."""
    if type(array) is Value:
        return array
    if type(array) is Dim:
        return emit(size_value, (), {"size": array})
    array = np.asarray(array)
    result: Value
    if array.size > 1 and not any(array.strides):
        result = PRIMITIVES["broadcast"](literal(array.flat[0]), sizes=array.shape)
    else:
        result = emit(PRIMITIVES["constant"], (), {"value": array})
    return result
