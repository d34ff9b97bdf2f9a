"""Takes a chain of ops on huge values through one strip of them at a time.

A sum over all pairs of points, or attention, makes values far larger than its inputs and results.
In a loop over strips they stay in the cache, and never take their whole memory. No work is
repeated. `cuts` says how one op divides, `chains` finds the ops that divide alike, and `loop`
puts a loop in their place.
"""

from collections.abc import Collection

from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.loops.editing import assume_at_most
from dy2stat.program.strips.chains import Chain, CutTable, Piece, huge_bytes, may_be_huge
from dy2stat.program.strips.loop import StripLoop

__all__ = ["cut_into_strips", "may_be_huge"]

_MOST_FAILURES = 8  # each search walks the whole block


def cut_into_strips(block: Block, stored: list[Value], taken: Collection[Op], threads: int) -> bool:
    """Change a simplified block in place, and return whether anything changed.

    `stored` are the huge values that would pass through memory. The `taken` ops stay as they are.
    """
    table, tried = CutTable(block, taken), set[Piece]()
    has_changed, failures = False, 0
    for seed in sorted(stored, key=huge_bytes, reverse=True):
        axes = [axis for axis in range(seed.ndim) if (seed, axis) not in tried]
        chains = [Chain(table, seed, axis, threads) for axis in axes if table.maker(seed, axis)]
        if not chains:
            continue
        tried.update(piece for chain in chains for piece in chain.axes.items())
        best = max(chains, key=lambda chain: chain.gain(stored))
        if best.gain(stored) > 0 and assume_at_most(best.length + 1, best.extent):
            StripLoop(best).replace_chain()
            table, has_changed = CutTable(block, taken), True
        elif (failures := failures + 1) == _MOST_FAILURES:
            break
    return has_changed
