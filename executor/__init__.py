"""Runs a Program, on the reference interpreter or as native code."""
