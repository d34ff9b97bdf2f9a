"""Programs that read and write state outside themselves, which is also changed between calls."""

import tempfile
import warnings
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from random import Random

import numpy as np

import dy2stat as ds
from dy2stat.jit import ConversionError, ConversionWarning
from tests.fuzz import programs
from tests.fuzz.program_checks import ZerosForNone, compare, is_documented, observe

CALLS = 4

WORLD = """\
import collections
import functools
import io
import itertools
import os
import random

import numpy as np
import scipy.sparse
import scipy.special
from scipy.stats import qmc

import dy2stat as ds

GAIN, TOTAL, RATE = 0.5, 0.0, 0.3
rng, dice, ticks = np.random.default_rng(0), random.Random(0), itertools.count()
sampler, matrix = qmc.Halton(3, seed=0), scipy.sparse.csr_matrix(np.eye(3))
curve, weights, array = np.poly1d([0.2, 0.1]), collections.UserList([0.4]), np.ones(3)
settings, history, grads, file = {"k": 0.7}, [], [], io.StringIO()
os.environ["DY2STAT_FUZZED"] = "0.25"


def with_cell():
    level = 0.1

    def read():
        return level

    def write(new):
        nonlocal level
        level = new

    return read, write


read_cell, write_cell = with_cell()


class Knob:
    scale = 0.6

    def __init__(self):
        self.offset, self.last = 0.2, ds.zeros([3], "float64")

    @property
    def level(self):
        return self.offset * GAIN

    def __rmul__(self, other):
        return other * self.scale

    def __getitem__(self, position):
        return self.offset + position

    def __setitem__(self, position, value):
        self.last = value * position

    def __len__(self):
        return int(self.offset * 5) % 3

    def __call__(self, v):
        return v * self.offset + rng.random()


class Activation(ds.nn.Layer):
    def forward(self, v):
        return ds.tanh(v * RATE)


knob, layer = Knob(), ds.nn.Sequential(Activation(), ds.nn.Tanh())


@functools.cache
def cached():
    return RATE * 2


@ds.jit.not_to_static
def unconverted(v):
    return v * knob.offset + settings["k"]


@ds.jit.not_to_static
def unconverted_write(v):
    knob.last = v.detach() * GAIN


@ds.jit.not_to_static
def in_python(v):
    return v * w * float(np.tanh(v.numpy()).mean()) if v.sum() > 0 else ds.sin(v)


exec("def sourceless(v): return layer(v) * GAIN + dice.random() * array[0]")


class Bessel(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, v):
        file.write("f")
        ctx.save_for_backward(v)
        return ds.to_tensor(scipy.special.j0(v.numpy()))

    @staticmethod
    def backward(ctx, grad):
        return -grad * ds.to_tensor(scipy.special.j1(ctx.saved_tensor()[0].numpy()))


def snapshot():
    return {
        "total": np.array(float(TOTAL)),
        "cell": np.array(float(read_cell())),
        "setting": np.array(float(settings["k"])),
        "last": knob.last.numpy(),
        "history": np.array([float(item) for item in history]),
        "gradients": np.array(sum(grads)),
        "written": file.getvalue(),
        "draws": (rng.random(), dice.random(), next(ticks), sampler.num_generated),
    }


"""

EXPRESSIONS = {
    "real": [
        *["GAIN", "TOTAL", "read_cell()", "knob.offset", "knob.scale", "knob.level", "knob[1]"],
        *["settings['k']", "sum(weights + [0.1])", "float(array.sum())", "float(curve(0.5))"],
        *["cached()", "float(os.environ['DY2STAT_FUZZED'])", "rng.random()", "dice.random()"],
        "float(np.median(a.numpy()))",
    ],
    "integer": ["len(knob)", "(next(ticks) % 3)", "dice.randrange(3)", "len(weights)"],
    "test": ["knob.offset > 0.5", "rng.random() < 0.5", "a.numpy()[0] > 0.1", "bool(knob)"],
    "vector": [
        *["(a * knob)", "knob(b)", "knob.last", "layer(a)", "unconverted(b)", "sourceless(a)"],
        *["in_python(a)", "Bessel.apply(b)", "ds.to_tensor(sampler.random(1)[0])"],
        *["ds.to_tensor(matrix @ array)", "ds.to_tensor(rng.normal(size=3) * 0.5)"],
        "ds.to_tensor(np.cos(b.numpy()))",
    ],
}

STATEMENTS = [
    *["TOTAL = math.sin(TOTAL + <real>)", "write_cell(math.cos(<real>))", "settings['k'] = 0.5"],
    *["knob.last = <vector>.detach()", "knob[2] = <vector>.detach()", "history.append(<real>)"],
    *["unconverted_write(<vector>)", 'file.write(f"{<scalar>:.5f} ")', "rng.random()"],
    "print(<integer>, file=file)",
    "watched = <vector> + x\nwatched.register_hook(lambda g: grads.append(g.sum().item()))\n"
    "<name> = ds.sin(watched)",
]

CHANGES = [
    *["GAIN = k", "RATE = k; cached.cache_clear()", "write_cell(k)", "knob.offset = k"],
    *["Knob.scale = k", "knob.scale = k", "settings['k'] = k", "weights.append(k)"],
    *["array[0] = k", "matrix.data[:] = k", "curve[0] = k", "rng = np.random.default_rng(7)"],
    *["os.environ['DY2STAT_FUZZED'] = str(k)", "dice.seed(3)", "knob = Knob()"],
    *["Activation.forward = lambda self, v, k=k: ds.sin(v * k)", "layer[1].forward = ds.cos"],
]

GRAMMAR = programs.Grammar(
    header=WORLD + programs.HEADER + "    global TOTAL\n",
    expressions={
        kind: ([*simple, *EXPRESSIONS.get(kind, ())], compound)
        for kind, (simple, compound) in programs.EXPRESSIONS.items()
    },
    # A failed call keeps its writes only in eager mode.
    statements=[x for x in programs.SIMPLE_STATEMENTS if "assert" not in x] + STATEMENTS * 3,
)


def check_outside_state(seed, size):
    source, random = programs.random_source(seed, size, GRAMMAR), Random(seed)
    source = source.replace("nonlocal", "global TOTAL; nonlocal")
    changes = [random.sample(CHANGES, random.choice([0, 3, 9])) for _ in range(CALLS)]
    options = {"backend": random.choice(["interpreter"] * 7 + ["native"])}
    try:
        expected = _run(source, changes, seed, None)
        try:
            _check(_run(source, changes, seed, options | {"full_graph": True}), expected)
        except ConversionError as error:
            _check(_run(source, changes, seed, options), expected)
            return f"refused, and agrees in eager mode: {error.reason}"
    except Exception as error:
        if is_documented(error, source):
            return "differs as documented"
        error.add_note(f"{source[source.index('def function') :]}\nwith the changes {changes}")
        raise
    return "agrees"


def _check(actual, expected):
    pairs = enumerate(zip(actual, expected))
    if zeros := [text for call, pair in pairs for text in compare(f"call {call}", *pair)]:
        raise ZerosForNone(zeros[0])


def _run(source, changes, seed, options):
    """What each call does, in a fresh copy of the module."""
    rng, observations = np.random.default_rng(seed), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fuzzed.py")
        path.write_text(source)
        world = {"__name__": "fuzzed"}
        exec(compile(source, path, "exec"), world)
        function = world["function"]
        function = function if options is None else ds.jit.to_static(function, **options)
        for statements in changes:
            call = *rng.uniform(-1, 1, (2, 3)), np.array(rng.integers(4))
            with (
                redirect_stdout(StringIO()) as printed,
                warnings.catch_warnings(action="ignore", category=ConversionWarning),
            ):
                seen = observe(function, world["w"], *call)
            observations.append(seen | world["snapshot"]() | {"printed": printed.getvalue()})
            for statement in statements:
                world["k"] = round(rng.uniform(0.1, 0.9), 3)
                exec(statement, world)
    return observations
