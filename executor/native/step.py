"""The unit of native work, and a block as a sequence of such units."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from dy2stat.executor.native.packing import Packing
from dy2stat.executor.native.site import Site
from dy2stat.program.ir import Block, Op, Value


class Step(ABC):
    """Computes some values of a block from others, all of them contiguous and row-major.

    scratch_bytes: memory that is the step's own while it runs. If None, `Site.workspace` sizes it.
    key: if not None, steps with equal keys emit the same code and numbers, so only one is asked.
    overwrites: for some outputs, an input whose memory it may take over if nothing else needs it.
    takes_empty: its code is right where a free size is 0. For other steps, see `empties.py`.
    is_barrier: it names or checks a free size, so no later work may move before it.
    packed: the inputs and outputs that are not row-major after all, each with its layout.
    regions: the schedules of the blocks that the step runs.
    """

    scratch_bytes: int | None = 0
    key: Hashable = None
    overwrites: Mapping[Value, Value] = {}
    takes_empty = False
    is_barrier = False
    packed: Mapping[Value, Packing] = MappingProxyType({})
    regions: Sequence[Schedule] = ()

    def __init__(self, inputs: Iterable[Value], outputs: Iterable[Value]) -> None:
        self.inputs = list(dict.fromkeys(inputs))
        self.outputs = list(outputs)

    @abstractmethod
    def emit(self, site: Site) -> None:
        """Write the step's code into `site.f`."""

    @abstractmethod
    def describe(self) -> str:
        """One line for `explain()`."""

    def equivalent_ops(self) -> list[Op]:
        """The ops, in order, by which the interpreter gets from the inputs to the outputs."""
        found = self.covered_ops()
        return [op for op in self.outputs[0].block.ops if op in found]

    def covered_ops(self) -> set[Op]:
        found: set[Op] = set()
        given, pending = set(self.inputs), list(self.outputs)
        while pending:
            value = pending.pop()
            if value not in given and value.producer and value.producer not in found:
                found.add(value.producer)
                pending += value.producer.operands
        return found


class OpStep(Step):
    """A step for exactly one op."""

    def __init__(self, op: Op) -> None:
        super().__init__(op.operands, op.results)
        self.op = op

    def describe(self) -> str:
        operands = ", ".join(str(value.type) for value in self.op.operands if value.shape)
        return f"{self.op.primitive.name}({operands})"

    def equivalent_ops(self) -> list[Op]:
        return [self.op]

    def signature(self) -> Hashable:
        """A key for a step whose code depends on nothing but its op."""
        op = self.op
        operands = [(self.inputs.index(value), value.type) for value in op.operands]
        return type(self), op.primitive, *operands, *op.attrs.items()


Node = Op | Step  # while a block is scheduled, some of its ops have become steps


def inputs_of(node: Node) -> list[Value]:
    return node.operands if isinstance(node, Op) else node.inputs


def outputs_of(node: Node) -> list[Value]:
    return node.results if isinstance(node, Op) else node.outputs


@dataclass
class Schedule:
    """`aliases` maps a value that needs no step to the value, and the byte, where it begins."""

    block: Block
    steps: list[Step]
    aliases: dict[Value, tuple[Value, int]]

    def home(self, value: Value) -> tuple[Value, int]:
        offset = 0
        while value in self.aliases:
            value, further = self.aliases[value]
            offset += further
        return value, offset

    def first_owner(self, value: Value) -> Value:
        """The value whose memory this one ends up in, if every step that may overwrite does."""
        overwrites = {new: old for step in self.steps for new, old in step.overwrites.items()}
        while (value := self.home(value)[0]) in overwrites:
            value = overwrites[value]
        return value

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for region in step.regions:
                yield from region.walk()
