"""The attributes by which a function says how it is to be traced."""

NOT_TO_STATIC = "_dy2stat_not_to_static"
"""On a function that must not be converted."""

CONSTANT = "_dy2stat_constant"
"""On a function whose result, the user vouches, depends on its arguments alone."""

REPLACES = "_dy2stat_replaces"
"""On a method that the observer has put in a class for a while: what the class held before."""
