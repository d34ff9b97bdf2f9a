"""Removes a `where` whose other side a later `where` on the same flag discards anyway."""

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Value

_ALWAYS = frozenset[Value]()


def drop_repeated_selects(block: Block) -> None:
    """`where(c, f(where(c, x, 0)), 0)` becomes `where(c, f(x), 0)`, in place.

    Each order of a derivative zeroes an absent cotangent once more, before and after the same ops.
    """
    # For each value, the flags that all hold whenever it matters.
    needed_under = dict.fromkeys(block.results, _ALWAYS)
    new: dict[Value, Value] = {}
    for op in reversed(block.ops):
        for region in op.regions:
            drop_repeated_selects(region)
        is_plain = op.primitive.elementwise and op.is_static and not op.raises
        flags = needed_under.get(op.result, _ALWAYS) if is_plain else _ALWAYS
        reads = [(x, flags) for x in op.operands]
        if is_plain and op.primitive is prim.where and not op.operands[0].shape:
            flag, x, _ = op.operands
            reads[1] = x, flags | {flag}
            if flag in flags and x.type == op.result.type:
                new[op.result] = x
        for x, under in reads:
            needed_under[x] = needed_under.get(x, under) & under
    for op in block.ops:
        op.operands = [new.get(x, x) for x in op.operands]
        if op.results and op.results[0] in new:
            new[op.result] = op.operands[1]
