"""The IR as text, for people."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from dy2stat.program.ir.ssa import Block, Op, Value

_SHOWN_ELEMENTS = 8


def format_block(block: Block, heading: str) -> str:
    return "\n".join(_Printer().block(block, heading, ""))


def format_type(value: Value) -> str:
    """A value's type with the names of its free sizes, as in `float32[atoms, 3]`."""
    if not value.size_names:
        return str(value.type)
    sizes = [
        name or ("?" if n is None else str(n)) for name, n in zip(value.size_names, value.shape)
    ]
    return f"{value.dtype.name}[{', '.join(sizes)}]"


def format_attr(value: object) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= _SHOWN_ELEMENTS else "[...]"
    if isinstance(value, tuple):
        return "[" + ", ".join("?" if item is None else format_attr(item) for item in value) + "]"
    return repr(value) if isinstance(value, str) else str(value)


def format_order(order: int) -> str:
    return f"backward, order {order}" if order else "forward"


def named_regions(op: Op) -> Iterator[tuple[str, Block]]:
    return zip(("then", "else") if len(op.regions) == 2 else ("body",), op.regions)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()
        self.numbers = itertools.count()

    def define(self, values: Sequence[Value]) -> str:
        for value in values:
            name = value.name or str(next(self.numbers))
            while name in self.taken:
                name = f"{value.name}.{next(self.numbers)}"
            self.taken.add(name)
            self.names[value] = f"%{name}"
        return ", ".join(f"{self.names[value]}: {format_type(value)}" for value in values)

    def use(self, values: Sequence[Value]) -> str:
        return ", ".join(self.names.get(value, "%undefined") for value in values)

    def block(self, block: Block, heading: str, indent: str) -> Iterator[str]:
        yield f"{indent}{heading}({self.define(block.params)}) {{"
        order = 0
        for op in block.ops:
            if op.origin.order != order and op.operands:
                order = op.origin.order
                yield f"{indent}  # {format_order(order)}"
            yield from self.op(op, indent + "  ")
        yield f"{indent}  return {self.use(block.results)}".rstrip()
        yield f"{indent}}}"

    def op(self, op: Op, indent: str) -> Iterator[str]:
        attrs = [f"{name}={format_attr(value)}" for name, value in op.attrs.items()]
        arguments = ", ".join(filter(None, [self.use(op.operands), *attrs]))
        results = f"{self.define(op.results)} = " if op.results else ""
        yield f"{indent}{results}{op.primitive.name}({arguments})"
        for heading, region in named_regions(op):
            yield from self.block(region, heading, indent + "  ")
