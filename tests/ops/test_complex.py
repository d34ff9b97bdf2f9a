"""Complex tensors as users meet them. `tests/program/test_complex.py` walks the primitives."""

import cmath
import inspect

import numpy as np
import onnxruntime
import pytest

import dy2stat as ds
from dy2stat import fft, nn
from tests.nn.table import CASES as NN_CASES
from tests.ops.harness import Case, check_compiled, check_eager
from tests.ops.table import CASES
from tests.ops.test_fft import assert_close

VALUES = np.array([1 + 2j, -0.5 + 1j, 0.3 - 1j, 2])


def leaf(values=VALUES):
    return ds.to_tensor(values, stop_gradient=False)


def view(z):
    if isinstance(z, ds.Tensor):
        return z.as_real() if z.is_complex() else z
    return np.stack([np.real(z), np.imag(z)], -1) if np.iscomplexobj(z) else z


def listed(results):
    return results if isinstance(results, list | tuple) else [results]


# The references of these take only real numbers, or conjugate where Paddle and PyTorch do not.
REFERENCES = {
    "dot": lambda x, y: (x * y).sum(-1),
    "trapezoid": None,
    "cdist": None,
    "bincount": None,
    "scatter_nd": None,
}


def with_complex_inputs(case, chosen):
    """The case as a real one, in which a further input is the imaginary part of each chosen one."""
    count, reference = len(case.arrays), REFERENCES.get(case.name, case.reference)

    def joined(function):
        def of_parts(*parts):
            inputs = list(parts[:count])
            for position, imaginary in zip(chosen, parts[count:]):
                inputs[position] = inputs[position] + 1j * imaginary
            return [*map(view, listed(function(*inputs)))]

        return of_parts

    def own_values(*arrays):
        return [y.numpy() for y in listed(case.function(*map(ds.to_tensor, arrays)))]

    shapes = [case.arrays[position].shape for position in chosen]
    functions = joined(lambda *xs: [0.1 * y for y in listed(case.function(*xs))])
    references = joined(lambda *xs: [0.1 * y for y in listed((reference or own_values)(*xs))])
    return Case(case.name, functions, references, *case.arrays, *shapes, domain=(0.2, 0.7))


@pytest.mark.filterwarnings("error")
def test_each_function_is_right_on_complex_tensors_or_refuses_them():
    accepted = set()
    for case in [case for case in (*CASES, *NN_CASES) if case.name != "cast"]:
        floats = [i for i, x in enumerate(case.arrays) if x.dtype.kind == "f"]
        for chosen in {tuple(floats), *[(position,) for position in floats]} - {()}:
            variant = with_complex_inputs(case, chosen)
            try:
                variant.function(*variant.arguments()[: len(variant.arrays)])
            except TypeError as error:
                assert "complex" in str(error), case
                continue
            accepted.add(case.name)
            if len(chosen) == len(floats):
                check_eager(variant)
            else:
                results = variant.function(*variant.arguments()[: len(variant.arrays)])
                assert_close(results, variant.reference(*variant.arrays), 1e-6)
    assert accepted >= {"exp", "pow", "mean", "var", "einsum", "where", "scatter", "norm", "linear"}
    assert accepted.isdisjoint({"max", "sort", "floor", "relu", "softmax", "solve", "mse_loss"})


def test_no_public_function_of_one_tensor_drops_the_imaginary_part():
    """This also meets the functions that no table holds."""
    real = np.array([[0.8, 0.1, 0.2], [0.1, 0.6, 0.3], [0.2, 0.3, 0.9]])
    blind = {"real", "is_tensor", "is_complex", "is_integer", "is_floating_point", "numel", "rank"}
    blind |= {"shape", "isnan", "isinf", "isfinite", "all", "any", "count_nonzero", "nonzero"}
    blind |= {"logical_not", "zeros_like", "ones_like", "empty_like", "rand_like", "randn_like"}
    blind |= {"where", "get_device"}
    for module in (ds, ds.linalg, fft, nn.functional):
        for name in set(module.__all__) - blind:
            function = getattr(module, name)
            if not inspect.isfunction(function) or not callable_with_one_tensor(function, real):
                continue
            try:
                results = [function(ds.to_tensor(real * turn)) for turn in (1 + 1j, 1 + 2j)]
            except TypeError as error:
                assert "complex" in str(error), name
            else:
                assert repr(results[0]) != repr(results[1]), name


def callable_with_one_tensor(function, array):
    first = next(iter(inspect.signature(function).parameters), None)
    try:
        return first in ("x", "input", "data") and function(ds.to_tensor(array)) is not None
    except (TypeError, ValueError):
        return False


def test_parts_and_their_three_derivatives():
    def parts(x, y):
        z = ds.complex(x, y)
        others = z.conj(), z.sgn(), ds.polar(x, y), ds.as_complex(ds.stack([y, y], -1))
        return [z.real(), z.imag(), z.angle(), abs(z), *map(view, others)]

    def reference(x, y):
        z = x + 1j * y
        others = z.conj(), z / abs(z), x * np.exp(1j * y), y + 1j * y
        return [z.real, z.imag, np.angle(z), abs(z), *map(view, others)]

    case = Case("parts", parts, reference, (2, 3), (3,))
    check_eager(case)
    check_compiled(case)


def test_gradients_are_pytorchs():
    """The values were recorded with PyTorch 2.13, from the same lines."""
    z = leaf(np.array([1 + 2j, 0.5, -0.5 + 0.25j]))
    loss = (z.exp() * z.conj()).imag().sum() + abs(fft.fft(z)).sum() + z.angle().sum()
    (first,) = ds.grad(loss, z, create_graph=True)
    (second,) = ds.grad((first * first).real().sum(), z)
    assert_close(
        [first],
        [[8.230981778 + 7.761121694j, 0.004202631 + 1.417366771j, -1.082796629 - 2.561959224j]],
        1e-9,
    )
    assert_close(
        [second],
        [
            [
                128.623494551 + 47.592067403j,
                10.322333773 + 6.713972831j,
                -14.273523838 + 21.011479798j,
            ]
        ],
        1e-9,
    )


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        (np.float32([1]), 1j, "complex64"),
        (np.float64([1]), 1j, "complex128"),
        (np.int64([1]), 1j, "complex64"),
        (np.float64([1]), np.complex64([1]), "complex128"),
        (np.float32([1]), np.array(1j), "complex64"),
        (np.complex64([1]), np.array(1.0), "complex64"),
        ([1j], 2, "complex64"),
    ],
)
def test_promotion(x, y, dtype):
    assert (ds.to_tensor(x) * y).dtype == (y - ds.to_tensor(x)).dtype == dtype


@pytest.mark.parametrize(
    "call",
    [
        lambda z: z.sum().backward(),
        lambda z: ds.grad(2 * z, z),
        lambda z: ds.func.jacrev(ds.exp)(z),
        lambda z: ds.autograd.jacobian(abs(z), z),
        lambda z: ds.zeros([4]).__setitem__(0, z[0]),
        lambda z: ds.zeros([4]).add_(z),
        lambda z: ds.full([2], 1j, "float32"),
        lambda z: ds.to_tensor([1j], "float32"),
        lambda z: z.float(),
        lambda z: float(z[0]),
        lambda z: z < 1,
    ],
)
def test_an_imaginary_part_is_never_dropped_in_silence(call):
    for function in (call, ds.jit.to_static(call)):
        with pytest.raises(TypeError, match="complex"):
            function(leaf())
    with pytest.warns(np.exceptions.ComplexWarning):
        assert leaf().astype("float32").tolist() == leaf().real().float().tolist()


def through_control_flow(z):
    turn = 1j if abs(z).sum() > 1 else complex(z[0].item().imag, 1)
    w = z * turn if z.real().sum() > 0 else z.conj()
    while abs(w).max() > 0.5:
        w = fft.ifft(fft.fft(w) * 0.5j) + 0.01 * w * w
    for t in range(100):
        w = w * cmath.exp(0.001j * t)
    w = ds.where(abs(z - 2) > 0, w * ds.log(z - 2), w)
    (slope,) = ds.grad((abs(w) ** 2).sum(), z, create_graph=True)
    return w, slope, ds.grad(slope.imag().sum(), z)[0]


def test_control_flow_to_second_order_saved_and_loaded(tmp_path):
    spec = ds.static.InputSpec([None], "complex128", stop_gradient=False)
    ds.jit.save(through_control_flow, str(tmp_path / "model"), [spec])
    loaded = ds.jit.load(str(tmp_path / "model"))
    for values in (VALUES, -0.1 * VALUES[:3]):
        assert_close(loaded(leaf(values)), through_control_flow(leaf(values)), 1e-10)


def test_vmap_and_jvp():
    def energy(z):
        return abs(fft.fft(z * z)).sum()

    rows = ds.stack([leaf(), 2j * leaf()])
    assert_close(ds.func.vmap(ds.func.grad(energy))(rows), map(ds.func.grad(energy), rows))
    _, slope = ds.func.jvp(lambda z: z.exp().conj(), (leaf(),), (1j * leaf(),))
    assert_close([slope], [np.conj(np.exp(VALUES) * 1j * VALUES)])


class Filter(nn.Layer):
    """Its weight is complex, or holds the same numbers as pairs of floats."""

    def __init__(self, is_complex=True):
        super().__init__()
        values = VALUES if is_complex else view(VALUES)
        start = nn.initializer.Assign(values)
        self.weight = self.create_parameter(values.shape, None, values.dtype, False, start)

    def forward(self, x):
        weight = self.weight if self.weight.is_complex() else self.weight.as_complex()
        return fft.irfft(fft.rfft(x) * weight)


@pytest.mark.parametrize("name", ["Momentum", "AdamW", "RMSProp", "Lamb", "LBFGS"])
def test_a_complex_parameter_trains_as_its_two_parts(name):
    x, results = ds.to_tensor(np.arange(6.0)), []
    for layer in (Filter(), Filter(is_complex=False)):
        clip = None if name == "LBFGS" else nn.ClipGradByGlobalNorm(1.0)
        optimizer = getattr(ds.optimizer, name)(0.01, parameters=layer.parameters(), grad_clip=clip)

        def closure(layer=layer):
            layer.clear_gradients()
            loss = ((layer(x) - 1) ** 2).sum()
            loss.backward()
            return loss

        def step(optimizer=optimizer, closure=closure):
            closure()
            optimizer.step()

        is_compiled = name == "AdamW" and layer.weight.is_complex()
        step = ds.jit.to_static(step, full_graph=True) if is_compiled else step
        for _ in range(3):
            optimizer.step(closure) if name == "LBFGS" else step()
        results.append(view(layer.weight))
    assert_close(results[:1], results[1:], 1e-9)
    assert not np.allclose(results[0], view(VALUES))


def test_checkpoints_and_onnx(tmp_path):
    state = {"wide": leaf(), "narrow": leaf().astype("complex64")[0], "array": VALUES}
    ds.save(state, str(tmp_path / "state"))
    assert_close(map(ds.to_tensor, ds.load(str(tmp_path / "state")).values()), state.values(), 0)

    x, layer = np.arange(12.0).reshape(2, 6), Filter()
    ds.onnx.export(
        layer, str(tmp_path / "filter"), [ds.static.InputSpec([None, 6], "float64", "x")]
    )
    (exported,) = onnxruntime.InferenceSession(str(tmp_path / "filter.onnx")).run(None, {"x": x})
    assert_close([layer(ds.to_tensor(x))], [exported], 1e-6)
    with pytest.raises(ds.jit.ConversionError, match=r"(?s)no complex tensor.*test_complex.py"):
        ds.onnx.export(lambda x: fft.fft(x), str(tmp_path / "spectrum"), [ds.to_tensor(x)])
