"""The instruction stream of one function."""

from collections.abc import Iterator
from contextlib import contextmanager

from dy2stat.executor.native.llvm.target import Target


class Body:
    """Lines of IR. Names are numbered from zero, so like code has like text."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.lines: list[str] = []
        self.block = "entry"
        self.float_flags = "contract "
        self._names = 0

    def fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def assign(self, instruction: str) -> str:
        """Append an instruction and return the name of its result."""
        name = f"%{self.fresh()}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        self.lines.append(f"br label %{label}")

    @contextmanager
    def exact(self) -> Iterator[None]:
        """Round each float operation as written, instead of fusing multiplies into adds."""
        flags, self.float_flags = self.float_flags, ""
        try:
            yield
        finally:
            self.float_flags = flags
