"""The attributes by which a function says how it is to be traced."""

NOT_TO_STATIC = "_dy2stat_not_to_static"
"""On a function that must not be converted."""

CONSTANT = "_dy2stat_constant"
"""On a function whose result, the user vouches, depends on its arguments alone."""

CONVERTING = "_dy2stat_converting"
"""On a method of ours that, during a trace, converts the user's method that it replaces."""
