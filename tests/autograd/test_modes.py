import threading

import pytest

import dy2stat as ds
from tests.autograd.support import leaf


def test_no_grad_is_local_to_a_thread():
    x, seen = leaf([1.0]), []
    with ds.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).stop_gradient))
        thread.start()
        thread.join()
        seen.append((x * 2).stop_gradient)
    assert seen == [False, True]


def test_set_grad_enabled_as_a_call_and_as_a_block():
    with ds.set_grad_enabled(False):
        assert not ds.is_grad_enabled()
    assert ds.is_grad_enabled()
    with ds.enable_grad():
        ds.set_grad_enabled(False)
        assert not ds.is_grad_enabled()
    assert ds.is_grad_enabled()


def test_a_decorated_generator_switches_only_while_it_runs():
    @ds.no_grad()
    def modes():
        yield ds.is_grad_enabled()
        yield ds.is_grad_enabled()

    assert [(inside, ds.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_an_error_in_a_hook_leaves_the_mode_and_later_passes_intact():
    x = leaf([1.0])
    handle = x.register_hook(lambda grad: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (x * 2).backward()
    handle.remove()
    (x * 3).backward()
    assert ds.is_grad_enabled()
    assert x.grad.item() == 3
