"""Unblocked kernels for any shapes. They run in a C library where Python would call numpy."""

import math

from dy2stat.executor.native.dense.planning import CONVOLUTION_ROLES
from dy2stat.executor.native.llvm import Numeric
from dy2stat.executor.native.math import emit_random
from dy2stat.executor.native.ops import indexing, unsized
from dy2stat.executor.native.ops.iteration import (
    each_index,
    each_vector,
    offset_of,
    row_major_strides,
)
from dy2stat.executor.native.site import Site, Size
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.primitives.convolution import ConvGeometry


def matmul(site: Site, op: Op) -> None:
    f, (a, b) = site.f, map(site.buffer, op.operands)
    (*batch, rows, depth), (*other_batch, other_depth, columns) = a.shape(), b.shape()
    a_strides, b_strides = [depth, 1], [columns, 1]
    if op.attrs["transpose_a"]:
        rows, depth, a_strides = depth, rows, a_strides[::-1]
    if op.attrs["transpose_b"]:
        other_depth, columns, b_strides = columns, other_depth, b_strides[::-1]
    site.require_equal([*batch, depth], [*other_batch, other_depth])
    goal, wide = site.buffer(op.result).allocate([*batch, rows, columns]), unsized.total_dtype(op)
    width = 1 if op.attrs["transpose_b"] else f.target.lanes(wide)
    with each_index(f, [math.prod(batch), rows]) as (item, row):
        left = a.data() + (item * (rows * depth) + row * a_strides[0])
        for column, lanes in each_vector(f, f.const(0) + columns, width):
            right = b.data() + (item * (depth * columns) + column * b_strides[1])
            with f.loop(depth, carry=[f.const(0, wide, lanes)]) as k:
                x, y = left[k.index * a_strides[1]], (right + k.index * b_strides[0]).load(lanes)
                k.next(k.carried[0] + x.cast(wide) * y.cast(wide))
            (goal + ((item * rows + row) * columns + column)).store(k.results[0].cast(goal.dtype))


def random(site: Site, op: Op) -> None:
    shape, key = site.sizes(op), site.address(op.operands[0])[0]
    goal = site.buffer(op.result).allocate(shape)
    with site.f.loop(math.prod(shape)) as each:
        goal[each.index] = emit_random(key, each.index, goal.dtype)


def reinterpret(site: Site, op: Op) -> None:
    """`as_real` and `as_complex`, as a copy."""
    x, result = site.buffer(op.operands[0]), site.buffer(op.result)
    shape = x.shape()
    if op.primitive is prim.as_complex:
        site.require_equal(shape[-1:], [2])
    result.allocate([*shape, 2][: result.type.ndim])
    site.f.copy(result.bytes(), x.bytes(), x.byte_size())


def wrap_index(site: Site, op: Op) -> None:
    """Unlike the elementwise form, this one tells which index is wrong."""
    indexing.check_range(site, site.buffer(op.operands[0]), *site.sizes(op))
    unsized.elementwise(site, op)


def convolution(site: Site, op: Op) -> None:
    """All three kinds visit the same triples of elements, and add into a different one of them."""
    f, roles = site.f, CONVOLUTION_ROLES[op.primitive]
    geometry = ConvGeometry(*(op.attrs[name] for name in ConvGeometry._fields))
    operands = [site.buffer(value) for value in op.operands[:2]]
    shapes = [site.sizes(op) if "sizes" in op.attrs else [], *(x.shape() for x in operands)]
    image, weight = shapes[roles[0]], shapes[roles[1]]
    output = _output_shape(site, geometry, image, weight)
    site.require_equal(shapes[roles[2]] or output, output)
    shapes[roles[2]] = output
    goal = site.buffer(op.result).allocate(shapes[0])
    f.zero(goal, math.prod(shapes[0]))
    arrays = [goal, *(operand.data() for operand in operands)]

    def pixel(axis: int, position: Numeric, tap: Numeric) -> Numeric:
        start = position * geometry.stride[axis] - geometry.padding[2 * axis]
        return start + tap * geometry.dilation[axis]

    with each_index(f, [image[0], *weight, *output[2:]]) as (item, out, inner, i, j, row, column):
        channel = out // (weight[0] // geometry.groups) * weight[1] + inner
        y, x = pixel(0, row, i), pixel(1, column, j)
        with f.when((y >= 0) & (y < image[2]) & (x >= 0) & (x < image[3])):
            indices = [item, channel, y, x], [out, inner, i, j], [item, out, row, column]
            total, first, second = (
                array + offset_of(indices[roles.index(n)], row_major_strides(shapes[n]))
                for n, array in enumerate(arrays)
            )
            total.store(total.load() + first.load() * second.load())


def _output_shape(
    site: Site, geometry: ConvGeometry, image: list[Size], weight: list[Size]
) -> list[Size]:
    site.require_equal([image[1], weight[0] % geometry.groups], [weight[1] * geometry.groups, 0])
    plane = []
    for axis, (size, taps) in enumerate(zip(image[2:], weight[2:])):
        padded = size + sum(geometry.padding[2 * axis : 2 * axis + 2])
        room = padded - geometry.dilation[axis] * (taps - 1) - 1
        site.fault_if((room < 0) | (taps < 1))
        plane.append(room // geometry.stride[axis] + 1)
    return [image[0], weight[0], *plane]


KERNELS = {
    prim.matmul: matmul,
    prim.random: random,
    prim.as_real: reinterpret,
    prim.as_complex: reinterpret,
    prim.wrap_index: wrap_index,
    **dict.fromkeys([prim.max_, prim.min_, prim.prod], unsized.reduction),
    **dict.fromkeys(CONVOLUTION_ROLES, convolution),
}
