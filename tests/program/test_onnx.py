"""Programs built on the IR give the interpreter's results in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

from dy2stat.executor.interpreter import Interpreter
from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients import gradients
from dy2stat.program.ir import emit
from dy2stat.program.location import ConversionError
from dy2stat.program.onnx import to_onnx
from dy2stat.program.onnx.lowering import RULES
from dy2stat.program.primitive import PRIMITIVES, listed
from dy2stat.program.types import DTYPES, TensorType
from tests.program.support import build, total, unknown
from tests.program.test_file import model_of
from tests.program.test_primitives import ON_COMPLEX, operands

pytestmark = pytest.mark.filterwarnings("ignore:.*exported in float32")

REFUSED = {
    "eigh",
    "qr",
    "svd",
    "from_eigenvalues",
    "from_singular_values",
    "pinv",
}
ERASED = {"detach", "copy", "custom_vjp"}
FLOAT32_ONLY = {prim.conv, prim.conv_input, prim.conv_weight}
SAMPLES = [
    pytest.param(primitive, sample, id=f"{name}-{number}")
    for name, primitive in PRIMITIVES.items()
    for number, sample in enumerate(primitive.samples)
    if name not in REFUSED and not primitive.effect and primitive not in ON_COMPLEX
]
EXTREMES = [0, 1e-30, 1e-9, 0.1, 0.5, 1, 1.5, 3, 40, 1e4, 1e20, np.inf]
EXTREMES = np.array([*EXTREMES, *np.negative(EXTREMES[1:]), np.nan])


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def exported(program):
    """The program as a function that runs in onnxruntime."""
    saved = model_of(program)
    model = to_onnx(saved)
    onnx.checker.check_model(model, full_check=True)
    run = session(model.SerializeToString()).run
    return lambda *arrays: run(None, dict(zip(saved.eval.input_names, map(np.asarray, arrays))))


def check(program, *input_sets, rtol=None, atol=None):
    run = exported(program)
    for arrays in input_sets:
        for result, expected in zip(run(*arrays), Interpreter(program)(*arrays), strict=True):
            usual = {"float16": 2e-3, "float32": 2e-5}.get(expected.dtype.name, 1e-12)
            limits = {"rtol": rtol or usual, "atol": (rtol or usual) if atol is None else atol}
            np.testing.assert_allclose(result, expected, **limits, strict=True)


def test_every_primitive_is_exported_or_known_not_to_be():
    decomposed = {
        "matrix_exp",
        "matrix_exp_slope",
        "select",
        "logsumexp",
        "norm",
        "norm_probe",
        "rarely",
        "argtopk",
        "searchsorted",
        "scatter_max",
    }
    lacking = PRIMITIVES.keys() - {primitive.name for primitive in RULES}
    split = {primitive.name for primitive in ON_COMPLEX - {prim.as_real}}
    assert lacking == REFUSED | ERASED | decomposed | split


@pytest.mark.parametrize(("primitive", "sample"), SAMPLES)
def test_each_primitive_in_every_dtype_that_it_takes(primitive, sample):
    floats = operands(primitive, sample)
    for dtype in [dtype for dtype in DTYPES.values() if dtype.kind != "c"]:
        scale = 1 if dtype.kind == "f" else 4
        arrays = [
            (x if dtype.kind in "fi" else abs(x)) * scale if x.dtype.kind == "f" else x
            for x in floats
        ]
        arrays = [np.asarray(x, dtype if x.dtype.kind == "f" else x.dtype) for x in arrays]
        try:
            program = build(lambda *xs: emit(primitive, xs, sample.attrs), *arrays)
            Interpreter(program)(*arrays)
        except (TypeError, ZeroDivisionError):
            assert dtype != np.float64
            continue
        is_narrowed = primitive in FLOAT32_ONLY and dtype == np.float64
        check(program, arrays, rtol=2e-5 if is_narrowed else None)


@pytest.mark.parametrize(("primitive", "sample"), SAMPLES)
def test_two_derivatives_of_each_primitive_with_unknown_dimensions(primitive, sample):
    def derivatives(*values):
        results = listed(emit(primitive, values, sample.attrs))
        floats, latest = [x for x in values if x.is_float], [y for y in results if y.is_float]
        for _ in range(2):
            if floats and latest:
                grads = gradients([total(prim.sin(y)) for y in latest], floats)
                results += filter(None, grads)
                latest = results[-1:]
        return results

    arrays = operands(primitive, sample)
    types = [unknown(array) for array in arrays]
    check(build(derivatives, *types), arrays, rtol=1e-4 if primitive in FLOAT32_ONLY else 1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "primitive",
    [
        p
        for p in PRIMITIVES.values()
        if p.elementwise and p in RULES
        if not p.samples[0].attrs and all(type(x) is tuple for x in p.samples[0].operands)
    ],
    ids=str,
)
def test_tiny_huge_infinite_and_nan_operands(primitive, dtype):
    values = EXTREMES.astype(dtype)
    if primitive is prim.lgamma:
        values = values[values != 1]  # its error there is small only beside 1
    if primitive in (prim.sin, prim.cos, prim.tan, prim.floor_div):
        values = values[abs(values) != np.asarray(1e20, dtype)]
    arrays = [values[:, None], values][: len(primitive.samples[0].operands)]
    check(build(primitive, *arrays), arrays, atol=1e-37)


def test_orderings_treat_nan_and_infinity_as_numpy_does():
    inf, nan = np.inf, np.nan
    x = np.array([[1, nan, inf, nan], [-inf] * 4, [2, 2, 0, 0], [inf, nan, 1, -inf], [inf] * 4])

    def orderings(x):
        reduced = [p(x, axes=(1,)) for p in (prim.max_, prim.min_, prim.logsumexp)]
        along = (prim.argmax, prim.argmin, prim.argsort, prim.cummax)
        return [*reduced, *[p(x, axis=1) for p in along]]

    check(build(orderings, x), [x])


def test_large_integers_stay_exact():
    x, y = np.array([2**62 + 1, -(2**62) - 3, 2**33, -7]), np.array([3, 2**40 + 1, 2**32 + 5, 2])
    binary = (prim.floor_div, prim.mod, prim.maximum, prim.minimum)
    program = build(lambda x, y: [*[p(x, y) for p in binary], prim.sign(x)], x, y)
    np.testing.assert_array_equal(exported(program)(x, y), Interpreter(program)(x, y))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_sums_and_products_of_integers_are_exact_and_wrap(dtype):
    def totals(x):
        return [p(x, axes=axes) for p in (prim.sum_, prim.prod) for axes in ((0,), (1,), (0, 1))]

    x = np.random.default_rng(0).integers(-np.iinfo(dtype).max, np.iinfo(dtype).max, (5, 3), dtype)
    run = exported(program := build(totals, unknown(x)))
    for rows in (x | 1, x[:1], x[:0]):
        for result, expected in zip(run(rows), Interpreter(program)(rows), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (3,)], ids=str)
def test_float64_numbers_near_0_and_1_survive_the_optimizer(shape):
    def uses(x, tiny, near_one):
        zero = prim.floor(x)
        inside = regions.cond(total(x) > 0.0, lambda: [prim.sqrt(zero + 3e-60)], lambda: [x])
        sums = [zero + 1e-60, 2e-60 + zero, zero - 4e-60, zero + tiny, zero + tiny * tiny]
        products = [x * (1 + 1e-9), x / (1 - 2e-9), (1 + 3e-9) / x * prim.cos(x), x * near_one]
        return [*inside, *map(prim.sin, [*sums, *products, x * prim.sqrt(near_one)])]

    arrays = np.full(shape, 0.3), np.array(1e-60), np.array(1 + 4e-9)
    program = build(uses, *arrays)
    runtime = session(to_onnx(model_of(program, *arrays[1:])).SerializeToString())
    results = runtime.run(None, {runtime.get_inputs()[0].name: arrays[0]})
    np.testing.assert_allclose(results, Interpreter(program)(*arrays), rtol=1e-12)


def test_a_broadcast_to_no_elements_survives_the_optimizer():
    x = np.ones((3, 1))
    check(build(lambda x: prim.exp(prim.broadcast(prim.sin(x), sizes=(3, 0))), x), [x])


def test_a_cast_there_and_back_that_a_loop_reads_survives_the_optimizer():
    chains = ["bool int64", "bool int32 int64", "int32 int64", "float32 float64", "uint8 float32"]

    def there_and_back(x, chain):
        for name in reversed(chain.split()):
            x = prim.cast(x, dtype=DTYPES[name])
        return x

    def function(trips, *inputs):
        back = [*map(there_and_back, inputs, chains)]
        return regions.loop(lambda *_: (np.True_, back, []), inputs, limit=trips).carries

    arrays = [np.array(2), *[np.arange(3).astype(chain.split()[0]) for chain in chains]]
    check(build(function, *arrays), arrays)


def test_special_functions_over_their_range():
    def functions(x):
        families = (prim.polygamma, prim.bessel_i, prim.bessel_ie)
        members = [family(x, order=order) for family in families for order in (0, 1, 2, 5)]
        return [prim.erf(x), prim.erfc(x), *members]

    x = np.concatenate([np.geomspace(1e-8, 600, 300), -np.geomspace(1e-3, 20.3, 50), [0, np.nan]])
    check(build(functions, x), [x], rtol=1e-10, atol=1e-300)
    check(build(prim.erfinv, x), [np.tanh(x)], atol=0)
    check(build(prim.lgamma, x), [x], rtol=1e-13)


def test_a_batch_of_any_size_even_0_or_1():
    def step(x, scale, w):
        y = prim.matmul(x * scale, w, transpose_a=False, transpose_b=False)
        y = prim.cumsum(prim.flip(prim.concat(y, y, axis=0), 0), axis=0)
        picked = prim.take(y, prim.argsort(prim.sum_(y, axes=(1,)), axis=0), axis=0)
        loss = total(prim.prod(prim.tanh(picked), axes=(0,))) + total(y * y)
        return [picked, prim.logsumexp(y, axes=(0,)), *gradients([loss], [x, scale, w])]

    rng = np.random.default_rng(0)
    rows = TensorType(DTYPES["float64"], (None, 3))
    sets = [
        [rng.normal(size=shape) for shape in ((n, 3), (m, 3), (3, 2))]
        for n, m in [(4, 4), (4, 1), (1, 5), (1, 1), (0, 0), (0, 1)]
    ]
    check(build(step, rows, rows, sets[0][2]), *sets, rtol=1e-10)


def with_two_derivatives(function):
    def derivatives(x, *rest):
        results = list(function(x, *rest))
        for _ in range(2):
            results += gradients([total(prim.sin(results[-1]))], [x])
        return results

    return derivatives


@pytest.mark.parametrize("is_static", [True, False])
def test_nested_loops_and_branches_for_any_trip_count(is_static):
    def nested(x, count):
        def outer(carries, _):
            y, done = carries
            (y,) = regions.cond(total(y) > 1.0, lambda: [prim.cos(y)], lambda: [y * x + 0.5])
            inner = regions.loop(lambda c, _: (np.True_, [prim.sin(c[0] * x)], []), [y], limit=done)
            return done + 1 < count, [inner.carries[0], done + 1], [y]

        trips, (y, _), (stack,) = regions.loop(outer, [x, np.int64(0)], proceed=count > 0)
        return trips, stack, total(y) + total(stack)

    x = np.array([0.3, -0.8, 1.1])
    program = build(with_two_derivatives(nested), x if is_static else unknown(x), np.array(0))
    check(program, *[(x, np.array(n)) for n in (0, 1, 4)], rtol=1e-10)


def test_a_reversed_loop_over_a_sequence_with_a_growing_carry():
    def grow(x):
        def trip(carries, items):
            longer = prim.concat(prim.tanh(carries[0]), items[0], axis=0)
            return np.True_, [longer], [longer]

        start = prim.sum_(x, axes=(0,))
        ends = regions.loop(trip, [start], [x], limit=prim.size_of(x, 0), reverse=True)
        return ends.stacked[0], total(ends.carries[0]) + total(ends.stacked[0])

    program = build(with_two_derivatives(grow), TensorType(DTYPES["float64"], (None, 2)))
    check(program, *[[np.linspace(-1, 2, 2 * n).reshape(n, 2)] for n in (0, 1, 3)], rtol=1e-10)


@pytest.mark.parametrize(
    "function", [lambda i: prim.wrap_index(i + 5, sizes=(3,)), lambda i: prim.floor_div(i + 7, i)]
)
def test_a_bad_index_or_divisor_fails_in_the_runtime_too(function):
    run = exported(build(function, np.array(0)))
    assert run(np.array(-4))[0] in (1, -1)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(np.array(0))


def test_an_op_that_onnx_lacks_is_named_with_its_line():
    with pytest.raises(ConversionError, match=r"(?s)`eigh`.*test_onnx.py.*prim.eigh\(x, "):
        exported(build(lambda x: prim.eigh(x, **prim.eigh.samples[0].attrs), np.eye(2)))


def test_branches_nested_too_deeply_for_the_format_are_refused():
    def chain(x, depth):
        if not depth:
            return [x]
        return regions.cond(x > float(depth), lambda: [-x], lambda: chain(x, depth - 1))

    check(build(lambda x: chain(x, 28), np.array(0.0)), [np.array(3.5)], [np.array(0.5)])
    with pytest.raises(ConversionError, match="more than 28 deep"):
        exported(build(lambda x: chain(x, 29), np.array(0.0)))


def test_a_raise_stops_the_run_with_its_message():
    def checked(x):
        attrs = {"kind": "ValueError", "site": "", "texts": ("too large",), "styles": ()}
        regions.cond(x > 0.0, lambda: emit(prim.raise_, [x > 1.0], attrs), lambda: [])
        return -x

    run = exported(build(checked, np.array(0.0)))
    assert run(0.5) == [-0.5]
    with pytest.raises(Exception, match="ValueError: too large"):
        run(2.0)


def test_elimination_pivots_and_notices_a_singular_matrix():
    batch = np.random.default_rng(0).normal(size=(4, 5, 5))
    batch[:, 0, 0] = 0
    solve = build(
        lambda a: prim.solve(a, prim.tanh(a), transpose=False, check=True), unknown(batch)
    )
    determinants = build(lambda a: [prim.det(a), *prim.slogdet(a)], unknown(batch))
    check(solve, [batch], [batch[:0]], rtol=1e-9)
    batch[1, :, 2] = 0
    check(determinants, [batch], rtol=1e-9)
    with pytest.raises(Exception, match="singular"):
        exported(solve)(batch)


def test_a_pad_between_transposes_survives_the_optimizer():
    def padded(x):
        wider = prim.unslice(prim.transpose(x, perm=(2, 0, 1)), axis=1, step=1, sizes=(1, 5))
        return [prim.transpose(prim.sin(wider), perm=(1, 2, 0))]

    x = np.arange(24, dtype="float32").reshape(2, 3, 4)
    check(build(padded, x), [x])
