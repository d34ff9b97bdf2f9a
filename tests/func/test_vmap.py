"""`vmap` gives what a loop over the lanes gives, eagerly and compiled, with its derivatives."""

import collections

import numpy as np
import pytest

import dy2stat as ds
from dy2stat.func import grad, vmap
from dy2stat.jit import ConversionError
from dy2stat.static import InputSpec
from tests.conversion.support import assert_same, derivatives, pattern, static, tensor

CASES = []
Pair = collections.namedtuple("Pair", "first second")


def case(function):
    CASES.append(function)
    return function


class Cube(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x**3 * w

    @staticmethod
    def backward(ctx, grad):
        x, w = ctx.saved_tensor()
        return 3 * x * x * w * grad, x**3 * grad


@case
def plain(x, w):
    return ds.tanh(ds.outer(x, w) @ x).cumsum() + ds.sort(x * w)[1] + x.norm()


@case
def positions_by_lane(x, w):
    y = x * 1
    y[ds.argmax(x)] = w[ds.argmin(x)]
    return y * x[ds.argsort(x)]


@case
def linear_algebra(x, w):
    matrix = ds.outer(w, w) + ds.eye(3, dtype="float64")
    return ds.linalg.solve(matrix, x) * ds.linalg.det(matrix + ds.diag(x))


@case
def guarded_root(x, w):
    if x[0] > 0:
        return ds.sqrt(x[0]) * w
    return ds.log(-x[0]) * x


@case
def infinite_slope_before_a_branch(x, w):
    root = ds.sqrt(x[0] * x[0] * bool(x[1] > 0))
    if root > 0:
        return w / root
    return x


@case
def guarded_index(x, w):
    position = (x[0] * 9).astype("int64")
    if 0 <= position < 3:
        assert x[0] > -0.2
        return w[position] * x
    return x / 2


@case
def guarded_cholesky(x, w):
    if (x > -0.9).all():
        x = ds.linalg.cholesky(ds.diag(x + 0.9)) @ w
    return x


@case
def branch_that_no_lane_takes(x, w):
    if x.sum() > 100:
        raise ValueError("too large")
    return x * w if w[0] > -5 else ds.log(x)


@case
def newton(x, w):
    goal = (x * x).sum() * 40 + w[0] ** 2
    root, steps = goal, 0
    while abs(root * root - goal) > 1e-3:
        root, steps = (root + goal / root) / 2, steps + 1
    return root * steps * x


@case
def would_reach_nan_after_its_end(x, w):
    y = abs(x[0]) * 9 + w[1] ** 2
    while y > 1:
        y = ds.sqrt(y - 1)
    return y * x


@case
def nested_loops_with_jumps(x, w):
    for _ in range(int(abs(x[0]) * 4)):
        for k in range(20):
            if x[k % 3] > 0.8:
                break
            x = x + 0.1 * w * w + 0.05
        x = ds.sin(3 * x)
    return x


@case
def long_loop(x, w):
    states = []
    for t in range(50):
        x = ds.sin(x) + w / (t + 1)
        states.append(x)
    return ds.stack(states).mean(0)


@case
def grad_inside(x, w):
    return ds.grad(ds.sin(x * w).sum() ** 2, [x], create_graph=True)[0]


@case
def grad_by_a_shared_tensor(x, w):
    return ds.grad(ds.sin(x * w).sum() ** 2, [w], create_graph=True)[0]


@case
def grad_through_a_while(x, w):
    y = x * x + 0.1
    while y.sum() < 5:
        y = y * 1.5 + ds.sin(y * w) ** 2
    return sum(ds.grad(ds.sin(y).sum(), [x, w], create_graph=True))


@case
def grad_through_a_branch(x, w):
    y = ds.sqrt(x[0]) * w if x[0] > 0 else x * x
    return ds.grad(ds.sin(y + x).sum(), x, create_graph=True)[0]


@case
def with_a_pylayer(x, w):
    return Cube.apply(x, w)


@case
def with_a_hook(x, w):
    y = x * w
    y.register_hook(lambda grad: grad * 2)
    return ds.sin(y)


@case
def nested(x, w):
    return vmap(lambda a: vmap(lambda b: a * b if a > b else ds.exp(a))(w))(x).sum(1)


INPUTS = pattern([5, 3], 1), pattern([3], 2)


def lane_by_lane(function):
    return lambda xs, w: ds.stack([function(x * 1, w) for x in xs])


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_agrees_with_a_loop_over_the_lanes(function):
    expected, mapped = derivatives(lane_by_lane(function), INPUTS, 2), vmap(function, (0, None))
    assert_same(derivatives(mapped, INPUTS, 2), expected)
    assert_same(derivatives(static(mapped, backend="native"), INPUTS, 1), expected[:2])
    in_chunks = vmap(function, (0, None), chunk_size=2)
    assert_same(derivatives(in_chunks, INPUTS, 1), expected[:2])


@pytest.mark.parametrize("function", [plain, guarded_root, newton, grad_through_a_while])
def test_is_saved_with_a_free_batch(function, tmp_path):
    specs = [InputSpec([None, 3], "float64"), InputSpec([3], "float64")]
    ds.jit.save(vmap(function, (0, None)), str(tmp_path / "model"), specs)
    loaded = ds.jit.load(str(tmp_path / "model"), backend="interpreter")
    # Under `vmap`, an arm that no lane takes gives `w` a gradient of zeros.
    by_lanes = lane_by_lane(lambda x, w: function(x, w) + 0 * w)
    for lanes in (4, 1):
        values = pattern([lanes, 3], 1), INPUTS[1]
        for reference in (vmap(function, (0, None)), by_lanes):
            assert_same(derivatives(loaded, values, 1), derivatives(reference, values, 1))
    assert loaded(tensor(np.zeros((0, 3))), tensor(INPUTS[1])).shape == [0, 3]


def test_sizes_within_a_lane_may_change_between_calls():
    def early(x):
        while x.sum() < 9:
            if x[0] > 2:
                return x * 2
            x = abs(x) * 2 + 0.1
        return x

    for function in (early, lambda x: x * x if x[0] > 0 else -x):
        compiled = static(vmap(function), backend="interpreter")
        for shape in ([4, 3], [5, 2], [2, 6]):
            x = tensor(pattern(shape, 1))
            assert_same(compiled(x), ds.stack([*map(function, x)]))


def test_containers_and_axes():
    def function(pair, scales, offset=0):
        return {"sum": pair.first + pair.second * scales["a"] + offset, "same": [scales["b"], None]}

    a, b, c = (tensor(pattern(shape, 1)) for shape in ([4, 2], [2, 4], [2]))
    mapped = vmap(function, (Pair(0, -1), {"b": None, "a": None}), {"sum": 1, "same": None})
    expected = {"sum": (a + b.T * 3 + 1).T, "same": [c, None]}
    for form in (mapped, static(mapped)):
        assert_same(form(Pair(a, b), {"a": 3, "b": c}, offset=1), expected)


def test_a_result_that_all_lanes_share_is_repeated():
    assert vmap(lambda x: (ds.ones([2]), 3))(ds.zeros([4]))[0].shape == [4, 2]


def test_a_compiled_map_sees_a_changed_layer():
    net = ds.nn.Sequential(ds.nn.Linear(3, 2), ds.nn.LeakyReLU(0.1))
    mapped, x = vmap(net), ds.randn([8, 3])
    compiled = static(lambda x: mapped(x))
    for replacement in (net[1], ds.nn.Tanh()):
        net[1] = replacement
        assert_same(compiled(x), net(x))
    compiled(x).sum().backward()
    assert net[0].weight.grad is not None


def test_grad_through_a_graph_from_before_the_call():
    x, w = map(tensor, (pattern([3], 1), pattern([3], 2)))
    y = static(ds.sin)(Cube.apply(x, w)) * x.sum()
    rows = vmap(lambda v: ds.grad(y, x, v, create_graph=True)[0])(ds.eye(3, dtype="float64"))
    expected = ds.autograd.jacobian(y, x)[:]
    assert_same([rows, ds.grad(rows.sum(), w)], [expected, ds.grad(expected.sum(), w)])


@pytest.mark.parametrize("decorate", [lambda function: function, static])
def test_randomness(decorate):
    def draw(x):
        total = x + ds.rand([2])
        while total.sum() < 2:
            total = total + ds.rand([2])
        return total

    x, different = ds.zeros([2000, 2]), decorate(vmap(draw, randomness="different"))
    ds.seed(0)
    first, second = different(x).numpy(), different(x).numpy()
    assert len({*first[:, 0], *second[:, 0]}) > 3990
    assert abs(np.corrcoef(first[1:, 0], first[:-1, 0])[0, 1]) < 0.1
    assert abs(first.mean() - np.mean([draw(x[0]).numpy() for _ in range(500)])) < 0.04
    ds.seed(0)
    assert_same(different(x).numpy(), first)
    same = decorate(vmap(draw, randomness="same"))(x).numpy()
    assert (same == same[0]).all()
    with pytest.raises(ConversionError, match="randomness") as caught:
        decorate(vmap(draw))(x)
    assert "total = x + ds.rand([2])" in str(caught.value)


def test_the_first_lane_that_fails_raises():
    def check(x):
        if x > 1:
            raise KeyError(f"{x:.0f} is too large")
        return x

    with pytest.raises(KeyError, match="3 is too large"):
        vmap(check)(ds.to_tensor([0.0, 3.0, 5.0]))


def test_each_active_lane_prints(capsys):
    def report(x):
        if x > 1:
            print(f"{x:.0f}")
        return x

    vmap(report)(ds.to_tensor([4.0, 0.0, 5.0]))
    assert capsys.readouterr().out == "4\n5\n"


SEEN, TOTAL = [], ds.zeros([])


def appends(x):
    SEEN.append(x)  # at fault
    return x


def accumulates(x):
    TOTAL.add_(x.sum())  # at fault
    return x


def masks(x):
    return x[x > 0].sum()  # at fault


def slices(x):
    return x[: ds.argmax(x)].sum()  # at fault


def calls_back(x):
    return x * np.random.rand()  # at fault


def collects(x):
    items = [x]
    while x.sum() < 5:  # at fault
        x = abs(x) * 2
        items.append(x)
    return ds.stack(items).mean()


@pytest.mark.parametrize("function", [appends, accumulates, masks, slices, calls_back])
@pytest.mark.parametrize("decorate", [lambda function: function, static])
def test_is_refused_at_the_users_line(function, decorate):
    with pytest.raises(ConversionError, match="lane") as caught:
        decorate(vmap(function))(ds.randn([4, 3]))
    assert "# at fault" in str(caught.value)
    assert (SEEN, float(TOTAL)) == ([], 0)


def test_a_list_whose_length_differs_by_lane_is_refused():
    with pytest.raises(ConversionError, match="length of this list"):
        vmap(collects)(ds.randn([4, 3]))


def test_a_write_to_an_argument_is_refused():
    with pytest.raises(ConversionError, match="in place"):
        vmap(lambda x: x.add_(x))(ds.randn([4, 3]))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, (ds.ones([2]), ds.ones([3])), r"one size, not \[2, 3\]"),
        ({"in_dims": (0,)}, (ds.ones([2]), ds.ones([2])), "does not match"),
        ({"in_dims": None}, (ds.ones([2]), ds.ones([2])), "no argument is mapped"),
        ({"in_dims": 1}, (ds.ones([2]), ds.ones([2])), "in_dims has 1"),
        ({}, (ds.ones([2]), 3.0), "cannot map over a float"),
        ({"out_dims": None}, (ds.ones([2]), ds.ones([2])), "differs from lane to lane"),
        ({"chunk_size": 0}, (), "positive"),
        ({"randomness": "any"}, (), "must be one of"),
    ],
)
def test_bad_arguments(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        vmap(lambda a, b: a + b, **settings)(*arguments)


def test_free_batches_that_differ_raise():
    add = static(vmap(lambda a, b: a + b), input_spec=[InputSpec([None]), InputSpec([None])])
    with pytest.raises(ValueError, match="one size"):
        add(ds.ones([1]), ds.ones([3]))


def test_gradients_for_each_sample_of_a_convolution():
    net = ds.nn.Sequential(ds.nn.Conv2D(2, 4, 2, groups=2), ds.nn.Tanh(), ds.nn.Conv2D(4, 1, 2))
    weights, images = dict(net.named_parameters()), ds.randn([3, 2, 4, 4])

    def loss(weights, image):
        return ds.func.functional_call(net, weights, image[None]).square().sum()

    expected = [ds.grad(loss(weights, image), net.parameters()) for image in images]
    per_sample = vmap(grad(loss), (None, 0))
    for form in (per_sample, static(per_sample)):
        assert_same([*form(weights, images).values()], [*map(ds.stack, zip(*expected))])


@pytest.mark.parametrize("lanes", [8, 9])
def test_large_lanes_run_in_chunks_by_themselves(lanes):
    def energy(x):
        return ds.cos(ds.outer(x, x)).sum()

    compiled, values = static(vmap(energy), backend="interpreter"), [pattern([lanes, 250], 1)]
    expected = derivatives(lambda xs: ds.stack([energy(x) for x in xs]), values, 1)
    assert_same(derivatives(compiled, values, 1), expected)
    made = [x for op in compiled.concrete_program.body.walk() for x in op.results]
    assert max(x.type.size or 0 for x in made) <= 4 * 250**2
