"""A long Python loop becomes one `loop`, unless that would change what it gives."""

import collections
import logging
import math

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.static import InputSpec
from tests.conversion.support import assert_same, derivatives, flatten, pattern, static, tensor

TRIPS = 60
ROLLED, UNROLLED = [], []
TIMES = np.linspace(0, 1, TRIPS)
TABLE = pattern((TRIPS, 3), 5)
RATES = [0.01 * t for t in range(TRIPS)]
State = collections.namedtuple("State", "position velocity")


def rolls(function):
    ROLLED.append(function)
    return function


def unrolls(reason):
    """The line that prevents rolling ends in a comment that says so."""

    def register(function):
        UNROLLED.append(pytest.param(function, reason, id=function.__name__))
        return function

    return register


@rolls
def over_a_range(x, series):
    total = 0.0
    for t in range(TRIPS):
        x = ds.tanh(x + series[t])
        total = total + x.sum()
    return x, total, t


@rolls
def over_a_range_of_a_tensor(x, series):
    for _ in range(ds.to_tensor(TRIPS)):
        x = ds.sin(x) + series[0]
    return x


@rolls
def backwards_in_steps(x, series):
    for t in reversed(range(3, 3 * TRIPS, 3)):
        x = ds.sin(x) + series[t // 3] / t
    return x, t


@rolls
def over_rows(x, series):
    for row in series:
        x = ds.tanh(x * row + 1)
    return x, row


@rolls
def over_reversed_rows(x, series):
    for row in reversed(series):
        x = ds.tanh(x * row + 1)
    return x


@rolls
def over_zip_and_enumerate(x, series):
    for i, (early, late) in enumerate(zip(series, series.flip(0)), start=2):
        x = ds.sin(x) + (late - early) / i
    return x, i


@rolls
def over_a_strict_zip(x, series):
    for rate, row in zip(RATES, series, strict=True):
        x = ds.sin(x) + rate * row
    return x, rate


@rolls
def over_a_list_of_tensors(x, series):
    for row in (series * 2).unbind(0):
        x = ds.sin(x) + row
    return x


@rolls
def over_arrays(x, series):
    for t, time in enumerate(TIMES):
        x = ds.sin(x) * np.cos(time) + ds.to_tensor(TABLE[t]) * TABLE[t, 0] + ds.to_tensor(time)
    return x + series[0], time


@rolls
def in_a_comprehension(x, series):
    return ds.stack([ds.sin(x * row) for row in series])


@rolls
def in_a_sum(x, series):
    return sum(ds.sin(x * series[t]) for t in range(TRIPS))


@rolls
def nested(x, series):
    states, steps = [], 0
    for row in series:
        for k in range(50):
            x = x + 0.01 * ds.sin(x * row + k)
            states.append(x)
        steps += 50
    return ds.stack(states).mean(0), len(states), steps


@rolls
def with_a_break_on_a_tensor(x, series):
    for row in series:
        x = x + row * row
        if x.sum() > 30:
            break
    return x


@rolls
def with_a_break_on_the_counter(x, series):
    states = []
    for t in range(1000):
        if t == 40:
            break
        x = ds.sin(x) + series[t]
        states.append(x)
    else:
        x = -x
    return ds.stack(states).reshape([t, 3]), x


@rolls
def with_a_return(x, series):
    for t in range(TRIPS):
        x = ds.sin(x) + series[t]
        if t == 50:
            return x, t
    return None


@rolls
def with_continue(x, series):
    for t in range(TRIPS):
        if t % 3 == 0:
            continue
        x = ds.sin(x) + series[t]
    return x


@rolls
def as_a_while(x, series):
    time, states = 0.0, []
    while time < 0.7:
        x = x + 0.01 * (series[0] * math.cos(time) - x)
        time += 0.01
        states.append(x)
    return ds.stack(states), time, len(states)


@rolls
def reading_the_last_states(x, series):
    states = [x, x * 2]
    for row in series:
        states.append(ds.sin(states[-1]) - 0.3 * states[-2] + row)
    return ds.stack(states), states[-1], len(states)


@rolls
def writing_rows(x, series):
    out = ds.zeros_like(series)
    out[0] = x
    for t in range(1, TRIPS):
        out[t] = ds.sin(out[t - 1]) + series[t]
    return out


@rolls
def keeping_every_seventh(x, series):
    kept, times = [], []
    for t in range(TRIPS):
        x = ds.sin(x) + series[t]
        if t % 7 == 0:
            kept.append(x)
            times.append(t * 0.5)
    return ds.stack(kept).reshape([len(kept), -1]), times


@rolls
def treating_the_first_trip_apart(x, series):
    for t in range(TRIPS):
        if t == 0:
            before = None
        else:
            x = ds.sin(x) + before
        before = series[t]
    return x


@rolls
def sliding_a_window(x, series):
    for t in range(len(series) - 3):
        x = ds.sin(x) + series[t : t + 4].mean(0) + series[:, 1][t]
    return x


@rolls
def settling_after_two_trips(x, series):
    last = before = 0.0
    for row in series:
        last, before = ds.sin(x * row + before) + last * 0.5, last
    return last, before


@rolls
def with_grad_inside(x, series):
    for row in series:
        (slope,) = ds.grad((ds.sin(x) * row).sum(), x, create_graph=True)
        x = x - 0.1 * slope
    return x


@rolls
def with_grad_after(x, series):
    y = x
    for row in series:
        y = y + 0.1 * ds.sin(y * row)
    return ds.grad(y.sum(), [x, series], create_graph=True)


@rolls
def with_a_record(x, series):
    state = {"body": State(x, 0 * x)}
    for row in series:
        position, velocity = state["body"]
        state["body"] = State(position + 0.1 * velocity, velocity - 0.1 * position * row)
    return state


@rolls
def going_through_its_list_again(x, series):
    states = []
    for row in series:
        x = ds.sin(x) + row
        states.append(x)
    return ds.stack([(state - row) ** 2 for state, row in zip(states, series)])


@rolls
def with_pairs_taken_apart(x, series):
    pairs = []
    for row in series:
        x = ds.sin(x) + row
        pairs.append((x, x.sum()))
    states, sums = zip(*pairs)
    return ds.vstack(states), ds.hstack(states), ds.add_n(states), ds.vstack(sums), ds.hstack(sums)


@rolls
def with_modular_ints(x, series):
    seed = 7
    for _ in range(TRIPS):
        seed = seed * 1103515245 % 2**31
        x = ds.sin(x) + series[seed % TRIPS]
    return x, seed


@rolls
def cycling_through_functions(x, series):
    for t in range(TRIPS):
        x = (ds.sin, ds.cos, ds.tanh)[t % 3](x) + series[t]
    return x


@rolls
def with_an_infinite_slope_in_a_variable_that_is_overwritten(x, series):
    for t in range(TRIPS):
        root = ds.sqrt(x * x * abs(t - 20))
        x = x + 0.01 * series[t]
    return root


@rolls
def with_an_infinite_slope_in_an_item_that_is_not_read(x, series):
    roots = [ds.sqrt(x * x * abs(t - 20)) + series[t] for t in range(len(series))]
    return roots[-1] + ds.stack(roots[30:40]).sum(0) + roots[7]


@unrolls("cannot be a key")
def with_the_counter_as_a_key(x, series):
    states = {}
    for t in range(TRIPS):
        states[t] = x = ds.sin(x) + series[t]  # prevents it
    return states[30]


@unrolls("a size differs")
def with_a_growing_slice(x, series):
    for t in range(1, TRIPS):
        x = ds.sin(x) + series[:t].mean(0)  # prevents it
    return x


@unrolls("a tensor of")
def with_a_growing_tensor(x, series):
    for row in series:  # prevents it
        x = ds.concat([x, ds.sin(row + x[-1])])
    return x


@unrolls("raises on some trip")
def with_a_large_power(x, series):
    for t in range(80):
        x = x + series[0] / 2**t  # prevents it
    return x


@unrolls("outgrows 64 bits")
def with_large_sums(x, series):
    a, b = 1, 1
    for _ in range(100):  # prevents it
        a, b = b, a + b
        x = ds.sin(x) + series[0]
    return x, b


@unrolls("a Python int")
def with_an_int_or_a_float(x, series):
    for t in range(TRIPS):
        scale = 1 if t % 2 else 0.5  # prevents it
        x = ds.sin(x) + series[t] * scale
    return x, scale


@unrolls("needs the data")
def with_the_counter_as_an_axis(x, series):
    square = x[:, None] * series[0]
    for t in range(TRIPS):
        square = ds.sin(square + square.mean(t % 2))  # prevents it
    return square


@unrolls("from Python")
def with_numpy_on_the_counter(x, series):
    for t in range(TRIPS):
        x = ds.sin(x) + series[t] * np.interp(t, [0, TRIPS], [1, 2])  # prevents it
    return x


@unrolls("from Python")
def with_a_method_of_float(x, series):
    for t in range(TRIPS):
        x = ds.sin(x) + series[t] * (t / 4).is_integer()  # prevents it
    return x


@unrolls("item of a list")
def with_grad_by_an_item(x, series):
    states = []
    for row in series:
        x = x + 0.1 * ds.sin(x * row)
        states.append(x)
    return ds.grad(x.sum(), states[30], create_graph=True)  # prevents it


@unrolls("registers a hook")
def with_hooks(x, series):
    for row in series:
        x = ds.sin(x) + row
        x.register_hook(lambda grad: grad * 0.9)  # prevents it
    return x


@unrolls("assign to the items")
def filling_a_list(x, series):
    states = [None] * TRIPS
    for t in range(TRIPS):
        states[t] = x = ds.sin(x) + series[t]  # prevents it
    return ds.stack(states)


@unrolls("only Python")
def over_a_generator(x, series):
    for row in (row * 2 for row in series):  # prevents it
        x = ds.sin(x) + row
    return x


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
    assert all(line.startswith(f"rolled the loop at {__file__}:") for line in lines)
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
    number = int(line.split(f"because of {__file__}:")[1].split(":")[0])
    with open(__file__, encoding="utf-8") as source:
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
