"""Products move across gathers and scatters without changing the results."""

import numpy as np
import pytest

from dy2stat.executor.interpreter import Interpreter
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.simplify import simplify
from tests.program.support import build, total

NODES, EDGES = 20, 300


def layers(nodes, edges, w, bias, index):
    def dot(x):
        return prim.matmul(x, w, transpose_a=False, transpose_b=False)

    received = prim.scatter_add(dot(edges) + bias, index, axis=0, sizes=(NODES,))
    sent = dot(prim.take(nodes, index, axis=0))
    loss = total(prim.sin(received)) + total(prim.sin(sent))
    return [received, sent, *gradients([loss], [w, bias, edges])]


def examples():
    rng = np.random.default_rng(0)
    floats = [rng.normal(size=shape) for shape in [(NODES, 3), (EDGES, 3), (3, 4), (4,)]]
    return [*floats, rng.integers(-NODES + 1, 0, EDGES)]  # never names node 0


def test_no_product_is_left_on_the_edges():
    program = simplify(build(layers, *examples()))
    products = [op for op in program.body.ops if op.primitive is prim.matmul]
    assert products
    assert not any(EDGES in op.operands[0].shape for op in products)


@pytest.mark.parametrize("spoiled", [None, 0, 2, 3])
def test_a_node_without_edges_neither_gives_nor_gets_nan(spoiled):
    arrays = examples()
    if spoiled is not None:
        arrays[spoiled].flat[0] = np.nan
    program = build(layers, *arrays)
    results = Interpreter(simplify(program))(*arrays)
    for result, expected in zip(results, Interpreter(program)(*arrays), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-10)
