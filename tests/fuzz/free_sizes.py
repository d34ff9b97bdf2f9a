"""Frees one or two sizes of a random graph, so that it can be called at others."""

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.ir import emit
from dy2stat.program.primitive import listed, merge_sizes
from dy2stat.program.regions import Replay
from dy2stat.program.types import TensorType
from tests.fuzz.graphs import MOST_ELEMENTS, ROWS, SIZES
from tests.program.support import build


def choose_free(g):
    """Some of the sizes that the inputs have."""
    sizes = sorted({size for array in g.arrays for size in array.shape if size > 1})
    chosen = {g.arrays[0].shape[0]} if g.arrays and g.arrays[0].ndim else set()
    return sorted((chosen & {*sizes}) | {g.pick(sizes) for _ in range(g.pick([0, 1])) if sizes})


def freed(program, free):
    """The graph with each of these sizes free, wherever it occurs."""

    def replay(*inputs):
        pairs = [(old, new) for old, new in zip(program.inputs, inputs)]
        sizes = {
            size: prim.dim(new, axis=axis)
            for old, new in pairs
            for axis, size in enumerate(old.shape)
            if size in free
        }
        return _Freeing(sizes).block(program.body, inputs)

    shapes = [[None if n in free else n for n in x.shape] for x in program.inputs]
    return build(replay, *[TensorType(x.dtype, (*n,)) for x, n in zip(program.inputs, shapes)])


class _Freeing(Replay):
    def __init__(self, sizes):
        super().__init__()
        self.sizes = sizes

    def op(self, op, operands):
        if "sizes" in op.attrs:
            operands, attrs = merge_sizes(operands, op.attrs)
            sizes = [self._size(op, size) for size in attrs["sizes"]]
            return listed(emit(op.primitive, operands, attrs | {"sizes": sizes}))
        results = super().op(op, operands)
        if op.primitive is prim.constant:
            for axis, size in enumerate(op.result.shape):
                if size in self.sizes:
                    index = prim.iota(sizes=(self.sizes[size],)) % size
                    results = [prim.take(results[0], index, axis=axis)]
        return results

    def _size(self, op, size):
        if type(size) is not int or size == 0:
            return size
        if size in self.sizes:
            return self.sizes[size]
        for old, new in self.sizes.items():
            if op.primitive in (prim.slice_, prim.unslice):
                if op.operands[0].shape[op.attrs["axis"]] == old and abs(size - old) < min(size, 8):
                    return prim.maximum(new + (size - old), 0)
            elif size % old == 0 and old > 4:
                return new * (size // old)
        return size


def other_sizes(g, free):
    """The sizes of several calls: as grown, then others, with 0 and 1 among them, in any order."""
    calls = [{size: size for size in free}, {size: size + 1 for size in free}]
    for special in (0, 1, g.pick(SIZES), g.pick(ROWS)):
        call = {size: g.pick([size, g.pick(SIZES[1:])]) for size in free}
        calls.append(call | dict.fromkeys(g.random.sample(free, min(len(free), 1)), special))
    g.random.shuffle(calls)
    return calls


def resized(arrays, sizes):
    """The arrays at other sizes, or None if too large. Indices mostly stay in range."""
    shapes = [[sizes.get(size, size) for size in array.shape] for array in arrays]
    if any(np.prod(shape) > MOST_ELEMENTS // 4 for shape in shapes):
        return None
    results = [np.resize(array, shape) for array, shape in zip(arrays, shapes)]
    shrunk = [new for old, new in sizes.items() if 0 < new < old]
    if shrunk:
        results = [x % min(shrunk) if x.dtype == np.int64 and x.ndim else x for x in results]
    return results
