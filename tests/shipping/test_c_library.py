"""A C library gives Python's answers, or says why not. test_c_programs.py links it into C."""

import ctypes
import inspect

import numpy as np
import pytest

import dy2stat as ds
from dy2stat._cli import main
from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.native.library import plans
from dy2stat.executor.native.library.context import Status
from dy2stat.jit._save import snapshot
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import PRIMITIVES, listed
from dy2stat.program.types import TensorType
from dy2stat.static import InputSpec
from tests.program.support import build
from tests.shipping.c_library import CArray, Library, RunError

RNG = np.random.default_rng(0)


def library_of(function, *specs, **options):
    return Library(snapshot(function, specs, with_train=False), **options)


def any_sizes(array):
    return TensorType(array.dtype, (None,) * array.ndim)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def assert_close(results, expected, tolerance=1e-9):
    for result, wanted in zip(results, expected, strict=True):
        wanted = wanted.numpy() if isinstance(wanted, ds.Tensor) else wanted
        np.testing.assert_allclose(result, wanted, tolerance, tolerance, strict=True)


@pytest.fixture
def only_the_plain_plan(monkeypatch):
    monkeypatch.setattr(plans, "_fast_plans", lambda *_: [])


def test_the_plain_plan_takes_every_primitive_at_any_size(only_the_plain_plan):
    """Elementwise ones share their code with the fast plans, and decomposed ones have none."""
    cases = [
        (primitive, sample.attrs, [np.asarray(x, order="C") for x in _operands(sample)])
        for primitive in PRIMITIVES.values()
        for sample in primitive.samples[-1:]
        if primitive is prim.wrap_index or not (primitive.elementwise or primitive.decomposition)
        if sample.operands and primitive not in (prim.qr, prim.eigh, prim.svd)  # see below
    ]
    arrays = [array for *_, operands in cases for array in operands]

    def everything(*inputs):
        each = iter(inputs)
        calls = (p(*[next(each) for _ in operands], **attrs) for p, attrs, operands in cases)
        return [result for results in calls for result in listed(results)]

    program = build(everything, *map(any_sizes, arrays))
    assert_close(Library.of_program(program)(*arrays), Interpreter(program)(*arrays))


def _operands(sample):
    return [RNG.uniform(0.5, 2, x) if isinstance(x, tuple) else x for x in sample.operands]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 3e-5)])
def test_factorisations_need_no_lapack(only_the_plain_plan, dtype, tolerance):
    def factorise(a, s):
        return [*prim.qr(a), *prim.svd(a, oriented=True), *prim.eigh(s, oriented=True)]

    program = build(factorise, *[TensorType(np.dtype(dtype), (None, None))] * 2)
    library, tiny = Library.of_program(program, threads=2), np.finfo(dtype).tiny ** 0.8
    for rows, columns in [(330, 270), (33, 33), (500, 1), (3, 2), (4, 0)]:
        a = RNG.normal(size=(rows, columns)).astype(dtype)
        inputs = a, a[:columns]
        assert_close(library(*inputs), Interpreter(program)(*inputs), 3000 * tolerance)
    b = RNG.normal(size=(30, 30))
    nilpotent, graded = np.eye(30, k=1), b * 0.1 ** np.arange(30)
    for hard in (b[:, :3] @ b[:3], np.ones_like(b), 0 * b, np.eye(30), nilpotent, graded, b * tiny):
        a = hard.astype(dtype)
        s = a + a.T
        q, r, u, values, v, levels, vectors = library(a, s)
        unit = np.abs(a).max() * 30 or 1
        products = q @ r, u * values @ v.T, vectors * levels @ vectors.T
        assert_close([x / unit for x in products], [x / unit for x in (a, a, s)], tolerance)
        assert_close(
            [x.T @ x for x in (q, u, v, vectors)], [np.eye(30, dtype=dtype)] * 4, tolerance
        )
        assert (np.diff(values) <= 0).all() and values[-1] >= 0 and (np.diff(levels) >= 0).all()
    with pytest.raises(RunError, match="it holds NaN or infinity"):
        library(a, s * np.nan)


def test_large_and_nearly_singular_systems(only_the_plain_plan):
    def solve(a, b):
        return ds.linalg.solve(a, b), ds.linalg.cholesky(a @ a.T + ds.eye(len(a), dtype="float64"))

    library = library_of(solve, InputSpec(["n", "n"], "float64"), InputSpec(["n", 2], "float64"))
    hilbert = 1 / (np.arange(11)[:, None] + np.arange(11) + 1)
    for a, tolerance in ((RNG.normal(size=(510, 510)), 1e-7), (hilbert, 0.1), (np.eye(0), 0)):
        b = a @ np.ones((len(a), 2))
        assert_close(library(a, b), solve(ds.to_tensor(a), ds.to_tensor(b)), tolerance)
    for singular in ([[1, 2], [2, 4]], np.arange(1, 10).reshape(3, 3) / 10):
        with pytest.raises(RunError) as raised:
            library(np.array(singular, "float64"), np.ones((len(singular), 2)))
        line = line_of(solve, "solve(a, b),")
        assert str(raised.value) == f"the matrix is singular ({__file__}, line {line})"


def fragile(x, y, index, count):
    total = x[index].sum()
    assert total < 100, f"{total:.2f} is too much, with {count} and {total}"
    product = x @ y
    share = 10 // count
    return total, product, share, ds.cumsum(ds.ones([count * count]))[-1]


def test_errors_name_the_input_or_the_line_and_the_context_goes_on():
    specs = [["n", None], [None]], [["n"], []]
    library = library_of(
        fragile, *map(InputSpec, specs[0]), *(InputSpec(shape, "int64") for shape in specs[1])
    )
    good = {"x": np.ones((2, 3), "f4"), "y": np.ones(3, "f4"), "index": [0, -1], "count": 2}
    expected = fragile(*map(ds.to_tensor, good.values()))

    def at(text):
        return f" ({__file__}, line {line_of(fragile, text)})"

    for change, status, message in [
        ({"x": good["y"]}, "INPUT", "input `x` must be float32[n, ?], but its rank is 1"),
        ({"index": [0]}, "INPUT", "the size `n` is 2 on axis 0 of input `x`, but 1 on axis 0 of "),
        ({"index": [0, -3]}, "INDEX", "index -3 is out of range for an axis of size 2" + at("x[")),
        ({"y": good["y"][1:]}, "SIZES", "in matmul(float32[2, 3], float32[2, 1])" + at("@")),
        ({"count": 0}, "VALUES", "integer division by zero" + at("//")),
        ({"count": 2**22}, "MEMORY", "there is not enough memory" + at("ones")),
        ({"count": 2**31}, "MEMORY", "there is not enough memory" + at("ones")),
        (
            {"x": good["x"] * 20.25},
            "RAISED",
            "AssertionError: 121.50 is too much, with 2 and 121.5" + at("assert"),
        ),
    ]:
        with pytest.raises(RunError) as raised:
            library(*(good | change).values())
        assert message in str(raised.value)
        assert raised.value.status == Status[status]
        assert_close(library(*good.values()), expected)

    arrays = [np.asarray(x) for x in good.values()]
    x, *others = map(CArray.of, arrays)
    for wrong, message in [
        (CArray(None, 2, (2, 3)), "the data of input `x` is NULL"),
        (CArray(x.data, 2, (2, -3)), r"must be float32\[n, \?\], but its shape is \[2, -3\]"),
        (CArray(x.data, 2, (2, 2**62)), "not enough memory for input `x`"),
        (CArray(x.data, 99, (2, 3)), "its rank is 99"),
    ]:
        with pytest.raises(RunError, match=message):
            library.run(wrong, *others)


def test_empty_selections_stay_on_the_fast_plan(monkeypatch):
    def selected(x, w):
        w.stop_gradient = False
        total = ds.tanh(x[x[:, 0] > 1] @ w).sum()
        return total, ds.grad(total, w)[0]

    fast_only = plans.plan_tiers
    files = "dy2stat.executor.native.library.files"
    monkeypatch.setattr(f"{files}.plan_tiers", lambda *given: fast_only(*given)[:1])
    library = library_of(selected, InputSpec([None, 4], "float64"), InputSpec([4, 8], "float64"))
    for rows in (1, 5, 200, 70_000):
        for largest in (2, 1):
            inputs = RNG.uniform(0, largest, (rows, 4)), RNG.normal(size=(4, 8))
            assert_close(library(*inputs), selected(*map(ds.to_tensor, inputs)))


def test_a_rare_path_gives_eager_mode_s_answer_and_prints_once(capfd):
    net = ds.nn.Sequential(ds.nn.Linear(1, 8), ds.nn.Tanh(), ds.nn.Linear(8, 8), ds.nn.Tanh())

    def curvature(x):
        print(
            "rows:", len(x), x[0].detach(), f"{x[1, 0]:6.3f}", float(x[1, 0]) / 3, bool(x[0, 0] > 0)
        )
        x.stop_gradient = False
        (slope,) = ds.grad(net(ds.sqrt(x)).sum(), x, create_graph=True)
        return [ds.grad(slope.sum(), x)[0]]

    model = snapshot(curvature, [InputSpec([70, 1])])
    assert any(op.primitive is prim.rarely for op in model.eval.program.body.walk())
    library = Library(model)
    for first in (0.5, 0):
        x = np.float32([first, *RNG.uniform(1, 2, 69)])[:, None]
        expected, printed = curvature(ds.to_tensor(x)), capfd.readouterr().out
        assert_close(library(x), expected, 1e-4)
        ctypes.CDLL(None).fflush(None)
        assert capfd.readouterr().out == printed.replace("[0.]", "[0.0]")


def test_float16_is_rounded_as_numpy_does():
    weight = ds.to_tensor(np.float16([1.7]))

    def halves(x, wide):
        return x, (x * weight + x) / 3, wide.astype("float16"), x.astype("float32")

    every = np.arange(2**16, dtype="uint16").view("float16")
    ties = (every[:0x7C00].astype("float64") + every[1:0x7C01]) / 2
    wide = np.concatenate([ties, ties * (1 + 1e-12), -ties, [65519.9, 65520, 1e300, np.nan]])
    library = library_of(halves, InputSpec([None], "float16"), InputSpec([None], "float64"))
    assert_close(library(every, wide), halves(ds.to_tensor(every), ds.to_tensor(wide)), 0)


def test_float16_beside_a_custom_gradient_with_a_constant():
    def hooked(x):
        x.stop_gradient = False
        y = ds.sin(x)
        y.register_hook(lambda grad: grad * 3)
        return y, ds.grad(y, x)[0]

    x = np.float16([0.5, 2])
    assert_close(library_of(hooked, InputSpec([2], "float16"))(x), hooked(ds.to_tensor(x)), 0)


@pytest.mark.parametrize("plan", ["fast", "plain"])
def test_complex_values_and_fourier_transforms(plan, request, capfd):
    def filtered(x, z):
        print(z[0, 0].item())
        return ds.fft.irfft(ds.fft.rfft(x) * z, x.shape[1]), ds.fft.fft(z * z, axis=0)

    if plan == "plain":
        request.getfixturevalue("only_the_plain_plan")
    specs = InputSpec(["rows", None], "float64"), InputSpec(["rows", 1], "complex128")
    library = library_of(filtered, *specs)
    for rows, length in [(5, 12), (37, 101), (1, 1)]:
        x, z = RNG.normal(size=(rows, length)), np.arange(1, rows + 1)[:, None] * (1.5 - 2j)
        assert_close(library(x, z), filtered(ds.to_tensor(x), ds.to_tensor(z)))
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out.splitlines().count("1.5-2.0j") == 3


class Walker(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", ds.zeros([2], "float64"))

    def forward(self, state, scale=2.0):
        self.steps.add_(state["x"][:2])
        assert state["go"][0]
        moved = state["x"].flip(0) * scale + ds.rand([3], "float64")
        return {"x */": moved, "1 é??/": self.steps + 0, "rank": 3}


def test_a_context_keeps_buffers_and_a_seed_and_takes_its_own_outputs():
    walker = Walker()
    specs = {"x": InputSpec([3], "float64"), "go": [InputSpec([], "bool")]}
    library, x, go = library_of(walker, specs), np.arange(3.0), np.array(True)
    ds.seed(7)
    library.function("seed")(library.context, ctypes.c_uint64(7))
    unaligned = np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1)
    given, expected = CArray.of(unaligned), ds.to_tensor(x)
    for _ in range(3):
        given, steps, rank = library.run(given, CArray.of(go))
        expected, *others = walker({"x": expected, "go": [ds.to_tensor(go)]}).values()
        assert_close([given.copy(x.dtype), steps.copy(x.dtype)], [expected, others[0]])
        assert rank.copy("int64") == 3
    with pytest.raises(RunError, match="AssertionError"):
        library(x, False)
    assert_close(library(0 * x, True)[1:2], others[:1])
    assert library.header.isascii()
    assert (
        r"_OUTPUT_x = 0," in library.header
        and r"/* x * /: float64[3] of double */" in library.header
    )


def test_what_cannot_be_compiled_is_refused(tmp_path):
    def deep(x):
        return x.reshape([1] * 9)

    with pytest.raises(ds.jit.ConversionError, match="`output` has 9 axes") as raised:
        ds.jit.compile_library(deep, tmp_path / "deep", [InputSpec([1])])
    assert raised.value.location.line == line_of(deep, "reshape")
    unknown = prim.elementwise.elementwise_primitive("unknown", np.cbrt, None)
    del PRIMITIVES["unknown"]
    with pytest.raises(ds.jit.ConversionError, match="`unknown` has no native form") as raised:
        library_of(lambda x: unknown(x), InputSpec([2]))
    assert raised.value.location.file == __file__
    assert list(tmp_path.iterdir()) == []


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ds.jit.save(ds.tanh, "model", [InputSpec(["n"])])
    for options, message in [
        ("-o built/my-model", "end the path in 'my_model'"),
        ("-o pthread", "has a function pthread_create already"),
        ("--cpu z80", "unknown processor 'z80': choose from native"),
        ("--threads 0", "must be from 1 to"),
        ("--sizes atoms=3", "no free size or input with one named atoms: choose from n"),
    ]:
        assert main(["compile", "model", *options.split()]) == 1
        assert message in capsys.readouterr().err
    assert main(["compile", "model", "-o", "built/a", "--sizes", "n=5"]) == 0
    assert capsys.readouterr().out.split() == ["built/a.h", "built/a.o", "built/liba.so"]
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert main(["compile", "model", "-o", "built/a", "--cpu", "aarch64"]) == 0
    out, err = capsys.readouterr()
    assert out.split() == ["built/a.h", "built/a.o"]
    assert "liba.so could not be linked again, and is out of date" in err
    assert (tmp_path / "built/a.o").read_bytes()[18] == 183  # ELF's number for AArch64
