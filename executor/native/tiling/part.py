"""Emits the function that runs one part of the rows, tile by tile, on one thread."""

from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, NamedTuple, cast

from dy2stat.executor.native.llvm import Callee, Function, Numeric, Pointer, pointer
from dy2stat.executor.native.rounding import ceil_div
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.threads import parallel
from dy2stat.executor.native.tiling import nodes
from dy2stat.executor.native.tiling.kernels import (
    features,
    loops,
    matrices,
    sums,
    transfers,
    weight_matmul,
)
from dy2stat.executor.native.tiling.ordering import KernelCall
from dy2stat.executor.native.tiling.scratch import Scratch
from dy2stat.program import ir
from dy2stat.program.types import DType

_ROWS_PER_DRAIN = 8192  # short sums keep their digits, however many rows there are

_EMITTERS: dict[type[nodes.TileNode], Callable[..., None]] = {
    nodes.Load: transfers.emit_load,
    nodes.Store: transfers.emit_store,
    nodes.Scatter: transfers.emit_scatter,
    nodes.WeightMatmul: weight_matmul.emit_weight_matmul,
    nodes.Pick: features.emit_pick,
    nodes.RowMatrices: matrices.emit_row_matrices,
    nodes.Fold: features.emit_fold,
}


class Shares(NamedTuple):
    """Where in the scratch the first part keeps each total, and the bytes from part to part."""

    offsets: dict[ir.Value, int]
    stride: int


class PartEmitter:
    """Sizes and addresses reach the code in an array of words, so any row count shares it."""

    def __init__(
        self, site: Site, layout: Scratch, shares: Shares, packed: Container[ir.Value]
    ) -> None:
        self.site = site
        self.layout = layout
        self.shares = shares
        self.packed = packed
        self.homes: dict[nodes.TileNode, ir.Value] = {}
        self.kernels: dict[Hashable, Callee] = {}
        self._positions: dict[Hashable, int] = {}
        self._words: list[Pointer | Numeric] = []

    def position(self, key: Hashable, word: Callable[[], Pointer | Numeric]) -> int:
        """Where a word is passed. On first use, `word` computes it in the step's own function."""
        if key not in self._positions:
            self._positions[key] = len(self._words)
            self._words.append(word())
        return self._positions[key]

    def launch(self, tasks: Sequence[KernelCall], rows: int, parts: Numeric, threads: int) -> None:
        self.homes = _find_homes(tasks, self.packed)
        site, run_part = self.site, self._part(tasks)
        words = site.f.stack("int64", len(self._words))
        for position, word in enumerate(self._words):
            words[position] = word
        parallel(
            site.f, run_part, [words, site.scratch(), site.number(rows), parts], parts, threads
        )

    def _part(self, tasks: Sequence[KernelCall]) -> Callee:
        f = self.site.f.module.function(
            "part", ["int64", "int64", pointer("int64"), pointer(), "int64", "int64"]
        )
        f.is_glue = True
        part, thread, words, scratch, rows, parts = f.params
        layout, height = self.layout, self.layout.geometry.height
        own = _Tile(self, f, words, scratch + thread * layout.size, part)
        for value in self.shares.offsets:
            f.zero(own.total(value), own.number(("size", value), value.static_size))
        tiles = ceil_div(rows, height)
        begin, end = tiles * part // parts, tiles * (part + 1) // parts
        run_tile, per_drain = self._tile(tasks), max(_ROWS_PER_DRAIN // height, 1)
        with f.loop(end, start=begin, step=per_drain) as batch:
            f.zero(own.memory + layout.sums, layout.size - layout.sums)
            with f.loop(f.minimum(batch.index + per_drain, end), start=batch.index) as tile:
                first = tile.index * height
                f.call(run_tile, words, own.memory, part, first, f.minimum(rows - first, height))
            for value, accumulator in layout.accumulators.items():
                sums.emit_drain(own, value, accumulator)
        return f.finish()

    def _tile(self, tasks: Sequence[KernelCall]) -> Callee:
        f = self.site.f.module.function(
            "tile", [pointer("int64"), pointer(), "int64", "int64", "int64"]
        )
        f.is_glue = True
        tile = _Tile(self, f, *f.params[:3])
        tile.first, tile.count = f.params[3:]
        for task in tasks:
            node = task.nodes[0]
            if isinstance(node, nodes.Map | nodes.RowSum):
                loops.emit_loop(tile, task)
            elif isinstance(node, nodes.OuterSum):
                terms = cast("list[nodes.Sink]", task.nodes)
                sums.emit_outer_sums(tile, terms, self.layout.accumulators[node.target])
            else:
                _EMITTERS[type(node)](tile, node)
        return f.finish()


def _find_homes(
    tasks: Sequence[KernelCall], packed: Container[ir.Value]
) -> dict[nodes.TileNode, ir.Value]:
    """The nodes that are read or computed right in a packed array, each with that array."""
    homes: dict[nodes.TileNode, ir.Value] = {}
    for node in (task.nodes[0] for task in tasks):
        if isinstance(node, nodes.Load) and node.source in packed:
            homes[node] = node.source
        elif isinstance(node, nodes.Store) and node.target in packed:
            homes.setdefault(node.inputs[0], node.target)
    return homes


class _Tile:
    """Implements `kernels.tile.Tile`."""

    first: Numeric
    count: Numeric

    def __init__(
        self, emitter: PartEmitter, f: Function, words: Pointer, memory: Pointer, part: Numeric
    ) -> None:
        self.f = f
        self.memory = memory
        self.geometry = emitter.layout.geometry
        self._emitter = emitter
        self._site = emitter.site
        self._layout = emitter.layout
        self._words = words
        self._part = part

    def number(self, key: Hashable, number: int) -> Numeric:
        return self._words[self._emitter.position(key, lambda: self._site.number(number))]

    def _pointer(self, key: Hashable, word: Callable[[], Pointer]) -> Pointer:
        return (self._words + self._emitter.position(key, word)).load_pointer()

    def slot(self, node: nodes.TileNode) -> Pointer:
        slot = (self.memory + self._layout.slots[node]).cast(node.dtype)
        if (home := self.home(node)) is None:
            return slot
        in_array = self.address(home) + self.first * node.width
        return cast("Pointer", self.f.select(self.count == self.geometry.height, in_array, slot))

    def home(self, node: nodes.TileNode) -> ir.Value | None:
        return self._emitter.homes.get(node)

    def staging(self, dtype: DType) -> Pointer:
        return (self.memory + self._layout.staging).cast(dtype)

    def address(self, value: ir.Value) -> Pointer:
        return self._pointer(value, lambda: self._site.address(value)).cast(value.dtype)

    def is_packed(self, value: ir.Value) -> bool:
        return value in self._emitter.packed

    def length(self, value: ir.Value) -> Numeric:
        return self.number(("length", value), value.static_shape[0])

    def accumulator(self, target: ir.Value) -> Pointer:
        return (self.memory + self._layout.offsets[target]).cast(target.dtype)

    def total(self, target: ir.Value) -> Pointer:
        site, (offsets, stride) = self._site, self._emitter.shares
        first = self._pointer(
            ("share", target), lambda: site.scratch() + site.number(offsets[target])
        )
        return (first + self._part * self.number("stride", stride)).cast(target.dtype)

    def fault_flag(self) -> Pointer:
        return self._pointer("fault", self._site.fault_flag).cast("int64")

    def call(self, kernel: Callable[..., None], *arguments: Any, **fixed: Hashable) -> None:
        kernels = self._emitter.kernels
        types = tuple(getattr(argument, "type", "int64") for argument in arguments)
        key = kernel, types, *fixed.values()
        if key not in kernels:
            f = self.f.module.function(kernel.__name__.strip("_"), types)
            kernel(f, self.geometry, *f.params, **fixed)
            kernels[key] = f.finish()
        self.f.call(kernels[key], *arguments)
