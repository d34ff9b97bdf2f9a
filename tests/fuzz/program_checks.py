"""One example of the fuzzer of Python programs: compiled forms against eager mode."""

import re
import runpy
import tempfile
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from random import Random

import numpy as np

import dy2stat as ds
from dy2stat.executor.run import BACKENDS
from dy2stat.program.location import ConversionError
from tests.fuzz.programs import random_source

CALLS = 3  # on different inputs, so that one compiled program takes several paths
# Native code takes several times as long, and the graphs test it harder.
FORMS = [
    *[["interpreter"]] * 5,
    *[["interpreter", "loaded"]] * 3,
    ["interpreter", "native"],
    ["interpreter", "loaded native"],
]


class ZerosForNone(AssertionError):
    """The only differences are gradients of zeros where eager mode has None."""


class Chaotic(AssertionError):
    """Eager mode disagrees with itself when its inputs move by a rounding."""


def check_xla_program(seed, size):
    return check_program(seed, size, [["xla"], ["xla", "loaded xla"]])


def check_program(seed, size, choices=FORMS):
    source = random_source(seed, size)
    forms = Random(seed).choice(choices)
    if "state." in source:  # a file cannot hold it
        forms = [form for form in forms if "loaded" not in form]
    try:
        check_source(source, forms, seed)
    except ConversionError as error:
        return f"refused: {error.reason}"
    except Chaotic:
        return "is chaotic"
    except Exception as error:
        if is_documented(error, source):
            return "differs as documented: an unread item of a grown list has a gradient of zeros"
        error.add_note(source[source.index("def function") :])
        raise
    return f"agrees: {', '.join(forms)}"


def is_documented(error, source):
    return isinstance(error, ZerosForNone) and re.search(r"items[.\[](?!append|extend)", source)


@contextmanager
def module_of(source):
    """The globals of a fresh module. An error within shows the source."""
    with tempfile.TemporaryDirectory() as folder:
        path, world = Path(folder, "fuzzed.py"), {"__name__": "fuzzed"}
        path.write_text(source)
        exec(compile(source, path, "exec"), world)
        try:
            yield world
        except Exception as error:
            error.add_note(source[source.index("def function") :])
            raise


def check_source(source, forms=("interpreter", "native", "loaded"), seed=0):
    rng = np.random.default_rng(seed)
    calls = [(*rng.uniform(-1, 1, (2, 3)), np.array(n)) for n in rng.permutation(4)[:CALLS]]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fuzzed.py")
        path.write_text(source)
        expected = _run("eager", path, calls)
        try:
            zeros = [x for form in forms for x in _compare_run(form, path, calls, expected)]
        except AssertionError:
            nudged = [(np.nextafter(x, 2), np.nextafter(y, 2), n) for x, y, n in calls]
            try:
                _compare_run("eager", path, nudged, expected)
            except AssertionError as error:
                raise Chaotic from error
            raise
    if zeros:
        raise ZerosForNone(zeros[0])


def _compare_run(form, path, calls, expected):
    observed = zip(calls, _run(form, path, calls), expected)
    return [
        x for call, seen, wanted in observed for x in compare(f"{form}, on {call}", seen, wanted)
    ]


def _run(form, path, calls):
    """What each call does, in a fresh copy of the module."""
    module = runpy.run_path(str(path))
    function, w, state = module["function"], module["w"], module["state"]
    backend = next((name for name in BACKENDS if name in form), "interpreter")
    if "loaded" in form:
        vector = ds.static.InputSpec([3], "float64", stop_gradient=False)
        ds.jit.save(function, path, [vector, vector, ds.static.InputSpec([], "int64")])
        function = ds.jit.load(path, backend=backend)
        w = next(iter(function.parameters()), w)
    elif form != "eager":
        function = ds.jit.to_static(function, backend=backend, full_graph=True)
    observations = []
    for call in calls:
        with redirect_stdout(StringIO()) as printed:
            seen = observe(function, w, *call)
        observations.append(seen | {"printed": printed.getvalue()})
        if "error" in seen:  # a compiled call that fails changes nothing, unlike an eager one
            state.calls, state.seen = 0, ds.zeros([3], dtype="float64")
        observations[-1] |= {"calls": state.calls, "seen": state.seen.numpy()}
    return observations


def observe(function, w, x, y, n):
    """The result and its derivatives of first and second order, as far as they exist."""
    x, y = (ds.to_tensor(array, stop_gradient=False) for array in (x, y))
    try:
        result = function(x, y, ds.to_tensor(n))
    except AssertionError as error:
        return {"error": str(error)}
    seen, terms = {"result": result.numpy()}, [result]
    for order in ("first", "second"):
        terms = [ds.sin(term).sum() for term in terms if term is not None]
        total = sum(terms, ds.zeros([], dtype="float64"))
        grads = [None] * 3
        if not total.stop_gradient:
            grads = ds.grad(total, [x, y, w], create_graph=order == "first", allow_unused=True)
        for name, grad in zip("xyw", grads):
            seen[f"{order} derivative by {name}"] = None if grad is None else grad.numpy()
        terms = grads
    return seen


def compare(where, actual, expected):
    """Yields a message for each gradient of zeros that should be None, and asserts the rest."""
    assert actual.keys() == expected.keys(), f"{where}: {actual} is not {expected}"
    for name, wanted in expected.items():
        message = f"{name} ({where}): {actual[name]} is not {wanted}"
        if isinstance(wanted, np.ndarray) and isinstance(actual[name], np.ndarray):
            slack = 1e-9 * (1 + np.abs(wanted).max(initial=0))
            np.testing.assert_allclose(actual[name], wanted, 0, slack, err_msg=message, strict=True)
        elif wanted is None and isinstance(actual[name], np.ndarray) and not actual[name].any():
            yield message
        else:
            assert type(actual[name]) is type(wanted) and actual[name] == wanted, message
