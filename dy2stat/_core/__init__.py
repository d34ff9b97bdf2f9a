"""Tensors, and the one path by which an op on them is computed, recorded or traced."""
