"""Lets the entry of a first training step, whose gradients are None, serve the later steps too.

Without this, every step with `backward` would be compiled twice.
"""

from dataclasses import dataclass, field

from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedTensor
from dy2stat._tracer.state.script import Script
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op


@dataclass
class FirstGrads:
    """Tracks the tensors from outside whose `.grad` is None in the call that is traced."""

    cleared: dict[TracedTensor, int] = field(default_factory=dict)
    """Those whose gradient has been cleared and not looked at, each with its guard's position."""
    replaced: dict[TracedTensor, int] = field(default_factory=dict)
    """The same, once `backward` has then given them one."""
    added_to: dict[TracedTensor, tuple[Op, str]] = field(default_factory=dict)
    """Those that `backward` met first, taking zeros for None: its sum, and their variable."""

    def settle(self, script: Script, calls_python: bool) -> None:
        """Call when the trace has ended."""
        for tensor, guard in self.replaced.items():
            if isinstance(tensor._grad, Tensor) and not calls_python:
                script.retract(guard)  # whatever it was, it is overwritten unseen
        for tensor, (total, variable) in self.added_to.items():
            if tensor._grad is None and not calls_python:  # so the next call finds None again
                script.miss_if(f"{variable}._grad is not None", "whether a gradient is None")
                total.primitive, total.operands = prim.copy, total.operands[1:]
