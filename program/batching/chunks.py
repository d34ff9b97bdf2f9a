"""How many lanes run together: as many as the user says, or as fit in the cache, or all."""

import math
from collections.abc import Sequence

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.batching.lanes import Count, Lanes, merge_axes, split_axis
from dy2stat.program.batching.queries import may_be_laplacian
from dy2stat.program.batching.replay import Batching, ragged_error
from dy2stat.program.ir import Block, Value, literal
from dy2stat.program.simplify import remove_dead_code
from dy2stat.program.simplify.rewriter import Rewriter

# A lane with a value of this many elements keeps the vector units busy nearly by itself.
_LARGE_VALUE = 4096
_CHUNK_ELEMENTS = 2**18  # of the largest value: few enough for the cache, enough for threads
# Lanes whose results are nearly as large gain nothing from the cache, and would not fuse.
_LEAST_SHRINKAGE = 4

Trip = tuple[bool, list[Value], list[Value]]


def mapped_block(
    block: Block,
    mapped: Sequence[Value],
    shared: Sequence[Value],
    count: Count,
    chunk_size: int | None,
) -> list[Lanes]:
    """The results of a closed block, whose params are a lane of each of `mapped`, then `shared`."""
    if chunk_size is None and may_be_laplacian(block, len(mapped)):
        # Simplifying would lose the calls of `grad`, which forward mode may serve.
        return _batched(Batching(count), block, mapped, shared)
    block = _simplified(block)
    size = chunk_size or _lanes_in_cache(block, len(mapped))
    if size is None or (isinstance(count, int) and count <= size):
        return _batched(Batching(count), block, mapped, shared)
    if isinstance(count, int):  # As many chunks, with the fewest idle lanes.
        size = math.ceil(count / math.ceil(count / size))
    return _in_chunks(block, mapped, shared, count, size)


def _simplified(block: Block) -> Block:
    """The rewrites know the ops of one lane better than their batched forms."""
    with Rewriter(differentiable=True) as builder:
        params = builder.block.add_params_like(block.params)
        builder.block.results = regions.Replay().block(block, params)
    remove_dead_code(builder.block)
    return builder.block


def _lanes_in_cache(block: Block, mapped: int) -> int | None:
    """How many lanes fit the cache together, or None if chunks would gain nothing."""
    varying = set(block.params[:mapped])
    for op in block.ops:
        if not varying.isdisjoint(op.operands):
            varying.update(op.results)
    if not all(x.type.is_static and x in varying for x in block.results):
        return None
    largest = max(x.type.size or 0 for x in varying)
    kept = sum(x.static_size for x in block.results)
    is_large = largest >= max(_LARGE_VALUE, _LEAST_SHRINKAGE * kept)
    return max(_CHUNK_ELEMENTS // largest, 1) if is_large else None


def _batched(
    batching: Batching, block: Block, mapped: Sequence[Value], shared: Sequence[Value]
) -> list[Lanes]:
    results = batching.block(block, [*(Lanes(x, True) for x in mapped), *map(Lanes, shared)])
    if any(x.is_ragged for x in results):
        raise ragged_error()
    return results


def _in_chunks(
    block: Block, mapped: Sequence[Value], shared: Sequence[Value], count: Count, size: int
) -> list[Lanes]:
    """The last chunk is filled up with idle copies of the last lane."""
    chunks = (count + (size - 1)) // size
    places = split_axis(literal(prim.iota(sizes=(chunks * size,))), 0, chunks, size)

    def trip(_: list[Value], items: list[Value]) -> Trip:
        active = None if isinstance(count, int) and count % size == 0 else items[0]
        results = _batched(Batching(size, active), block, items[1:], shared)
        return True, [], [x.spread(size) for x in results]

    taken = [prim.take(x, prim.minimum(places, count - 1), axis=0) for x in mapped]
    stacks = regions.loop(trip, [], [places < count, *taken], limit=literal(chunks)).stacked
    rows = [prim.slice_(merge_axes(x, 0), axis=0, step=1, sizes=(0, count)) for x in stacks]
    return [Lanes(x, True) for x in rows]
