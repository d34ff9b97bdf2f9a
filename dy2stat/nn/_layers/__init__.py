"""The ready-made layers."""
