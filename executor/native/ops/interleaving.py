"""Moves between complex numbers as they lie in memory and their two parts."""

import math
from collections.abc import Iterator

from dy2stat.executor.native.llvm import Pointer
from dy2stat.executor.native.ops.iteration import each_vector, in_shares
from dy2stat.executor.native.site import Site
from dy2stat.program.ir import Op, Value


def interleave(site: Site, op: Op) -> None:
    for pairs, re, im, lanes in _vectors_of_parts(site, op.result, *op.operands):
        picks = [lane + side for lane in range(lanes) for side in (0, lanes)]
        if lanes == 1:
            pairs[0], pairs[1] = re[0], im[0]
        else:
            pairs.store(re.load(lanes).shuffle(picks, im.load(lanes)))


def deinterleave(site: Site, op: Op) -> None:
    for pairs, re, im, lanes in _vectors_of_parts(site, op.operands[0], *op.results):
        both = pairs.load(2 * lanes)
        for first, part in enumerate((re, im)):
            part.store(both.shuffle(range(first, 2 * lanes, 2)))


def _vectors_of_parts(
    site: Site, pairs: Value, *parts: Value
) -> Iterator[tuple[Pointer, Pointer, Pointer, int]]:
    size, lanes = math.prod(parts[0].static_shape), site.f.target.lanes(pairs.dtype)
    with in_shares(site, 2 * size) as share:
        start, stop = share.bounds(site.number(size), lanes)
        both, re, im = map(site.address, (pairs, *parts))
        for offset, width in each_vector(site.f, stop - start, lanes):
            at = offset + start
            yield both + 2 * at, re + at, im + at, width
