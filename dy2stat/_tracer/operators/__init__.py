"""What converted code calls. Each operator acts as Python would, unless a tensor decides."""

from dy2stat._tracer.operators.access import (
    assign,
    at,
    at_base,
    at_updated,
    entries,
    imported,
    unpacked,
    variable,
    variable_base,
    variable_updated,
)
from dy2stat._tracer.operators.arithmetic import binary, unary
from dy2stat._tracer.operators.branches import (
    and_,
    decide,
    defined,
    if_,
    no_result,
    not_,
    or_,
    select,
    truth,
)
from dy2stat._tracer.operators.calls import call, perform
from dy2stat._tracer.operators.comparisons import chain, compare, subject
from dy2stat._tracer.operators.exceptions import assertion, catching, manager, raising
from dy2stat._tracer.operators.loops import collect, feed, for_, iterate, while_
from dy2stat._tracer.operators.text import field, percent, text
from dy2stat._tracer.operators.unconverted import defining

__all__ = [
    "and_",
    "assertion",
    "assign",
    "at",
    "at_base",
    "at_updated",
    "binary",
    "call",
    "catching",
    "chain",
    "collect",
    "compare",
    "decide",
    "defined",
    "defining",
    "entries",
    "feed",
    "field",
    "for_",
    "if_",
    "imported",
    "iterate",
    "manager",
    "no_result",
    "not_",
    "or_",
    "percent",
    "perform",
    "raising",
    "select",
    "subject",
    "text",
    "truth",
    "unary",
    "unpacked",
    "variable",
    "variable_base",
    "variable_updated",
    "while_",
]
