"""Training loops that call `backward()` outside a random compiled function, against eager mode.

From its second step a call does the expected backward pass ahead. So a loop has a habit, which it
breaks now and then.
"""

from random import Random

import numpy as np

import dy2stat as ds
from dy2stat.program.location import ConversionError
from tests.fuzz.drawn import drawn
from tests.fuzz.program_checks import ZerosForNone, compare, is_documented, module_of
from tests.fuzz.programs import PLAIN, random_source

STEPS = 7
GRAMMAR = PLAIN.without("state.", "print")
# The second matmul is deep enough for its result to be kept.
MODEL = """
wide = ds.nn.Parameter(ds.sin(ds.arange(3 * 130, dtype="float64")).reshape([3, 130]) * 0.1)


def model(x, y, n):
    v = function(x, y, n) + ds.zeros([3], "float64")
    field = ds.sin(ds.tanh(v[None] @ wide) @ wide.T)
    return (field * v).sum(), ds.cos(v * w).mean(), field
"""
# `call()` gives the model's results on new data, and `k` is another number in each step.
HABITS = [
    *["call()[0].backward()"] * 5,
    *["(call()[2] ** 2).sum().backward()"] * 3,
    "call()[1].backward()",
    "(call()[0] * 0.5).backward()",
    "(call()[0] * k).backward()",
    "call()[0].backward(ds.to_tensor(k, 'float64'))",
    "a, b, _ = call(); (a + 2 * b).backward()",
    "a, _, c = call(); (a + c.sum()).backward()",
    "(call()[0] - call()[0]).backward()",
    "a, b = call()[0], call()[0]; b.backward(); a.backward()",
    "call(); call()[0].backward()",
    "a, b, _ = call(); a.backward(retain_graph=True); b.backward()",
    "a = call()[0]; a.backward(retain_graph=True); a.backward()",
    "a = call()[0]; a.register_hook(lambda g: g * k); a.backward()",
    "a = call()[0]; a.scale_(3.0); a.backward()",
    "a = call()[0]; h = wide.register_hook(lambda g: g * k); a.backward(); h.remove()",
    "a = call()[0]; a.backward(retain_graph=True); wide.grad.scale_(k); a.backward()",
    "call(ds.sin)[0].backward()",
    "call(lambda x: x * w)[0].backward()",
    "call(ds.Tensor.detach)[0].backward()",
    "wide.stop_gradient = True; call()[1].backward(); wide.stop_gradient = False",
    "seen['grad'] = ds.grad(call()[0], wide)[0].numpy()",
    "ds.grad(call()[0], wide, create_graph=True)[0].square().sum().backward()",
    "c = call()[2]; ds.where(c > 0.1, c, -c * c).sum().backward()",
    "with ds.no_grad(): call()",
]


def check_training(seed, size):
    source, random = random_source(seed, size, GRAMMAR) + MODEL, Random(seed)
    habit, backend = random.choice(HABITS), random.choice(["interpreter"] * 9 + ["native"])
    steps = drawn([random.choice(HABITS) if random.random() < 0.3 else habit for _ in range(STEPS)])
    try:
        pairs = enumerate(zip(_train(source, steps, seed, backend), _train(source, steps, seed)))
        if zeros := [text for i, pair in pairs for text in compare(f"step {i} of {steps}", *pair)]:
            raise ZerosForNone(zeros[0])
    except ConversionError as error:
        return f"refused: {error.reason}"
    except ZerosForNone as error:
        if not is_documented(error, source):
            raise
        return "differs as documented"
    return "agrees"


def _train(source, steps, seed, backend=None):
    """The results and the gradients of each step."""
    rng, observations = np.random.default_rng(seed), []
    with module_of(source) as world:
        model, leaves = world["model"], {name: world[name] for name in ("w", "wide")}
        model = ds.jit.to_static(model, backend=backend, full_graph=True) if backend else model

        def call(prepare=lambda x: x):
            x, y = (ds.to_tensor(v, stop_gradient=False) for v in rng.uniform(-1, 1, (2, 3)))
            results = model(prepare(x), y, ds.to_tensor(rng.integers(4)))
            leaves.update(x=x, y=y)
            observations[-1] |= {f"result {i}": y.numpy() for i, y in enumerate(results)}
            return results

        for step in steps:
            observations.append(seen := {})
            try:
                exec(step, world | {"call": call, "seen": seen, "k": rng.uniform(0.5, 2)})
            except (AssertionError, ValueError, RuntimeError) as error:  # as under `no_grad`
                seen["error"], world["wide"].stop_gradient = str(error), False
            for name, leaf in leaves.items():
                seen[f"gradient of {name}"] = None if leaf.grad is None else leaf.grad.numpy()
                if rng.random() < 0.7:
                    leaf.clear_gradient(False)
            leaves["w"].set_value(rng.uniform(-1, 1, 3))
    return observations
