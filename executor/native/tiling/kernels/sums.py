"""Sums over rows, above all the gradients of weights.

With vectors along the rows, each element of a gradient would need a whole vector to add into,
and they would not fit the cache. So one factor is interleaved first: a vector then holds a short
run of rows for several features, and the other factor's run is repeated across it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.register_block import RegisterBlock, most_rows
from dy2stat.executor.native.tiling.kernels.interleaving import Interleaving, interleave
from dy2stat.executor.native.tiling.kernels.tile import Geometry, Tile, block_size, blocks
from dy2stat.executor.native.tiling.nodes import Sink, TileNode
from dy2stat.program import ir

_BATCH_BYTES = 24 * 1024  # of the factors that one pass over an accumulator reads again and again
_ACCUMULATOR_COST = 3  # of loading and storing one of its vectors, in multiplications


class Accumulator(NamedTuple):
    """A sum of outer products, as `repeated` features by the features of `form` by its run."""

    repeated: int
    form: Interleaving
    swapped: bool = False  # the first factor is the interleaved one

    @property
    def size(self) -> int:
        return self.repeated * self.form.padded * self.form.run

    def batch(self, geometry: Geometry, itemsize: int) -> int:
        """How many terms to add in one pass."""
        term_bytes = (self.repeated + self.form.padded) * geometry.height * itemsize
        return max(_BATCH_BYTES // term_bytes, 1)


def row_accumulator(width: int, geometry: Geometry) -> Accumulator:
    return Accumulator(1, Interleaving(width, 1, geometry.lanes))


def outer_accumulator(node: TileNode, terms: float, geometry: Geometry) -> Accumulator:
    """The cheapest form for sums like `node`, of which `terms` come together on average."""
    widths = [x.width for x in node.inputs]
    lanes = geometry.lanes

    def cost(option: Accumulator) -> float:
        form = option.form
        shuffling = 0 if form.chunk == 1 else 2 + math.log2(form.chunk)
        together = min(terms, option.batch(geometry, node.dtype.itemsize))
        adding = form.chunks * option.repeated * _ACCUMULATOR_COST / together
        return form.padded * geometry.vectors * (option.repeated + shuffling) + adding

    options = [
        Accumulator(widths[swapped], Interleaving(widths[not swapped], lanes // run, run), swapped)
        for swapped in (False, True)
        for run in (1 << power for power in range(lanes.bit_length()))
    ]
    return min(options, key=cost)


def emit_outer_sums(tile: Tile, nodes: Sequence[Sink], accumulator: Accumulator) -> None:
    f, geometry, form = tile.f, tile.geometry, accumulator.form
    dtype = nodes[0].dtype
    with f.when(tile.count < geometry.height, rare=True):
        for x in dict.fromkeys(x for node in nodes for x in node.inputs):
            tile.call(_clear_tail, tile.slot(x), x.width, tile.count)
    size = block_size(len(nodes), accumulator.batch(geometry, dtype.itemsize))
    pairs = f.stack("int64", 2 * size)
    for start in range(0, len(nodes), size):
        batch = nodes[start : start + size]
        for i, node in enumerate(batch):
            repeated, mixed = map(tile.slot, node.inputs[:: -1 if accumulator.swapped else 1])
            if form.chunk > 1:
                slot, mixed = mixed, tile.staging(dtype) + i * form.padded * geometry.height
                interleave(tile, mixed, slot, form)
            pairs[2 * i], pairs[2 * i + 1] = repeated, mixed
        place, terms = tile.accumulator(nodes[0].target), len(batch)
        tile.call(_outer_sums, place, pairs, terms, repeated=accumulator.repeated, form=form)


def _clear_tail(
    f: Function, geometry: Geometry, slot: Pointer, width: Numeric, count: Numeric
) -> None:
    mask = f.first_lanes(count, geometry.height)
    with f.loop(width * geometry.height, step=geometry.height) as loop:
        place = slot + loop.index
        place.store(f.select(mask, place.load(geometry.height), 0))


def _outer_sums(
    f: Function,
    geometry: Geometry,
    accumulator: Pointer,
    pairs: Pointer,
    terms: Numeric,
    *,
    repeated: int,
    form: Interleaving,
) -> None:
    lanes, height, dtype = geometry.lanes, geometry.height, accumulator.dtype
    chunk_stride, row_stride = (height, 1) if form.chunk == 1 else (lanes, form.padded)
    repeats = list(range(form.run)) * form.chunk

    def factors(
        left: Pointer, right: Pointer, block: RegisterBlock, row: Numeric
    ) -> tuple[Iterator[Numeric], list[Numeric]]:
        left, right = left + row, right + row * row_stride
        vectors = [(right + j * chunk_stride).load(lanes) for j in range(len(block.lanes))]
        runs = ((left + i * height).load(form.run) for i in range(block.rows))
        return (x if form.run == 1 else x.shuffle(repeats) for x in runs), vectors

    most_features, most_chunks = _block_sides(repeated, form.chunks, geometry.registers)
    for chunk, chunks in blocks(f, form.chunks, most_chunks):
        for feature, features in blocks(f, repeated, most_features):
            block = RegisterBlock(f, dtype, features, [lanes] * chunks)
            with f.loop(terms * 2, step=2, carry=block.zeros()) as term:
                left = (pairs + term.index).load_pointer(dtype) + feature * height
                right = (pairs + term.index + 1).load_pointer(dtype) + chunk * chunk_stride
                here = partial(factors, left, right, block)
                term.next(*block.sum(here, height, step=form.run, onto=term.carried))
            corner = accumulator + (feature * form.chunks + chunk) * lanes
            for position, total in enumerate(term.results):
                place = corner + (position // chunks * form.chunks + position % chunks) * lanes
                place.store(place.load(lanes) + total)


def _block_sides(features: int, chunks: int, registers: int) -> tuple[int, int]:
    """The sides of the block of sums to hold in registers: one that needs few loads."""
    options = [
        (block_size(features, most_rows(registers, across)), block_size(chunks, across))
        for across in range(1, 7)
    ]

    def cost(block: tuple[int, int]) -> float:
        down, across = block
        rests = bool(features % down) + bool(chunks % across)  # each doubles the code
        return (1 / down + 1 / across) * (1 + rests / 4)

    return min(options, key=cost)


def emit_drain(tile: Tile, target: ir.Value, accumulator: Accumulator) -> None:
    """Add an accumulator to the total that it stands for."""
    repeated, form, swapped = accumulator
    strides = (1, repeated) if swapped else (form.width, 1)
    places = tile.total(target), tile.accumulator(target)
    tile.call(_drain, *places, repeated, form.width, form.padded, *strides, run=form.run)


def _drain(
    f: Function, _: Geometry, total: Pointer, accumulator: Pointer, *sizes: Numeric, run: int
) -> None:
    repeated, width, padded, down, across = sizes
    with f.loop(repeated) as i, f.loop(width) as j:
        terms = (accumulator + (i.index * padded + j.index) * run).load(run)
        place = total + (i.index * down + j.index * across)
        place.store(place.load() + terms.reduce("add"))
