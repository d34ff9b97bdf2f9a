"""Export to ONNX, with the derivatives inside."""

from collections.abc import Sequence
from typing import Any

from dy2stat.jit._save import snapshot
from dy2stat.program.file.atomic import PathLike

__all__ = ["export"]


def export(
    layer: Any,
    path: PathLike,
    input_spec: Sequence[Any] | None = None,
    opset_version: int | None = None,
) -> None:
    """Write a layer in eval mode, or a function, to `path` + ".onnx" in standard ops.

    `input_spec` is as for `jit.save`. The file has opset 18, or `opset_version` if that is newer.
    An op that ONNX lacks is a ConversionError that names your line.
    """
    onnx = exporter()
    model = snapshot(layer, input_spec, with_train=False)
    onnx.write_onnx(model, path, max(opset_version or 0, onnx.OPSET))


def exporter() -> Any:
    try:
        from dy2stat.program import onnx
    except ModuleNotFoundError as error:
        message = f"export needs the package `{error.name}`: pip install 'dy2stat[onnx]'"
        raise ModuleNotFoundError(message, name=error.name) from None
    return onnx
