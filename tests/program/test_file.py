"""The file format, on programs built straight on the IR."""

import inspect
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from dy2stat.executor.interpreter import Interpreter
from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.file import (
    Method,
    Model,
    Variable,
    container,
    decoder,
    read_model,
    write_model,
)
from dy2stat.program.file.atomic import write_atomically
from dy2stat.program.gradients import gradients
from dy2stat.program.ir import Independence, emit
from dy2stat.program.location import Location
from dy2stat.program.primitive import PRIMITIVES
from dy2stat.program.types import FLOAT64, TensorType
from tests.program.support import build, total
from tests.program.test_primitives import SAMPLES, operands


def model_of(program, *weights):
    """The program as a model, whose last inputs are these parameters."""
    count = len(program.inputs) - len(weights)
    outputs = {"list": [{"tensor": i} for i in range(len(program.outputs))]}
    method = Method(program, list(range(len(weights))), [], outputs)
    variables = [Variable(f"w{i}", array, "parameter", True) for i, array in enumerate(weights)]
    return Model(
        {"dict": [[f"x{i}", {"tensor": i}] for i in range(count)]}, variables, method, method
    )


def example_model():
    """It has each kind of region, an effect, an unknown size and a derivative."""

    def function(x, w):
        def trip(carries, _):
            (y,) = regions.cond(total(carries[0]) > 0.0, lambda: [carries[0] * w], lambda: [x])
            return np.True_, [prim.tanh(y)], []

        (y,) = regions.loop(trip, [x], limit=np.int64(3)).carries
        (y,) = regions.custom_vjp([y], [y], lambda _, grads: [2.0 * grads[0]], hook=True)
        message = {"texts": ("sum ", ""), "styles": ("number:.2f",)}
        emit(prim.raise_, [total(y) > 99.0, total(y)], {"kind": "KeyError", "site": "", **message})
        return [y, *gradients([total(prim.transpose(y, perm=(1, 0)))], [x])]

    weight = np.array([0.5, -1.5])
    program = build(function, TensorType(FLOAT64, (None, 2)), weight)
    program.assumptions.append(Independence(0, (1,), Location("model.py", 3, "forward")))
    return model_of(program, weight)


def contents(path):
    with open(path, "rb") as file:
        return container.unpack(file, container.MODEL)


@pytest.fixture
def path(tmp_path):
    write_model(example_model(), tmp_path / "model")
    return tmp_path / "model.dy2stat"


def test_every_primitive_survives_a_round_trip(tmp_path):
    for primitive, sample in (case.values for case in SAMPLES):
        arrays = operands(primitive, sample)
        program = build(lambda *xs, p=primitive, s=sample: emit(p, xs, s.attrs), *arrays)
        write_model(model_of(program), tmp_path / "model")
        loaded = read_model(tmp_path / "model").eval.program
        assert str(loaded) == str(program)
        np.testing.assert_equal(Interpreter(loaded)(*arrays), Interpreter(program)(*arrays))


def test_the_specification_has_every_primitive_and_attr():
    text = (Path(__file__).parents[2] / "docs" / "file-format.md").read_text()
    text = text.partition("## Primitives")[2]
    first_cells = " ".join(line.split("|")[1] for line in text.splitlines() if line.startswith("|"))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(PRIMITIVES)
    for primitive in PRIMITIVES.values():
        for attr in inspect.getfullargspec(primitive.infer).kwonlyargs:
            assert f"`{attr}`" in text, primitive


def test_regions_lines_orders_and_assumptions_are_kept(path):
    saved, loaded = example_model().eval.program, read_model(path).eval.program
    assert str(loaded) == str(saved)
    assert [op.origin for op in loaded.body.walk()] == [op.origin for op in saved.body.walk()]
    assert loaded.assumptions == saved.assumptions


def test_constants_are_exact_whatever_their_strides(tmp_path):
    arrays = [np.array([np.nan, -0.0, np.inf]), np.arange(6).reshape(2, 3).T, np.zeros((0, 2))]
    write_model(model_of(build(lambda: arrays)), tmp_path / "model")
    results = Interpreter(read_model(tmp_path / "model").eval.program)()
    assert [(x.shape, x.tobytes()) for x in results] == [(x.shape, x.tobytes()) for x in arrays]


def test_other_safetensors_readers_see_the_weights(path):
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["w0"], [0.5, -1.5])


def test_any_truncation_or_changed_byte_is_refused(path):
    data = path.read_bytes()
    for at in [*range(12), *range(12, len(data), 61), len(data) - 1]:
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"cannot load .*model\.dy2stat"):
                read_model(path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (pickle.dumps({"w": 1}), "pickle"),
        (b'{"base_code":{"magic":"pir"}}', "PaddlePaddle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (safetensors.numpy.save({"w": np.ones(2)}), "no dy2stat program"),
        (container.pack(container.CHECKPOINT, {"constant": 1}, {}), r"dy2stat\.load"),
        ((2**31).to_bytes(8, "little") + b"{", "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_named(path, data, cause):
    path.write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        read_model(path)


def test_a_newer_version_asks_for_an_upgrade(path):
    path.write_bytes(path.read_bytes().replace(b'"version":"2"', b'"version":"3"'))
    with pytest.raises(ValueError, match=r"version '3'.*upgrade"):
        read_model(path)


def body(document):
    return document["methods"]["eval"]["program"]["body"]


def find(document, name):
    return next(op for op in body(document)["ops"] if op["op"] == name)


def nested(depth):
    block = {"params": [], "ops": [], "results": []}
    for _ in range(depth):
        block = block | {"ops": [{"op": "cond", "at": 0, "regions": [block]}]}
    return block


@pytest.mark.parametrize(
    ("alter", "cause"),
    [
        (lambda d: find(d, "sum").update(op="os.system"), "unknown op"),
        (lambda d: find(d, "sum").update({"in": [10**6]}), "no value"),
        (lambda d: find(d, "sum").update({"in": [-1]}), "no value"),
        (lambda d: find(d, "sum").update(out=[0]), "declares"),
        (lambda d: find(d, "sum")["attrs"].update(axes=[0, 5]), "do not fit"),
        (lambda d: find(d, "sum")["attrs"].update(axes=[True]), "cannot have 'axes'"),
        (lambda d: find(d, "sum")["attrs"].update(axes=[2**62]), "limit"),
        (lambda d: find(d, "sum")["attrs"].update(x=1), "cannot have 'x'"),
        (lambda d: find(d, "loop").pop("regions"), "0 regions"),
        (lambda d: find(d, "raise")["attrs"].update(kind="SystemExit"), "builtin exception"),
        (lambda d: find(d, "raise")["attrs"].update(styles=["number:>999999999"]), "style"),
        (lambda d: find(d, "constant")["attrs"].update(value={"tensor": "?"}), "missing"),
        (lambda d: d["types"][0].update(shape=[2**30, 0, 2**30]), "elements"),
        (lambda d: d["types"][0].update(shape=[1] * 33), "rank"),
        (lambda d: d["types"][0].update(dtype="object"), "not supported"),
        (lambda d: d["variables"][0].update(name="constant:0"), "its program needs"),
        (lambda d: d["methods"]["eval"].update(outputs={"tensor": 7}), "no input or output 7"),
        (lambda d: d.update(inputs={"dict": []}), "each argument"),
        (lambda d: d.pop("types"), "'types' is missing"),
        (lambda d: body(d).update(nested(101)), "nesting"),
    ],
)
def test_an_inconsistent_file_with_a_valid_checksum_is_refused(path, alter, cause):
    document, arrays = contents(path)
    alter(document)
    path.write_bytes(container.pack(container.MODEL, document, arrays))
    with pytest.raises(ValueError, match=cause):
        read_model(path)


def test_json_nested_beyond_the_parser_is_refused(path):
    text = "[" * 200_000 + "]" * 200_000
    metadata = {"format": container.MODEL, "version": "1", "document": text}
    metadata["checksum"] = container.checksum(text, {})
    path.write_bytes(safetensors.numpy.save({}, metadata))
    with pytest.raises(ValueError, match="nested too deeply"):
        read_model(path)


def test_names_cannot_carry_terminal_codes(path):
    document, arrays = contents(path)
    document = json.loads(json.dumps(document).replace('"main"', '"\\u001b[2J"'))
    path.write_bytes(container.pack(container.MODEL, document, arrays))
    assert read_model(path).eval.program.name == r"\x1b[2J"


def test_a_program_over_the_limit_is_neither_read_nor_written(path, monkeypatch):
    before = path.read_bytes()
    monkeypatch.setattr(decoder, "MAX_OPS", 10)
    with pytest.raises(ValueError, match="limit of 10 for the ops"):
        read_model(path)
    with pytest.raises(ValueError, match=r"cannot save.*limit of 10 for the ops"):
        write_model(example_model(), path)
    assert path.read_bytes() == before


WRITE_TOO_MUCH = """
import resource, signal, sys
from dy2stat.program.file.atomic import write_atomically
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write_atomically(sys.argv[1], bytes(5000))
"""


@pytest.mark.parametrize("ending", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_a_write_that_stops_halfway_leaves_the_old_file(path, ending):
    before = path.read_bytes()
    done = subprocess.run([sys.executable, "-c", WRITE_TOO_MUCH, path, ending], capture_output=True)
    assert path.read_bytes() == before
    if ending == "SIG_IGN":
        assert b"File too large" in done.stderr
        assert os.listdir(path.parent) == [path.name]
    else:
        assert done.returncode < 0


def test_writing_again_keeps_permissions_and_links(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.chmod(0o600)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
