"""Message passing against loops over the edges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2stat as ds
from dy2stat import geometric
from tests.ops.harness import Case, check_eager, check_saved

SOURCES, GOALS = np.array([0, 1, 2, 0, 3, 0]), np.array([1, 3, 1, 0, 1, 1])
NODES = np.sin(np.arange(8.0)).reshape(4, 2)


def received(messages, reduce, count=4):
    rows = [messages[node == GOALS] for node in range(count)]
    return np.array([reduce(each, 0) if len(each) else 0 * messages[0] for each in rows])


def every_function(x, y, sources, goals):
    return [
        geometric.send_u_recv(x, sources, goals, "max"),
        geometric.send_ue_recv(x, y, sources, goals, "mul", "mean", out_size=5),
        geometric.send_uv(x, x[:, 0], sources, goals, "sub"),
        geometric.segment_sum(y, goals),
    ]


def by_loops(x, y, sources, goals):
    return [
        received(x[sources], np.max),
        received(x[sources] * y[:, None], np.mean, 5),
        x[sources] - x[goals, :1],
        received(y, np.sum),
    ]


def test_three_orders_in_a_saved_program_for_any_graph(tmp_path):
    case = Case("geometric", every_function, by_loops, (4, 2), (6,), SOURCES, GOALS)
    check_eager(case)
    check_saved(case, tmp_path)


def test_native_code_takes_any_graph():
    compiled = ds.jit.to_static(every_function, full_graph=True, backend="native")
    for edges in (6, 4, 0):
        inputs = NODES, np.arange(6.0)[:edges], SOURCES[:edges], GOALS[:edges]
        tensors = [*map(ds.to_tensor, inputs)]
        for result, expected in zip(compiled(*tensors), every_function(*tensors)):
            assert_allclose(result.numpy(), expected.numpy(), strict=True)
        assert edges == 0 or "none interpreted" in compiled.explain()


@pytest.mark.parametrize("how", ["sum", "mean", "max", "min"])
def test_segments(how):
    segments, rows = getattr(geometric, f"segment_{how}"), NODES[SOURCES]
    assert_allclose(segments(rows, GOALS), received(rows, getattr(np, how)))


@pytest.mark.parametrize("backend", ["interpreter", "native"])
def test_extremes_of_integers_nan_and_many_rows(backend):
    def extremes(ints, floats, ids):
        return geometric.segment_min(ints, ids), geometric.segment_max(floats, ids)

    floats = np.sin(np.arange(6.0 * 200)).reshape(6, 200)
    floats[[0, 5], [0, 1]] = np.nan
    ints = np.array([-128, 5, 127, 3, 0, 2], "int8")
    compiled = ds.jit.to_static(extremes, full_graph=True, backend=backend)
    least, most = compiled(*map(ds.to_tensor, (ints, floats, GOALS)))
    assert least.tolist() == [3, -128, 0, 5]
    assert_allclose(most, np.where(np.arange(4)[:, None] == 2, 0, received(floats, np.max)))


def test_vmap_over_features_and_graphs():
    def spread(x, goals):
        return geometric.send_u_recv(x, ds.to_tensor(SOURCES), goals, "min")

    x, goals = ds.to_tensor([NODES, -NODES]), ds.to_tensor([GOALS, SOURCES])
    assert_allclose(ds.func.vmap(spread)(x, goals), ds.stack([*map(spread, x, goals)]))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([0, 4], [0, 1]), IndexError, "index 4 is out of range"),
        (([0, 1], [0, -1]), IndexError, "index -"),
        (([0, 1], [0]), ValueError, "one row for each edge"),
        (([0], [0], "prod"), ValueError, "reduce_op must be"),
    ],
)
def test_errors(arguments, error, message, mode):
    with pytest.raises(error, match=message):
        mode(lambda x: geometric.send_u_recv(x, *arguments))(ds.to_tensor(NODES))
