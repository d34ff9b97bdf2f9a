"""The IR, its primitives, and the passes over it."""
