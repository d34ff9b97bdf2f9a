"""The native code that all programs share: the way in from Python, and the ways back to it."""
