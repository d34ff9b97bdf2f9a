"""`jvp` of random Python programs, eager and compiled, against eager mode's reverse passes."""

import numpy as np

import dy2stat as ds
from dy2stat.program.location import ConversionError
from tests.fuzz.program_checks import compare, module_of
from tests.fuzz.programs import PLAIN, random_source

GRAMMAR = PLAIN.without("state.", "print", "assert")
PUSH = """
def push(x, y, n, dx, dy):
    return ds.func.jvp(lambda x, y: function(x, y, n), (x, y), (dx, dy))
"""


def check_jvp(seed, size):
    source, rng = random_source(seed, size, GRAMMAR) + PUSH, np.random.default_rng(seed)
    backend = "native" if seed % 8 == 0 else "interpreter"
    try:
        with module_of(source) as module:
            compiled = ds.jit.to_static(module["push"], backend=backend, full_graph=True)
            for n in rng.permutation(4)[:2]:
                x, y, dx, dy = rng.uniform(-1, 1, (4, 3))
                expected = _by_rows(module["function"], (x, y), n, (dx, dy))
                for name, push in {"eager": module["push"], backend: compiled}.items():
                    result, tangent = push(*map(ds.to_tensor, (x, y, n, dx, dy)))
                    seen = {"result": result.numpy(), "tangent": tangent.numpy()}
                    assert not list(compare(name, seen, expected))
    except ConversionError as error:
        return f"refused: {error.reason}"
    return "agrees"


def _by_rows(function, primals, n, tangents):
    inputs = [ds.to_tensor(array, stop_gradient=False) for array in primals]
    result = function(*inputs, ds.to_tensor(n))
    tangent = np.zeros(result.shape)
    for at in np.ndindex(*result.shape) if not result.stop_gradient else ():
        row = ds.grad(result[at], inputs, retain_graph=True, allow_unused=True)
        tangent[at] = sum(grad.numpy() @ v for grad, v in zip(row, tangents) if grad is not None)
    return {"result": result.numpy(), "tangent": tangent}
