"""No public function, and no gradient of one, leaves native code on float32 or float64."""

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.executor.native.fallback import Interpreted, Rerun
from dy2stat.executor.native.ops import is_lowered
from dy2stat.executor.native.schedule import schedule
from dy2stat.program.simplify.specialise import specialise
from tests.nn.table import CASES as LAYER_CASES
from tests.ops.table import CASES as OP_CASES

# Tests beside the two tables hold that they name every function but those below.
CASES = [*OP_CASES, *LAYER_CASES]

# The functions that make tensors, for a float matrix `x` with elements between 0 and 1.
MAKERS = {
    **dict.fromkeys(["empty", "ones", "zeros"], lambda f, x: f([2, 3], x.dtype)),
    **dict.fromkeys(
        ["rand", "randn", "standard_normal", "uniform"], lambda f, x: f([2, 3], x.dtype)
    ),
    **dict.fromkeys(["empty_like", "ones_like", "zeros_like"], lambda f, x: f(x)),
    **dict.fromkeys(["rand_like", "randn_like", "bernoulli", "normal"], lambda f, x: f(x)),
    **dict.fromkeys(["tensor", "to_tensor"], lambda f, x: f([x[0, 0], x[1, 1]])),
    **dict.fromkeys(["linspace", "logspace"], lambda f, x: f(x[0, 0], x[1, 1], 5, dtype=x.dtype)),
    **dict.fromkeys(["full_like", "randint_like"], lambda f, x: f(x, 3)),
    "arange": lambda f, x: f(x[0, 0], 4, dtype=x.dtype),
    "eye": lambda f, x: f(3, dtype=x.dtype),
    "full": lambda f, x: f([2], x[0, 0], x.dtype),
    "multinomial": lambda f, x: [f(x, 2), f(x, 5, replacement=True)],
    "randint": lambda f, x: f(0, 5, [3]),
    "randperm": lambda f, x: f(5),
}
NO_COMPUTATION = {
    "seed",
    "get_rng_state",
    "set_rng_state",
    "from_dlpack",
    "to_dlpack",
    "from_numpy",
}


@pytest.fixture(autouse=True)
def no_step_is_rerun(monkeypatch):
    """`explain` does not show a step that hands over to the interpreter as it runs."""
    monkeypatch.setattr(Rerun, "__call__", lambda rerun, _: pytest.fail(rerun.step.describe()))


def assert_native(function, *arguments):
    compiled = ds.jit.to_static(function, full_graph=True, backend="native")
    compiled(*arguments)
    assert "none interpreted" in compiled.explain(), compiled.explain()


def with_gradients(function, inputs):
    results = function(*inputs)
    results = list(results) if isinstance(results, list | tuple) else [results]
    tracked = [y.sin().sum() for y in results if not y.stop_gradient]
    floats = [x for x in inputs if not x.stop_gradient]
    return results, ds.grad(tracked, floats, allow_unused=True) if tracked else []


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_functions_of_tensors(case, dtype):
    """These are too many to compile, so this reads the steps that `explain` would list."""
    arrays = [np.asarray(x, dtype if x.dtype.kind == "f" else None) for x in case.arrays]
    function = case.function
    traced = ds.jit.to_static(
        lambda *xs: with_gradients(function, xs), full_graph=True, backend="interpreter"
    )
    traced(*[ds.to_tensor(x, stop_gradient=x.dtype.kind != "f") for x in arrays])
    program = traced.concrete_program
    planned, _ = specialise(program, [x.type for x in program.inputs], is_lowered)
    steps = schedule(planned.body, threads=2).walk()
    assert [step.describe() for step in steps if isinstance(step, Interpreted)] == []


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_that_make_tensors(dtype):
    names = {*ds._ops.creation.__all__, *ds._ops.sampling.__all__}
    assert names - {case.name for case in CASES} - NO_COMPUTATION == MAKERS.keys()
    calls = [(call, getattr(ds, name)) for name, call in MAKERS.items()]
    assert_native(lambda x: [call(f, x) for call, f in calls], ds.rand([2, 3], dtype))


AFTER_A_MASK = [
    *(lambda y, f=f: f(y, 0) for f in (ds.sum, ds.prod, ds.max, ds.var, ds.logsumexp, ds.sort)),
    *(lambda y, f=f: f(y, 0) for f in (ds.cumsum, ds.cumprod, ds.logcumsumexp, ds.cummax)),
    lambda y: y.topk(2, 0),
    lambda y: y.norm(axis=0),
    lambda y: ds.searchsorted(y[:, 0].sort(), y),
    lambda y: y.T @ y,
    lambda y: y @ y.T,
]


def test_products_reductions_and_orders_of_a_size_that_data_decides():
    def step(x):
        return [with_gradients(lambda x, f=f: f(x[x[:, 0] > 0.5]), [x]) for f in AFTER_A_MASK]

    assert_native(
        step, ds.to_tensor(np.random.default_rng(0).random((3000, 3)), stop_gradient=False)
    )


def test_empty_tensors():
    def step(x):
        return x.sum(0), x.prod(0), x.logsumexp(0), x.max(1), x.T @ x, x @ x.T, x.sort(0), x.exp()

    assert_native(step, ds.zeros([0, 3]))
    for found, expected in zip(ds.jit.to_static(step)(ds.zeros([0, 3])), step(ds.zeros([0, 3]))):
        np.testing.assert_array_equal(found.numpy(), expected.numpy(), strict=True)
