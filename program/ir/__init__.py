"""The IR: values, ops and blocks, the builder that makes them, and whole programs."""

from dy2stat.program.ir.ssa import (
    Block,
    Builder,
    GradientQuery,
    Op,
    Origin,
    Value,
    current_builder,
    current_origin,
    emit,
    literal,
    originating,
)
from dy2stat.program.ir.whole_program import Independence, Program

__all__ = [
    "Block",
    "Builder",
    "GradientQuery",
    "Independence",
    "Op",
    "Origin",
    "Program",
    "Value",
    "current_builder",
    "current_origin",
    "emit",
    "literal",
    "originating",
]
