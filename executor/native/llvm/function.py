"""The builder of one function."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from dy2stat.executor.native.llvm.basic_blocks import Branch, LoopBlock, counted_loop, while_loop
from dy2stat.executor.native.llvm.body import Body
from dy2stat.executor.native.llvm.machine_types import TypeLike, as_type, pointer, vector
from dy2stat.executor.native.llvm.registers import (
    Numeric,
    Operand,
    Pointer,
    Register,
    constant,
    intrinsic,
    register,
    unify,
)
from dy2stat.executor.native.llvm.symbols import Callee, Symbols
from dy2stat.executor.native.llvm.target import Target, current_target

_FUNCTION_OVERHEAD = 1000  # what any function costs to compile, in characters of text


class Module(Symbols):
    """Functions that are compiled together, for one target."""

    is_standalone = False  # whether it must run without this process: no Python, no LAPACK

    def __init__(self, target: Target | None = None) -> None:
        super().__init__()
        self.target = target or current_target()

    def function(self, name: str, params: Sequence[TypeLike], export: bool = False) -> Function:
        """Start a function; several may be under way at once. Unless exported, `name` is a hint."""
        return Function(self, name, params, export)

    def __str__(self) -> str:
        return self._text(self.functions)

    def pieces(self, count: int) -> list[str]:
        """`count` texts of about one size, which compile separately and link into this module."""
        shares: list[set[str]] = [set() for _ in range(count)]
        loads = [0] * count
        for name, (_, text) in sorted(self.functions.items(), key=lambda item: -len(item[1][1])):
            lightest = loads.index(min(loads))
            shares[lightest].add(name)
            loads[lightest] += len(text) + _FUNCTION_OVERHEAD
        return [self._text(share) for share in shares if share]

    def _text(self, defined: Container[str]) -> str:
        bits = 8 * self.target.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        triple = f'target triple = "{self.target.triple}"'
        tuning = f' "tune-cpu"="{self.target.tuning}"' if self.target.tuning else ""
        return (
            f"{triple}\n{self.definitions(defined)}\n"
            f"attributes #0 = {{ nounwind {widths}{tuning} }}\n"
            'attributes #1 = { nounwind "target-features"="" }\n'
        )


class Function(Body):
    """Emits instructions at the end of a function. `params` holds its arguments."""

    def __init__(self, module: Module, name: str, params: Sequence[TypeLike], export: bool) -> None:
        super().__init__(module.target)
        self.module = module
        self.params: list[Any] = [
            register(self, f"%p{i}", as_type(spec)) for i, spec in enumerate(params)
        ]
        self.is_glue = False  # it only calls others, so compile it quickly rather than well
        self.is_portable = False  # it uses no instruction that a processor of the family may lack
        self._name = name
        self._export = export
        self._has_false_exit = False
        self._stack: list[str] = []

    def param(self, spec: TypeLike) -> Any:
        """Add an argument after the ones so far."""
        self.params.append(register(self, f"%p{len(self.params)}", as_type(spec)))
        return self.params[-1]

    def finish(self, result: Register | None = None) -> Callee:
        """Return `result` and add the function to its module, unless its twin is there already."""
        self.lines.append("ret void" if result is None else f"ret {result}")
        if self._has_false_exit:
            self.lines += ["false_exit:", "ret i1 false"]
        types = tuple(param.type for param in self.params)
        callee = Callee(self._name, types, None if result is None else result.type)
        code = "\n".join([*self._stack, *self.lines])
        attributes = "noinline optnone " * self.is_glue + ("#1" if self.is_portable else "#0")
        text = f"({', '.join(map(str, self.params))}) {attributes} {{\nentry:\n{code}\n}}"
        return self.module.define(callee, text, self._export)

    # Constants and memory

    def const(self, number: float, dtype: np.dtype | str = "int64", lanes: int = 1) -> Numeric:
        return constant(self, number, vector(dtype, lanes))

    def const_vector(self, numbers: Sequence[float], dtype: np.dtype | str = "int64") -> Numeric:
        """A constant with one of `numbers` in each lane."""
        lanes = [self.const(number, dtype) for number in numbers]
        if len(lanes) == 1:
            return lanes[0]
        return Numeric(self, f"<{', '.join(map(str, lanes))}>", vector(dtype, len(lanes)))

    def first_lanes(self, count: Numeric | int, lanes: int) -> Numeric:
        """The mask of the first `count` lanes. `count` may be negative, or more than `lanes`."""
        if not isinstance(count, Numeric):
            return self.const_vector([lane < count for lane in range(lanes)], "bool")
        count = self.maximum(self.minimum(count, lanes), 0)
        return self.const_vector(range(lanes), "int32") < count.cast("int32")

    def data(self, array: np.ndarray) -> Pointer:
        """A read-only copy of `array`, kept with the code."""
        return Pointer(self, f'@"{self.module.data(array)}"', pointer(array.dtype))

    def thread_local(self, name: str) -> Pointer:
        """This thread's copy of a word that `Module.thread_local` has named."""
        address = self.assign(f'call ptr @llvm.threadlocal.address(ptr @"{name}")')
        return Pointer(self, address, pointer("int64"))

    def stack(self, dtype: np.dtype | str, count: int = 1) -> Pointer:
        """Uninitialised memory that lasts until the function returns. Keep it to a few KiB."""
        name, size = f"%{self.fresh()}", count * np.dtype(dtype).itemsize
        self._stack.append(f"{name} = alloca [{size} x i8], align {64 if size >= 64 else 8}")
        return Pointer(self, name, pointer(dtype))

    def copy(self, destination: Pointer, source: Pointer, count: Numeric | int) -> None:
        """Copy `count` elements between arrays that do not overlap."""
        size = self._int64(count * destination.dtype.itemsize)
        self.lines.append(f"call void @llvm.memcpy({destination}, {source}, {size}, i1 false)")

    def zero(self, destination: Pointer, count: Numeric | int) -> None:
        size = self._int64(count * destination.dtype.itemsize)
        self.lines.append(f"call void @llvm.memset({destination}, i8 0, {size}, i1 false)")

    # Arithmetic

    intrinsic = staticmethod(intrinsic)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Numeric:
        """`a * b + c` for floats, rounded once where the target can."""
        return intrinsic("fma" if self.target.has_fma else "fmuladd", a, b, c)

    def select(self, condition: Numeric, yes: Any, no: Any) -> Any:
        """`yes` in the lanes where `condition` holds. One of the two may be a Python number."""
        if not isinstance(yes, Pointer):
            yes, no = unify(yes, no)
            if condition.lanes > 1:
                yes, no = yes.splat(condition.lanes), no.splat(condition.lanes)
        return register(self, self.assign(f"select {condition}, {yes}, {no}"), yes.type)

    def minimum(self, a: Numeric, b: Operand) -> Numeric:
        """The smaller one, in one instruction. If either is NaN the result is `a`."""
        return self.select(a > b, b, a)

    def maximum(self, a: Numeric, b: Operand) -> Numeric:
        """The larger one, in one instruction. If either is NaN the result is `a`."""
        return self.select(a < b, b, a)

    def libm(self, name: str, *operands: Operand) -> Numeric:
        """Call a float function of the C library, such as "atan2", on each lane in turn."""
        values = unify(*operands)
        dtype, lanes = values[0].dtype, values[0].lanes
        symbol = name + "f" * (dtype == "float32")
        callee = self.module.external(symbol, [dtype] * len(values), dtype)
        if lanes == 1:
            return self.call(callee, *values)
        each = self.module.function(name, [value.type for value in values])
        with each.loop(lanes, carry=each.params[:1]) as loop:
            result = each.call(callee, *(param.lane(loop.index) for param in each.params))
            loop.next(loop.carried[0].with_lane(loop.index, result))
        return self.call(each.finish(loop.results[0]), *values)

    # Control

    def call(self, callee: Callee, *arguments: Any, through: Pointer | None = None) -> Any:
        """Call `callee`, or the function with its signature that `through` points at."""
        passed = [
            value if isinstance(value, Register) else constant(self, value, type)
            for value, type in zip(arguments, callee.params, strict=True)
        ]
        if any(value.type.text != type.text for value, type in zip(passed, callee.params)):
            raise TypeError(f"wrong argument types for {callee.name}")
        target = self.address_of(callee) if through is None else through
        call = f"call {callee.return_text} {target.ref}({', '.join(map(str, passed))})"
        if callee.returns is None:
            return self.lines.append(call)
        return register(self, self.assign(call), callee.returns)

    def address_of(self, callee: Callee) -> Pointer:
        return Pointer(self, f'@"{callee.name}"', pointer())

    def loop(
        self,
        stop: Numeric | int,
        start: Numeric | int = 0,
        step: int = 1,
        carry: Sequence[Register] = (),
    ) -> AbstractContextManager[LoopBlock]:
        """A loop over `range(start, stop, step)` in int64."""
        return counted_loop(self, start, stop, step, carry)

    def while_(self, carry: Sequence[Register] = ()) -> AbstractContextManager[LoopBlock]:
        """A loop that runs until its `proceed_if` fails."""
        return while_loop(self, carry)

    def branch(self, condition: Numeric, rare: bool = False) -> Branch:
        """A two-way branch. A `rare` condition has its code moved out of the way."""
        return Branch(self, condition, rare)

    @contextmanager
    def when(
        self, condition: Numeric, default: Sequence[Register] = (), rare: bool = False
    ) -> Iterator[Branch]:
        """Run the block if `condition` holds. Its results are what it gives, or else `default`."""
        branch = Branch(self, condition, rare)
        with branch.then():
            yield branch
        with branch.otherwise():
            branch.give(*default)

    def return_early(self, result: Register | None = None) -> None:
        self.lines.append("ret void" if result is None else f"ret {result}")
        self.start_block(self.fresh())

    def return_unless(self, condition: Numeric) -> None:
        """Return false unless `condition` holds. All such exits share one block."""
        rest, self._has_false_exit = self.fresh(), True
        self.lines.append(f"br {condition}, label %{rest}, label %false_exit")
        self.start_block(rest)

    def _int64(self, number: Numeric | int) -> Numeric:
        return number if isinstance(number, Numeric) else self.const(number)
