"""Walks the table, so that `vmap` and `jvp` of a new primitive are checked unasked."""

import itertools

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.executor.interpreter import Interpreter
from dy2stat.program import primitives as prim
from dy2stat.program.batching import Batching, Lanes, NotBatchable
from dy2stat.program.ir import emit, literal
from dy2stat.program.primitive import listed
from dy2stat.program.simplify import simplify
from dy2stat.program.types import TensorType
from tests.program.support import build
from tests.program.test_primitives import DIFFERENTIABLE, SAMPLES, as_function, operands

LANES = 3


def lanes_of(array):
    """Near enough to the sample to stay in the op's domain, and different in each lane."""
    if array.dtype.kind == "f":
        return np.stack([array * (1 - 0.05 * lane) for lane in range(LANES)])
    if array.ndim == 0 and array.dtype.kind == "i":
        return np.array([array, array // 2, array])
    return np.stack([array, np.roll(array, 1, 0) if array.ndim else array, array])


@pytest.mark.parametrize("is_free", [False, True], ids=["fixed", "free"])
@pytest.mark.parametrize(("primitive", "sample"), SAMPLES)
def test_vmap_agrees_with_each_lane(primitive, sample, is_free):
    arrays = operands(primitive, sample)
    single = build(lambda *values: emit(primitive, values, sample.attrs), *arrays)
    for flags in list(itertools.product([False, True], repeat=len(arrays)))[1:]:
        given = [lanes_of(x) if flag else x for x, flag in zip(arrays, flags)]
        if primitive in (prim.searchsorted, prim.swap_rows):  # Rolling would spoil their order.
            given = [
                np.stack([x] * LANES) if y.dtype.kind == "i" and flag else y
                for x, y, flag in zip(arrays, given, flags)
            ]
        types = [
            TensorType(x.dtype, (None, *x.shape[1:]) if flag and is_free else x.shape)
            for x, flag in zip(given, flags)
        ]

        def mapped(*values, flags=flags):
            count = prim.size_of(values[flags.index(True)], 0)
            results = Batching(count).block(single.body, [*map(Lanes, values, flags)])
            return [literal(x.spread(count)) for x in results]

        has_kernels = primitive.name.startswith("conv") and (
            flags[1] or primitive is prim.conv_weight
        )
        if primitive is prim.nonzero or (has_kernels and is_free):
            with pytest.raises(NotBatchable):
                build(mapped, *types)
            continue
        program = build(mapped, *types)
        assert not any(op.regions for op in program.body.walk())
        for each in (program, simplify(program)):
            results = Interpreter(each)(*given)
            for lane in range(LANES):
                own = [np.asarray(x[lane]) if flag else x for x, flag in zip(given, flags)]
                for got, wanted in zip(results, Interpreter(single)(*own), strict=True):
                    np.testing.assert_allclose(
                        np.asarray(got[lane]), wanted, 1e-9, 1e-12, strict=True
                    )


@pytest.mark.parametrize(("primitive", "sample"), DIFFERENTIABLE)
def test_jvp_agrees_with_the_gradient(primitive, sample):
    """`test_primitives.py` holds the gradient to differences. For any u and v, u.Jv = uJ.v."""
    rng, tensors = np.random.default_rng(3), [*map(ds.to_tensor, operands(primitive, sample))]
    floats = tuple(x for x in tensors if x.is_floating_point())

    def function(*primals):
        remaining = iter(primals)
        given = [next(remaining) if x.is_floating_point() else x for x in tensors]
        return [y for y in listed(as_function(primitive, sample)(*given)) if y.is_floating_point()]

    def random_like(likes):
        return [ds.to_tensor(rng.normal(size=x.shape), x.dtype) for x in likes]

    tangents = tuple(random_like(floats))
    results, slopes = ds.func.jvp(function, floats, tangents)
    cotangents = random_like(results)
    gradients = ds.func.vjp(function, *floats)[1](cotangents)
    forward = sum(float((a * b).sum()) for a, b in zip(cotangents, slopes))
    backward = sum(float((a * b).sum()) for a, b in zip(gradients, tangents))
    assert forward == pytest.approx(backward, 1e-7, 1e-9)
