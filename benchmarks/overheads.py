"""Fixed costs and scaling laws, each beside what it should be compared with.

Name some of the measurements to run only those. Peers that are not installed are left out.
"""

import gc
import importlib
import importlib.util
import subprocess
import sys
import timeit

import numpy as np
from engines import ENGINES
from workloads import suite

import dy2stat as ds


def best(function, number=1, repeat=7):
    """Seconds per call, with the garbage collector on as it is for users."""
    return min(timeit.repeat(function, gc.enable, number=number, repeat=repeat)) / number


RECORDED_OPS = [
    "x * x", "x + 1.0", "x**2", "-x", "lib.abs(x)", "lib.square(x)", "lib.tanh(x)", "x @ x",
    "x.sum()", "x.sum(1)", "x.sum(1, keepdim=True)", "x.mean()", "x.max()", "x @ row",
    "x.reshape([4])", "x.T", "x.unsqueeze(0)", "x[:, :1]", "x[0]", "x[0, 1]",
    "lib.concat([x, x], 1)", "lib.where(mask, x, x)", "F.relu(x)", "F.linear(x, x, row)",
]  # fmt: skip


def op_operands(library):
    lib = importlib.import_module(library)
    x, row = lib.ones([2, 2]), lib.ones([2])
    x.requires_grad_(True)
    return {"lib": lib, "F": lib.nn.functional, "x": x, "row": row, "mask": x > 0, "gc": gc}


def recorded_op():
    """Libraries take turns, so that a slow spell of the machine hits them all."""
    libraries = list(filter(importlib.util.find_spec, ("dy2stat", "paddle", "torch")))
    operands = [op_operands(library) for library in libraries]
    lines = ["us per op" + "".join(f"{library:>9}" for library in libraries).rjust(42)]
    for op in RECORDED_OPS:
        timers = [timeit.Timer(op, "gc.enable()", globals=names) for names in operands]
        seconds = np.min([[timer.timeit(500) / 500 for timer in timers] for _ in range(15)], 0)
        lines.append(f"{op:>30}" + "".join(f"{s * 1e6:9.2f}" for s in seconds).rjust(42))
    yield "\n".join(lines)


def sines(x, length):
    for _ in range(length):
        x = ds.sin(x)
    return x


def growth(function, small):
    short, long = (best(lambda n=n: function(n), repeat=3) for n in (small, 10 * small))
    yield f"{small:,} ops {short:.3f} s, {10 * small:,} ops {long:.3f} s: {long / short:.1f}x"


def double_grad():
    def run(length):
        x = ds.to_tensor([0.5, 1.0], stop_gradient=False)
        ds.grad(ds.grad(sines(x, length), x, create_graph=True), x)

    return growth(run, 10_000)


def import_time():
    script = "import numpy, time; t = time.time(); import dy2stat; print(time.time() - t)"
    runs = [subprocess.check_output([sys.executable, "-c", script]) for _ in range(5)]
    yield f"{min(map(float, runs)):.3f} s beyond numpy"


def trivial_call():
    function, x = ds.to_static(lambda x: x * 2.0 + 1.0), ds.ones([4])
    yield f"dy2stat {best(lambda: function(x), 5000) * 1e6:.2f} us"
    if importlib.util.find_spec("jax"):
        import jax

        peer, y = jax.jit(lambda x: x * 2.0 + 1.0), jax.numpy.ones(4)
        yield f"jax.jit {best(lambda: peer(y), 5000) * 1e6:.2f} us"


def step_seconds(name, repeats=1):
    workload = suite()[name]
    workload.inputs = [np.tile(points, (repeats, 1)) for points in workload.inputs]
    call = ENGINES["dy2stat"][1](workload)
    return best(lambda: call(0), repeat=60)


def threads():
    default, seconds = ds.get_num_threads(), []
    for count in (1, 2):
        ds.set_num_threads(count)
        seconds.append(step_seconds("burgers"))
    ds.set_num_threads(default)
    yield f"burgers on two threads is {seconds[0] / seconds[1]:.2f}x as fast as on one"


def ten_times_the_rows():
    for name in ("burgers", "plate"):
        yield f"{name} takes {step_seconds(name, 10) / step_seconds(name):.1f}x as long"


MEASUREMENTS = [
    import_time,
    double_grad,
    threads,
    ten_times_the_rows,
    recorded_op,
    trivial_call,
]

if __name__ == "__main__":
    for measurement in MEASUREMENTS:
        if measurement.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"{measurement.__name__:20} {'; '.join(measurement())}", flush=True)
