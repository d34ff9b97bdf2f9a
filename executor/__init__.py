"""Runs a Program, on the reference interpreter, as native code or on XLA."""
