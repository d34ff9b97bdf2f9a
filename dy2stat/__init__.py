"""A static-graph compiler for models that differentiate inside themselves."""
