"""Random input arrays, laid out in the ways that trip native code."""

import ctypes
import mmap

import numpy as np

SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 1e-30, 1e4, -100.0]

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def random_array(rng, shape, dtype, wild=False):
    """`wild` floats have NaN, infinities and other edge cases among them."""
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind != "f":
        return np.asarray(rng.integers(-9, 10, shape)).astype(dtype)
    array = np.asarray(rng.uniform(-2, 2, shape), dtype)
    if wild and array.size:
        count = rng.integers(1, 4)
        array.flat[rng.integers(array.size, size=count)] = rng.choice(SPECIALS, count)
    return array


def fenced(array, at_end):
    """A copy beside a page that cannot be touched, so that a stray read is a crash."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        assert _mprotect(memory.ctypes.data + offset, page, 0) == 0
    start = page + (room - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def laid_out(random, array):
    """The same values: fenced, column-major, reversed or with gaps."""
    layout = random.randrange(8) if array.ndim and array.size else 0
    if layout == 5:
        return np.asfortranarray(array)
    if layout == 6:
        return array[::-1].copy()[::-1]
    if layout == 7:
        return np.repeat(array, 2, axis=-1)[..., ::2]
    return fenced(array, at_end=layout < 4)
