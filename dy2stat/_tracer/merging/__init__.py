"""Makes one value of those that the paths through a branch or a loop leave in a place."""
