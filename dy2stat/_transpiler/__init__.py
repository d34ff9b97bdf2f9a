"""Turns Python functions into ones that can be traced, control flow included.

`analysis` annotates a function's tree, `converters` rewrite each construct into a call, and
`operators` answer those calls with plain Python or with ops. `state` follows what the function
reads and writes on the way.
"""
