"""Functions that are called at many sizes: few traces, and always eager mode's result."""

import dataclasses
import gc
import math
import re
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import dy2stat as ds
from dy2stat import nn
from dy2stat.executor.native import runner
from dy2stat.jit import ConversionWarning, _compile
from dy2stat.static import InputSpec
from tests.conversion.support import assert_same, derivatives, pattern, static, tensor

SIZES = [5, 8, 3, 1, 0, 2, 21]
GRU = nn.GRU(2, 2)


@pytest.fixture
def counts(monkeypatch):
    """How many entries have been made, and how many native plans."""
    seen = {"traces": 0, "plans": 0}

    def counting(module, name, key):
        original = getattr(module, name)

        def counted(*args, **kwargs):
            result = original(*args, **kwargs)
            seen[key] += 1
            return result

        monkeypatch.setattr(module, name, counted)

    counting(_compile, "_entry", "traces")
    counting(runner, "Translation", "plans")
    return seen


def rows(n, width=3):
    return pattern((n, width), n)


def arithmetic(x):
    n = x.shape[0]
    return x * (2 * n + 1) - n // 2 + math.sqrt(n), n, n % 3 == 0


def reshapes(x):
    return ds.tanh(x).reshape([x.shape[0], -1, 1]) + x.reshape([-1]).reshape([len(x), 3, 1])


def creations(x):
    n = len(x)
    return ds.zeros([n, 3], x.dtype) + ds.arange(n).unsqueeze(1) * x, ds.eye(n, dtype=x.dtype) @ x


def slices(x):
    n = x.shape[0]
    return x[1:] - x[:-1], x[: n // 2].sum() * x[n // 2 :], x[::2], x[-2:], x[::-1] * x


def statistics(x):
    return ds.nan_to_num(x.mean()), ds.softmax(x, 0), x.logsumexp(0).exp(), x.cumsum(0), x.size(0)


def segments(x):
    index = ds.arange(x.shape[0]) // 2
    return ds.index_add(ds.zeros([(x.shape[0] + 1) // 2, 3], x.dtype), index, 0, x * x)


def comparisons(x):
    if x.shape[0] > 4:
        return x * x
    return x + 1 if len(x) else x


def joins(x):
    return ds.concat([x, ds.sin(x[1:])]) ** 2, ds.stack([x, x * x], 1)


def masks(x):
    kept = x[x[:, 0] > 0]
    return kept * kept.sum(), ds.masked_select(x, x < 0.3).exp(), ds.nonzero(x > 0), len(kept)


def distinct(x):
    values, inverse, counts = ds.unique((2 * x[:, 0]).round().detach(), False, True, True)
    return ds.index_add(ds.zeros([len(values), 3], x.dtype), inverse, 0, x * x), counts


def neighbours(x):
    squares = ((x[:, None] - x[None]) ** 2).sum(-1)
    i, j = ds.nonzero((squares < 1.5) & (squares > 0), as_tuple=True)
    return (1 / (1 + ((x[i] - x[j]) ** 2).sum(1))).sum()


def pairs(x):
    i, j = ds.triu_indices(len(x), len(x), 1)
    return (x[i] * x[j]).sum(1)


def loops(x):
    total = ds.zeros([3], x.dtype)
    for row in x:
        total = ds.tanh(total + row)
    for i in range(len(x)):
        total = total * x[i]
    return total


def crosses(x):
    return ds.cross(x, x * x)


def repeats(x):
    return ds.repeat_interleave(x, ds.ones([len(x)], "int64") * 2, 0) ** 2


def curvature(x):
    line = x[:, 0]
    hessian = ds.autograd.hessian((line**4).sum() + line.sum() ** 2, line)
    return hessian[:], ds.autograd.jacobian(ds.cumsum(line * line), line)[1:]


PLAIN = [
    *(arithmetic, reshapes, creations, slices, statistics, segments, comparisons, joins, masks),
    *(distinct, neighbours, pairs, loops, crosses, repeats, curvature),
]


@pytest.mark.parametrize("function", PLAIN, ids=lambda function: function.__name__)
def test_plain_code_is_traced_twice(function, counts):
    compiled = static(function, backend="interpreter")
    for n in SIZES:
        assert_same(compiled(tensor(rows(n))), function(tensor(rows(n))))
        # Eager mode makes a Hessian row by row, so one of no rows has no history.
        order = 0 if function is curvature and n == 0 else 2
        expected = derivatives(function, [rows(n)], order)
        assert_same(derivatives(compiled, [rows(n)], order), expected)
    # A loop over no rows has a trace of its own, since it leaves even the types as they were.
    assert counts["traces"] == 2 + (function is loops)


@pytest.mark.parametrize("function", PLAIN, ids=lambda function: function.__name__)
def test_plain_code_needs_few_plans(function, counts):
    compiled = static(function, [InputSpec([None, 3], "float64")], backend="native")
    for n in range(24, 8, -1):
        assert_same(compiled(tensor(rows(n))), function(tensor(rows(n))))
    assert counts["plans"] == 1
    assert not re.search(r"^ +interpreted ", compiled.explain(), re.MULTILINE)
    for n in (3, 1, 0):
        assert_same(compiled(tensor(rows(n))), function(tensor(rows(n))))


def network():
    ds.seed(0)
    return nn.Sequential(
        nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)
    )


def residual(net, x, t, source):
    u = net(ds.concat([x, t], 1)) * source
    (u_x,) = ds.grad(u, x, create_graph=True)
    (u_xx,) = ds.grad(u_x, x, create_graph=True)
    return ((u_xx + ds.grad(u, t, create_graph=True)[0]) ** 2).mean()


def points(n):
    return [tensor(pattern((n, 1), n + i).astype("float32")) for i in range(3)]


def test_a_thousand_shapes_compile_three_times_in_flat_memory(counts):
    net, compiled = network(), static(residual, backend="native")
    for n in range(1, 200):
        compiled(net, *points(n))
    tracemalloc.start()
    for n in range(200, 1001):
        loss = compiled(net, *points(n))
    gc.collect()
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert counts == {"traces": 2, "plans": 3} and grown < 200_000
    assert "tiled" in compiled.explain()
    assert_same(loss, residual(net, *points(1000)))


def laplacian(net, x, t, _):
    both = ds.concat([x, t], 1)
    (slope,) = ds.grad(net(both).sum(), both, create_graph=True)
    return sum(ds.grad(slope[:, i], both, create_graph=True)[0][:, i] for i in range(2))


@pytest.mark.parametrize("function", [residual, laplacian])
def test_forward_mode_is_as_good_with_free_sizes(function):
    def matmuls(*sizes):
        compiled = static(function, backend="native")
        for n in sizes:
            compiled(network(), *points(n))
        return str(compiled._compiled().executable.latest.program).count("= matmul(")

    assert matmuls(100, 120) == matmuls(120)


@pytest.mark.parametrize("is_whole", [False, True], ids=["backward outside", "whole step"])
def test_training_on_changing_sizes(is_whole, counts):
    def train(wrap):
        net = network()
        adam = ds.optimizer.Adam(0.01, parameters=net.parameters())
        loss_of = residual if is_whole else wrap(residual)

        def step(*inputs):
            loss_of(net, *inputs).backward()
            adam.step()
            adam.clear_grad()

        step = wrap(step) if is_whole else step
        for n in (70, 70, 70, 90, 81, 130, 77):
            step(*points(n))
            if n == 90:
                settled = dict(counts)
        assert counts == settled
        return net.parameters()

    assert_same(train(static), train(lambda function: function))


def test_sizes_that_changed_together_may_part(counts):
    def outer(a, b):
        return a[:, None] * b + a.sum()

    compiled = static(outer)
    for n, m in [(2, 2), (3, 3), (4, 4), (4, 6), (7, 2), (1, 1), (5, 5)]:
        a, b = tensor(pattern((n,), 1)), tensor(pattern((m,), 2))
        assert_same(compiled(a, b), outer(a, b))
    assert counts["traces"] == 3


def test_tensors_in_objects_and_closures_are_freed_too(counts):
    @dataclasses.dataclass
    class Batch:
        positions: ds.Tensor

    held = {}
    compiled = static(lambda batch: (batch.positions * held["weights"]).sum(0))
    for n in SIZES:
        held["weights"] = tensor(rows(n, 1))
        assert_same(compiled(Batch(tensor(rows(n)))), tensor((rows(n) * rows(n, 1)).sum(0)))
    assert counts["traces"] == 2


def test_parameters_keep_their_sizes():
    compiled = static(lambda layer, x: layer(x))
    for width in (3, 4):
        compiled(nn.Linear(2, width), ds.ones([width + 5, 2]))
    assert [x.shape for x in compiled.concrete_program.inputs] == [(None, 2), (2, 4), (4,)]


def one_key_for_each_size(x, y):
    table = {x.shape[0]: 2.0}
    return x.sum() * table[x.shape[0]] * y


def test_a_size_that_python_needs_keeps_a_trace_for_each_and_warns_once():
    compiled = static(one_key_for_each_size)
    with pytest.warns(ConversionWarning) as caught:
        for n in range(1, 14):
            x, y = tensor(rows(n)), tensor([1.0])
            assert_same(compiled(x, y), one_key_for_each_size(x, y))
    (warning,) = caught
    assert "the shape of x keeps changing" in str(warning.message)
    assert "table = {x.shape[0]: 2.0}" in str(warning.message)


def test_other_sizes_stay_free_beside_one_that_python_needs(counts):
    compiled = static(one_key_for_each_size)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for m in range(2, 40):
            x, y = tensor(rows(2 + m % 2)), tensor(rows(m))
            assert_same(compiled(x, y), one_key_for_each_size(x, y))
    assert counts["traces"] <= 7


@pytest.mark.parametrize("spec", [None, [InputSpec([None, 1], "float64")]])
def test_squeeze_is_traced_again_for_a_size_of_one(spec, counts):
    compiled = static(lambda x: ds.tanh(x).squeeze(), spec)
    for n in (4, 5, 1, 6, 0, 1, 7):
        assert_same(compiled(tensor(rows(n, 1))), tensor(np.tanh(rows(n, 1)).squeeze()))
    assert counts["traces"] == (2 if spec else 3)


def test_solve_reads_its_right_side_as_eager_mode_does(tmp_path):
    spec = [InputSpec([None, 3, 3], "float64"), InputSpec([3, 3], "float64")]
    compiled = static(lambda a, b: ds.linalg.solve(a, b), spec)
    ds.jit.save(compiled, tmp_path / "solve")
    loaded = ds.jit.load(tmp_path / "solve")
    for batch in (2, 3, 5):
        a, b = tensor(pattern((batch, 3, 3), 1) + 4 * np.eye(3)), tensor(rows(3))
        assert_same(compiled(a, b), ds.linalg.solve(a, b))
    assert_same(loaded(a, b), ds.linalg.solve(a, b))
    with pytest.raises(ValueError, match="holds vectors or matrices"):
        loaded(a[:3], b)


def test_factorisations_of_tall_and_wide_matrices(counts):
    compiled = static(lambda x: ds.linalg.svdvals(x), [InputSpec([None, 3], "float64")])
    for n in (5, 2, 7, 1, 3):
        assert_same(compiled(tensor(rows(n))), ds.linalg.svdvals(tensor(rows(n))))
    assert counts["traces"] == 2


def test_a_batched_jacobian_of_a_free_width():
    def slopes(x):
        return ds.autograd.jacobian(ds.cumsum(x * x, 1), x, batch_axis=0)[:]

    compiled = static(slopes, [InputSpec([None, None], "float64")])
    for shape in [(2, 3), (4, 1), (1, 5), (3, 0)]:
        assert_same(compiled(tensor(pattern(shape, 1))), slopes(tensor(pattern(shape, 1))))


def test_a_returned_leaf_of_a_free_size_takes_gradients():
    @static
    def with_leaf(x):
        leaf = x.detach()
        leaf.stop_gradient = False
        return leaf, (leaf**3).sum()

    for n in (2, 3, 4):
        leaf, total = with_leaf(tensor(rows(n)))
        assert_same(ds.grad(total, leaf)[0], tensor(3 * rows(n) ** 2))


def test_shapes_that_differ_are_refused_as_in_eager_mode():
    compiled = static(lambda a, b: ds.dot(a, b), [InputSpec([None, None], "float64")] * 2)
    with pytest.raises(ValueError, match="must be the same"):
        compiled(tensor(rows(2, 3)), tensor(rows(3, 2)))


def weighted(positions, masses):
    return positions * masses[:, None], ds.concat([positions, positions]).sum(1)


NAMED = [InputSpec(["atoms", 3], "float64"), InputSpec(["atoms"], "float64")]


@pytest.mark.parametrize("form", ["compiled", "loaded", "saved twice", "nested"])
def test_inputs_that_disagree_on_a_named_size_are_both_named(form, tmp_path):
    function = static(weighted, NAMED)
    for _ in range({"compiled": 0, "saved twice": 2}.get(form, 1)):
        ds.jit.save(function, tmp_path / "model")
        function = loaded = ds.jit.load(tmp_path / "model")
    if form == "nested":
        unnamed = [InputSpec([None, 3], "float64"), InputSpec([None], "float64")]
        function = static(lambda a, b: loaded(a, b), unnamed)
    for n in (4, 1, 0):
        arguments = tensor(rows(n)), tensor(pattern((n,), 1))
        assert_same(function(*arguments), weighted(*arguments))
    with pytest.raises(ValueError, match=r"size `atoms` .*positions.*masses"):
        function(tensor(rows(4)), tensor([2.0]))


def test_names_become_those_of_onnx(tmp_path):
    ds.onnx.export(weighted, tmp_path / "model", NAMED)
    graph = onnx.load(tmp_path / "model.onnx").graph
    names = [x.type.tensor_type.shape.dim[0].dim_param for x in (*graph.input, *graph.output)]
    assert names == ["atoms", "atoms", "atoms", "output_1_dim0"]


@pytest.mark.parametrize("name", ["", "two words", "3"])
def test_a_name_must_be_an_identifier(name):
    with pytest.raises(ValueError, match="identifier"):
        InputSpec([name, 3])


def test_saving_keeps_sizes_free_if_it_can_and_else_takes_the_last(tmp_path):
    def saved(function):
        compiled = static(function)
        for n in (2, 3, 4):
            compiled(tensor(rows(n, 1)))
        ds.jit.save(compiled, tmp_path / "model")
        return ds.jit.load(tmp_path / "model")

    assert saved(lambda x: x * 2)(tensor(rows(9, 1))).shape == [9, 1]
    assert saved(lambda x: x.squeeze())(tensor(rows(4, 1))).shape == [4]


def test_threads_free_the_sizes_of_one_function_together():
    def step(x):
        (slope,) = ds.grad(ds.tanh(x[:, None] - x[None]).mean(), x, create_graph=True)
        return slope * len(x)

    compiled = static(step)

    def work(first):
        for size in range(first, 60, 4):
            x = ds.to_tensor(np.cos(np.arange(size)), stop_gradient=False)
            np.testing.assert_allclose(compiled(x).numpy(), step(x).numpy(), atol=1e-12)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


def test_python_that_is_left_alone_may_hand_back_a_tensor_of_free_size():
    @ds.jit.not_to_static
    def longer(x, y):
        return x if len(x.numpy()) > len(y.numpy()) else y

    def step(x, y):
        return longer(x, y).sum() * x.shape[0] + y.mean()

    compiled = ds.to_static(step)
    for sizes in [(5, 2), (7, 2), (9, 2), (7, 2), (1, 2), (4, 8), (6, 3), (2, 9), (12, 3)]:
        x, y = (ds.to_tensor(np.cos(np.arange(size))) for size in sizes)
        np.testing.assert_allclose(compiled(x, y).numpy(), step(x, y).numpy())


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: nn.functional.cross_entropy(a, b[:, 0].astype("int64")),
        lambda a, b: nn.functional.binary_cross_entropy_with_logits(a, b),
        lambda a, b: GRU(a[:, None], sequence_length=b[:, 0].astype("int64")),
        lambda a, b: GRU(a[:, None], b[None]),
        lambda a, b: ds.cdist(a.T, b.T),
        lambda a, b: nn.functional.prelu(b.T, a[:, 0]),
        lambda a, b: ds.func.jvp(ds.sin, (a,), (b,)),
        lambda a, b: ds.grad(2 * a.requires_grad_(), a, b),
    ],
)
def test_a_free_size_of_one_does_not_broadcast_where_eager_mode_refuses_it(function):
    compiled = static(function, [InputSpec([None, 2])] * 2, backend="interpreter")
    assert_same(*(f(ds.ones([3, 2]), ds.ones([3, 2])) for f in (compiled, function)))
    for run in (compiled, function):
        with pytest.raises((ValueError, AssertionError), match=r"3.*1\b|1\b.*3"):
            run(ds.ones([3, 2]), ds.ones([1, 2]))
