"""The eager autograd graph and its traversal."""
