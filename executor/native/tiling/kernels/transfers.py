"""Moves rows between arrays and the tile. Unless packed, they pass through a row-major copy."""

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.math.arithmetic import wrap_index
from dy2stat.executor.native.tiling.kernels.interleaving import (
    Interleaving,
    interleave,
    row_major,
    separate,
)
from dy2stat.executor.native.tiling.kernels.tile import Geometry, Tile, blocks
from dy2stat.executor.native.tiling.nodes import Load, Scatter, Store, TileNode
from dy2stat.program import ir


def emit_load(tile: Tile, node: Load) -> None:
    if not tile.is_packed(node.source):
        return _load_rows(tile, node)
    with tile.f.when(tile.count < tile.geometry.height):
        _load_rows(tile, node)


def emit_store(tile: Tile, node: Store) -> None:
    if not tile.is_packed(node.target):
        return _store_rows(tile, node)
    whole = tile.f.branch(tile.count == tile.geometry.height)
    with whole.then():
        if tile.home(node.inputs[0]) is not node.target:
            array = tile.address(node.target) + tile.first * node.width
            tile.f.copy(array, tile.slot(node.inputs[0]), tile.geometry.height * node.width)
    with whole.otherwise():
        _store_rows(tile, node)


def _load_rows(tile: Tile, node: Load) -> None:
    form, array = row_major(node.width, tile.geometry), tile.address(node.source)
    rows = tile.slot(node) if node.width == 1 else tile.staging(node.dtype)
    if node.inputs:
        lookup = _lookup(tile, node.inputs[0], node.source)
        tile.call(_gather, rows, array, tile.count, *lookup, form=form)
    else:
        tile.call(_read, rows, array + tile.first * node.width, tile.count, form=form)
    if node.width > 1:
        separate(tile, tile.slot(node), rows, form)


def _store_rows(tile: Tile, node: Store) -> None:
    rows, form = _by_rows(tile, node.inputs[0])
    array = tile.address(node.target) + tile.first * node.width
    tile.call(_write, array, rows, tile.count, form=form)


def emit_scatter(tile: Tile, node: Scatter) -> None:
    updates, index = node.inputs
    rows, form = _by_rows(tile, updates)
    lookup = _lookup(tile, index, node.target)
    tile.call(_scatter, tile.total(node.target), rows, tile.count, *lookup, form=form)


def _by_rows(tile: Tile, node: TileNode) -> tuple[Pointer, Interleaving]:
    form = row_major(node.width, tile.geometry)
    if node.width == 1:
        return tile.slot(node), form
    interleave(tile, tile.staging(node.dtype), tile.slot(node), form)
    return tile.staging(node.dtype), form


def _lookup(tile: Tile, index: TileNode, table: ir.Value) -> tuple[Pointer, Numeric, Pointer]:
    return tile.slot(index), tile.length(table), tile.fault_flag()


def _checked(f: Function, row: Numeric, index: Pointer, length: Numeric, flag: Pointer) -> Numeric:
    def fault(wrong: Numeric, _error: type[Exception]) -> None:
        with f.when(wrong, rare=True):
            flag.store(1)

    return wrap_index(f, index[row], (length,), fault)


def _copy_row(
    f: Function, goal: Pointer, source: Pointer, form: Interleaving, add: bool = False
) -> None:
    for start, size in blocks(f, form.width, form.chunk):
        vector, place = (source + start).load(size), goal + start
        place.store(place.load(size) + vector if add else vector)


def _copy_column(
    f: Function, geometry: Geometry, goal: Pointer, source: Pointer, count: Numeric
) -> None:
    whole = f.branch(count == geometry.height)
    with whole.then():
        goal.store(source.load(geometry.height))
    with whole.otherwise():
        f.copy(goal, source, count)


def _read(
    f: Function,
    geometry: Geometry,
    rows: Pointer,
    array: Pointer,
    count: Numeric,
    form: Interleaving,
) -> None:
    if form.width == 1:
        _copy_column(f, geometry, rows, array, count)
    else:
        with f.loop(count) as row:
            _copy_row(f, rows + row.index * form.padded, array + row.index * form.width, form)
    _fill_spare_rows(f, geometry, rows, count, form)


def _fill_spare_rows(
    f: Function, geometry: Geometry, rows: Pointer, count: Numeric, form: Interleaving
) -> None:
    """A last tile repeats its first row. Stale memory often reads as subnormals, which are slow."""
    with f.when(count < geometry.height, rare=True), f.loop(geometry.height, count) as row:
        _copy_row(f, rows + row.index * form.padded, rows, form)


def _write(
    f: Function,
    geometry: Geometry,
    array: Pointer,
    rows: Pointer,
    count: Numeric,
    form: Interleaving,
) -> None:
    if form.width == 1:
        return _copy_column(f, geometry, array, rows, count)
    with f.loop(count) as row:
        _copy_row(f, array + row.index * form.width, rows + row.index * form.padded, form)


def _gather(
    f: Function,
    geometry: Geometry,
    rows: Pointer,
    table: Pointer,
    count: Numeric,
    index: Pointer,
    length: Numeric,
    flag: Pointer,
    form: Interleaving,
) -> None:
    with f.loop(count) as row:
        source = table + _checked(f, row.index, index, length, flag) * form.width
        _copy_row(f, rows + row.index * form.padded, source, form)
    _fill_spare_rows(f, geometry, rows, count, form)


def _scatter(
    f: Function,
    _: Geometry,
    table: Pointer,
    rows: Pointer,
    count: Numeric,
    index: Pointer,
    length: Numeric,
    flag: Pointer,
    form: Interleaving,
) -> None:
    with f.loop(count) as row:
        goal = table + _checked(f, row.index, index, length, flag) * form.width
        _copy_row(f, goal, rows + row.index * form.padded, form, add=True)
