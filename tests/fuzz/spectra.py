"""Random chains of complex ops and Fourier transforms, with their gradients, against eager mode.

Slices, assignments and zeros are frequent, since the compiler shortens the spectra around them.
No move has a pole or a cut within reach, so that one tolerance serves.
"""

from random import Random

import numpy as np

import dy2stat as ds
from dy2stat import fft
from tests.fuzz.drawn import drawn
from tests.fuzz.graph_checks import any_machine
from tests.fuzz.graphs import Graph

LENGTHS = [1, 2, 3, 4, 6, 7, 8, 12, 16, 21, 37, 48, 64, 74, 100]
MOST_ELEMENTS = 40_000
FUNCTIONS = [ds.exp, ds.expm1, ds.sin, ds.cos, ds.tan, ds.sinh, ds.cosh, ds.tanh, ds.log1p]
FUNCTIONS += [ds.asin, ds.acos, ds.atan, ds.asinh, ds.atanh, ds.square, ds.conj, ds.neg]
OFF_THE_CUT = [ds.sqrt, ds.log, ds.acosh, ds.reciprocal, ds.sgn, ds.angle, ds.abs]


def small(z):
    return 0.5 * z / ds.sqrt(1 + z.real() ** 2 + z.imag() ** 2)


def window(random, z, axis):
    """Mostly a few low modes. It fits the tensor as it is now, and any that is larger."""
    size = z.shape[axis]
    count = random.randint(1, max(size // random.choice([1, 3, 3, 8]), 1))
    start = random.choice([0, 0, 0, random.randint(0, size - count)])
    part = slice(-count, None) if random.random() < 0.15 else slice(start, start + count)
    return *[slice(None)] * axis, part


# A move looks at an example, and gives a function of the latest value and of the one before.


def transform(random, z, axis):
    name = random.choice(["fft", "ifft", "rfft", "rfft", "irfft", "irfft", "hfft", "ihfft"])
    n = random.choice([None, None, random.choice(LENGTHS)]) if z.shape[axis] > 1 else 5
    function, norm = getattr(fft, name), random.choice(["backward", "ortho", "ortho", "forward"])
    takes_real = name in ("rfft", "ihfft")
    return lambda z, _: function(z.real() if takes_real else z, n, axis, norm)


def crop(random, z, axis):
    key = window(random, z, axis)
    return lambda z, _: z[key]


def assign(random, z, axis):
    key, keeps = window(random, z, axis), random.random() < 0.3

    def assigned(z, _):
        result = z * (1 + 0j) if keeps else ds.zeros_like(z, "complex128")
        result[key] = z[key] * (0.5 - 1j)
        return result

    return assigned


def pad(random, z, axis):
    count, side = random.choice([1, 2, 5]), random.choice([1, 1, 1, -1])
    return lambda z, _: ds.concat([z, *[ds.zeros_like(z)] * count][::side], axis)


def rearrange(random, z, axis):
    return random.choice([
        lambda z, _: fft.fftshift(z, axis),
        lambda z, _: z.swapaxes(axis, -1),
        lambda z, _: z.cumsum(axis) / z.shape[axis],
        lambda z, _: z - z.mean(axis, keepdim=True),
        lambda z, _: ds.as_complex(ds.as_real(z + 0j).flip(-1)),
        lambda z, _: ds.complex(z.imag(), z.real()),
        lambda z, _: ds.einsum("...i,...j,...j->...i", z, small(z), small(z).conj()),
    ])  # fmt: skip


def elementwise(random, z, axis):
    function, rooted = random.choice(FUNCTIONS), random.choice(OFF_THE_CUT)
    return random.choice([
        lambda z, _: function(small(z)),
        lambda z, _: rooted(2 + small(z)),
        lambda z, _: z / (2 + small(z)) ** small(z),
        lambda z, _: ds.where(z.real() > 0.1234, z, 1j * z),
        lambda z, _: z * 0.75j,
        lambda z, before: z + before.mean(),
        lambda z, _: z + fft.ifft(z, axis=axis),
    ])  # fmt: skip


def control(random, z, axis):
    def repeated(z, _):
        z, trips = z + 0j, ds.zeros([])
        while trips < 2:
            z, trips = fft.ifft(small(z), axis=axis, norm="ortho"), trips + 1
        return z if z.real().sum() > 0.1234 else z.conj()

    return repeated


MOVES = [*[transform] * 5, *[crop, assign, elementwise] * 3, pad, rearrange, rearrange, control]


def chain(random, z, size):
    """A function of a tensor like `z` that gives a result and its gradient."""
    steps, before, usual = [], z, random.randrange(z.ndim)
    while len(steps) < size:
        axis = usual if random.random() < 0.7 else random.randrange(z.ndim)
        step = random.choice(MOVES)(random, z, axis)
        if (following := step(z, before)).size <= MOST_ELEMENTS:
            steps.append(step)
            drawn((step.__code__.co_firstlineno, axis, z.shape, following.shape))
            z, before = following, z

    def function(x):
        z = before = x
        for step in steps:
            z, before = step(z, before), z
        (slope,) = ds.grad(small(z * (1 + 2j)).real().sum() + x.imag().sum(), x)
        return z, slope

    return function


def check_xla_spectra(seed, size):
    return check_spectra(seed, size, "xla")


def check_spectra(seed, size, backend="native"):
    random, rng = Random(seed), np.random.default_rng(seed)
    shape = [random.choice(LENGTHS[: random.choice([8, 15])]) for _ in range(random.randint(1, 3))]
    is_free = [random.random() < 0.2 for _ in shape]

    def example(growth):
        sizes = [size + growth * flag for size, flag in zip(shape, is_free)]
        values = rng.normal(size=sizes) + 1j * rng.normal(size=sizes)
        return ds.to_tensor(values, stop_gradient=False)

    function = chain(random, example(0), size)
    sizes = [None if flag else size for size, flag in zip(shape, is_free)]
    spec = ds.static.InputSpec(sizes, "complex128", stop_gradient=False)
    compiled = ds.jit.to_static(function, [spec], full_graph=True, backend=backend)
    with any_machine(Graph(seed, None, ())):
        for x in map(example, [0, 3][: 1 + any(is_free)]):
            for got, wanted in zip(compiled(x), function(x), strict=True):
                limit = 1e-8 * np.abs(wanted.numpy()).max(initial=1)
                np.testing.assert_allclose(got.numpy(), wanted.numpy(), 0, limit, strict=True)
    return "agrees"
