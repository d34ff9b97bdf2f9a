"""Decides whether two runs differ by more than rounding can explain.

No fixed tolerance can: a cancellation, a pole or a kink turns one ulp into any error at all. So
the reference is run again with each op's result off by a few ulps, and each element of an answer
must lie near the values that it then takes. A well-conditioned element gets just those few ulps.
"""

import numpy as np

from dy2stat.executor.interpreter import Interpreter, run_kernel
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import split_rules

ULPS = 4
MARGIN = 4  # times the spread of the noisy runs
NOISY_RUNS = 24

# Their results are not rounded, so a tie stays a tie.
EXACT = {
    *(prim.constant, prim.copy, prim.detach, prim.neg, prim.abs_, prim.sign, prim.where),
    *(prim.select, prim.norm_probe),
    *(prim.floor, prim.ceil, prim.round_, prim.cast, prim.random, prim.take, prim.put),
    *(prim.reshape, prim.broadcast, prim.transpose, prim.concat, prim.slice_, prim.unslice),
}
# Their sign of zero is open, and nothing else.
CHOICES = {prim.maximum, prim.minimum, prim.max_, prim.min_, prim.cummax}
# They add in any order, so their error grows with the terms and not with the result.
SUMS = {
    *(prim.sum_, prim.sum_to, prim.cumsum, prim.recurrence, prim.scatter_add),
    *(prim.matmul, prim.conv, prim.conv_input, prim.conv_weight),
}
# Their error is spread over the whole result.
FACTORISATIONS = {
    *(
        prim.solve,
        prim.solve_triangular,
        prim.slogdet,
        prim.cofactors,
        prim.cofactors_slope,
        prim.matrix_exp,
    ),
    *(prim.cholesky, prim.lu, prim.eigh, prim.qr, prim.svd),
    *(prim.from_eigenvalues, prim.from_singular_values, prim.pinv, prim.matrix_exp_slope),
}


class NoisyInterpreter(Interpreter):
    """The error of the `absolute` primitives does not shrink near their zeros."""

    def __init__(self, program, absolute=()):
        super().__init__(program)
        self.absolute = {prim.logsumexp, prim.lgamma, prim.polygamma, *absolute}
        self.rng = np.random.default_rng(0)

    def run_op(self, op, operands):
        results = super().run_op(op, operands)
        if op.regions or op.primitive in EXACT:
            return results
        return [self._noisy(op, operands, x) if x.dtype.kind == "f" else x for x in results]

    def _noisy(self, op, operands, result):
        if op.primitive in SUMS:  # numpy's own order may be the less accurate one
            wide = np.longdouble if op.primitive in (prim.sum_, prim.sum_to) else np.float64
            (precise,) = run_kernel(op, _on_floats(lambda x: x.astype(wide), operands))
            result = precise.astype(result.dtype)
        # Neighbours often err alike, and a sum over them does not average that away.
        noise = self.rng.uniform(-1, 1, result.shape) + self.rng.uniform(-1, 1)
        bound = _error_bound(op, operands, result, self.absolute)
        error = np.nan_to_num(noise * bound, posinf=0, neginf=0)
        noisy = np.asarray(result + error, result.dtype)
        return np.where(noisy == 0, np.copysign(noisy, noise), noisy).astype(result.dtype)


def _on_floats(function, arrays):
    return [function(x) if x.dtype.kind == "f" else x for x in arrays]


def _error_bound(op, operands, result, absolute):
    if op.primitive in CHOICES:
        return 0
    scale, info = np.abs(result), np.finfo(result.dtype)
    if op.primitive in SUMS:
        (scale,) = run_kernel(op, _on_floats(np.abs, operands))
        scale = scale * np.clip(_terms(op, operands, result) ** 0.5 / 4, 1, 16)
    elif op.primitive in absolute:
        scale = scale + 1
    elif op.primitive in FACTORISATIONS:
        scale = 4 * scale.max(initial=1)
    elif op.primitive is prim.prod:
        scale = scale * max(_terms(op, operands, result), 1) ** 0.5
    underflow = np.where(scale == 0, 0, float(info.smallest_subnormal))
    return ULPS * (float(info.eps) * scale.astype(np.float64) + underflow)


def _terms(op, operands, result):
    """About how many terms go into one element."""
    if op.primitive is prim.matmul:
        return operands[0].shape[-2 if op.attrs["transpose_a"] else -1]
    if op.primitive is prim.cumsum:
        return result.shape[op.attrs["axis"]]
    return operands[0].size / max(result.size, 1)


def outcome(function, *arguments):
    """The results, or the error that a program may raise on bad values."""
    try:
        return function(*arguments)
    except (ArithmeticError, IndexError, ValueError) as error:
        return error
    except RuntimeError as error:
        if split_rules.REASON not in str(error):  # a refusal that waits for the path to be taken
            raise
        return error


class Reference:
    """What the interpreter makes of a program as it was written."""

    def __init__(self, program, inputs, absolute=()):
        self.inputs = inputs
        self.expected = outcome(Interpreter(program), *inputs)
        self._noisy = NoisyInterpreter(program, absolute)
        self._samples = []

    @property
    def fails(self):
        return isinstance(self.expected, Exception)

    def check(self, name, actual):
        if self.fails or isinstance(actual, Exception):
            same = type(actual) is type(self.expected) and str(actual) == str(self.expected)
            if not same and isinstance(actual, Exception):
                raise AssertionError(f"{name} raised {actual!r}") from actual
            assert same, f"{name} did not raise {self.expected!r}"
            return
        assert len(actual) == len(self.expected)
        with np.errstate(all="ignore"):
            for position, result in enumerate(actual):
                self._check_result(f"{name}, result {position}", position, result)

    def check_where_finite(self, name, actual, is_wild=False):
        """For another route to the same derivatives, which may get round a `0 * inf`.

        If an input is NaN or infinite, it may also meet one that the reference gets round.
        """

        def masked(x, y):
            return np.where(np.isfinite(y) & (np.isfinite(x) | (not is_wild)), x, y)

        if not self.fails and not isinstance(actual, Exception):
            pairs = zip(actual, self.expected, strict=True)
            actual = [masked(x, y) if x.shape == y.shape else x for x, y in pairs]
        self.check(name, actual)

    def _check_result(self, name, position, actual):
        expected = self.expected[position]
        assert actual.dtype == expected.dtype, f"{name} is {actual.dtype}, not {expected.dtype}"
        if actual.shape == expected.shape and not _outliers(actual, [expected]).any():
            return
        for runs in (2, NOISY_RUNS):
            while len(self._samples) < runs:
                self._samples.append(outcome(self._noisy, *self.inputs))
            samples = [run[position] for run in self._samples if isinstance(run, list)]
            if any(sample.shape != expected.shape for sample in samples):
                return  # the shape itself hangs on a rounding
            assert actual.shape == expected.shape, f"{name}: {actual.shape}, not {expected.shape}"
            wrong = _outliers(actual, [expected, *samples])
            if not wrong.any():
                return
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{name}: {wrong.sum()} of {wrong.size} elements differ. At {at} it is "
            f"{actual[at]!r}, not {expected[at]!r} ± {np.ptp([s[at] * 1.0 for s in samples]):.1e}"
        )


def _outliers(actual, samples):
    expected = samples[0]
    same = (actual == expected) | ((actual != actual) & (expected != expected))
    if same.all():
        return ~same
    others = np.array(samples)
    unstable = ((others != expected) & ((others == others) | (expected == expected))).any(0)
    if expected.dtype.kind != "f":
        return ~(same | unstable)
    spread = np.abs(others.astype(np.float64) - expected).max(0)
    slack = MARGIN * spread + ULPS * np.finfo(expected.dtype).eps * np.abs(expected)
    near = np.isfinite(expected) & (np.abs(actual.astype(np.float64) - expected) <= slack)
    return ~(same | near | (unstable & ~np.isfinite(spread)))


def check_slope(function, slope):
    """Compare `slope` with differences of `function` about 0. False if it is too rough to tell."""
    for step in (1e-6, 1e-8):  # a faint, fast ripple can slip between the points of the first
        values = np.array([function(step * k) for k in (-3, -1, 0, 1, 3)])
        if not np.isfinite([*values, slope]).all():
            return False
        slopes = np.diff(values) / (step * np.array([2, 1, 1, 2]))
        estimate, doubt = slopes[1:3].mean(), np.ptp(slopes) + 1e-13 * (1 + abs(values[2])) / step
        if doubt > 1e-3 * (1 + abs(estimate)):
            return False
        if abs(slope - estimate) <= 2 * doubt + 1e-6 * (1 + abs(estimate)):
            return True
    raise AssertionError(f"the derivative is {slope}, but differences give {estimate}")
