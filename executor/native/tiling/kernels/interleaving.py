"""Transposes between a tile and a form whose vectors hold several features of fewer rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.rounding import ceil_div
from dy2stat.executor.native.tiling.kernels.tile import Geometry, Tile


class Interleaving(NamedTuple):
    """Features go in chunks of `chunk`, and rows in runs of `run`. Both are powers of two.

    The order in memory is then by run, by feature, and by row within the run. With runs of one
    row, that is row-major with `padded` features to a row.
    """

    width: int
    chunk: int
    run: int = 1

    @property
    def chunks(self) -> int:
        return ceil_div(self.width, self.chunk)

    @property
    def padded(self) -> int:
        return self.chunks * self.chunk


def row_major(width: int, geometry: Geometry) -> Interleaving:
    return Interleaving(width, min(1 << (width - 1).bit_length(), geometry.lanes))


def interleave(tile: Tile, goal: Pointer, slot: Pointer, form: Interleaving) -> None:
    tile.call(_interleave, slot, goal, form.width, form.padded, chunk=form.chunk, run=form.run)


def separate(tile: Tile, slot: Pointer, source: Pointer, form: Interleaving) -> None:
    """Undo `interleave`."""
    tile.call(_separate, slot, source, form.width, form.padded, chunk=form.chunk, run=form.run)


def _interleave(
    f: Function, geometry: Geometry, *where: Pointer | Numeric, chunk: int, run: int
) -> None:
    halves = _shuffles(geometry.lanes, run)
    with _each_square(f, geometry, chunk, *where) as (features, mixed):
        vectors = [place.load(geometry.lanes) for place in features]
        for _ in range(chunk.bit_length() - 1):
            pairs = zip(vectors, vectors[chunk // 2 :])
            vectors = [a.shuffle(picks, b) for a, b in pairs for picks in halves]
        for place, vector in zip(mixed, vectors):
            place.store(vector)


def _separate(
    f: Function, geometry: Geometry, *where: Pointer | Numeric, chunk: int, run: int
) -> None:
    lanes = geometry.lanes
    low, high = _shuffles(lanes, run)
    inverse = sorted(range(2 * lanes), key=(low + high).__getitem__)
    halves = inverse[:lanes], inverse[lanes:]
    with _each_square(f, geometry, chunk, *where) as (features, mixed):
        vectors = [place.load(lanes) for place in mixed]
        for _ in range(chunk.bit_length() - 1):
            pairs = list(zip(vectors[::2], vectors[1::2]))
            vectors = [a.shuffle(picks, b) for picks in halves for a, b in pairs]
        # Backwards, since the padding goes to the place of the last feature.
        for place, vector in reversed(list(zip(features, vectors))):
            place.store(vector)


def _shuffles(lanes: int, run: int) -> tuple[list[int], list[int]]:
    """The two halves of two vectors, shuffled together run by run."""
    starts = range(0, lanes, run)
    picks = [side + start + i for start in starts for side in (0, lanes) for i in range(run)]
    return picks[:lanes], picks[lanes:]


@contextmanager
def _each_square(
    f: Function, geometry: Geometry, chunk: int, *where: Any
) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
    """Loop over chunks and vectors of rows. Yields their places in the tile and interleaved."""
    slot, mixed, width, padded = where
    lanes, height = geometry.lanes, geometry.height
    run = lanes // chunk
    with f.loop(padded, step=chunk) as feature, f.loop(height, step=lanes) as row:
        corner, last = slot + (feature.index * height + row.index), width - 1 - feature.index
        start = mixed + (row.index * padded + feature.index * run)
        yield (
            [corner + f.minimum(last * height, i * height) for i in range(chunk)],
            [start + padded * (i * run) for i in range(chunk)],
        )
