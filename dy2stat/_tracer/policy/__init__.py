"""What a trace may assume about a value. Whatever is not known to be safe is opaque."""

from dy2stat._tracer.policy.authors import (
    Author,
    author_of,
    authors_of_class,
    is_users,
    is_users_method,
    name_of,
)
from dy2stat._tracer.policy.kinds import BY_VALUE, Kind, classify

__all__ = [
    "BY_VALUE",
    "Author",
    "Kind",
    "author_of",
    "authors_of_class",
    "classify",
    "is_users",
    "is_users_method",
    "name_of",
]
