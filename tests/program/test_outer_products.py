"""Per-sample gradients are clipped and summed without being formed."""

import numpy as np
import pytest

import dy2stat as ds
from tests.conversion.support import assert_same, pattern, static

SUMMARIES = {
    "clipped": lambda g: (g / (1 + (g**2).sum([1, 2], keepdim=True).sqrt())).mean(0),
    "norms": lambda g: ds.linalg.norm(g.flatten(1), axis=1),
    "variance": lambda g: (g * g).mean(0) - (0.5 * g).sum(0).square(),
}
FORMED = {
    "by columns": lambda g: (g * ds.arange(16.0).astype(g.dtype)).sum(0),
    "reciprocal": lambda g: (2 / g).sum([1, 2]),
    "regrouped": lambda g: g.reshape([20, -1]).sum(0),
}


@pytest.mark.parametrize("name", [*SUMMARIES, *FORMED])
def test_a_summary_of_per_sample_gradients(name):
    summary = (SUMMARIES | FORMED)[name]

    def step(w, x):
        slope = ds.func.grad(lambda w, row: ds.sin(row @ w).sum())
        return summary(ds.func.vmap(slope, (None, 0))(w, x))

    compiled, w = static(step, backend="native"), ds.to_tensor(pattern((20, 16), 1))
    for rows in (5, 7, 1)[: 3 if name == "clipped" else 1]:
        x = ds.to_tensor(pattern((rows, 20), 2) + 2)
        assert_same(compiled(w, x), step(w, x))
        program = compiled._latest.compiled.latest.latest.program
        widest = max(np.prod(op.result.shape[1:]) for op in program.body.ops if op.results)
        assert (widest >= 320) == (name in FORMED)
