import ctypes
import itertools
import mmap

import numpy as np
import pytest

from dy2stat.executor.native import dense
from dy2stat.executor.native.llvm import (
    TARGETS,
    Module,
    assembly,
    compile_module,
    pointer,
    use_target,
)
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Builder
from dy2stat.program.primitives.convolution import ConvGeometry
from dy2stat.program.types import type_of
from tests.executor.native.support import agree, randoms


def plan(primitive, arrays, attrs, threads=2):
    with Builder() as builder:
        result = primitive(*[builder.block.add_param(type_of(a)) for a in arrays], **attrs)
    return dense.plan(result.producer, threads)


def kernel_module(kernel, operand_count):
    f = Module().function("main", [pointer()] * (operand_count + 2), export=True)
    kernel.emit(f, [f.params[0], *f.params[2:]], f.params[1])
    f.finish()
    return f.module


def fenced(size, dtype):
    """An array with NaN before it, which a stray write erases, and an unreadable page after it."""
    start = -size * dtype.itemsize % mmap.PAGESIZE + mmap.PAGESIZE
    end = start + size * dtype.itemsize
    pages = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), "uint8")
    fence = ctypes.c_void_p(pages.ctypes.data + end)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    numbers = pages[:end].view(dtype)
    numbers[:] = np.nan
    return numbers[:-size], numbers[-size:]


def check(primitive, arrays, threads=2, **attrs):
    """The arrays hold small integers, so that any order of summation gives the same result."""
    kernel = plan(primitive, arrays, attrs, threads)
    module = kernel_module(kernel, len(arrays))
    if not module.target.runs_here:
        assert "main" in assembly(module)
        return
    with np.errstate(invalid="ignore"):
        expected = primitive.numpy(*arrays, **attrs)
    sizes = [expected.size, kernel.scratch_bytes // expected.itemsize, *(a.size for a in arrays)]
    margins, inner = zip(*(fenced(size, expected.dtype) for size in sizes))
    for view, array in zip(inner[2:], arrays):
        view[:] = array.ravel()
    compile_module(module).function("main")(*(view.ctypes.data for view in inner))
    np.testing.assert_array_equal(inner[0].reshape(expected.shape), expected)
    assert all(np.isnan(margin).all() for margin in margins)


def integers(shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def check_matmul(rows, depth, columns, flip_a, flip_b, batch=(), dtype="float32", threads=2):
    a = integers((*batch, *(rows, depth)[:: -1 if flip_a else 1]), dtype)
    b = integers((*batch, *(depth, columns)[:: -1 if flip_b else 1]), dtype)
    check(prim.matmul, [a, b], threads, transpose_a=flip_a, transpose_b=flip_b)


def check_convolutions(image, weight, dtype="float32", threads=2, spoil=False, **settings):
    plain = {"stride": (1, 1), "padding": (0, 0, 0, 0), "dilation": (1, 1), "groups": 1}
    settings = plain | settings
    output = ConvGeometry(**settings).output_shape(image, weight)
    x, w, y = (integers(shape, dtype) for shape in (image, weight, output))
    if spoil:
        x.flat[-1] = w.flat[0] = y.flat[0] = np.inf
    check(prim.conv, [x, w], threads, **settings)
    check(prim.conv_input, [y, w], threads, sizes=image, **settings)
    check(prim.conv_weight, [x, y], threads, sizes=weight, **settings)


@pytest.mark.parametrize("flips", list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize("sizes", [(64, 64, 64), (67, 531, 301), (1001, 1, 333), (9, 4099, 8)])
def test_matmul(sizes, flips):
    check_matmul(*sizes, *flips)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_batched_matmul_on_any_number_of_threads(threads):
    check_matmul(131, 70, 203, True, True, batch=(2, 1), dtype="float64", threads=threads)


def test_small_thin_empty_and_integer_matmuls_are_declined():
    flags = {"transpose_a": False, "transpose_b": False}
    for a, b, dtype in [
        ((10, 40), (40, 40), "float32"),
        ((900, 900), (900, 1), "float32"),
        ((0, 90, 90), (0, 90, 90), "float32"),
        ((90, 90), (90, 90), "int64"),
    ]:
        assert plan(prim.matmul, [integers(a, dtype), integers(b, dtype)], flags) is None


@pytest.mark.parametrize(
    ("image", "weight", "settings"),
    [
        ((1, 1, 1, 1), (1, 1, 1, 1), {}),
        ((2, 2, 5, 6), (3, 2, 2, 2), {"stride": (10**9, 10**9)}),
        ((5, 3, 32, 32), (21, 3, 4, 4), {"stride": (2, 2), "padding": (1, 1, 1, 1)}),
        ((2, 6, 9, 23), (4, 3, 3, 2), {"stride": (2, 3), "dilation": (3, 2), "groups": 2}),
        ((2, 5, 7, 7), (5, 1, 3, 3), {"padding": (4, 0, 2, 5), "groups": 5, "spoil": True}),
        ((3, 2, 20, 41), (3, 2, 2, 3), {"stride": (7, 5), "dtype": "float64"}),
        ((1, 40, 66, 70), (9, 40, 3, 3), {"padding": (1, 1, 1, 1), "threads": 3}),
        ((7, 4, 1, 50), (70, 4, 1, 5), {"padding": (0, 0, 2, 2), "threads": 1}),
        ((12, 40, 4, 6), (66, 20, 4, 4), {"stride": (2, 2), "padding": (1, 1, 1, 1), "groups": 2}),
        ((6, 9, 4, 4), (1, 9, 4, 4), {"spoil": True}),
    ],
)
def test_convolutions(image, weight, settings):
    check_convolutions(image, weight, **settings)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", TARGETS)
def test_every_target(name, dtype):
    with use_target(name):
        check_matmul(67, 90, 77, False, True, dtype=dtype)
        check_convolutions((2, 3, 11, 13), (5, 3, 3, 3), dtype, stride=(1, 2), padding=(1, 1, 1, 1))


def test_an_input_gradient_with_a_stride_of_1_is_a_convolution():
    settings = {"stride": (1, 1), "padding": (0, 2, 3, 1), "dilation": (1, 2), "groups": 2}

    def f(y, w):
        return [prim.conv_input(y, w, sizes=(2, 6, 24, 25), **settings)]

    runner = agree(f, *randoms((2, 4, 24, 23), (4, 3, 3, 4)))
    assert "conv_input" not in runner.explain()
