"""Emits the function that runs one part of the rows, tile by tile, on one thread."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

from dy2stat.executor.native.llvm import Callee, Function, Module, Pointer, Value, pointer
from dy2stat.executor.native.tiling import graph
from dy2stat.executor.native.tiling.kernels import features, loops, products, sums, transfers
from dy2stat.executor.native.tiling.kernels.tile import ceil_div
from dy2stat.executor.native.tiling.layout import Layout
from dy2stat.executor.native.tiling.schedule import Task
from dy2stat.program import ir
from dy2stat.program.types import DType

_TILES_PER_DRAIN = 128  # short sums keep their digits, however many rows there are

_EMITTERS: dict[type[graph.Node], Callable[..., None]] = {
    graph.Load: transfers.emit_load,
    graph.Store: transfers.emit_store,
    graph.Scatter: transfers.emit_scatter,
    graph.Product: products.emit_product,
    graph.Pick: features.emit_pick,
    graph.Fold: features.emit_fold,
}


class PartEmitter:
    """Sizes and addresses reach the code in a frame of int64 words, so any row count shares it.

    `words` names them in order, each by a method of the step and the argument for that method.
    """

    def __init__(self, module: Module, layout: Layout) -> None:
        self.module = module
        self.layout = layout
        self.words: dict[tuple[str, ir.Value | None], int] = {}
        self.kernels: dict[Hashable, Callee] = {}

    def emit(self, tasks: Sequence[Task], totals: Sequence[ir.Value]) -> Callee:
        """The function `(part, thread, frame, scratch, parts)`."""
        f = self.module.function("part", ["int64", "int64", pointer("int64"), pointer(), "int64"])
        f.is_glue = True
        part, thread, frame, scratch, parts = f.params
        layout, height = self.layout, self.layout.geometry.height
        own = _Tile(self, f, frame, scratch + thread * layout.size, part)
        for value in totals:
            f.zero(own.total(value), own.word("size", value).load())
        rows = own.word("rows").load()
        tiles = ceil_div(rows, height)
        begin, end = tiles * part // parts, tiles * (part + 1) // parts
        run_tile = self._tile(tasks)
        with f.loop(end, start=begin, step=_TILES_PER_DRAIN) as batch:
            f.zero(own.memory + layout.sums, layout.size - layout.sums)
            with f.loop(f.minimum(batch.index + _TILES_PER_DRAIN, end), start=batch.index) as tile:
                first = tile.index * height
                f.call(run_tile, frame, own.memory, part, first, f.minimum(rows - first, height))
            for value, accumulator in layout.accumulators.items():
                sums.emit_drain(own, value, accumulator)
        return f.finish()

    def _tile(self, tasks: Sequence[Task]) -> Callee:
        f = self.module.function("tile", [pointer("int64"), pointer(), "int64", "int64", "int64"])
        f.is_glue = True
        tile = _Tile(self, f, *f.params[:3])
        tile.first, tile.count = f.params[3:]
        for task in tasks:
            node = task.nodes[0]
            if isinstance(node, graph.Map | graph.RowSum):
                loops.emit_loop(tile, task)
            elif isinstance(node, graph.OuterSum):
                terms = cast("list[graph.Sink]", task.nodes)
                sums.emit_outer_sums(tile, terms, self.layout.accumulators[node.target])
            else:
                _EMITTERS[type(node)](tile, node)
        return f.finish()


class _Tile:
    """Implements `kernels.tile.Tile`."""

    first: Value
    count: Value

    def __init__(
        self, emitter: PartEmitter, f: Function, frame: Pointer, memory: Pointer, part: Value
    ) -> None:
        self.f = f
        self.memory = memory
        self.geometry = emitter.layout.geometry
        self._emitter = emitter
        self._layout = emitter.layout
        self._frame = frame
        self._part = part

    def word(self, name: str, value: ir.Value | None = None) -> Pointer:
        words = self._emitter.words
        return self._frame + words.setdefault((name, value), len(words))

    def slot(self, node: graph.Node) -> Pointer:
        return (self.memory + self._layout.slots[node]).cast(node.dtype)

    def staging(self, dtype: DType) -> Pointer:
        return (self.memory + self._layout.staging).cast(dtype)

    def address(self, value: ir.Value) -> Pointer:
        return self.word("address", value).load_pointer(value.dtype)

    def length(self, value: ir.Value) -> Value:
        return self.word("length", value).load()

    def accumulator(self, target: ir.Value) -> Pointer:
        return (self.memory + self._layout.offsets[target]).cast(target.dtype)

    def total(self, target: ir.Value) -> Pointer:
        shares = self.word("shares", target).load_pointer()
        return (shares + self._part * self.word("share_bytes").load()).cast(target.dtype)

    def fault_flag(self) -> Pointer:
        return self.word("fault_flag").load_pointer("int64")

    def call(self, kernel: Callable[..., None], *arguments: Any, **fixed: Hashable) -> None:
        kernels = self._emitter.kernels
        types = tuple(getattr(argument, "type", "int64") for argument in arguments)
        key = kernel, types, *fixed.values()
        if key not in kernels:
            f = self.f.module.function(kernel.__name__.strip("_"), types)
            kernel(f, self.geometry, *f.params, **fixed)
            kernels[key] = f.finish()
        self.f.call(kernels[key], *arguments)
