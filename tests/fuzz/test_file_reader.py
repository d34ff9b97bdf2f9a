"""Mutated programs with a valid checksum give a ValueError or a safe run.

Set DY2STAT_FUZZ_EXAMPLES for a long run with a fresh seed.
"""

import contextlib
import copy
import functools
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from dy2stat.program import primitives as prim
from dy2stat.program.file import container
from dy2stat.program.file.model import encode_model
from dy2stat.program.ir import Builder, Program, emit
from dy2stat.program.primitive import PRIMITIVES
from dy2stat.program.regions import Replay
from dy2stat.program.types import DTYPES, TensorType
from tests.program.support import build
from tests.program.test_file import example_model, model_of
from tests.program.test_primitives import SAMPLES, operands

EXAMPLES = os.environ.get("DY2STAT_FUZZ_EXAMPLES")
fuzz = settings(
    max_examples=int(EXAMPLES or 60),
    derandomize=not EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

SIZES = st.integers(-2, 7) | st.sampled_from([64, 67, 2**31, 2**32 + 1, 2**36, -(2**36)])
INTEGERS = SIZES | st.sampled_from([2**63 - 1, -(2**63)])
WORDS = st.sampled_from([*PRIMITIVES, *DTYPES, "tensor", "number", "list", "dict", "constant:0"])
JSON = st.recursive(
    st.none()
    | st.booleans()
    | INTEGERS
    | st.just(2**70)
    | st.floats()
    | WORDS
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


class Worker:
    """A process that loads and runs files, with capped memory. It is watched from outside."""

    PATIENCE = 60  # seconds for whatever must end
    LOOP_PATIENCE = 2  # a mutant may loop for ever, and must then answer to Ctrl-C

    def __init__(self, folder):
        self.path = folder / "mutant.dy2stat"
        self.process = None

    def check(self, document, arrays):
        self.path.write_bytes(container.pack(container.MODEL, document, arrays))
        if self.process is None or self.process.poll() is not None:
            self.process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("file_worker.py"), self.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
        self.process.stdin.write(b"\n")
        outcome = self.answer(self.PATIENCE)
        if outcome == "loaded" and (outcome := self.answer(self.LOOP_PATIENCE)) is None:
            self.process.send_signal(signal.SIGINT)
            outcome = self.answer(self.PATIENCE)
            self.stop()
        event(str(outcome))
        if outcome not in ("refused", "ran", "raised", "interrupted"):
            self.stop()
            pytest.fail("it hangs" if outcome is None else outcome or "the process died")

    def answer(self, seconds):
        if not select.select([self.process.stdout], [], [], seconds)[0]:
            return None
        return self.process.stdout.readline().decode().strip()

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    worker = Worker(tmp_path_factory.mktemp("fuzz"))
    yield worker
    worker.stop()


def places(node):
    """Every (container, key) of a JSON document."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def pick(data, items):
    return items[data.draw(st.integers(0, len(items) - 1))]


@fuzz
@given(st.data())
def test_any_part_of_the_document_may_be_anything(worker, data):
    document, arrays = copy.deepcopy(encode_model(example_model()))
    for _ in range(data.draw(st.integers(1, 3))):
        everywhere = list(places(document))
        holder, key = pick(data, everywhere)
        how = data.draw(st.sampled_from(["nudge", "nudge", "replace", "transplant", "delete"]))
        if how == "delete":
            del holder[key]
        elif how == "transplant":
            donor, donor_key = pick(data, everywhere)
            holder[key] = copy.deepcopy(donor[donor_key])
        else:
            alike = {int: INTEGERS, str: WORDS, bool: st.booleans()}.get(type(holder[key]), JSON)
            holder[key] = data.draw(alike if how == "nudge" else JSON)
    worker.check(document, arrays)


def sample_program(primitive, sample):
    """One op, with its sizes and integer operands as constants that a mutation can reach."""
    arrays = operands(primitive, sample)
    attrs = dict(sample.attrs)

    def function(*floats):
        unread = iter(floats)
        values = [next(unread) if x.dtype.kind == "f" else x for x in arrays]
        if "sizes" in attrs:
            attrs["sizes"] = [
                prim.copy(emit(prim.constant, (), {"value": np.array(n)})) for n in attrs["sizes"]
            ]
        return emit(primitive, values, attrs)

    return build(function, *[x for x in arrays if x.dtype.kind == "f"])


def mutate(data, program):
    op = pick(data, list(program.body.walk()))
    block = next(b for b in [program.body, *all_regions(program)] if op in b.ops)
    how = data.draw(st.sampled_from(["attr", "attr", "attr", "operand", "primitive", "shape"]))
    if how == "attr" and op.attrs:
        name = pick(data, list(op.attrs))
        op.attrs = op.attrs | {name: altered(data, op.attrs[name])}
    elif how == "operand" and op.operands:
        earlier = [value for each in block.ops[: block.ops.index(op)] for value in each.results]
        op.operands[pick(data, range(len(op.operands)))] = pick(data, block.params + earlier)
    elif how == "primitive" and op.primitive.elementwise:
        op.primitive = pick(data, [p for p in PRIMITIVES.values() if p.elementwise])
    elif program.inputs:
        value = pick(data, program.inputs)
        sizes = st.sampled_from([None, 0, 1, 67])
        value.type = TensorType(
            value.dtype, tuple(data.draw(st.just(n) | sizes) for n in value.shape)
        )


def all_regions(program):
    return [region for op in program.body.walk() for region in op.regions]


def altered(data, value):
    if isinstance(value, np.ndarray):
        fills = {"i": INTEGERS, "f": st.floats(), "c": st.complex_numbers(), "b": st.booleans()}
        fill = fills[value.dtype.kind]
        with np.errstate(all="ignore"):
            return np.full(value.shape, data.draw(fill)).astype(value.dtype)
    if isinstance(value, tuple) and value:
        at = pick(data, range(len(value)))
        return (*value[:at], altered(data, value[at]), *value[at + 1 :])
    if isinstance(value, np.dtype):
        return pick(data, list(DTYPES.values()))
    alike = {int: SIZES, bool: st.booleans(), str: st.text("number:{}.0123f", max_size=10)}
    return data.draw(alike.get(type(value), st.just(value)))


def retyped(program):
    """The program with the types that its rules now give, so that the verifier lets it through."""
    with Builder() as builder:
        params = [builder.block.add_param(value.type) for value in program.inputs]
        builder.block.results = Replay().block(program.body, params)
    return Program(builder.block)


SEEDS = st.just(lambda: example_model().eval.program) | st.sampled_from(
    [functools.partial(sample_program, *case.values) for case in SAMPLES]
)


@fuzz
@given(SEEDS, st.data())
def test_a_consistent_program_may_hold_any_numbers(worker, seed, data):
    program = seed()
    for _ in range(data.draw(st.integers(1, 3))):
        mutate(data, program)
    with contextlib.suppress(TypeError, ValueError, IndexError):
        program = retyped(program)
    worker.check(*encode_model(model_of(program)))
