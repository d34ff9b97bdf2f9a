"""Stencils as users write them: eager mode's numbers, in one pass and with no padded copy."""

import ctypes
import mmap
import re

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.executor.native.llvm import TARGETS, assembly, current_target, use_target
from dy2stat.executor.native.program_code import Translation
from dy2stat.nn.functional import pad
from dy2stat.program import primitives as prim
from dy2stat.program.simplify import simplify
from tests.executor.native.support import agree, randoms
from tests.program.support import build

COPIES = re.compile(
    r"^ *(concat|unslice|take|put|scatter_add)\(\w+\[[^?]", re.MULTILINE
)  # but of tapes


def second_differences(wide):
    inner = [slice(1, -1)] * wide.ndim
    total = -2.0 * wide.ndim * wide[tuple(inner)]
    for axis in range(wide.ndim):
        for side in (slice(None, -2), slice(2, None)):
            total = total + wide[(*inner[:axis], side, *inner[axis + 1 :])]
    return total


def padded(mode, value=0.0):
    return lambda u: u + 0.1 * second_differences(pad(u, [1, 1] * u.ndim, mode, value))


def rolled(u):
    return u + 0.1 * sum(ds.roll(u, by, axis) - u for axis in range(u.ndim) for by in (1, -1))


def rolled_far(u):
    return sum(ds.roll(u, by, axis) * by for axis in range(u.ndim) for by in (2, -3))


def joined(u):
    wide = ds.concat([u[..., -1:], u, u[..., :1]], -1)
    return u * (wide[..., 2:] - wide[..., :-2])


def assigned(u):
    inner, new = (slice(1, -1),) * u.ndim, u.clone()
    new[inner] = u[inner] + 0.1 * second_differences(u)
    return new


UPDATES = {
    "zeros": padded("constant"),
    "filled": padded("constant", 1.5),
    **{mode: padded(mode) for mode in ("reflect", "replicate", "circular")},
    **{update.__name__: update for update in (rolled, rolled_far, joined, assigned)},
}
GRIDS = [(1500,), (21, 50), (12, 13, 37)]


def field(shape):
    return ds.to_tensor(randoms(shape, dtype="float64")[0], stop_gradient=False)


def check(function, u, **options):
    compiled = ds.to_static(function, backend="native", **options)
    for result, expected in zip(compiled(u), function(u), strict=True):
        np.testing.assert_allclose(result.numpy(), expected.numpy(), rtol=1e-10, atol=1e-10)
    return compiled.explain()


@pytest.mark.parametrize("shape", GRIDS, ids=str)
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_is_one_pass(name, shape):
    outline = check(lambda u: [UPDATES[name](u)], field(shape))
    assert " in 1 steps" in outline, outline


@pytest.mark.parametrize("name", UPDATES)
def test_two_orders_of_derivatives_through_a_loop_copy_nothing(name):
    def derivatives(start):
        u, trip = start, ds.zeros([], "int64")
        while trip < 3:
            u, trip = ds.sin(UPDATES[name](u)), trip + 1
        (slope,) = ds.grad((u * u).sum(), start, create_graph=True)
        return slope, *ds.grad((slope * slope).sum(), start)

    outline = check(derivatives, field((21, 50)))
    assert not COPIES.search(outline), outline


@pytest.mark.parametrize("name", UPDATES)
def test_free_sizes_share_one_plan_with_no_copy(name):
    def step(u):
        new = UPDATES[name](u)
        return new, *ds.grad((new * new).sum(), u)

    spec = ds.static.InputSpec([None, None], "float64")
    compiled = ds.to_static(step, input_spec=[spec], backend="native")
    shared = [(21, 50), (40, 17), (9, 7), (4, 4), (30, 64)]
    for shape in [*shared, (3, 3), (2, 2), (50, 70)]:  # a grid as narrow as its stencil plans anew
        for result, expected in zip(compiled(u := field(shape)), step(u), strict=True):
            np.testing.assert_allclose(result.numpy(), expected.numpy(), rtol=1e-10, atol=1e-10)
        if shape[0] > 20:
            assert not COPIES.search(outline := compiled.explain()), outline
        if shape in shared:
            assert "planned at n0 = 21, n1 = 50" in compiled.explain()


@pytest.mark.skipif(current_target().name != "avx512", reason="needs fast masked stores")
def test_an_interior_that_is_also_a_result_is_stored_by_the_same_pass():
    def f(u):
        new, curve = u.clone(), second_differences(u)
        new[1:-1, 1:-1] += 0.1 * curve
        return new, curve

    assert " in 1 steps" in check(f, field((21, 50)))


def test_a_batch_of_lines_is_not_tiled():
    outline = check(lambda u: [ds.tanh(joined(joined(u))) * joined(u)], field((128, 100)))
    assert "tiled" not in outline and not COPIES.search(outline), outline


def test_a_roll_of_a_join_too_short_to_read_in_place():
    check(lambda u: [ds.roll(ds.concat([u[-1:], u, u[:1]]), -1, 0)], field((14,)))


def test_a_roll_keeps_the_sign_of_zero():
    compiled = ds.to_static(lambda u: 1 / ds.roll(u, 1, 1), backend="native")
    assert (compiled(-ds.zeros([8, 40])).numpy() == -np.inf).all()


def test_a_fault_beside_a_stencil_is_eager_modes_error():
    def f(u, v):
        return ds.concat([v[:1], u])[1:, 1:] // ds.roll(u, 1, 1)[:, 1:]

    u = ds.arange(320).reshape([8, 40])
    with pytest.raises(ZeroDivisionError):
        ds.to_static(f, backend="native")(u, u + 1)


def far_neighbours(x):
    """Windows of mirrored and of zero margins, which reach well outside the array."""
    rows, columns = x.shape
    mirrored = [prim.slice_(x, axis=1, step=-1, sizes=(at, 3)) for at in (3, columns - 2)]
    wide = prim.concat(mirrored[0], x, mirrored[1], axis=1)
    wide = prim.unslice(wide, axis=0, step=1, sizes=(2, rows + 4))
    bands = [prim.slice_(wide, axis=0, step=1, sizes=(top, rows)) for top in (0, 2, 4)]
    return sum(prim.slice_(y, axis=1, step=1, sizes=(at, columns)) for y in bands for at in (0, 6))


@pytest.mark.parametrize("name", TARGETS)
def test_nothing_outside_the_grid_is_read_on_any_target(name):
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.float32).reshape(3, -1, 64)
    memory[1] = randoms(memory[1].shape)[0]
    for fence in (memory[0], memory[2]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
    with use_target(name) as target:
        if target.runs_here:
            assert " in 1 steps" in agree(far_neighbours, memory[1]).explain()
        else:
            program = simplify(build(far_neighbours, memory[1]))
            assert "main" in assembly(Translation(program, threads=2).unit.module)
