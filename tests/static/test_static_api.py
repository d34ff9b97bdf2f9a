"""Programs built explicitly with ds.static and run by an Executor."""

import contextlib

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.program.location import ConversionError
from tests.autograd.support import X, check, compiled, leaf


@contextlib.contextmanager
def static_mode():
    """Opens a fresh program; run(fetch_list, **feed) executes it."""
    ds.enable_static()
    main, startup = ds.static.Program(), ds.static.Program()
    executor = ds.static.Executor(ds.CPUPlace())
    started = []

    def run(fetch_list, **feed):
        if not started:
            started.append(executor.run(startup))
        feed = {name: np.asarray(value) for name, value in feed.items()}
        return executor.run(main, feed=feed, fetch_list=fetch_list)

    try:
        with ds.static.program_guard(main, startup):
            yield run
    finally:
        ds.disable_static()


@pytest.fixture
def run():
    with static_mode() as run:
        yield run


def variable(name, shape):
    x = ds.static.data(name, shape, "float64")
    x.stop_gradient = False
    return x


def parameter(shape, value):
    initializer = ds.nn.initializer.Constant(value)
    return ds.create_parameter(shape, "float64", default_initializer=initializer)


def test_switching_modes():
    ds.enable_static()
    try:
        assert not ds.in_dynamic_mode()
        with ds.static.program_guard(ds.static.Program(), ds.static.Program()):
            x = ds.static.data("x", [None, 3], "float32")
            assert list(x.shape) == [-1, 3]
            assert x.stop_gradient is True
    finally:
        ds.disable_static()
    assert ds.in_dynamic_mode()
    check(leaf([2.0]) * 3, [6.0])


def test_gradients_twice_with_a_dynamic_batch(run):
    x = variable("x", [None])
    first = ds.static.gradients([x * x * x], [x])
    second = ds.static.gradients(first, [x])
    for batch in (np.array([1.0, 2.0]), np.array([3.0, -1.0, 0.5])):
        fetched = run([second[0], first[0]], x=batch)
        assert all(isinstance(value, np.ndarray) for value in fetched)
        check(fetched[0], 6 * batch)
        check(fetched[1], 3 * batch**2)


def test_gradients_with_cotangents_blocked_paths_and_an_unused_input(run):
    x, unused = variable("x", [2]), variable("unused", [2])
    cotangent = ds.static.data("cotangent", [2], "float64")
    a, b = x * 3, x * x
    d_x, d_unused = ds.static.gradients([a * b], [x, unused], [cotangent], no_grad_set=[b])
    assert d_unused is None
    (value,) = run([d_x], x=[1.0, 2.0], unused=[0.0, 0.0], cotangent=[10.0, 100.0])
    check(value, [30.0, 1200.0])


def test_append_backward_pairs_parameters_with_gradients(run):
    x = ds.static.data("x", [None, 3], "float64")
    w, b = parameter([3, 1], 0.5), parameter([1], 0.25)
    y = ds.matmul(x, w) + b
    pairs = ds.static.append_backward((y * y).sum())
    by_name = {p.name: g for p, g in pairs}
    assert len(pairs) == 2
    residual = X @ np.full((3, 1), 0.5) + 0.25
    for _ in range(2):  # nothing accumulates between runs
        d_w, d_b = run([by_name[w.name], by_name[b.name]], x=X)
        check(d_w, 2 * X.T @ residual)
        check(d_b, 2 * residual.sum(0))


def test_minimize_updates_parameters_on_every_run(run):
    error = parameter([2], 0.0) - ds.static.data("target", [2], "float64")
    loss = (error * error).sum()
    ds.optimizer.SGD(learning_rate=0.25).minimize(loss)
    for step in range(3):
        check(run([loss], target=[3.0, 4.0])[0], 25 * 0.25**step)


def test_cond_is_differentiable_twice(run):
    x = variable("x", [2])
    y = ds.static.nn.cond(x.sum() > 0, lambda: x * x, lambda: x * x * x)
    (first,) = ds.static.gradients([y], [x])
    (second,) = ds.static.gradients([first], [x])
    check(np.array(run([y, first, second], x=[1.0, 2.0])), [[1, 4], [2, 4], [2, 2]])
    check(np.array(run([first, second], x=[-1.0, -2.0])), [[3, 12], [-6, -12]])


def test_while_loop_gradient_follows_the_fed_trip_count(run):
    x, count = variable("x", [2]), ds.static.data("count", [1], "int64")
    _, y = ds.static.nn.while_loop(
        lambda done, y: done < count,
        lambda done, y: [done + 1, y * x],
        [ds.zeros([1], "int64"), x * 1.0],
    )
    (g,) = ds.static.gradients([y], [x])
    v = np.array([1.5, -2.0])
    for n in (3, 0, 1):
        value, derivative = run([y, g], x=v, count=np.array([n], "int64"))
        check(value, v ** (n + 1))
        check(derivative, (n + 1) * v**n)


def test_a_network_with_grad_inside_trains_as_in_eager_mode(tmp_path):
    def setup():
        ds.seed(3)
        net = ds.nn.Sequential(
            ds.nn.Linear(3, 4), ds.nn.Tanh(), ds.nn.Linear(4, 1, bias_attr=False)
        )
        rate = ds.optimizer.lr.StepDecay(0.1, step_size=2, gamma=0.5)
        return net, rate, ds.optimizer.Adam(rate, parameters=net.parameters())

    def penalty(net, x):
        x.stop_gradient = False
        return ((ds.static.gradients(net(x), x)[0] - 1) ** 2).mean()

    eager, rate, optimizer = setup()
    expected = []
    for _ in range(5):
        loss = penalty(eager, leaf(X, "float32"))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
        expected.append(float(loss))

    with static_mode() as run:
        net, rate, optimizer = setup()
        loss = penalty(net, ds.static.data("x", [-1, 3]))
        optimizer.minimize(loss)
        for value in expected:
            check(run([loss], x=X.astype("float32"))[0], value)
            rate.step()
        ds.save(net.state_dict(), tmp_path / "state")
    check(ds.load(tmp_path / "state")["0.weight"], eager[0].weight.numpy())


def test_setting_a_parameter_happens_once_and_not_in_each_run(run):
    w = parameter([1], 0.0)
    ds.optimizer.SGD(learning_rate=1.0).minimize(w.sum())
    w.set_value(np.array([10.0]))
    assert [run([w])[0].item() for _ in range(2)] == [9, 8]
    assert w.numpy().item() == 8


def test_each_run_draws_other_random_numbers(run):
    noise = ds.rand([4])
    ds.seed(1)
    first, second = run([noise])[0], run([noise])[0]
    ds.seed(1)
    check(run([noise])[0], first)
    assert not np.array_equal(first, second)


def test_only_the_inputs_that_are_needed_must_be_fed(run):
    x, y = variable("x", [None]), variable("y", [2])
    double, both = 2 * x, x.sum() + y
    check(run([double], x=[1.0])[0], [2.0])
    with pytest.raises(ValueError, match=r"`y` \(float64\[2\]\) is needed"):
        run([both], x=[1.0])
    with pytest.raises(ValueError, match=r"`y` must be float64\[2\], not float64\[1\]"):
        run([both], x=[1.0], y=[1.0])
    with pytest.raises(ValueError, match="'z' is fed"):
        run([double], z=[1.0])


def test_programs_keep_their_ops_apart_and_run_after_static_mode_ends():
    first, second = ds.static.Program(), ds.static.Program()
    with static_mode(), ds.static.program_guard(first):
        x = ds.static.data("x", [1])
        with ds.static.program_guard(second):
            other = ds.exp(ds.static.data("x", [1]))
        y = ds.tanh(x)
    assert "tanh" in str(first)
    assert "tanh" not in str(second)
    check(ds.static.Executor().run(first, {"x": [0.5]}, [y])[0], np.tanh([0.5]))
    with pytest.raises(ValueError, match="another program"):
        ds.static.Executor().run(first, {"x": [0.5]}, [other])


def test_mistakes_in_control_flow_are_explained(run):
    x = variable("x", [2])
    with pytest.raises(ValueError, match=r"true_fn returns float64\[2\], but false_fn float64\[\]"):
        ds.static.nn.cond(x.sum() > 0, lambda: x, x.sum)
    with pytest.raises(ValueError, match="one element"):
        ds.static.nn.cond(x > 0, lambda: x, lambda: x)
    with pytest.raises(ValueError, match="but body returns"):
        ds.static.nn.while_loop(lambda y: y.sum() < 9, lambda y: [y, y], [x])
    with pytest.raises(ConversionError, match=r"static\.nn\.cond"):
        bool(x.sum() > 0)
    y = x * 2
    with pytest.raises(ConversionError, match="from outside it"):
        ds.static.nn.cond(x.sum() > 0, lambda: y.add_(x), lambda: x)


@pytest.mark.parametrize(
    "prepare", [lambda function: function, compiled], ids=["eager", "compiled"]
)
def test_control_flow_functions_work_outside_static_mode(prepare):
    @prepare
    def halve(x):
        (x,) = ds.static.nn.while_loop(lambda y: y.sum() > 1, lambda y: y / 2, [x])
        return ds.static.nn.cond(x.sum() > 0, lambda: x * x, lambda: -x)

    for value, expected, slope in [(3.0, 0.5625, 0.375), (-3.0, 3.0, -1.0)]:
        x = leaf([value])
        y = halve(x)
        check(y, [expected])
        check(ds.grad(y, x)[0], [slope])
