"""Makes the copy of a Program that a back end runs."""

from dy2stat.program.simplify import (  # noqa: F401  (they register their rules)
    algebra,
    convolutions,
    image_tiles,
    linalg,
    movement,
    outer_products,
    pairs,
    segments,
)
from dy2stat.program.simplify.dead_code import remove_dead_code
from dy2stat.program.simplify.driver import simplify

__all__ = ["remove_dead_code", "simplify"]
