"""Keeps the side of a `select` that was not selected out of every derivative."""

from dy2stat.program.masking.masks import Mask, Masked, intersection, mask_union, masked, unmasked
from dy2stat.program.masking.rules import masked_pullback

__all__ = ["Mask", "Masked", "intersection", "mask_union", "masked", "masked_pullback", "unmasked"]
