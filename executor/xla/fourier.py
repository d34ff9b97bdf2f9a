"""Rules for what remains of complex numbers once they are lowered to pairs of real ones."""

import jax.numpy as jnp
from jax import lax

from dy2stat.executor.xla.lowering import Inexpressible, Lowering, lowers
from dy2stat.executor.xla.padded import Extent, Padded, capacities, resized
from dy2stat.executor.xla.shapes import Sizes
from dy2stat.program import planar
from dy2stat.program import primitives as prim
from dy2stat.program.types import replace_axis


@lowers(prim.as_real)
def _as_real(at: Lowering, z: Padded) -> Padded:
    return Padded(jnp.stack([lax.real(z.array), lax.imag(z.array)], -1), (*z.lengths, None))


@lowers(prim.as_complex)
def _as_complex(at: Lowering, x: Padded) -> Padded:
    *extents, parts = x.extents
    pairs = x.fitted([*extents, at.same(Extent.fixed(2), parts)]).array
    return Padded.of(lax.complex(pairs[..., 0], pairs[..., 1]), extents)


@lowers(planar.fft)
def _fft(at: Lowering, *parts: Padded, axis: int, real: bool, sizes: Sizes) -> list[Padded]:
    n, count = sizes
    if isinstance(n, Padded) or isinstance(count, Padded):
        raise Inexpressible(at.op, "has a length that data decides")
    extents = [*map(at.same, parts[0].extents, parts[-1].extents)]
    at.require(extents[axis].size <= n)
    arrays = [part.fitted(extents).filled(0, [axis]) for part in parts]
    if len(arrays) == 1:
        y = jnp.fft.rfft(arrays[0], n, axis)
    else:
        y = jnp.fft.fft(lax.complex(*arrays), n, axis)
    kept = replace_axis(extents, axis, Extent.fixed(count))
    outputs = [lax.real(y)] if real else [lax.real(y), lax.imag(y)]
    return [Padded.of(resized(part, capacities(kept)), kept) for part in outputs]
