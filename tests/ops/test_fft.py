"""`dy2stat.fft` against numpy's, and each way in which a compiled transform is computed."""

import contextlib

import numpy as np
import pytest
import scipy.fft

import dy2stat as ds
from dy2stat import fft
from dy2stat.executor.native.llvm import TARGETS, use_target
from tests.ops.harness import Case, check_eager, check_saved

RNG = np.random.default_rng(0)
KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
NORMS = ("backward", "ortho", "forward")


def signal(name, *shape, dtype="complex128"):
    z = (RNG.normal(size=shape) + 1j * RNG.normal(size=shape)).astype(dtype)
    return z.real if name.startswith(("rfft", "ihfft")) else z


def assert_close(tensors, expected, tolerance=1e-12):
    for tensor, wanted in zip(tensors, expected, strict=True):
        wanted = np.asarray(wanted)
        limit = tolerance * np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(tensor.numpy(), wanted, 0, limit, strict=True)


def compiled(function, *specs):
    return ds.jit.to_static(function, specs or None, full_graph=True, backend="native")


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_values_are_scipys(kind, norm):
    x = signal(kind, 3, 6, 5)
    calls = [(kind, n, axis) for n in (None, 1, 4, 9) for axis in (0, 1, -1)]
    calls += [(f"{kind}2", None, (-2, -1)), (f"{kind}2", (4, 7), (2, 0))]
    calls += [(f"{kind}n", None, None), (f"{kind}n", (4, 7), None), (f"{kind}n", None, (1, 0))]
    for name, *where in calls:
        result = getattr(fft, name)(ds.to_tensor(x), *where, norm)
        assert_close([result], [getattr(scipy.fft, name)(x, *where, norm)])


def test_frequencies_shifts_and_dtypes():
    for n in (1, 6, 7):
        x = np.arange(3 * n).reshape(3, n)
        assert_close([fft.fftfreq(n, 0.5, "float64")], [np.fft.fftfreq(n, 0.5)])
        assert_close([fft.rfftfreq(n, 0.5, "float64")], [np.fft.rfftfreq(n, 0.5)])
        assert_close([fft.fftshift(ds.to_tensor(x))], [np.fft.fftshift(x)])
        assert_close([fft.ifftshift(ds.to_tensor(x), 1)], [np.fft.ifftshift(x, 1)])
    assert fft.fft(ds.arange(4)).dtype == fft.rfft(ds.ones([4], "float16")).dtype == "complex64"
    assert fft.irfft(ds.ones([3], "float64")).dtype == "float64"


def test_three_derivatives_eagerly_and_saved_with_free_sizes(tmp_path):
    def through_all(x, y):
        z = ds.complex(x, y)
        spectra = [fft.fft(z, 4, norm="ortho"), fft.ifft(z, axis=0), fft.rfft(x), fft.ihfft(y, 7)]
        return [*map(ds.as_real, spectra), fft.irfft(z), fft.hfft(z, 5, norm="forward")]

    def reference(x, y):
        z, f = x + 1j * y, np.fft
        spectra = [f.fft(z, 4, norm="ortho"), f.ifft(z, axis=0), f.rfft(x), f.ihfft(y, 7)]
        views = [np.stack([each.real, each.imag], -1) for each in spectra]
        return [*views, f.irfft(z), f.hfft(z, 5, norm="forward")]

    case = Case("fft", through_all, reference, (2, 6), (2, 6), domain=(-0.3, 0.3))
    check_eager(case)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DY2STAT_BACKEND", "interpreter")
        check_saved(case, tmp_path)


def along_both_axes(x, z):
    rows = fft.rfft(x), fft.ifft(z), fft.irfft(z, x.shape[1])
    return *rows, fft.ihfft(x, axis=0), fft.fft(z, axis=0)


def test_one_native_plan_serves_every_length():
    specs = [ds.static.InputSpec(["rows", "n"], dtype) for dtype in ("float64", "complex128")]
    function = compiled(along_both_axes, *specs)
    shapes = [(200, 210), *zip(range(1, 80), RNG.permutation(79) + 1), (2, 2 * 1013), (1009, 3)]
    for shape in shapes:
        z = ds.to_tensor(signal("fft", *shape))
        assert_close(function(z.real(), z), along_both_axes(z.real(), z))
    assert "none interpreted" in function.explain()
    assert "planned at rows = 200, n = 210" in function.explain()


@pytest.mark.parametrize("target", [None, "sse2"])
def test_each_algorithm_at_fixed_sizes(target):
    def transforms(long, prime, narrow, short):
        by_columns = fft.fft(narrow, axis=0), fft.rfft(narrow.real(), axis=0)
        padded = fft.ifft(short, 200), fft.irfft(short, 200), fft.fft(short)
        return fft.rfft(long.real()), fft.irfft(long, 96), fft.fft(prime), *by_columns, *padded

    shapes = (8400,), (2, 211), (30, 3), (9, 4)
    arguments = [ds.to_tensor(signal("fft", *shape, dtype="complex64")) for shape in shapes]
    function = compiled(transforms)
    if target and not TARGETS[target].runs_here:
        pytest.skip(f"this processor lacks {target}")
    with use_target(target) if target else contextlib.nullcontext():
        assert_close(function(*arguments), transforms(*arguments), 3e-6)
    assert "none interpreted" in function.explain()


def fourier_layer(x, low, high):
    modes = low.shape[2]
    spectrum = fft.rfft2(x)
    mixed = ds.zeros_like(spectrum)
    mixed[..., :modes, :modes] = ds.einsum("bixy,ioxy->boxy", spectrum[..., :modes, :modes], low)
    mixed[..., -modes:, :modes] = ds.einsum("bixy,ioxy->boxy", spectrum[..., -modes:, :modes], high)
    loss = fft.irfft2(mixed, x.shape[-2:]).sin().sum()
    return loss, *ds.grad(loss, [x, low, high])


@pytest.mark.parametrize("is_free", [False, True], ids=["fixed", "free"])
def test_a_fourier_layer_computes_only_its_low_modes(is_free):
    weights = [ds.to_tensor(signal("fft", 2, 2, 4, 4), stop_gradient=False) for _ in range(2)]
    spec = ds.static.InputSpec([None, 2, None, None], "float64", stop_gradient=False)
    function = compiled(fourier_layer, *[spec] * is_free)
    for shape in [(4, 2, 20, 70), (3, 2, 17, 81)][: 1 + is_free]:
        x = ds.to_tensor(RNG.normal(size=shape), stop_gradient=False)
        assert_close(function(x, *weights), fourier_layer(x, *weights))
    transforms = [line for line in function.explain().splitlines() if "fft(" in line]
    assert transforms
    assert all("2, 4, " in line for line in transforms)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: fft.fft(x, norm="unit"), ValueError, "fft: norm must be"),
        (lambda x: fft.fft(x, 0), ValueError, "fft: needs at least one point"),
        (lambda x: fft.irfft(x[:, :1]), ValueError, "irfft: needs at least one point"),
        (lambda x: fft.ifft(x, axis=2), ValueError, "ifft: axis 2 is out of range"),
        (lambda x: fft.rfft(1j * x), TypeError, "rfft: needs a real tensor"),
        (lambda x: fft.fft2(x[0]), ValueError, "fft2: needs 2 or more axes"),
        (lambda x: fft.fftn(x, axes=(0, -2)), ValueError, "fftn: .*twice"),
        (lambda x: fft.fftn(x, (2, 2), (0,)), ValueError, "fftn: needs one length for each"),
        (lambda x: fft.fft(x.sum()), ValueError, "fft: needs 1 or more axes"),
    ],
)
def test_bad_input_is_explained(call, error, message):
    for function in (call, ds.jit.to_static(call)):
        with pytest.raises(error, match=message):
            function(ds.ones([2, 3]))
