import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest

from dy2stat.executor.native.llvm import (
    TARGETS,
    Module,
    assembly,
    compile_module,
    pointer,
    use_target,
)
from dy2stat.executor.native.math import emit_elementwise, emit_random, supports
from dy2stat.program import primitives as prim

FLOATS = ["float32", "float64"]
FAULTS = [ZeroDivisionError, ValueError, IndexError]
SAMPLES = 20_000


def emit_map(primitive, dtypes, lanes, attrs):
    """A function of (count, *inputs, output, faults), and the dtype of its output."""
    f = Module().function(
        "map", ["int64", *map(pointer, dtypes), pointer(), pointer("int64")], True
    )
    count, *inputs, output, faults = f.params

    def fault(wrong, error):
        faults[FAULTS.index(error)] += wrong.cast("int64").reduce("add")

    with f.loop(count, step=lanes) as loop:
        operands = [(array + loop.index).load(lanes) for array in inputs]
        result = emit_elementwise(f, primitive, attrs, operands, fault)
        (output.cast(result.dtype) + loop.index).store(result)
    f.finish()
    return f.module, result.dtype


def run(name, *arrays, lanes=1, native=None, **attrs):
    """The result, and how many lanes reported each kind of fault."""
    primitive = SimpleNamespace(name=name, native=native)
    module, dtype = emit_map(primitive, [array.dtype for array in arrays], lanes, attrs)
    if not module.target.runs_here:
        assert "map" in assembly(module)
        return None, None
    size = len(arrays[0])
    padded = [np.pad(array, (0, lanes), constant_values=1) for array in arrays]
    output, faults = np.empty(size + lanes, dtype), np.zeros(len(FAULTS), "int64")
    addresses = [array.ctypes.data for array in (*padded, output, faults)]
    compile_module(module).function("map")(size, *addresses)
    return output[:size], {error: count for error, count in zip(FAULTS, faults) if count}


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in FLOATS:
        info = np.iinfo(dtype)
        return np.array([info.min, info.max, 0, 1, 2, 3, 7, -1, -2, -7]).astype(dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, info.max, np.inf]
    return np.array([np.nan, *sizes, *(-float(size) for size in sizes)], dtype)


def edge_pairs(dtype):
    return [np.array(side) for side in zip(*itertools.product(edge_values(dtype), repeat=2))]


def whole_range(dtype, samples=SAMPLES):
    rng = np.random.default_rng(0)
    any_bits = np.frombuffer(rng.bytes(samples * np.dtype(dtype).itemsize), dtype)
    moderate = [rng.uniform(-size, size, samples) for size in (1, 6, 110, 750)]
    large = 2 ** rng.uniform(8, 32, samples)
    near_zeros = np.round(2 ** rng.uniform(0, 31, samples)) * (np.pi / 2)
    parts = [edge_values(dtype), any_bits, *moderate, large, near_zeros]
    return np.concatenate([part.astype(dtype) for part in parts])


def worst_ulps(actual, exact):
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    last_place = np.spacing(np.minimum(abs(rounded[finite]), np.finfo(actual.dtype).max / 1.5))
    return np.max(abs(actual[finite] - exact[finite]) / last_place)


def widened(array):
    return array.astype("float64" if array.dtype == "float32" else np.longdouble)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=TARGETS)
def target(request):
    with use_target(request.param) as target:
        yield target


REFERENCES = {
    **{name: getattr(np, name) for name in ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"]},
    **{name: getattr(np, name) for name in ["tan", "sinh", "cosh"]},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan"]},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ["sinh", "cosh", "tanh"]},
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "softplus": lambda x: np.logaddexp(x, 0),
    "erf": np.vectorize(math.erf),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REFERENCES)
def test_within_four_ulp_everywhere(name, dtype, target):
    x = whole_range(dtype)
    actual, _ = run(name, x, lanes=target.lanes(dtype))
    if target.runs_here:
        assert worst_ulps(actual, REFERENCES[name](widened(x))) <= 4


@pytest.mark.parametrize("dtype", FLOATS)
def test_pow_within_four_ulp_everywhere(dtype, target):
    rng = np.random.default_rng(1)
    x = np.concatenate([whole_range(dtype, 2000), rng.uniform(0.6, 1.5, SAMPLES).astype(dtype)])
    reach = 1.1 * np.log(np.finfo(dtype).max)
    y = (rng.uniform(-reach, reach, x.size) / np.log(abs(x))).astype(dtype)
    y[::2] = np.round(y[::2])
    x, y = np.concatenate([[x, y], edge_pairs(dtype)], axis=1)
    actual, _ = run("pow", x, y, lanes=target.lanes(dtype))
    if target.runs_here:
        assert worst_ulps(actual, np.power(widened(x), widened(y))) <= 4


@pytest.mark.parametrize("dtype", FLOATS)
def test_atan2_within_four_ulp_everywhere(dtype, target):
    x = whole_range(dtype, 4000)
    pairs = [x, np.roll(x, 1)], [x, x[::-1]], edge_pairs(dtype)
    y, x = np.concatenate(pairs, axis=1)
    actual, _ = run("atan2", y, x, lanes=target.lanes(dtype))
    if target.runs_here:
        assert worst_ulps(actual, np.arctan2(widened(y), widened(x))) <= 4


@pytest.mark.parametrize("name", REFERENCES)
def test_the_width_does_not_change_the_result(name):
    x = whole_range("float32", 100)
    np.testing.assert_array_equal(run(name, x)[0], run(name, x, lanes=5)[0])


@pytest.mark.parametrize(("name", "x", "expected"), [("cos", 0, 1), ("exp", 0, 1), ("tanh", 30, 1)])
@pytest.mark.parametrize("dtype", FLOATS)
def test_round_values_are_exact(name, x, expected, dtype):
    assert run(name, np.array([x], dtype))[0] == expected


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64", *FLOATS])
@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("floor_div", np.floor_divide),
        ("mod", np.mod),
        ("maximum", np.maximum),
        ("minimum", np.minimum),
        ("ne", np.not_equal),
        ("le", np.less_equal),
    ],
)
def test_binary_edge_cases_follow_numpy(name, reference, dtype):
    x, y = edge_pairs(dtype)
    actual, faults = run(name, x, y, lanes=4)
    divides = name in ("floor_div", "mod") and dtype not in FLOATS
    assert faults == ({ZeroDivisionError: np.sum(y == 0)} if divides else {})
    defined = y != 0 if divides else slice(None)
    np.testing.assert_array_equal(actual[defined], reference(x, y)[defined], strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize("name", ["abs", "sign", "floor", "ceil", "round"])
def test_unary_edge_cases_follow_numpy(name, dtype):
    x = edge_values(dtype)
    np.testing.assert_array_equal(run(name, x, lanes=4)[0], getattr(np, name)(x))


def test_integer_powers():
    x, y = edge_pairs("int32")
    actual, faults = run("pow", x, y, lanes=4)
    assert faults == {ValueError: np.sum(y < 0)}
    np.testing.assert_array_equal(actual[y >= 0], x[y >= 0] ** y[y >= 0])
    x = np.array([0.0, -2.0, 0.5])
    for exponent in (-3, 0, 1, 6):
        np.testing.assert_array_equal(run("integer_pow", x, exponent=exponent)[0], x**exponent)


@pytest.mark.parametrize("source", ["bool", "uint8", "int8", "int64", *FLOATS])
def test_casts(source):
    x = np.array([0, 1, 2.7, -2.7, 100, -100]).astype(source)
    for goal in ["bool", "uint8", "int16", "int64", *FLOATS]:
        actual, _ = run("cast", x, lanes=2, dtype=goal)
        whole = x.astype("int64") if "int" in goal else x  # which wraps on every processor
        np.testing.assert_array_equal(actual, whole.astype(goal), strict=True)
        np.testing.assert_array_equal(actual, prim.cast(x, dtype=np.dtype(goal)), strict=True)


def test_a_primitive_may_bring_its_own_native_form():
    def native(emit, x):
        return emit.libm("cbrt", x) + 1

    assert supports(SimpleNamespace(name="new", native=native), ["float32"])
    assert not supports(SimpleNamespace(name="new", native=native), ["float16"])
    assert not supports(SimpleNamespace(name="new", native=None), ["float32"])
    assert run("new", np.array([8.0, 27.0]), lanes=2, native=native)[0] == pytest.approx([3, 4])


def test_wrap_index_reports_what_is_out_of_range():
    actual, faults = run("wrap_index", np.array([-4, -3, -1, 0, 2, 3]), lanes=2, sizes=(3,))
    assert (actual.tolist(), faults) == ([0, 0, 2, 0, 2, 0], {IndexError: 2})


@pytest.mark.parametrize("dtype", [np.dtype(name) for name in FLOATS])
def test_random_draws_what_the_interpreter_draws(dtype):
    def native(f, position):
        return emit_random(f.const(-7), position, dtype)

    expected = prim.random(np.array(-7), sizes=(50,), dtype=dtype)
    np.testing.assert_array_equal(run("draw", np.arange(50), lanes=4, native=native)[0], expected)
