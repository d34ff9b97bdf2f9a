"""What a compiled function writes outside itself is written on every call."""

import collections
import dataclasses
import warnings

import numpy as np
import pytest

import dy2stat as ds
from dy2stat import nn
from tests.conversion.support import scenario, static, tensor

LAST = None


@scenario
def test_recurrent_state_keeps_its_graph(decorate):
    class Memory(nn.Layer):
        state = None

        def forward(self, x):
            h, c = self.state or (x, x)
            self.state = ds.tanh(h * x), c + h
            return self.state[1]

    memory, x = decorate(Memory()), tensor(0.5)
    for _ in range(4):
        yield ds.grad(memory(x), x, retain_graph=True), memory.state


@scenario
def test_globals_cells_and_class_attributes(decorate):
    class Counter:
        calls = 0

    total = tensor(0.0)

    @decorate
    def add(x):
        global LAST
        nonlocal total
        LAST, total = x * 2, total + x
        Counter.calls += 1
        return x * Counter.calls

    for value in (1.0, 2.0, 3.0):
        yield add(tensor(value)), LAST, total, Counter.calls


@scenario
def test_a_write_of_what_was_there_already_is_repeated(decorate):
    flags = {"seen": True}

    @decorate
    def mark(x):
        flags["seen"] = True
        return x

    for flags["seen"] in (True, False):
        yield mark(tensor(1.0)), flags


@scenario
def test_logs(decorate):
    losses, steps, stats, recent = (
        [],
        [],
        collections.defaultdict(list),
        collections.deque(maxlen=2),
    )

    @decorate
    def step(x, n):
        losses.append(float(x))
        for i in range(n):
            steps.append({"i": i, "x": x * i})
        if x > 1:
            stats["large"].append(x)
        recent.append(x + 1)

    stats["large"] = []
    for value, n in ((1.0, 2), (2.0, 0), (3.0, 1), (0.5, 1)):
        step(tensor(value), tensor(n))
        yield losses, steps, dict(stats), list(recent)


@scenario
def test_attribute_written_on_one_path(decorate):
    @dataclasses.dataclass
    class Best:
        where: object = None
        misses: int = 0

    best = Best()
    best.loss = tensor(9.0)

    @decorate
    def track(loss, x):
        if loss < best.loss:
            best.loss, best.where, best.note = loss, x * 1, "improved"
        else:
            best.misses += 1

    for loss in (10.0, 5.0, 7.0, 3.0):
        track(tensor(loss), tensor([loss, 1.0]))
        yield best


@scenario
def test_arguments_changed_in_place(decorate):
    @decorate
    def change(x, items, entries, array):
        x[0] = x[1] * 2
        items[0], items[1] = items[1], items.pop()
        entries["new"] = entries.pop("old") + 1
        array += 1
        return x

    for _ in range(2):
        leaf = tensor([1.0, 2.0])
        given = leaf * 1, [tensor(1.0), 2, "a"], {"old": tensor(1.0)}, np.zeros(2)
        yield change(*given) is given[0], given, ds.grad(given[0], leaf)


@scenario
def test_stop_gradient_of_an_argument(decorate):
    @decorate
    def slope(x):
        x.stop_gradient = False
        return ds.grad(x**3, x, create_graph=True)[0]

    for value in (2.0, 3.0):
        x = ds.to_tensor(value)
        slope(x).backward()
        yield x.stop_gradient, x.grad


@scenario
def test_gradients_switched_on_inside_no_grad(decorate):
    @decorate
    def force(x):
        with ds.enable_grad():
            return ds.grad(x**3, x, create_graph=True)[0]

    x = tensor(2.0)
    with ds.no_grad():
        y = force(x)
    yield y, ds.grad(y, x)


@scenario
def test_whole_training_step(decorate):
    net = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1D(4), nn.Dropout(0.25), nn.Linear(4, 1))
    schedule = ds.optimizer.lr.StepDecay(0.1, step_size=2)
    clip = nn.ClipGradByGlobalNorm(0.5)
    optimizer = ds.optimizer.Momentum(schedule, parameters=net.parameters(), grad_clip=clip)

    @decorate
    def step(x):
        loss = (net(x) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        return loss

    for _ in range(5):
        yield step(ds.randn([6, 2])), net.state_dict(), optimizer.get_lr()


@scenario
def test_training_loop_with_skipped_steps(decorate):
    w = tensor([1.0, -2.0])
    optimizer = ds.optimizer.Adam(0.1, parameters=[w])
    w.grad = ds.zeros_like(w)

    @decorate
    def fit(target, n):
        for i in range(n):
            ((w - target) ** 2).sum().backward()
            if i % 2 == 1:
                optimizer.step()
                optimizer.clear_grad()

    for n in (3, 0, 4):
        fit(tensor([0.5, 0.5]).detach(), tensor(n))
        yield w, w.grad


@scenario
def test_backward_sees_a_hook_added_later(decorate):
    w = tensor(1.0)
    w.grad = ds.zeros_like(w)
    step = decorate(lambda: (w * w).backward(), full_graph=False)
    step()
    w.register_hook(lambda grad: grad * 10)
    with warnings.catch_warnings(action="ignore"):
        step()
    yield w.grad


def test_a_training_step_is_traced_once():
    net = nn.Linear(2, 1)
    schedule = ds.optimizer.lr.CosineAnnealingDecay(0.1, 10)
    optimizer, losses = ds.optimizer.AdamW(schedule, parameters=net.parameters()), []

    @static
    def step(x):
        loss = net(x).square().mean()
        optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())

    programs = [step(ds.randn([4, 2])) or step.concrete_program for _ in range(6)]
    assert len(set(programs)) == 1
    assert len(losses) == 6


def test_a_failed_step_changes_nothing():
    w, log = tensor([1.0, 2.0]), []
    optimizer = ds.optimizer.Adam(0.1, parameters=[w])

    @static
    def step(index):
        (w * w).sum().backward()
        optimizer.step()
        log.append(w * 1)
        return w[index]

    with pytest.raises(IndexError):
        step(tensor(5))
    assert (w.tolist(), w.grad, log) == ([1.0, 2.0], None, [])
    assert not any(slot.numpy().any() for slot in optimizer.state_dict().values() if slot.ndim)
    assert float(step(tensor(0))) == pytest.approx(0.9)


@scenario
def test_settings_of_a_parameter(decorate):
    net = nn.Linear(1, 1)
    optimizer = ds.optimizer.SGD(0.1, parameters=net.parameters())

    @decorate
    def step():
        net(ds.ones([1, 1])).sum().backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    for net.weight.optimize_attr["learning_rate"] in (1.0, 1.0, 0.5):
        step()
        yield net.weight


@scenario
def test_write_to_a_view_of_an_outside_array(decorate):
    table = np.zeros(6).reshape(2, 3)

    @decorate
    def mark():
        table[1][2] += 1

    for _ in range(2):
        mark()
        yield table.copy()


@scenario
def test_a_returned_leaf_gets_its_gradient(decorate):
    w = tensor(3.0)

    @decorate
    def sample():
        x = ds.rand([2], "float64")
        x.stop_gradient = False
        return x, w * x**3

    x, y = sample()
    (slope,) = ds.grad(y * x, x, create_graph=True)
    slope.sum().backward()
    yield x, slope, x.grad, w.grad


@scenario
def test_cache_keyed_by_tensors_and_emptied(decorate):
    cache = {}

    def slope(y, x):
        if (y, x) not in cache:
            cache[y, x] = ds.grad(y, x, create_graph=True)[0]
        return cache[y, x]

    @decorate
    def residual(x):
        y = x**3
        result = slope(slope(y, x), x) + slope(y, x)
        cache.clear()
        return result

    yield residual(tensor(1.0)), residual(tensor(2.0)), cache


@scenario
def test_layer_frozen_for_the_length_of_a_step(decorate):
    maker, critic = nn.Linear(2, 2), nn.Linear(2, 1)

    @decorate
    def step(z):
        critic.eval()
        critic.weight.stop_gradient = True
        critic(maker(z)).mean().backward()
        critic.weight.stop_gradient = False
        critic.train()

    for _ in range(3):
        step(ds.randn([3, 2]))
        yield critic.weight.grad, critic.weight.stop_gradient, critic.training, maker.weight.grad


@scenario
def test_results_are_new_objects_each_time(decorate):
    make = decorate(lambda: ([1], ds.ones([2]), np.ones(2)))
    for _ in range(2):
        yield (result := make())
        for part in result:
            part[0] = 5


@scenario
def test_a_key_that_is_moved_to_the_end(decorate):
    recent = {"a": 1, "b": 2}

    @decorate
    def touch(x, key):
        recent[key] = recent.pop(key)
        return x

    for key in "abab":
        yield touch(tensor(1.0), key), list(recent)


@scenario
def test_a_dict_whose_entries_are_its_attributes(decorate):
    class Settings(dict):
        __getattr__, __setattr__ = dict.get, dict.__setitem__

    @decorate
    def count(x):
        settings.calls += 1
        return x

    settings = Settings(calls=0)
    for _ in range(3):
        yield count(tensor(1.0)), settings.calls


@scenario
def test_a_result_keeps_its_grad_and_attributes(decorate):
    @decorate
    def probe(x):
        leaf = x.detach().requires_grad_()
        leaf.origin = x
        (leaf * leaf).backward()
        return leaf

    for value in (1.0, 3.0):
        leaf = probe(tensor(value))
        yield leaf.grad, leaf.origin
