"""A whole training step as one program leaves everything as eager mode does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2stat as ds
from dy2stat import nn
from dy2stat.nn import functional as F
from dy2stat.program.location import ConversionError

RNG = np.random.default_rng(0)
IMAGES, LABELS = ds.to_tensor(RNG.normal(size=(6, 1, 6, 6))), ds.to_tensor(RNG.integers(0, 3, 6))


def classifier():
    return nn.Sequential(
        nn.Conv2D(1, 2, 3, bias_attr=False), nn.BatchNorm2D(2), nn.GELU(), nn.MaxPool2D(2),
        nn.Flatten(), nn.Dropout(0.3), nn.utils.weight_norm(nn.Linear(8, 3)),
    )  # fmt: skip


def classification(net):
    return F.cross_entropy(net(IMAGES), LABELS)


def critic():
    hidden = nn.utils.spectral_norm(nn.Linear(36, 4))
    return nn.Sequential(nn.Flatten(), hidden, nn.LayerNorm(4), nn.Silu(), nn.Linear(4, 1))


def gradient_penalty(net):
    x = IMAGES + 0.1 * ds.randn(IMAGES.shape, "float64")
    x.stop_gradient = False
    (slope,) = ds.grad(net(x), x, create_graph=True)
    return ((slope.flatten(1).norm(axis=1) - 1) ** 2).mean()


def whole_step(net, loss_of, optimizer, scheduler):
    loss = loss_of(net)
    optimizer.clear_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(net.parameters(), 0.5)
    optimizer.step()
    scheduler.step()
    return loss


def train(step, build, loss_of):
    ds.seed(0)
    net = build().astype("float64")
    scheduler = ds.optimizer.lr.CosineAnnealingDecay(0.05, 8)
    clip = nn.ClipGradByGlobalNorm(0.4)
    optimizer = ds.optimizer.AdamW(scheduler, parameters=net.parameters(), grad_clip=clip)
    losses = []
    for mode in (True, True, True, False, True):
        losses.append(step(net.train(mode), loss_of, optimizer, scheduler))
    moments = optimizer.state_dict()
    assert moments.pop("LR_Scheduler")["last_epoch"] == 5
    return [*losses, *net.state_dict().values(), *moments.values(), ds.rand([])]


@pytest.mark.parametrize("backend", ["interpreter", "native"])
@pytest.mark.parametrize(
    ("build", "loss_of"), [(classifier, classification), (critic, gradient_penalty)]
)
def test_whole_step(build, loss_of, backend):
    compiled = ds.jit.to_static(whole_step, full_graph=True, backend=backend)
    results = zip(train(compiled, build, loss_of), train(whole_step, build, loss_of), strict=True)
    for ours, eager in results:
        assert_allclose(ours.numpy(), eager.numpy(), rtol=1e-7, atol=1e-9, strict=True)


def test_rates_and_counts_are_inputs_of_one_program():
    w = ds.create_parameter([], "float32", is_bias=True)
    optimizer, scheduler = ds.optimizer.SGD(1.0, [w]), ds.optimizer.lr.StepDecay(1.0, 1)

    @ds.jit.to_static(full_graph=True)
    def step():
        w.backward()
        optimizer.step()
        optimizer.clear_grad(False)
        scheduler.step()

    step()
    program = step.concrete_program
    optimizer.set_lr(0.25)
    step()
    assert (w.item(), w.dtype, scheduler.last_epoch) == (-1.25, ds.float32, 2)
    assert step.concrete_program is program


def test_an_optimizer_made_inside_would_keep_its_state_and_is_refused():
    w = ds.create_parameter([], "float32")

    def step():
        w.backward()
        ds.optimizer.Momentum(parameters=[w]).step()

    with pytest.raises(ConversionError, match="an optimizer would be made once"):
        ds.jit.to_static(step, full_graph=True)()


def backward_then_clear(loss, optimizer):
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()


def clear_then_backward(loss, optimizer, set_to_zero=True):
    optimizer.clear_grad(set_to_zero)
    loss.backward()
    optimizer.step()


def drop_then_backward(loss, optimizer):
    clear_then_backward(loss, optimizer, set_to_zero=False)


def backward_then_drop(loss, optimizer):
    loss.backward()
    optimizer.step()
    optimizer.clear_grad(set_to_zero=False)


def accumulate(loss, _):
    loss.backward()


def look_before_backward(loss, optimizer):
    optimizer.clear_grad()
    (loss * (2 if optimizer._parameter_list[0].grad is None else 3)).backward()


def clear_only(_, optimizer):
    optimizer.clear_grad()


@pytest.mark.parametrize(
    ("finish", "programs"),
    [
        *[(f, 1) for f in (backward_then_clear, clear_then_backward, drop_then_backward)],
        (accumulate, 1),
        *[(f, 2) for f in (backward_then_drop, look_before_backward, clear_only)],
    ],
)
def test_a_gradient_of_none_needs_no_program_of_its_own_unless_it_shows(finish, programs):
    def run(decorate):
        w = ds.to_tensor([1.0, -2.0], "float64", stop_gradient=False)
        optimizer = ds.optimizer.Adam(0.1, parameters=[w])
        step, seen, traced = decorate(lambda: finish((w**3).sum(), optimizer)), [], set()
        for given in (None, ..., ..., ds.ones_like(w), None):
            if given is not ...:
                w.grad = given
            step()
            seen += [*w.tolist(), *([np.nan] * 2 if w.grad is None else w.grad.tolist())]
            traced.add(getattr(step, "concrete_program", None))
        return seen, len(traced)

    seen, count = run(ds.to_static)
    assert_allclose(seen, run(lambda f: f)[0], 1e-12)
    assert count == programs
