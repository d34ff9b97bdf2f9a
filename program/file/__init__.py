"""Programs and weights on disk. docs/file-format.md specifies the format."""

from dy2stat.program.file.fields import InvalidFile
from dy2stat.program.file.model import SUFFIX, Method, Model, Variable, read_model, write_model

__all__ = ["SUFFIX", "InvalidFile", "Method", "Model", "Variable", "read_model", "write_model"]
