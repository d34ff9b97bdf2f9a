"""How `factors` was made, by the last code that wrote version 1. Do not make it again.

It holds every op that version 2 changed, with unknown sizes, inside a branch and under `grad`.
"""

from pathlib import Path

import numpy as np

import dy2stat as ds
from dy2stat import linalg
from dy2stat.static import InputSpec
from tests.shipping.version1.make import keep

HERE = Path(__file__).resolve().parent


def factors(x):
    gram = x @ x.transpose([0, 2, 1])
    parts = [*linalg.eigh(gram), *linalg.qr(x[..., :2]), *linalg.svd(x), linalg.slogdet(x)]
    if x.sum() < 100:
        white = linalg.triangular_solve(linalg.cholesky(gram), linalg.inv(x), upper=False)
    else:
        white = x
    return [*parts, white, ds.grad(white.sum() + parts[0].sin().sum(), x, create_graph=True)[0]]


if __name__ == "__main__":
    ds.jit.save(
        factors, HERE / "factors", [InputSpec([None, 3, 3], "float64", stop_gradient=False)]
    )
    points = np.sin(np.arange(18.0) ** 2).reshape(2, 3, 3)
    x = ds.to_tensor(points, stop_gradient=False)
    outputs = factors(x)
    keep("factors", [y.numpy() for y in (*outputs, *ds.grad(sum(y.sum() for y in outputs), x))])
