"""Rewrites a function's syntax so that a tracer sees its control flow, calls, reads and writes.

`analysis` annotates the tree, and `converters` turn each construct into a call of an operator.
Whoever instantiates the converted code supplies the operators: see `dy2stat._tracer`.
"""

OPERATORS = "_jit_"
"""The free variable through which converted code reaches the operators."""
