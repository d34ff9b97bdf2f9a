"""For each line on standard input, loads and runs the file in argv and says what came of it."""

import contextlib
import io
import math
import resource
import signal
import sys
import traceback

import numpy as np

import dy2stat as ds
from dy2stat.jit import load
from dy2stat.program.file import read_model
from dy2stat.program.location import ConversionError

MEMORY_CAP = 2 * 2**30
ORDINARY = (ArithmeticError, ConversionError, IndexError, MemoryError, TypeError, ValueError)


def call(layer, arguments):
    """The outputs of a call and of its backward pass, or None after an ordinary error."""
    rng = np.random.default_rng(0)
    shapes = [[3 if size is None else size for size in value.shape] for value in arguments]
    if sum(map(math.prod, shapes)) > 10**6:
        return None
    inputs = [
        ds.to_tensor(rng.uniform(0.3, 0.8, shape).astype(value.dtype), stop_gradient=False)
        for shape, value in zip(shapes, arguments)
    ]
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            outputs = layer(*inputs)
            outputs = (
                [y for y in outputs if isinstance(y, ds.Tensor)] if type(outputs) is list else []
            )
            for output in outputs:
                output.backward(retain_graph=True)
    except Exception as error:
        if isinstance(error, ORDINARY) or hasattr(error, "raised_by"):
            return None
        raise
    return [*outputs, *[x.grad for x in inputs if x.grad is not None]]


def attempt(path):
    try:
        arguments = read_model(path).eval.arguments
    except ValueError:
        return "refused"
    print("loaded", flush=True)
    native, reference = (call(load(path, backend=b), arguments) for b in ("native", "interpreter"))
    if native is None or reference is None:
        return "raised"
    # A read out of bounds need not crash, but it would not give the interpreter's numbers.
    for result, expected in zip(native, reference, strict=True):
        assert result.shape == expected.shape
        if expected.dtype == np.float64 and expected.size < 10**6:
            np.testing.assert_allclose(result.numpy(), expected.numpy(), rtol=1e-5, atol=1e-5)
    return "ran"


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for _ in sys.stdin:
        try:
            print(attempt(sys.argv[1]), flush=True)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        except Exception:
            print(repr(traceback.format_exc()), flush=True)
