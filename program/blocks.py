"""Reading and changing a finished block in place, for the passes that run after `simplify`."""

from collections import defaultdict
from collections.abc import Callable

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Builder, Op, Value, literal, originating
from dy2stat.program.primitive import Operand

Readers = dict[Value, list[Op | None]]  # None stands for a result of the block


def blocks_of(root: Block) -> list[Block]:
    return [root, *(region for op in root.walk() for region in op.regions)]


def readers_in(block: Block) -> Readers:
    """The ops that read each value, with one entry for each time that they do."""
    readers: Readers = defaultdict(list)
    for op in block.ops:
        for operand in op.operands:
            readers[operand].append(op)
    for result in block.results:
        readers[result].append(None)
    return readers


def replace_ops(block: Block, replacement: Callable[[Op, list[Value]], Operand | None]) -> None:
    """`replacement(op, operands)` emits what takes an op's place, or gives None to keep it."""
    ops, block.ops = block.ops, []
    new: dict[Value, Value] = {}
    with Builder(block):
        for op in ops:
            operands = [new.get(x, x) for x in op.operands]
            with originating(op.origin):
                if (result := replacement(op, operands)) is not None:
                    new[op.result] = literal(result)
                    continue
            op.operands = operands
            block.ops.append(op)
    block.results = [new.get(x, x) for x in block.results]


def is_zero(x: Value) -> bool:
    """Whether `x` is known to be all zeros."""
    while (op := x.producer) and op.primitive in (prim.broadcast, prim.reshape):
        x = op.operands[0]
    return x.constant is not None and not x.constant.any()
