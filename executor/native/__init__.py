"""The native back end: programs become machine code through LLVM."""
