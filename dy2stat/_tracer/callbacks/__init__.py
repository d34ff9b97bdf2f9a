"""Calls back into Python: what a compiled function does with code that it cannot fold.

A call that depends on no tensor and no branch runs in the entry's prelude, among the guards. Any
other is a `host_call` op. Either goes through the `log`, so that it is never made twice.
"""
