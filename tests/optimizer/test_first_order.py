"""Each optimizer against its textbook formula."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2stat as ds
from dy2stat import nn, optimizer
from dy2stat.regularizer import L1Decay

START, RATE, STEPS = np.array([1.0, -2.0, 0.5]), 0.125, 5


def parameter(**attr):
    attr = ds.ParamAttr(initializer=nn.initializer.Assign(START), **attr)
    return ds.create_parameter([3], "float64", attr=attr)


def train(chosen, parameters, steps=STEPS):
    """Descends on a loss whose gradient is w ** 3."""
    for _ in range(steps):
        sum((w**4).sum() / 4 for w in parameters).backward()
        chosen.step()
        chosen.clear_grad()


def history(move):
    """`move(w, grads)` gives a step from the current point and all the gradients so far."""
    w, grads = START, []
    for _ in range(STEPS):
        grads.append(w**3)
        w = w - RATE * move(w, np.array(grads))
    return w


def fading(items, keep):
    return keep ** np.arange(len(items))[::-1] @ items


def adam(g, beta1=0.9, beta2=0.999, epsilon=1e-8, amsgrad=False):
    squares = [(1 - beta2) * fading(g[: t + 1] ** 2, beta2) for t in range(len(g))]
    square = (np.max(squares, 0) if amsgrad else squares[-1]) / (1 - beta2 ** len(g))
    return (1 - beta1) * fading(g, beta1) / (1 - beta1 ** len(g)) / (np.sqrt(square) + epsilon)


def centred_rmsprop(g):
    def scaled(g):
        return g[-1] / np.sqrt(0.05 * fading(g**2, 0.95) - (0.05 * fading(g, 0.95)) ** 2 + 1e-6)

    return fading(np.array([scaled(g[: t + 1]) for t in range(len(g))]), 0.5)


def adadelta(grads):
    moves = [0 * START]
    for t, g in enumerate(grads):
        past = 0.05 * fading(np.array(moves) ** 2, 0.95) + 1e-6
        moves.append(g * np.sqrt(past / (0.05 * fading(grads[: t + 1] ** 2, 0.95) + 1e-6)))
    return moves[-1]


def adamax(g):
    peak = (0.5 ** np.arange(len(g))[::-1, None] * abs(g)).max(0)
    return 0.1 * fading(g, 0.9) / (1 - 0.9 ** len(g)) / peak


def lamb(w, g, decay):
    move = adam(g, epsilon=1e-6) + decay * w
    return move * np.linalg.norm(w) / np.linalg.norm(move)


FORGETFUL = {"beta1": 0.5, "beta2": 0.1, "epsilon": 0.01, "amsgrad": True}
FORMULAS = [
    ("SGD", {"weight_decay": 0.5}, lambda w, g: g[-1] + 0.5 * w),
    ("SGD", {"weight_decay": L1Decay(0.5)}, lambda w, g: g[-1] + 0.5 * np.sign(w)),
    (
        "SGD",
        {"grad_clip": nn.ClipGradByValue(0.7), "weight_decay": 1},
        lambda w, g: g[-1].clip(-0.7, 0.7) + w,
    ),
    ("Momentum", {}, lambda w, g: fading(g, 0.9)),
    ("Momentum", {"use_nesterov": True}, lambda w, g: g[-1] + 0.9 * fading(g, 0.9)),
    ("Adam", {}, lambda w, g: adam(g)),
    ("Adam", FORGETFUL, lambda w, g: adam(g, **FORGETFUL)),
    ("AdamW", {}, lambda w, g: adam(g) + 0.01 * w),
    (
        "AdamW",
        {"apply_decay_param_fun": lambda name: False, "lr_ratio": lambda p: 2},
        lambda w, g: 2 * adam(g),
    ),
    ("RMSProp", {}, lambda w, g: g[-1] / np.sqrt(0.05 * fading(g**2, 0.95) + 1e-6)),
    ("RMSProp", {"centered": True, "momentum": 0.5}, lambda w, g: centred_rmsprop(g)),
    ("Adadelta", {}, lambda w, g: adadelta(g)),
    ("Adamax", {"beta2": 0.5, "epsilon": 0}, lambda w, g: adamax(g)),
    ("Lamb", {}, lambda w, g: lamb(w, g, 0.01)),
    ("Lamb", {"lamb_weight_decay": 0, "always_adapt": True}, lambda w, g: lamb(w, g, 0)),
    ("Lamb", {"exclude_from_weight_decay_fn": lambda p: True}, lambda w, g: adam(g, epsilon=1e-6)),
    ("Adagrad", {}, lambda w, g: g[-1] / (np.sqrt((g**2).sum(0)) + 1e-6)),
]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("name", "settings", "move"), FORMULAS, ids=[row[0] for row in FORMULAS])
def test_formula(name, settings, move, compiled):
    w, idle = parameter(), parameter()
    chosen = getattr(optimizer, name)(RATE, parameters=[w, idle], **settings)
    step = ds.jit.to_static(train, full_graph=True, backend="interpreter") if compiled else train
    for _ in range(STEPS):
        step(chosen, [w], 1)
    assert_allclose(w.numpy(), history(move), rtol=1e-10)
    assert_allclose(idle.numpy(), START)


def test_groups_and_parameters_have_their_own_settings():
    a, b, c = parameter(), parameter(learning_rate=0.5, regularizer=L1Decay(0.25)), parameter()
    groups = [{"params": [a, b]}, {"params": [c], "learning_rate": 0.1, "weight_decay": None}]
    train(optimizer.SGD(RATE, groups, weight_decay=0.5), [a, b, c])
    assert_allclose(a.numpy(), history(lambda w, g: g[-1] + 0.5 * w))
    assert_allclose(b.numpy(), history(lambda w, g: 0.5 * (g[-1] + 0.25 * np.sign(w))))
    assert_allclose(c.numpy(), history(lambda w, g: 0.1 * g[-1]))


@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        (nn.ClipGradByGlobalNorm(2.5), [1.5, 2, 12]),
        (nn.ClipGradByGlobalNorm(9), [3, 4, 12]),
        (nn.ClipGradByNorm(3.5), [3, 3.5, 12]),
    ],
)
def test_clipping_by_norm(clip, expected):
    owners = [parameter(), parameter(), parameter(need_clip=False)]
    pairs = clip(list(zip(owners, ds.to_tensor([3.0, 4.0, 12.0]))))
    assert [grad.item() for _, grad in pairs] == pytest.approx(expected)


def test_float16_parameters_have_float32_moments():
    w = ds.create_parameter([2], "float16", is_bias=True)
    w.grad = ds.to_tensor([0, 1e-4], "float16")
    optimizer.Adam(RATE, parameters=[w]).step()
    assert_allclose(w.numpy(), np.float16([0, -RATE]), rtol=1e-3, strict=True)


def test_a_frozen_parameter_does_not_follow_its_old_gradient():
    w = parameter()
    chosen = optimizer.Adam(RATE, parameters=[w])
    train(chosen, [w], 1)
    before, w.stop_gradient = w.tolist(), True
    chosen.step()
    assert w.tolist() == before


@pytest.mark.parametrize("kind", ["Adam", "Adadelta", "Adamax", "Lamb"])
def test_state_moves_to_another_model_through_a_file(kind, tmp_path):
    def new():
        w = parameter()
        return w, getattr(optimizer, kind)(optimizer.lr.StepDecay(RATE, 1, 0.5), parameters=[w])

    (w, first), (resumed, second) = new(), new()
    train(first, [w])
    first._learning_rate.step()
    resumed.set_value(w)
    snapshot, (twin, copied) = first.state_dict(), copy.deepcopy((w, first))
    train(first, [w])
    ds.save(snapshot, str(tmp_path / "state"))
    second.set_state_dict(ds.load(str(tmp_path / "state")))
    train(second, [resumed])
    train(copied, [twin])
    assert resumed.tolist() == twin.tolist() == w.tolist()


def test_state_of_other_parameters_is_refused_and_that_of_another_kind_ignored():
    w = parameter()
    snapshot = optimizer.Adam(parameters=[w]).state_dict()
    with pytest.raises(ValueError, match="not the state of Adam on these 2 parameters"):
        optimizer.Adam(parameters=[w, parameter()]).set_state_dict(snapshot)
    for other in (optimizer.Momentum, optimizer.LBFGS):
        with pytest.warns(UserWarning, match=f"ignored a state that is not {other.__name__}'s"):
            other(parameters=[w]).set_state_dict(snapshot)


def test_minimize_steps_with_the_gradients_there_are():
    w, skipped = parameter(), parameter()
    loss = (w + skipped).sum()
    loss.backward()
    optimizer.SGD(1.0, [w, skipped]).minimize(loss, no_grad_set={skipped})
    assert (w.tolist(), skipped.tolist()) == (list(START - 1), list(START))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: optimizer.Adam([w]), TypeError, "parameters by keyword"),
        (lambda w: optimizer.Adam(parameters=w), TypeError, "list of Tensors"),
        (lambda w: optimizer.Adam(parameters=[]), ValueError, "empty"),
        (lambda w: optimizer.Adam().step(), ValueError, "pass parameters="),
        (lambda w: optimizer.Adam(beta2=1, parameters=[w]), ValueError, "beta2"),
        (lambda w: optimizer.Adam(parameters=[{"params": [w], "lr": 1}]), ValueError, "'lr'"),
        (lambda w: optimizer.SGD(1, [{"params": [w]}] * 2), ValueError, "more than one group"),
        (lambda w: optimizer.SGD(1, [w], grad_clip=1.0), TypeError, "ClipGradByGlobalNorm"),
        (
            lambda w: optimizer.SGD(optimizer.lr.StepDecay(1, 1), [w]).set_lr(2),
            RuntimeError,
            "scheduler",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(parameter())
