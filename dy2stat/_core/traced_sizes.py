"""What a trace knows about its free sizes, and how it decides by them."""

import weakref

from dy2stat._core.tracing import Trace
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Value, emit
from dy2stat.program.location import ConversionError
from dy2stat.program.size_analysis import SizeAnalysis


class TracedSizes:
    def __init__(self, root: Block) -> None:
        self.analysis = SizeAnalysis(root)

    def decide(self, condition: Value, what: str, usually: bool | None) -> bool:
        """The outcome of a comparison of sizes, on which `what` depends."""
        holds = self.analysis.decide(condition)
        if holds is not None:
            return holds
        if usually is None:
            raise ConversionError(
                f"{what} depends on a size that is not known yet",
                hint="fix that size in the InputSpec, or say what is meant by reshape or an index",
            )
        error = ValueError(f"{what} comes out differently at these sizes than when it was compiled")
        emit(prim.raise_, [prim.not_(condition) if usually else condition], prim.raise_attrs(error))
        return usually


_OF_TRACE: weakref.WeakKeyDictionary[Trace, TracedSizes] = weakref.WeakKeyDictionary()


def free_sizes_of(trace: Trace) -> TracedSizes:
    if trace not in _OF_TRACE:
        _OF_TRACE[trace] = TracedSizes(trace.program.body)
    return _OF_TRACE[trace]
