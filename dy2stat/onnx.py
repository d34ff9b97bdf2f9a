"""Export to ONNX, with the derivatives inside."""

import os
from collections.abc import Sequence
from typing import Any

__all__ = ["export"]


def export(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    opset_version: int | None = None,
) -> None:
    """Write a layer in eval mode, or a function, to `path` + ".onnx" in standard ops.

    `input_spec` is as for `jit.save`. The file has opset 18, or `opset_version` if that is newer.
    An op that ONNX lacks is a ConversionError that names your line.
    """
    from dy2stat.jit._save import snapshot
    from dy2stat.program import onnx

    model = snapshot(layer, input_spec, with_train=False)
    onnx.write_onnx(model, path, max(opset_version or 0, onnx.OPSET))
