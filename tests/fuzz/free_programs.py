"""Random Python functions of vectors whose length changes from call to call."""

import runpy
import tempfile
import warnings
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from random import Random

import numpy as np

import dy2stat as ds
from dy2stat.program.location import ConversionError
from tests.fuzz.program_checks import ZerosForNone, compare, is_documented, observe
from tests.fuzz.programs import EXPRESSIONS, PLAIN, SIMPLE_STATEMENTS, random_source

_BACKENDS = ["interpreter"] * 3 + ["native"]
_MORE = {
    "vector": [
        *["ds.cumsum(<vector> * 0.3)", "ds.roll(<vector>, 1)", "ds.softmax(<vector>)"],
        *["ds.concat([<vector>[1:], <vector>[:1]])", "(<vector> * ds.arange(len(x)) * 0.1)"],
        *["ds.sin(<vector>[:, None] - <vector>).sum(1)", "<vector>.reshape([len(y), 1])[:, 0]"],
        "(<vector> / (1 + x.shape[0]))",
    ],
    "scalar": ["<vector>[: len(x) // 2].sum()", "ds.concat([<vector>, x[2:]])[::2].sum()"],
    "integer": ["len(x)", "x.shape[0] % 3", "len(x[x > 0.11])", "min(len(y), 4)"],
    "test": ["len(x) > 2", "x.shape[0] % 2 == 0", "x.shape == y.shape", "bool(len(y))"],
}
_GRAMMAR = PLAIN._replace(
    expressions={
        kind: (simple, [e for e in compound if "state." not in e] + _MORE.get(kind, []) * 2)
        for kind, (simple, compound) in EXPRESSIONS.items()
    },
    statements=[s for s in SIMPLE_STATEMENTS if "state." not in s and "[0] += 1" not in s],
)
# What takes the place of code that needs three items.
_ANY_LENGTH = {
    "([3], dtype='": "(x.shape, dtype='",
    ".mean()": ".sum()",
    "x[0]": "x[:1].sum()",
    "y[1]": "y[1:2].sum()",
    "[:2]\n": "[1:]\n",
    " % 3] = ": " % 3 :] = ",
    " % 3]": " % 3 :].sum()",
}


def check_free_program(seed, size):
    """Compiled with and without an InputSpec, and loaded, at lengths with 0 and 1 among them."""
    header, body = random_source(seed, size, _GRAMMAR).split("def function(x, y, n):\n")
    for fixed, free in _ANY_LENGTH.items():
        body = body.replace(fixed, free)
    random, rng = Random(seed), np.random.default_rng(seed)
    lengths = random.sample([0, 1, 2, 3, random.randrange(4, 40)], 5)
    calls = [(*rng.uniform(-1, 1, (2, length)), np.array(rng.integers(4))) for length in lengths]
    form = random.choice(["bare", "bare", "spec", "loaded"]), random.choice(_BACKENDS)
    # The rank that `squeeze` gives needs a guard on the length, which an InputSpec rules out.
    shift = " + x.squeeze().ndim" * (form[0] == "bare" and random.random() < 0.3)
    setup = f"def function(x, y, n):\n    w = ds.sin(weights.sum() + ds.arange(len(x)){shift})\n"
    source = header.replace("\nw = ", "\nweights = ") + setup + body
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore", ds.jit.ConversionWarning)
            (path := Path(folder, "fuzzed.py")).write_text(source)
            _check(path, calls, *form)
    except ConversionError as error:
        return f"refused: {error.reason}"
    except Exception as error:
        if is_documented(error, source):
            return "differs as documented: an unread item of a grown list has a gradient of zeros"
        error.add_note(f"{form}\n{setup}{body}")
        raise
    return f"agrees: {form}"


def _check(path, calls, form, backend):
    module = runpy.run_path(str(path))
    function, weights = module["function"], module["weights"]
    vector = ds.static.InputSpec(["length"], "float64")
    specs = [vector, vector, ds.static.InputSpec([], "int64")]
    its_weights = weights
    if form == "loaded":
        ds.jit.save(function, path, specs)
        compiled = ds.jit.load(path, backend=backend)
        its_weights = next(iter(compiled.parameters()), weights)
    else:
        spec = specs if form == "spec" else None
        compiled = ds.jit.to_static(function, spec, backend=backend, full_graph=True)
    for call in calls:
        try:
            expected = _observed(function, weights, call)
        except (IndexError, ValueError):
            continue  # too short for this function
        for message in compare(f"on {call}", _observed(compiled, its_weights, call), expected):
            raise ZerosForNone(message)


def _observed(function, weights, call):
    with redirect_stdout(StringIO()) as printed:
        return observe(function, weights, *call) | {"printed": printed.getvalue()}
