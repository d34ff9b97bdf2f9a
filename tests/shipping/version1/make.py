"""How the files beside this one were made, with eager mode or numpy for the expected values.

They stand for files that users hold, so they must go on loading. Do not make them again.
"""

from pathlib import Path

import numpy as np

import dy2stat as ds
from dy2stat.program.file import container, write_model
from dy2stat.program.ir import emit
from dy2stat.static import InputSpec
from tests.program.support import build
from tests.program.test_file import contents, model_of
from tests.program.test_primitives import SAMPLES, operands
from tests.shipping.test_version1 import CHECKPOINT, observe

HERE = Path(__file__).resolve().parent


class Forces(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        nn = ds.nn
        self.net = nn.Sequential(
            nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Tanh(), nn.Dropout(0.25), nn.Linear(4, 1)
        )

    def forward(self, x):
        energy = (self.net(x) ** 2).sum()
        return [energy, -ds.grad(energy, x, create_graph=True)[0]]


class Descent(ds.nn.Layer):
    def forward(self, x):
        assert x.sum() < 100, f"too far out: {x.sum():.0f}"
        start = x * 1.0
        start.register_hook(lambda grad: grad / 2)
        y, path = start.clone(), []
        while y.abs().max() > 0.2:
            y = y - 0.4 * ds.grad(ds.cosh(y), y, create_graph=True)[0]
            path.append(y if y.sum() > 0 else y * y)
        return path


def keep(name, arrays):
    """Write the expected arrays, and take this machine's folders out of the model."""
    np.savez(HERE / f"{name}.npz", *arrays)
    path = HERE / f"{name}.dy2stat"
    document, stored = contents(path)
    for location in document["locations"]:
        location["file"] = Path(location["file"]).name
    path.write_bytes(container.pack(container.MODEL, document, stored))


def main():
    ds.seed(1)
    for name, layer in {"forces": Forces(), "descent": Descent()}.items():
        ds.jit.save(layer, HERE / name, input_spec=[InputSpec([None, 3])])
        keep(name, observe(layer))

    calls = [(p, operands(p, each), each.attrs) for p, each in (case.values for case in SAMPLES)]
    program = build(lambda: [emit(*call) for call in calls])
    write_model(model_of(program), HERE / "primitives")
    keep("primitives", [p.numpy(*arrays, **attrs) for p, arrays, attrs in calls])
    ds.save(CHECKPOINT, HERE / "checkpoint.safetensors")


if __name__ == "__main__":
    main()
