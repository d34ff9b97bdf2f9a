"""The message for each fault's code, in a table. Python's handlers raise in its place."""

import numpy as np

from dy2stat.executor.native.fallback import MissingItem, OutOfMemory, Rerun
from dy2stat.executor.native.library import context
from dy2stat.executor.native.library.context import Status
from dy2stat.executor.native.library.text import Writer
from dy2stat.executor.native.program_code import Image
from dy2stat.executor.native.runtime import frame
from dy2stat.executor.native.runtime.causes import Cause
from dy2stat.executor.native.runtime.services import CALL_HANDLER
from dy2stat.executor.native.site import Handler
from dy2stat.executor.native.step import OpStep
from dy2stat.program import primitives as prim
from dy2stat.program.location import UNKNOWN, Location
from dy2stat.program.sizes import is_concrete

Template = tuple[str | int, ...]  # texts, and the positions in the frame of numbers to show

NO_MEMORY = "there is not enough memory"
_NOT_FINITE = "the matrix cannot be factorised: it holds NaN or infinity"
_BAD_VALUES = {
    prim.floor_div: "integer division by zero",
    prim.mod: "integer modulo by zero",
    prim.pow_: "an integer is raised to a negative power",
    prim.solve_triangular: "the matrix is singular",
    prim.cholesky: "the matrix is not positive definite",
    prim.eigh: _NOT_FINITE,
    prim.svd: _NOT_FINITE,
}


def place_of(location: Location) -> str:
    return "" if location == UNKNOWN else f" ({location.file}, line {location.line})"


def define_report(image: Image) -> None:
    """The service that takes over after a fault: it writes the message, and returns false."""
    table = _Table()
    entries = [[table.add(part) for part in _entry(handler)] for handler in image.handlers]
    f = image.module.function(CALL_HANDLER.name, CALL_HANDLER.params, export=True)
    words, code, cause = f.params
    owner = words[frame.HOST].to_pointer("int64")
    owner[context.STATUS] = cause + (Status.SIZES - Cause.SIZES)
    writer, entry = Writer(f, owner), f.data(np.array(entries, np.int64)) + 3 * code
    pieces, texts = f.data(np.array(table.pieces, np.int64)), f.data(np.array(table.texts))

    def write_part(number: int) -> None:
        with f.while_([pieces + entry[number]]) as each:
            (piece,) = each.carried
            writer.write(texts + piece[0])
            each.proceed_if(piece[1] >= 0)
            writer.write(words[piece[1]])
            each.next(piece + 2)

    index, size = words[frame.DETAILS], words[frame.DETAILS + 1]
    for case, reason in {
        Cause.SIZES: ["the sizes do not fit"],
        Cause.INDEX: ["index ", index, " is out of range for an axis of size ", size],
        Cause.MEMORY: [NO_MEMORY],
    }.items():
        with f.when(cause == case):
            writer.write(*reason)
    for number, applies in enumerate([cause == Cause.VALUES, cause == Cause.SIZES]):
        with f.when(applies):
            write_part(number)
    write_part(2)
    f.finish(f.const(False, "bool"))


def _entry(handler: Handler) -> tuple[Template, Template, Template]:
    """What is wrong if values are, what the sizes are, and the user's line."""
    assert isinstance(handler, Rerun | OutOfMemory | MissingItem)
    if not isinstance(handler, Rerun):
        return (), (), (place_of(handler.location),)
    step = handler.step
    op = step.op if isinstance(step, OpStep) else step.outputs[-1].producer
    assert op is not None
    values = _BAD_VALUES.get(op.primitive, f"{op.primitive.name} cannot take these values")
    return (values,), _operands(handler), (place_of(op.location),)


def _operands(handler: Rerun) -> Template:
    step = handler.step
    if not isinstance(step, OpStep) or not all(is_concrete(x.shape) for x in step.inputs):
        return ()
    pieces: list[str | int] = [f" in {step.op.primitive.name}("]
    for number, value in enumerate(x for x in step.op.operands if x.shape):
        slot = handler.located[step.inputs.index(value)].place.slot
        pieces.append(f"{', ' * bool(number)}{value.dtype.name}[")
        for axis, size in enumerate(value.shape):
            pieces += [", " * bool(axis), slot + frame.SHAPE + axis if size is None else str(size)]
        pieces.append("]")
    return *pieces, ")"


class _Table:
    """A template is a run of pairs: where a text starts, and then a number's position or -1."""

    def __init__(self) -> None:
        self.pieces: list[int] = []
        self.texts = bytearray()
        self._starts: dict[Template, int] = {}

    def add(self, template: Template) -> int:
        if template not in self._starts:
            self._starts[template], start = len(self.pieces), len(self.texts)
            for piece in (*template, -1):
                if isinstance(piece, str):
                    self.texts += piece.encode(errors="replace")
                else:
                    self.texts.append(0)
                    self.pieces += [start, piece]
                    start = len(self.texts)
        return self._starts[template]
