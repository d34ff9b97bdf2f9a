"""Programs as ONNX graphs of standard ops. Importing this needs the `onnx` package."""

try:
    import onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: for export, pip install 'dy2stat[onnx]'") from None

from dy2stat.program.onnx import (  # noqa: F401  (they register their rules)
    convolution,
    elementwise,
    fourier,
    indexing,
    linalg,
    reductions,
    shapes,
    special,
    subgraphs,
)
from dy2stat.program.onnx.export import OPSET, to_onnx, write_onnx

__all__ = ["OPSET", "to_onnx", "write_onnx"]
