"""A `grad` in each lane is one `grad` of all lanes, which forward mode may then serve."""

from collections import Counter
from collections.abc import Mapping, Sequence

from dy2stat.program import primitives as prim
from dy2stat.program.batching.lanes import Lanes
from dy2stat.program.ir import Block, Op, Value, current_builder


def may_be_laplacian(block: Block, mapped: int) -> bool:
    """Whether the block differentiates more than once by one of its first `mapped` params."""
    blocks = [block, *(region for op in block.walk() for region in op.regions)]
    queries = [query for b in blocks for query in (*b.queries, *b.batched_queries) if query.ops]
    calls = Counter(_before_copies(x) for query in queries for x in query.targets)
    return any(calls[param] > 1 for param in block.params[:mapped])


def _before_copies(value: Value) -> Value:
    while op := value.made_by(prim.copy) or value.made_by(prim.detach):
        (value,) = op.operands
    return value


def carry_over_queries(
    block: Block, new: Mapping[Value, Lanes], emitted: Mapping[Op, Sequence[Op]]
) -> None:
    """Record in the open block those calls in `block` that are by each lane's own values."""
    for query in () if block.hooked else (*block.queries, *block.batched_queries):
        own = [*query.outputs, *query.targets, *query.results]
        is_own = all(x in new and new[x].is_batched for x in own if x)
        is_known = all(x in new for x in query.cotangents if x) and emitted.keys() >= {*query.ops}
        if is_own and is_known and query.ops and not query.blocked:
            batched = query._replace(
                outputs=[new[x].value for x in query.outputs],
                targets=[new[x].value for x in query.targets],
                cotangents=[x and new[x].value for x in query.cotangents],
                results=[x and new[x].value for x in query.results],
                ops=[each for op in query.ops for each in emitted[op]],
                batch_axes=None if query.batch_axes is None else query.batch_axes + 1,
            )
            current_builder().block.batched_queries.append(batched)
