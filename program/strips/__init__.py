"""Takes a chain of ops on huge values through one strip of them at a time.

A sum over all pairs of points, or attention, makes values far larger than its inputs and results.
In a loop over strips they stay in the cache, and never take their whole memory. `cuts` says how one
op divides, `chains` finds the ops that divide alike, and `loop` puts a loop in their place.
"""

from collections.abc import Collection, Iterator
from operator import itemgetter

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
        choices = (choice for chain in chains for choice in _choices(chain, stored, threads))
        gain, best = max(choices, key=itemgetter(0))
        if gain > 0 and assume_at_most(best.length + 1, best.extent):
            StripLoop(best).replace_chain()
            table, has_changed = CutTable(block, taken), True
        elif (failures := failures + 1) == _MOST_FAILURES:
            break
    return has_changed


def _choices(chain: Chain, stored: list[Value], threads: int) -> Iterator[tuple[float, Chain]]:
    """A gradient reads huge values long after they were made. A second loop may make them again."""
    yield chain.gain(stored), chain
    if kept := [x for x in chain.results if x in chain.axes and huge_bytes(x)]:
        first = chain.remaking()
        done = first.members.keys() - first.remade
        second = Chain(chain.table, kept[0], chain.axes[kept[0]], threads, done)
        if (gain := second.gain(stored)) > 0 and not any(map(huge_bytes, second.results)):
            yield first.gain(stored) + gain, first
