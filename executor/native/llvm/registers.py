"""Values in registers, with Python's operators, and pointers to memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2stat.executor.native.llvm.body import Body
from dy2stat.executor.native.llvm.machine_types import Type, pointer, vector


def _arithmetic(
    floating: str | None, signed: str | None, unsigned: str | None = None, swap: bool = False
) -> Callable[[Numeric, Operand], Numeric]:
    opcodes = {"f": floating, "i": signed, "u": unsigned or signed, "b": unsigned or signed}

    def operator(self: Numeric, other: Operand) -> Numeric:
        left, right = unify(other, self) if swap else unify(self, other)
        opcode = opcodes[left.dtype.kind]
        if opcode is None:
            raise TypeError(f"this operator is not defined for {left.dtype}")
        flags = self.body.float_flags if opcode == floating else ""
        return self.derive(f"{opcode} {flags}{left}, {right.ref}", left.type)

    return operator


def _comparison(floating: str, signed: str, unsigned: str) -> Callable[[Numeric, Any], Any]:
    opcodes = {"f": f"fcmp {floating}", "i": f"icmp {signed}"}

    def operator(self: Numeric, other: Operand) -> Numeric:
        left, right = unify(self, other)
        opcode = opcodes.get(left.dtype.kind, f"icmp {unsigned}")
        return self.derive(f"{opcode} {left}, {right.ref}", vector("bool", left.lanes))

    return operator


class Register:
    """What numbers and pointers have in common: a type, and a name in one function."""

    __slots__ = ("body", "ref", "type")
    __array_ufunc__ = None  # so that `numpy scalar * value` reaches our reflected operator

    def __init__(self, body: Body, ref: str, type: Type) -> None:
        self.body = body
        self.ref = ref
        self.type = type

    def __str__(self) -> str:
        return f"{self.type.text} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("an emitted value is not known until the code runs: use `select` or `when`")

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    def derive(self, instruction: str, type: Type) -> Numeric:
        return Numeric(self.body, self.body.assign(instruction), type)


class Numeric(Register):
    """A scalar or a vector. Python numbers and scalars are widened to match the other operand.

    Integers wrap. `//` and `%` truncate and must not see a zero divisor: they are for indices.
    """

    __slots__ = ()

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", swap=True)
    __truediv__ = _arithmetic("fdiv", None)
    __rtruediv__ = _arithmetic("fdiv", None, swap=True)
    __floordiv__ = _arithmetic(None, "sdiv", "udiv")
    __rfloordiv__ = _arithmetic(None, "sdiv", "udiv", swap=True)
    __mod__ = _arithmetic("frem", "srem", "urem")
    __and__ = __rand__ = _arithmetic(None, "and")
    __or__ = __ror__ = _arithmetic(None, "or")
    __xor__ = __rxor__ = _arithmetic(None, "xor")
    __lshift__ = _arithmetic(None, "shl")
    __rshift__ = _arithmetic(None, "ashr", "lshr")
    __lt__ = _comparison("olt", "slt", "ult")
    __le__ = _comparison("ole", "sle", "ule")
    __gt__ = _comparison("ogt", "sgt", "ugt")
    __ge__ = _comparison("oge", "sge", "uge")
    __eq__ = _comparison("oeq", "eq", "eq")
    __ne__ = _comparison("une", "ne", "ne")
    __hash__ = Register.__hash__

    def __neg__(self) -> Numeric:
        return self.derive(f"fneg {self}", self.type) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Numeric:
        return self ^ -1

    def __abs__(self) -> Numeric:
        if self.dtype.kind == "i":
            return self.derive(f"call {self.type.text} @llvm.abs({self}, i1 false)", self.type)
        return intrinsic("fabs", self) if self.dtype.kind == "f" else self

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def like(self, number: float) -> Numeric:
        """A constant of this value's type."""
        return Numeric(self.body, self.type.literal(number), self.type)

    def splat(self, lanes: int) -> Numeric:
        """This scalar in each of `lanes` lanes."""
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot widen {self.type.text} to {lanes} lanes")
        wide = vector(self.dtype, lanes)
        if not self.ref.startswith("%"):
            return Numeric(self.body, f"splat ({self})", wide)
        first = self.derive(f"insertelement {wide.text} poison, {self}, i64 0", wide)
        everywhere = f"<{lanes} x i32> zeroinitializer"
        return self.derive(f"shufflevector {first}, {wide.text} poison, {everywhere}", wide)

    def cast(self, dtype: np.dtype | str) -> Numeric:
        """Convert each lane. A float that the integer type cannot hold gives any integer."""
        result = vector(dtype, self.lanes)
        source, goal = self.dtype, result.dtype
        if goal == source:
            return self
        if goal.kind == "b":
            return self != 0
        if source.kind == "f" and goal.kind != "f":
            if goal.itemsize < 4:
                return self.cast("int32").cast(goal)
            converted = self.derive(f"fptosi {self} to {result.text}", result)
            return self.derive(f"freeze {converted}", result)
        if source.kind == "f":
            opcode = "fpext" if goal.itemsize > source.itemsize else "fptrunc"
        elif goal.kind == "f":
            opcode = "sitofp" if source.kind == "i" else "uitofp"
        elif source.kind == "b" or goal.itemsize > source.itemsize:
            opcode = "sext" if source.kind == "i" else "zext"
        else:
            opcode = "trunc" if goal.itemsize < source.itemsize else "bitcast"
        return self.derive(f"{opcode} {self} to {result.text}", result)

    def bitcast(self, dtype: np.dtype | str) -> Numeric:
        """The same bits, read as another dtype of the same size."""
        result = vector(dtype, self.lanes)
        return self.derive(f"bitcast {self} to {result.text}", result)

    def to_pointer(self, dtype: np.dtype | str = "uint8") -> Pointer:
        return Pointer(self.body, self.body.assign(f"inttoptr {self} to ptr"), pointer(dtype))

    def lane(self, index: Numeric | int) -> Numeric:
        if self.lanes == 1:
            return self
        return self.derive(f"extractelement {self}, {_index(index)}", vector(self.dtype))

    def with_lane(self, index: Numeric | int, scalar: Numeric) -> Numeric:
        if self.lanes == 1:
            return scalar
        return self.derive(f"insertelement {self}, {scalar}, {_index(index)}", self.type)

    def shuffle(self, picks: Sequence[int], other: Numeric | None = None) -> Numeric:
        """The lanes numbered `picks`, counting on through the lanes of `other`."""
        if len(picks) == 1:
            source = self if other is None or picks[0] < self.lanes else other
            return source.lane(picks[0] % self.lanes)
        second = f"{self.type.text} poison" if other is None else other
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.derive(
            f"shufflevector {self}, {second}, {mask}", vector(self.dtype, len(picks))
        )

    def reduce(self, operation: str) -> Numeric:
        """Combine the lanes by add, mul, max, min, and, or or xor. max and min keep NaN."""
        if self.lanes == 1:
            return self
        scalar, kind = vector(self.dtype), self.dtype.kind
        flags = start = ""
        if operation in ("max", "min"):
            operation = {"f": f"f{operation}imum", "i": f"s{operation}"}.get(kind, f"u{operation}")
        elif kind == "f":
            neutral = scalar.literal(-0.0 if operation == "add" else 1.0)
            flags, start, operation = "reassoc ", f"{scalar.text} {neutral}, ", f"f{operation}"
        call = f"call {flags}{scalar.text} @llvm.vector.reduce.{operation}({start}{self})"
        return self.derive(call, scalar)


Operand = Numeric | int | float


class Pointer(Register):
    """The address of an array. `p + n` moves by elements; `p[n]` loads or stores a scalar.

    A lane that a mask turns off touches no memory and loads as zero. A bool takes a byte.
    """

    __slots__ = ()

    def __add__(self, offset: Numeric | int) -> Pointer:
        if not isinstance(offset, Numeric) and offset == 0:
            return self
        moved = f"getelementptr {self._stored(1).text}, {self}, {_index(offset)}"
        return Pointer(self.body, self.body.assign(moved), self.type)

    def __getitem__(self, offset: Numeric | int) -> Numeric:
        return (self + offset).load()

    def __setitem__(self, offset: Numeric | int, value: Operand | Pointer) -> None:
        (self + offset).store(value)

    def cast(self, dtype: np.dtype | str) -> Pointer:
        return Pointer(self.body, self.ref, pointer(dtype))

    def address(self) -> Numeric:
        return self.derive(f"ptrtoint {self} to i64", vector("int64"))

    def load(self, lanes: int = 1, mask: Numeric | None = None) -> Numeric:
        stored = self._stored(lanes)
        if mask is None:
            load = f"load {stored.text}, {self}, align {self.dtype.itemsize}"
        else:
            where = f"{self._aligned()}, {mask}, {stored.text} zeroinitializer"
            load = f"call {stored.text} @llvm.masked.load({where})"
        return self.derive(load, stored).cast(self.dtype)

    def load_pointer(self, dtype: np.dtype | str = "uint8") -> Pointer:
        return Pointer(self.body, self.body.assign(f"load ptr, {self}"), pointer(dtype))

    def store(self, value: Operand | Pointer, mask: Numeric | None = None) -> None:
        if isinstance(value, Pointer):
            self.body.lines.append(f"store {value}, {self}")
        elif mask is None:
            self.body.lines.append(
                f"store {self._storable(value)}, {self}, align {self.dtype.itemsize}"
            )
        else:
            stored = self._storable(value).splat(mask.lanes)
            self.body.lines.append(
                f"call void @llvm.masked.store({stored}, {self._aligned()}, {mask})"
            )

    def prefetch(self) -> None:
        """Start to bring this address into the cache. It need not be valid."""
        self.body.lines.append(f"call void @llvm.prefetch({self}, i32 0, i32 3, i32 1)")

    def gather(self, offsets: Numeric, mask: Numeric | None = None) -> Numeric:
        """Load one element for each lane of `offsets`."""
        lanes = offsets.lanes
        if lanes == 1:
            return self[offsets]
        stored = self._stored(lanes)
        places = self.body.assign(f"getelementptr {self._stored(1).text}, {self}, {offsets}")
        active = f"<{lanes} x i1> splat (i1 true)" if mask is None else mask
        where = f"<{lanes} x ptr> align {self.dtype.itemsize} {places}, {active}"
        load = f"call {stored.text} @llvm.masked.gather({where}, {stored.text} zeroinitializer)"
        return self.derive(load, stored).cast(self.dtype)

    def _stored(self, lanes: int) -> Type:
        return vector("uint8" if self.dtype.kind == "b" else self.dtype, lanes)

    def _aligned(self) -> str:
        return f"ptr align {self.dtype.itemsize} {self.ref}"

    def _storable(self, value: Operand) -> Numeric:
        if not isinstance(value, Numeric):
            value = constant(self.body, value, vector(self.dtype))
        if value.dtype != self.dtype:
            raise TypeError(f"cannot store {value.dtype} in an array of {self.dtype}")
        return value.cast(self._stored(1).dtype)


def constant(body: Body, number: float, type: Type) -> Numeric:
    return Numeric(body, type.literal(number), type)


def register(body: Body, ref: str, type: Type) -> Any:
    """A `Pointer` or a `Numeric`, as `type` says."""
    return (Pointer if type.is_pointer else Numeric)(body, ref, type)


def unify(*operands: Operand) -> list[Numeric]:
    """Bring operands to one type. At least one is a `Numeric`, and no dtype is converted."""
    values = [operand for operand in operands if isinstance(operand, Numeric)]
    widest = values[0]
    for value in values[1:]:
        if value.type is not widest.type:
            if value.dtype != widest.dtype:
                raise TypeError(f"operands mix {widest.dtype} and {value.dtype}")
            widest = value if value.lanes > widest.lanes else widest
    return [x.splat(widest.lanes) if isinstance(x, Numeric) else widest.like(x) for x in operands]


def intrinsic(name: str, *operands: Operand) -> Numeric:
    """Call `llvm.<name>`, whose operands and result all have one type."""
    values = unify(*operands)
    first = values[0]
    arguments = ", ".join(map(str, values))
    return first.derive(f"call {first.type.text} @llvm.{name}({arguments})", first.type)


def _index(index: Numeric | int) -> str:
    return str(index) if isinstance(index, Numeric) else f"i64 {index}"
