"""How the files beside this one were made, with eager mode or numpy for the expected values.

They stand for files that users hold, so they must go on loading. Do not make them again.
"""

from pathlib import Path

import numpy as np

import dy2stat as ds
from dy2stat.program.file import container, write_model
from dy2stat.program.ir import emit
from dy2stat.program.primitive import listed
from dy2stat.program.primitives import linalg
from dy2stat.static import InputSpec
from tests.program.support import build
from tests.program.test_file import contents, model_of
from tests.program.test_primitives import SAMPLES, operands
from tests.shipping.test_version1 import CHECKPOINT, observe

HERE = Path(__file__).resolve().parent


class Strain(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.mix = ds.nn.Linear(3, 3)

    def forward(self, x):
        y = self.mix(x)
        metric = y.T @ y + ds.diag(ds.to_tensor([1.0, 2.0, 4.0]))
        energy = ds.linalg.eigvalsh(metric).log().square().sum()
        return [*ds.linalg.cholesky_ex(metric), ds.grad(energy, x, create_graph=True)[0]]


def keep(name, arrays):
    """Write the expected arrays, and take this machine's folders out of the model."""
    np.savez_compressed(HERE / f"{name}.npz", *arrays)
    path = HERE / f"{name}.dy2stat"
    document, stored = contents(path)
    for location in document["locations"]:
        location["file"] = Path(location["file"]).name
    path.write_bytes(container.pack(container.MODEL, document, stored))


def main():
    ds.seed(1)
    layer = Strain()
    ds.jit.save(layer, HERE / "strain", input_spec=[InputSpec([None, 3])])
    keep("strain", observe(layer))

    cases = [case.values for case in SAMPLES if case.values[0].name in linalg.__all__]
    calls = [(p, operands(p, each), each.attrs) for p, each in cases]
    program = build(lambda: [y for call in calls for y in listed(emit(*call))])
    write_model(model_of(program), HERE / "linalg")
    keep("linalg", [y for p, arrays, attrs in calls for y in listed(p.numpy(*arrays, **attrs))])
    ds.save(CHECKPOINT, HERE / "checkpoint.safetensors")


if __name__ == "__main__":
    main()
