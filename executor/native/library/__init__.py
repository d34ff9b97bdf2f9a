"""A saved model as an object file and a header. See docs/c-library.md."""

from dy2stat.executor.native.library.files import write_library

__all__ = ["write_library"]
