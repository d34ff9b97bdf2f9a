"""Chooses the kernel for one op."""

from collections.abc import Callable

from dy2stat.executor.native import dense, math
from dy2stat.executor.native.fallback import Assertion, Interpreted
from dy2stat.executor.native.ops import (
    free_sizes,
    indexing,
    interleaving,
    scans,
    sorting,
    unsized,
    windows,
)
from dy2stat.executor.native.ops.dot_products import DotProducts
from dy2stat.executor.native.ops.small_matmul import SmallMatmul
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import OpStep, Step
from dy2stat.program import planar
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.loops.in_place import add_at
from dy2stat.program.primitive import Primitive

Kernel = Callable[[Site, Op], None]

# These kernels take any shapes, known or not. Each faults, if at all, before it writes anything.
_KERNELS: dict[Primitive, Kernel] = {
    prim.dim: windows.dim,
    prim.reshape: windows.reshape,
    prim.concat: windows.concat,
    prim.slice_: windows.slice_,
    prim.unslice: windows.unslice,
    prim.take: indexing.take,
    prim.put: indexing.put,
    prim.scatter_add: indexing.scatter_add,
    prim.scatter_max: indexing.scatter_max,
    add_at: indexing.add_at,
    prim.nonzero: indexing.nonzero,
    prim.iota: indexing.iota,
    prim.cumsum: scans.cumsum,
    prim.cummax: scans.cummax,
    prim.recurrence: scans.recurrence,
    prim.argmax: scans.position_of_extreme,
    prim.argmin: scans.position_of_extreme,
    prim.argsort: sorting.argsort,
    prim.argtopk: sorting.argsort,
    prim.searchsorted: sorting.searchsorted,
    planar.interleave: interleaving.interleave,
    planar.deinterleave: interleaving.deinterleave,
    prim.broadcast: unsized.broadcast,
    prim.transpose: unsized.transpose,
    prim.sum_to: unsized.sum_to,
    prim.sum_: unsized.reduction,
}


class General(OpStep):
    takes_empty = True

    def __init__(self, op: Op, kernel: Kernel) -> None:
        super().__init__(op)
        self.kernel = kernel
        self.key = self.signature()
        self.scratch_bytes = None if kernel is sorting.argsort else 0
        if op.primitive in (prim.put, add_at) and op.operands.count(op.operands[0]) == 1:
            self.overwrites = {op.result: op.operands[0]}

    def emit(self, site: Site) -> None:
        self.kernel(site, self.op)


class Dense(OpStep):
    def __init__(self, op: Op, kernel: dense.Kernel) -> None:
        super().__init__(op)
        self.kernel = kernel
        self.key = self.signature()
        self.scratch_bytes = kernel.scratch_bytes

    def emit(self, site: Site) -> None:
        arrays = [site.address(value) for value in (self.op.result, *self.op.operands)]
        self.kernel.emit(site.f, arrays, site.scratch(), site.fixed_or_free)

    def describe(self) -> str:
        return f"blocked {super().describe()}"


def is_lowered(primitive: Primitive) -> bool:
    """Whether a primitive has native code of its own, to be preferred to its decomposition."""
    return primitive in _KERNELS or math.supports(primitive, [])


def general_step(op: Op) -> Step | None:
    """A step that takes any shapes, if the op has a kernel that is good at those."""
    if op.primitive in _KERNELS:
        return General(op, _KERNELS[op.primitive])
    dtypes = [value.dtype for value in (*op.operands, *op.results)]
    if op.primitive.elementwise and math.supports(op.primitive, dtypes):
        return General(op, unsized.elementwise)
    return None


def lower(op: Op, threads: int) -> Step:
    primitive, values = op.primitive, (*op.operands, *op.results)
    if primitive in free_sizes.STEPS:
        return free_sizes.STEPS[primitive](op)
    if primitive is prim.raise_:
        return Assertion(op)
    if primitive.effect:
        return Interpreted(op, "it acts in Python")
    if any(value.dtype == "float16" for value in values):
        return Interpreted(op, "there is no native float16")
    if DotProducts.suits(op):
        return DotProducts(op, threads)
    if kernel := dense.plan(op, threads):
        return Dense(op, kernel)
    if primitive is prim.matmul and all(value.type.size for value in values):
        return SmallMatmul(op, threads)
    if general := general_step(op):
        return general
    if not op.is_static:
        return Interpreted(op, "a size is known only at run time")
    is_empty = not all(value.type.size for value in values)
    return Interpreted(op, "a tensor is empty" if is_empty else "it has no native form")
