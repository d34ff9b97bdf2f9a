"""Source as people have it."""

import ast
import gc
import importlib.util
import linecache

import pytest

from dy2stat.jit import ConversionError
from tests.conversion.support import static, tensor

ABSOLUTE = "def f(x):\n    if x > 0:\n        return x\n    return -x\n"
IN_A_METHOD = '''\
class Model:
    def f(self, x):
        note = """
at column 0"""
        return x * len(note) / 12 if x > 0 else -x
f = Model().f
'''
FILES = {
    "crlf": ABSOLUTE.replace("\n", "\r\n").encode(),
    "tabs": ABSOLUTE.replace("    ", "\t").encode(),
    "bom": ABSOLUTE.encode("utf-8-sig"),
    "latin-1": ("# coding: latin-1\n" + ABSOLUTE.replace("x", "é")).encode("latin-1"),
    "names": ABSOLUTE.replace("x", "θ_速度").encode(),
    "form feed": ("\f\n" + ABSOLUTE).encode(),
    "no last newline": ABSOLUTE.strip().encode(),
    "string at column 0": IN_A_METHOD.encode(),
    "future import": ("from __future__ import annotations\n" + ABSOLUTE).encode(),
    "defined twice": (ABSOLUTE.replace("-x", "x") + ABSOLUTE).encode(),
    "lambdas": b"g, f = lambda x: 0, (lambda: lambda x: x if x > 0 else -x)()\n",
}


def load(path, content):
    path.write_bytes(content)
    spec = importlib.util.spec_from_file_location("written", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f


def assert_is_absolute(compiled):
    assert [float(compiled(tensor(value))) for value in (2.0, -3.0)] == [2, 3]


@pytest.mark.parametrize("name", FILES)
def test_file(name, tmp_path):
    assert_is_absolute(static(load(tmp_path / "written.py", FILES[name])))


def test_file_edited_after_decoration(tmp_path):
    compiled = static(load(tmp_path / "written.py", ABSOLUTE.encode()))
    (tmp_path / "written.py").write_text("def f(x): return 0 * x\n")
    linecache.checkcache()
    assert_is_absolute(compiled)


def test_an_edit_is_survived_when_a_caller_converts_the_function(tmp_path):
    inner = static(load(tmp_path / "written.py", ABSOLUTE.encode()))
    (tmp_path / "written.py").write_text("def f(x): return 0 * x\n")
    linecache.checkcache()
    assert_is_absolute(static(lambda x: inner(x)))


def test_a_conversion_outlives_an_equal_function_from_another_file(tmp_path):
    text = ABSOLUTE.replace("x", "twin").encode()  # Equal to no other test's function.
    earlier = static(load(tmp_path / "earlier.py", text))
    assert_is_absolute(earlier)
    later = load(tmp_path / "later.py", text)
    assert_is_absolute(static(lambda x: later(x)))
    (tmp_path / "later.py").write_text("def f(x): return 0 * x\n")
    linecache.checkcache()
    del earlier
    gc.collect()
    assert_is_absolute(static(lambda x: later(x)))


def test_function_moved_by_an_edit(tmp_path):
    function = load(tmp_path / "written.py", ABSOLUTE.encode())
    (tmp_path / "written.py").write_text("import math\n\n\n" + ABSOLUTE)
    assert_is_absolute(static(function))


def test_an_edited_function_is_never_taken_for_the_imported_one(tmp_path):
    function = load(tmp_path / "written.py", ABSOLUTE.encode())
    (tmp_path / "written.py").write_text(ABSOLUTE.replace("0", "5"))
    with pytest.raises(ConversionError, match="source"):
        static(function)(tensor(2.0))


def test_notebook_cell(monkeypatch):
    text = "import dy2stat as ds\n" + ABSOLUTE.replace("-x", "ds.neg(x)")
    name, scope = "<ipython-input-1-abc>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), name, "exec"), scope)
    assert_is_absolute(static(scope["f"]))


def test_without_source_only_straight_code_compiles():
    scope = {}
    exec(ABSOLUTE + "def g(x): return x.abs()", scope)
    assert_is_absolute(static(scope["g"]))
    with pytest.raises(ConversionError, match="source"):
        static(scope["f"])(tensor(1.0))


def test_many_early_returns_give_a_program_of_linear_size(tmp_path):
    def size(count):
        steps = "".join(f"    x = x * 1.5\n    if x > {i}: return x\n" for i in range(count))
        function = load(tmp_path / f"n{count}.py", f"def f(x):\n{steps}    return -x\n".encode())
        compiled = static(function, backend="interpreter")
        assert float(compiled(tensor(-1.0))) == pytest.approx(1.5**count)
        return len(list(compiled.concrete_program.body.walk()))

    assert size(120) < 5 * size(30)
