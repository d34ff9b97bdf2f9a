"""A long Python loop becomes one `loop`, unless that would change what it gives."""

import logging

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.static import InputSpec
from tests.conversion import loop_cases
from tests.conversion.loop_cases import (
    ROLLED,
    TRIPS,
    UNROLLED,
    keeping_every_seventh,
    nested,
    sliding_a_window,
    with_an_infinite_slope_in_an_item_that_is_not_read,
    writing_rows,
)
from tests.conversion.support import assert_same, derivatives, flatten, pattern, static, tensor


def inputs(trips=TRIPS):
    return pattern([3], 1), pattern([trips, 3], 2)


def check(function, order=2):
    """Returns the compiled function, having compared its values and their very types."""
    compiled = static(function, backend="interpreter")
    got, wanted = (derivatives(f, inputs(), order) for f in (compiled, function))
    assert_same(got, wanted)
    assert [*map(type, flatten(got))] == [*map(type, flatten(wanted))]
    return compiled


def loop_lines(compiled):
    return [line for line in compiled.explain().splitlines() if "rolled the loop" in line]


@pytest.mark.parametrize("function", ROLLED, ids=lambda function: function.__name__)
def test_rolls(function):
    compiled = check(function, order=1 if function is nested else 2)
    lines = loop_lines(compiled)
    assert lines
    assert all(line.startswith(f"rolled the loop at {loop_cases.__file__}:") for line in lines)
    assert sum(1 for _ in compiled.concrete_program.body.walk()) < 500


@pytest.mark.parametrize("function", ROLLED[::3], ids=lambda function: function.__name__)
def test_rolls_natively(function):
    compiled = static(function, backend="native")
    assert_same(derivatives(compiled, inputs(), 1), derivatives(function, inputs(), 1))


@pytest.mark.parametrize(("function", "reason"), UNROLLED)
def test_unrolls_and_says_why(function, reason):
    (line,) = loop_lines(check(function, order=1))
    assert line.startswith("unrolled")
    assert reason in line
    number = int(line.split(f"because of {loop_cases.__file__}:")[1].split(":")[0])
    with open(loop_cases.__file__, encoding="utf-8") as source:
        assert source.readlines()[number - 1].endswith("# prevents it\n")


def test_a_short_loop_and_one_with_no_tensors_stay_in_python():
    def function(x, series):
        squares = [t * t for t in range(1000)]
        for t in range(5):
            x = ds.sin(x) + series[t] * squares[t]
        return x

    assert not loop_lines(check(function))


def test_only_the_loop_at_fault_is_unrolled():
    def function(x, series):
        seen = {}
        for t in range(50):
            for row in series:
                x = x + 0.01 * ds.sin(x * row)
            seen[t] = x
        for row in series:
            x = ds.sin(x) + row
        return x + seen[3]

    kinds = [line.split()[0] for line in loop_lines(check(function, order=0))]
    assert kinds == ["rolled", "rolled", "unrolled"]


def test_the_items_of_a_returned_list_keep_their_history():
    def trajectory(x, series):
        states = [x]
        for row in series:
            states.append(states[-1] + 0.1 * ds.sin(states[-1] * row))
        return states

    def slope(function):
        states = function(*map(tensor, inputs()))
        return ds.grad(states[-1].sum(), states[30])

    assert_same(slope(static(trajectory, backend="interpreter")), slope(trajectory))


def test_weights_that_no_trip_picks_get_no_gradient():
    weights = [tensor(0.1 * t) for t in range(TRIPS + 1)]

    @static(backend="interpreter")
    def function(x):
        for t in range(TRIPS):
            x = ds.sin(x * weights[t])
        return x

    function(tensor(1.0)).backward()
    assert [w.grad is None for w in weights] == [False] * TRIPS + [True]


def test_effects_happen_on_their_trips(capsys, caplog):
    def function(x):
        for t in range(TRIPS):
            x = ds.sin(x)
            if t % 25 == 0:
                print(f"trip {t}: {x:.3f}")
                logging.warning("trip %d", t)
        return x

    compiled, seen = static(function), []
    for each in (function, compiled, compiled):
        each(tensor(1.0))
        seen.append((capsys.readouterr().out, caplog.messages))
        caplog.clear()
    assert seen[0] == seen[1] == seen[2]
    assert loop_lines(compiled)[0].startswith("rolled")


def test_an_index_out_of_range_raises_as_in_eager_mode():
    def function(x, series):
        for t in range(TRIPS + 1):
            x = x + series[t]
        return x

    with pytest.raises(IndexError, match="60"):
        static(function)(*map(tensor, inputs()))


def test_python_floats_round_as_in_python():
    def function(x):
        ties = [x * (0.1 * t + 0.2 == 0.3 + 0.1 * (t - 1)) for t in range(200)]
        return ds.stack(ties)

    assert_same(static(function, backend="native")(tensor(1.0)), function(tensor(1.0)))


def test_random_numbers_are_those_of_eager_mode():
    def walk(x):
        for _ in range(TRIPS):
            x = x + ds.randn([3], "float64")
        return x

    results = []
    for function in (walk, static(walk)):
        ds.seed(3)
        results.append([function(tensor(np.zeros(3))), ds.randn([2])])
    assert_same(*results)


def test_training_steps_roll():
    def trained(decorate):
        ds.seed(0)
        net = ds.nn.Linear(3, 1)
        optimizer = ds.optimizer.Adam(0.01, parameters=net.parameters())

        def epoch(data):
            for start in range(0, 200, 4):
                (net(data[start : start + 4]) - 1).square().mean().backward()
                optimizer.step()
                optimizer.clear_grad()

        epoch = decorate(epoch)
        for _ in range(2):
            epoch(ds.to_tensor(pattern([200, 3], 1), "float32"))
        return epoch, net.parameters()

    compiled, parameters = trained(static)
    assert_same(parameters, trained(lambda function: function)[1])
    assert loop_lines(compiled)[0].startswith("rolled")


def test_a_rolled_loop_is_saved(tmp_path):
    specs = [InputSpec([3], "float64"), InputSpec([TRIPS, 3], "float64")]
    ds.jit.save(static(writing_rows, input_spec=specs), str(tmp_path / "model"))
    loaded = ds.jit.load(str(tmp_path / "model"))
    assert_same(derivatives(loaded, inputs(), 1), derivatives(writing_rows, inputs(), 1))


@pytest.mark.parametrize("backend", ["interpreter", "native"])
def test_a_new_length_compiles_nothing(backend):
    def function(x, series):
        total, states = 0.0, []
        for t in range(series.shape[0]):
            x = ds.tanh(x + series[t])
            total = total + x.sum()
            states.append(x)
        return total, ((ds.stack(states) - series) ** 2).mean()

    compiled, programs = static(function, backend=backend), []
    for trips in (60, 70, 3, 1, 200):
        assert_same(*(derivatives(f, inputs(trips), 1) for f in (compiled, function)))
        programs.append(compiled.concrete_program)
    assert len({*map(id, programs[1:])}) == 1


@pytest.mark.parametrize(
    "function",
    [sliding_a_window, keeping_every_seventh, with_an_infinite_slope_in_an_item_that_is_not_read],
    ids=lambda function: function.__name__,
)
def test_rolls_at_free_sizes(function):
    compiled, programs = static(function, backend="interpreter"), set()
    for trips, width in ((60, 3), (70, 4), (65, 2)):
        values = pattern([width], 1), pattern([trips, width], 2)
        assert_same(*(derivatives(f, values, 1) for f in (compiled, function)))
        assert all(line.startswith("rolled") for line in loop_lines(compiled))
        programs.add(compiled.concrete_program)
    assert len(programs) == 2


def test_a_free_length_changes_no_result():
    def trajectory(x, series):
        total, states = 0, [x]
        for row in series:
            states.append(states[-1] + 0.1 * ds.sin(states[-1] * row))
            total = total + row.sum()
        return states, total

    compiled = static(trajectory, backend="interpreter")
    for trips in (5, 6, 7, 0):
        results = [f(*map(tensor, inputs(trips))) for f in (compiled, trajectory)]
        assert_same(*results)
        assert type(results[0][1]) is type(results[1][1])
        if trips:
            assert_same(*(ds.grad(states[-1].sum(), states[3]) for states, _ in results))


@pytest.mark.parametrize("grows", [False, True])
def test_a_call_into_python_that_no_trip_reaches_is_no_obstacle(grows):
    def checked(x, series):
        for t in range(TRIPS):
            if x.sum() > 50:
                raise ValueError("%s" % x.numpy())  # noqa: UP031
            x = x + (series[: t + 1].mean() if grows else 1)
        return x

    compiled, series = static(checked, backend="interpreter"), ds.ones([TRIPS])
    assert compiled(ds.to_tensor([-20.0]), series).tolist() == [40]
    assert loop_lines(compiled)[0].startswith("unrolled" if grows else "rolled")
    with pytest.raises(ValueError, match=r"^\[51\.\]$"):
        compiled(ds.to_tensor([0.0]), series)


def test_a_call_into_python_in_one_late_trip():
    def sometimes(x):
        for t in range(TRIPS):
            x = x + (ds.to_tensor(np.sort(x.numpy())) * next(counts) if t == 40 else 1)
        return x

    counts = iter(range(1, 9))
    compiled = static(sometimes, backend="interpreter")
    assert [compiled(ds.zeros([1])).item() for _ in range(2)] == [99, 139]
