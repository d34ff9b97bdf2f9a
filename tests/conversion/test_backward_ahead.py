"""A compiled call does ahead the backward pass that it expects. No guess may change a result."""

import numpy as np
import pytest

import dy2stat as ds
from dy2stat._core import gradient_plan, program_call
from tests.conversion.support import assert_same, pattern, static, tensor


def loss_of(w, x):
    return (ds.tanh(x @ w) ** 2).mean()


def leaves():
    return tensor(pattern((3, 2), 1)), tensor(pattern((4, 3), 2))


@pytest.fixture
def runs(monkeypatch):
    """The programs that have run, by name."""
    names, run_program = [], program_call.run_program

    def counted(executable, inputs):
        names.append(executable.program.name)
        return run_program(executable, inputs)

    for module in (gradient_plan, program_call):
        monkeypatch.setattr(module, "run_program", counted)
    return names


def test_a_training_step_is_one_run_and_an_evaluation_computes_no_gradient(runs):
    function, (w, x) = static(loss_of), leaves()
    for _ in range(3):
        runs.clear()
        function(w, x)
        function(w, x).backward()
    assert runs == ["loss_of", "loss_of_grad"]


def test_a_cotangent_that_keeps_changing_is_not_guessed(runs):
    function, (w, x) = static(loss_of), leaves()
    for step in range(1, 5):
        runs.clear()
        (function(w, x) * step).backward()
    assert runs == ["loss_of", "loss_of_grad"]


def hooked(loss, w, x):
    handle = w.register_hook(lambda grad: grad.clip(-0.01, 0.01))
    loss.backward()
    handle.remove()


def retained(loss, w, x):
    loss.backward(retain_graph=True)
    loss.backward()


def with_hook_on_loss(loss, w, x):
    loss.register_hook(lambda grad: 3 * grad)
    loss.backward()


def penalised(loss, w, x):
    (ds.grad(loss, x, create_graph=True)[0] ** 2).sum().backward()


def after_an_update(loss, w, x):
    with ds.no_grad():
        w.set_value(w * 0.5)
    loss.backward()


ENDINGS = [
    lambda loss, w, x: (2 * loss).backward(),
    lambda loss, w, x: loss.backward(ds.full_like(loss, -1)),
    lambda loss, w, x: setattr(w, "grad", ds.grad(loss, w)[0]),
    lambda loss, w, x: ds.where(loss > 9, loss, 0 * loss).backward(),
    lambda loss, w, x: None,
    hooked,
    retained,
    with_hook_on_loss,
    penalised,
    after_an_update,
]


@pytest.mark.parametrize("is_leaf", [True, False])
def test_any_other_pass_may_come_instead(is_leaf):
    def play(function):
        (w, x), seen = leaves(), []
        for ending in ENDINGS:
            for end in (*[lambda loss, *_: loss.backward()] * 3, ending, ending):
                end(function(w if is_leaf else 2 * w, x), w, x)
                seen += [w.grad, x.grad]
        return seen

    assert_same(play(static(loss_of)), play(loss_of))


def test_a_released_graph_still_says_so():
    function, (w, x) = static(loss_of), leaves()
    for _ in range(3):
        loss = function(w, x)
        loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def test_an_input_that_the_path_does_not_reach_gets_no_gradient():
    function = static(lambda a, b, flag: (a * a).sum() if flag else (b * b).sum())
    for flag in (True, True, True, False, False, True):
        a, b = leaves()
        function(a, b, ds.to_tensor(flag)).backward()
        reached, other = (a, b) if flag else (b, a)
        assert other.grad is None
        assert_same(reached.grad, 2 * reached)


def test_a_print_happens_once_a_step(capsys):
    @static
    def noisy(w, x):
        print("loss", loss := loss_of(w, x))
        return loss

    for _ in range(3):
        noisy(*leaves()).backward()
    assert capsys.readouterr().out.count("loss") == 3


def test_deep_matmuls_are_kept_for_a_result_that_is_no_scalar():
    def network(x, w, v):
        return ds.tanh(x @ w) @ v

    function, w, v = static(network), tensor(pattern((128, 5), 1)), tensor(pattern((5, 2), 2))
    for rows in (3, 3, 3, 4, 1, 6):
        x = ds.to_tensor(pattern((rows, 128), rows) / 9)
        found, expected = (ds.grad(f(x, w, v).sin().sum(), [w, v]) for f in (function, network))
        assert_same(found, expected)
    ((plan,),) = (f.plans.values() for f in function._latest.compiled._forwards.values())
    depths = [op.operands[0].shape[1] for op in plan.rest.program.body.ops
              if op.primitive.name == "matmul" and not op.attrs["transpose_a"]]  # fmt: skip
    assert np.max(depths) < 128
