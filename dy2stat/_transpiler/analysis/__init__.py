"""Facts about a syntax tree that the converters need."""
