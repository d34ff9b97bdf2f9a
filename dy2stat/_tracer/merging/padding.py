"""A loop pads what it stacks to one shape. A list must not see that, unless `concat` drops it."""

from dy2stat._tracer.merging.raising import defer
from dy2stat._tracer.state.records import Padding
from dy2stat._tracer.state.session import Session
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value, current_builder


def unknown_sizes(items: list[Value]) -> dict[tuple[int, int], Value]:
    """By the position of the item and its axis."""
    sizes = ((i, axis, n) for i, x in enumerate(items) for axis, n in enumerate(prim.shape_of(x)))
    return {(i, axis): size for i, axis, size in sizes if isinstance(size, Value)}


def require_equal(session: Session, stack: Value, axis: int, sizes: Value) -> None:
    """Raise at run time if the items of a stack had different sizes along one of their axes."""
    squares, total = (prim.sum_(x, axes=(0,)) for x in (sizes * sizes, sizes))
    is_ragged = prim.ne(squares * prim.size_of(sizes, 0), total * total)
    reason = (
        "the tensors that a compiled loop appends to one list must have one shape, "
        "unless the list is only passed to concat()"
    )
    defer(session, ValueError(reason), is_ragged)
    session.stacks.padded[stack, axis] = Padding(sizes, current_builder().block.ops[-1], [])


def without_padding(session: Session, stack: Value, axis: int, joined: Value) -> Value:
    """`joined` is the items of the stack, end to end along their `axis`."""
    padding = session.stacks.padded.get((stack, axis))
    if padding is None or stack.block is not joined.block:
        return joined
    padding.joins.append(joined)
    count, longest = prim.size_of(stack, 0), prim.size_of(stack, axis + 1)
    is_real = prim.iota(sizes=(longest,)) < prim.reshape(padding.sizes, sizes=(count, 1))
    places = prim.nonzero(prim.reshape(is_real, sizes=(count * longest,)))
    result: Value = prim.take(joined, places, axis=axis)
    return result


def drop_needless_checks(session: Session) -> None:
    """Remove the check for equal sizes from each stack that only `concat` reads."""
    for (stack, _), (_, check, joins) in session.stacks.padded.items():
        block = stack.block
        readers = [op for op in block.ops if stack in op.operands and op.primitive is not prim.dim]
        if len(readers) == len(joins) and stack not in block.results:
            block.ops.remove(check)
