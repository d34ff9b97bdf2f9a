"""Each test runs in a process of its own, since installing the alias cannot be undone."""

import subprocess
import sys
import textwrap


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def run_script(tmp_path, source, *arguments):
    script = tmp_path / "script.py"
    script.write_text(textwrap.dedent(source))
    result = python("-m", "dy2stat.compat", script, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_a_paddle_script_runs_with_its_arguments_and_neighbours(tmp_path):
    (tmp_path / "neighbour.py").write_text("from paddle.nn import Linear")
    source = """
        import sys
        import paddle
        import paddle.nn.functional as F
        from paddle.optimizer.lr import *
        from neighbour import Linear
        import dy2stat

        @paddle.jit.to_static(full_graph=True)
        def slope(x):
            return paddle.grad(F.relu(x) * x, x)[0] if x > 0 else x

        if __name__ == "__main__":
            x = paddle.to_tensor(3.0, stop_gradient=False)
            print(slope(x).item(), *sys.argv[1:])
            first = slope.concrete_program
            slope(x)
            assert slope.concrete_program is first  # though `paddle.grad` was loaded meanwhile
            print(paddle.__version__, paddle.nn.functional is F, StepDecay.__name__)
            print(Linear is dy2stat.nn.Linear, dy2stat.__version__ != paddle.__version__)
    """
    assert run_script(tmp_path, source, "--steps", "2") == [
        "6.0 --steps 2",
        "3.3.0 True StepDecay",
        "True True",
    ]


def test_a_missing_name_says_that_dy2stat_lacks_it(tmp_path):
    source = """
        import paddle
        for line in ("paddle.nn.Absent", "import paddle.audio", "from paddle.nn import Absent"):
            try:
                exec(line)
            except (AttributeError, ImportError) as error:
                print(error)
        print(hasattr(paddle, "fluid"), hasattr(paddle, "executor"))
    """
    *errors, probes = run_script(tmp_path, source)
    assert [error.split()[0] for error in errors] == [
        "paddle.nn.Absent",
        "paddle.audio",
        "paddle.nn.Absent",
    ]
    assert all("dy2stat lacks it" in error for error in errors)
    assert probes == "False False"


def test_mixed_precision_can_only_be_left_off(tmp_path):
    source = """
        import paddle
        from paddle import amp
        from paddle.framework import core

        core.set_prim_eager_enabled(True)
        net, scaler = paddle.nn.Linear(1, 1), amp.GradScaler(enable=False)
        optimizer = paddle.optimizer.SGD(0.5, parameters=net.parameters())
        with amp.auto_cast(enable=False):
            scaler.scale(net.bias.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        print(net.bias.item())
        for switch_on in (amp.auto_cast, amp.GradScaler, lambda: amp.decorate(net, level="O2")):
            try:
                switch_on()
            except NotImplementedError as error:
                print(str(error).split(",")[0])
    """
    assert run_script(tmp_path, source) == ["-0.5", *["dy2stat has no mixed precision"] * 3]


def test_it_refuses_once_the_real_paddle_is_imported(tmp_path):
    (tmp_path / "paddle.py").touch()
    setup = f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
    result = python("-c", f"{setup}; import paddle, dy2stat.compat; dy2stat.compat.install()")
    assert "RuntimeError: the real paddle is already imported" in result.stderr


def test_a_missing_script_gets_one_line():
    result = python("-m", "dy2stat.compat", "absent.py")
    assert (result.returncode, result.stderr) == (1, "dy2stat.compat: there is no file absent.py\n")
