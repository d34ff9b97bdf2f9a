"""Laplacians as users write them: eager mode's values, at the cost of forward mode."""

import numpy as np
import pytest

import dy2stat as ds
import dy2stat.nn.functional as F
from dy2stat.program import primitives as prim
from dy2stat.program.rare_paths import without_rare_paths
from dy2stat.program.simplify import simplify

ROWS, WIDTH = 5, 12


def tensor(*shape, seed=0):
    return ds.to_tensor(np.random.default_rng(seed).normal(0, 0.5, shape), stop_gradient=False)


def weights(columns):
    return [tensor(columns, WIDTH, seed=1), tensor(WIDTH, WIDTH, seed=2), tensor(WIDTH, seed=3)]


def grad(y, x):
    return ds.grad(y, x, create_graph=True)[0]


def network(x, w, middle=ds.tanh):
    return middle(ds.tanh(x @ w[0]) @ w[1]) @ w[2]


def laplacian(u, x):
    slope = grad(u, x)
    return sum(grad(slope[:, i], x)[:, i] for i in range(x.shape[1]))


def trained(residual):
    def step(x, w):
        r = residual(x, w)
        return [r, *ds.grad((r * r).sum(), w, allow_unused=True)]

    return step


def check(step, x, w, backend="interpreter", **options):
    compiled = ds.jit.to_static(step, full_graph=True, backend=backend, **options)
    for result, expected in zip(compiled(x, w), step(x, w), strict=True):
        np.testing.assert_allclose(result.numpy(), expected.numpy(), rtol=1e-7, atol=1e-9)
    return compiled


def executed(compiled):
    return simplify(without_rare_paths(compiled._compiled().program)).body


def passes(compiled):
    """How many times each row goes through the square weight."""
    ops = [op for op in executed(compiled).walk() if op.primitive is prim.matmul]
    square = [op for op in ops if op.operands[1].shape == (WIDTH, WIDTH)]
    return sum(op.result.static_size for op in square) // (ROWS * WIDTH)


def accumulated(u, x):
    slope, total = grad(u.sum(), x), 0.0
    for i in range(x.shape[1]):
        total += grad(slope[:, i].sum(), x)[:, i] + slope[:, i] ** 2
    return total


def stacked(u, x):
    slope = grad(u, x)
    terms = [grad(slope[:, i : i + 1], x)[:, i : i + 1] for i in range(x.shape[1])]
    return ds.stack(terms, 1).sum(1)


def joined(u, x):
    slope = grad(u, x)
    terms = [grad(slope[:, i : i + 1], x)[:, i : i + 1] for i in range(x.shape[1])]
    return ds.concat(terms, 1).mean(1)


def heat(u, x):
    slope = grad(u, x)
    total = slope[:, 0]
    for i in range(1, x.shape[1]):
        total = total - 0.1 * grad(slope[:, i], x)[:, i]
    return total


def by_entries(u, x):
    hessian = ds.autograd.hessian(u, x, batch_axis=0)
    return sum(hessian[:, i, i] for i in range(x.shape[1]))


@pytest.mark.parametrize("columns", [7, 60])  # the longer loop rolls
@pytest.mark.parametrize("operator", [laplacian, accumulated, stacked, joined, heat, by_entries])
def test_a_laplacian_costs_two_passes_more_than_its_columns(operator, columns):
    def residual(x, w):
        return [operator(network(x, w), x)]

    compiled = check(residual, tensor(ROWS, columns), weights(columns))
    assert passes(compiled) == columns + 2
    assert f"forward mode, along {columns} columns at once" in compiled.explain()


@pytest.mark.parametrize("columns", [2, 3, 4])
def test_so_does_that_of_a_narrow_input(columns):
    compiled = check(
        lambda x, w: [laplacian(network(x, w), x)], tensor(8 * ROWS, columns), weights(columns)
    )
    assert passes(compiled) == 8 * (columns + 2)


def point(w):
    return lambda x: network(x, w)


HESSIAN_TRACES = {
    "trace": lambda x, w: ds.trace(ds.autograd.hessian(network(x, w), x, 0)[:], 0, 1, 2),
    "diagonal": lambda x, w: ds.autograd.hessian(network(x, w), x, 0).diagonal(0, 1, 2).sum(1),
    "einsum": lambda x, w: ds.einsum("bii->b", ds.autograd.hessian(network(x, w), x, 0)[:]),
    "after_vmap": lambda x, w: ds.func.vmap(ds.func.hessian(point(w)))(x).trace(0, 1, 2),
    "in_vmap": lambda x, w: ds.func.vmap(lambda p: ds.func.hessian(point(w))(p).trace())(x),
    "loop_in_vmap": lambda x, w: ds.func.vmap(lambda p: looped(network(p, w), p))(x),
}


def looped(u, x):
    slope = grad(u, x)
    return sum(grad(slope[i], x)[i] for i in range(len(x)))


@pytest.mark.parametrize("columns", [7, 60])
@pytest.mark.parametrize("form", HESSIAN_TRACES)
def test_the_trace_of_a_hessian_costs_the_same(form, columns):
    x, w = tensor(ROWS, columns), weights(columns)
    compiled = check(lambda x, w: [HESSIAN_TRACES[form](x, w)], x, w)
    assert passes(compiled) == columns + 2, compiled.explain()
    if columns == 7:
        check(trained(HESSIAN_TRACES[form]), x, w)


def test_a_hessian_that_is_read_beyond_its_diagonal():
    def residual(x, w):
        hessian = ds.func.vmap(ds.func.hessian(point(w)))(x)
        return hessian.trace(0, 1, 2) + hessian[:, 0, 1] + (hessian * hessian).sum([1, 2])

    check(trained(residual), tensor(ROWS, 7), weights(7))


def test_a_copy_of_the_input_is_not_the_input():
    def of_point(p, w):
        return ds.func.jacrev(ds.func.grad(lambda q: network(q * ds.cos(p), w)))(p).trace()

    def nested(p, w):
        return ds.func.jacrev(lambda q: ds.func.grad(lambda r: network(r * q, w))(q))(p).trace()

    for function in (of_point, nested):
        check(trained(ds.func.vmap(function, (0, None))), tensor(ROWS, 7), weights(7))


def test_a_gather_across_rows_stays_in_reverse_mode():
    def across(h):
        return h * ds.take_along_axis(h, ds.argsort(h, 0), 0)

    step = trained(lambda x, w: laplacian(network(x, w, across), x))
    assert "take mixes rows" in check(step, tensor(ROWS, 6), weights(6)).explain()


def test_the_program_does_not_grow_with_the_columns():
    step = trained(lambda x, w: laplacian(network(x, w), x))
    sizes = [len(executed(check(step, tensor(ROWS, d), weights(d))).ops) for d in (6, 20, 50)]
    assert max(sizes) <= min(sizes) + 2


def test_unequal_weights_and_single_terms():
    def residual(x, w):
        slope = grad(network(x, w), x)
        terms = [grad(slope[:, i], x)[:, i] for i in range(6)]
        fixed = sum((i - 2.5) * term for i, term in enumerate(terms))
        return fixed + terms[1] * terms[2] + sum(x[:, i] * terms[i] for i in range(6))

    check(trained(residual), tensor(ROWS, 6), weights(6))


def attention(h):
    tokens = h.reshape([-1, 4, 3])
    return (F.softmax(tokens @ tokens.transpose([0, 2, 1]), -1) @ tokens).reshape([-1, WIDTH])


def matrices(h):
    return h[:, :9].reshape([-1, 3, 3]) + 3 * ds.eye(3, dtype="float64")


def tokenwise(h):
    mixed = h.reshape([-1, 4, 3]) @ ds.to_tensor(np.arange(9.0).reshape(3, 3) / 9)
    return ds.sin(mixed).reshape([-1, WIDTH])


def gram(h):
    return matrices(h) @ matrices(h).transpose([0, 2, 1])


MIDDLES = {
    "layer_norm": lambda h: F.layer_norm(h, [WIDTH]),
    "norm": lambda h: h / ds.linalg.norm(h, axis=1, keepdim=True),
    "attention": attention,
    "tokenwise": tokenwise,
    "logsumexp": lambda h: h * ds.logsumexp(h, 1, keepdim=True),
    "max": lambda h: ds.sin(h - h.max(1, keepdim=True)),
    "prod": lambda h: h * ds.cos(h).prod(1, keepdim=True) + ds.cumprod(ds.cos(h), 1),
    "gather": lambda h: h * ds.index_select(h, ds.to_tensor([3, 3, 0] * 4), 1),
    "gather_by_row": lambda h: h * ds.take_along_axis(h, ds.argsort(h, 1), 1),
    "det": lambda h: h * ds.linalg.det(matrices(h))[:, None],
    "slogdet": lambda h: h * ds.linalg.slogdet(matrices(h))[1][:, None],
    "inv": lambda h: h * ds.linalg.inv(matrices(h)).sum([1, 2])[:, None],
    "cholesky": lambda h: h * ds.linalg.cholesky(gram(h)).sum([1, 2])[:, None],
    "quotient": lambda h: ds.sqrt(2 + ds.sin(h)) / (3 + h[:, :1] ** 2),
    "powers": lambda h: ds.atan2(h, 2 + h.flip(1)) + (2 + ds.sin(h)) ** h[:, :1],
    "where": lambda h: ds.where(h > 0, h * h, ds.sin(h)),
}


@pytest.mark.parametrize("middle", MIDDLES)
def test_every_op_that_keeps_rows_apart_goes_forward(middle):
    step = trained(lambda x, w: laplacian(network(x, w, MIDDLES[middle]), x))
    assert "along 9 columns" in check(step, tensor(ROWS, 9), weights(9)).explain()


@pytest.mark.parametrize("middle", ["layer_norm", "slogdet", "quotient"])
def test_third_derivatives_of_a_narrow_input(middle):
    def residual(x, w):
        u = network(x, w, MIDDLES[middle])
        return [grad(grad(grad(u, x)[:, 0], x)[:, 1], x)]

    check(residual, tensor(32, 2), weights(2))


def log_psi(r, w):
    """Three electrons: orbitals that see the distances, and their determinant."""
    apart = r[:, :, None] - r[:, None]
    distance = ds.sqrt((apart * apart).sum(-1) + ds.eye(3, dtype="float64"))
    radius = ds.linalg.norm(r, axis=-1, keepdim=True)
    h = ds.tanh(ds.concat([r, radius, distance.mean(2, keepdim=True)], -1) @ w[0])
    orbitals = ds.tanh(h @ w[1])[:, :, :3] * ds.exp(-radius)
    return ds.linalg.slogdet(orbitals)[1] + w[2][0] * (distance / (1 + distance)).sum([1, 2])


@pytest.mark.parametrize("backend", ["interpreter", "native"])
def test_the_kinetic_energy_of_a_wave_function(backend):
    def kinetic(r, w):
        slope = grad(log_psi(r, w), r)
        terms = [grad(slope[:, i, k], r)[:, i, k] for i in range(3) for k in range(3)]
        return [-0.5 * (sum(terms) + (slope * slope).sum([1, 2]))]

    compiled = check(kinetic, tensor(ROWS, 3, 3), weights(5), backend)
    assert "along 9 columns at once, unless a slope is not finite" in compiled.explain()


def test_a_divergence_and_a_varying_coefficient():
    def divergence(flux, x):
        return sum(grad(flux[:, i], x)[:, i] for i in range(8))

    def flow(x, w):
        return [divergence(ds.tanh(ds.tanh(x @ w[0]) @ w[1])[:, :8], x)]

    def diffusion(x, w):
        return divergence(ds.exp(x[:, :1]) * grad(network(x, w), x), x)

    assert passes(check(flow, tensor(ROWS, 8), weights(8))) == 8 + 1
    check(trained(diffusion), tensor(ROWS, 8), weights(8))


@pytest.mark.parametrize("backend", ["interpreter", "native"])
def test_an_infinite_slope_takes_reverse_mode_in_that_call(backend):
    def residual(x, w):
        u = network(x, w) + ds.sqrt(x[:, 0])
        slope = grad(u, x)
        return [sum(grad(slope[:, i], x)[:, i] for i in range(1, 7)), slope[:, 1]]

    inside, w = np.abs(tensor(ROWS, 7).numpy()), weights(7)
    edge = inside.copy()
    edge[2, 0] = 0
    compiled = check(residual, ds.to_tensor(inside, stop_gradient=False), w, backend)
    assert "unless a slope is not finite" in compiled.explain()
    for points in (edge, inside):
        x = ds.to_tensor(points, stop_gradient=False)
        results, expected = compiled(x, w), residual(x, w)
        assert np.isfinite(results[1].numpy()).all()
        for a, b in zip(results, expected):
            np.testing.assert_allclose(a.numpy(), b.numpy())
        by_weights = [ds.grad(each[0].sum(), w[1])[0].numpy() for each in (results, expected)]
        np.testing.assert_allclose(*by_weights, atol=1e-12)


def test_a_free_batch_and_a_saved_file(tmp_path):
    def residual(x):
        return laplacian(network(x, w, MIDDLES["tokenwise"]) / (2 + ds.sin(x[:, 0])), x)

    w = weights(6)
    spec = ds.static.InputSpec([None, 6], "float64", stop_gradient=False)
    compiled = ds.jit.to_static(residual, input_spec=[spec], full_graph=True)
    ds.jit.save(compiled, str(tmp_path / "model"))
    for function, rows in [(compiled, 3), (compiled, 1), (ds.jit.load(str(tmp_path / "model")), 4)]:
        x = tensor(rows, 6)
        np.testing.assert_allclose(function(x).numpy(), residual(x).numpy())
    assert "along 6 columns" in compiled.explain()


def test_explain_names_the_line_that_mixes_rows():
    def centred(h):
        return ds.tanh(h - h.mean(0))

    step = trained(lambda x, w: laplacian(network(x, w, centred), x))
    line = centred.__code__.co_firstlineno + 1
    explanation = check(step, tensor(ROWS, 6), weights(6)).explain()
    assert f"reverse mode, because of {__file__}:{line}: " in explanation
    assert "mixes rows" in explanation


def test_a_loop_over_time_stays_rolled():
    def orbit(x, w):
        for _ in range(60):
            slope = grad(network(x, w), x)
            x = x + 0.01 * slope[:, :1]
        return [x]

    compiled = check(orbit, tensor(ROWS, 6), weights(6))
    assert sum(op.primitive is prim.loop for op in executed(compiled).ops) == 1


def test_a_whole_hessian_stays_in_reverse_mode():
    def rows(x, w):
        slope = grad(network(x, w), x)
        return [grad(slope[:, i], x)[:, i:] for i in range(8)]

    assert "more than one column" in check(rows, tensor(ROWS, 8), weights(8)).explain()


def test_a_print_happens_once_and_shows_the_value_of_eager_mode(capsys):
    def residual(x, w):
        r = laplacian(network(x, w) + ds.sqrt(x[:, 0]), x)
        print(f"{r[0]:.6f}", f"{r[2]:.6f}")
        return [r]

    points = np.abs(tensor(ROWS, 6).numpy())
    points[2, 0] = 0
    compiled = check(residual, ds.to_tensor(points, stop_gradient=False), weights(6))
    first, second = capsys.readouterr().out.splitlines()
    assert first == second
    assert "forward mode" in compiled.explain()


def test_a_training_step_with_an_optimizer():
    def steps(compile):
        w = weights(6)
        adam = ds.optimizer.Adam(0.01, parameters=w, grad_clip=ds.nn.ClipGradByGlobalNorm(1.0))

        def step(x):
            loss = (laplacian(network(x, w) * ds.sqrt(2 + ds.sin(x[:, 0])), x) ** 2).mean()
            loss.backward()
            adam.step()
            adam.clear_grad()
            assert loss >= 0
            return loss

        step = compile(step)
        return step, [float(step(tensor(ROWS, 6, seed=seed))) for seed in range(3)]

    compiled, losses = steps(ds.jit.to_static(full_graph=True, backend="interpreter"))
    np.testing.assert_allclose(losses, steps(lambda step: step)[1])
    assert "along 6 columns" in compiled.explain()
