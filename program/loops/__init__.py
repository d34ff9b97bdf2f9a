"""Passes over `loop` ops, which keep time and memory linear in the trips. See docs/loops.md."""
