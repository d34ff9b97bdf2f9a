"""The functions of the root namespace, by topic. Importing them also gives Tensor its methods."""

from typing import TYPE_CHECKING

from dy2stat._ops import (
    arithmetic,
    complex_numbers,
    concat_split,
    contraction,
    conversion,
    creation,
    gathering,
    inplace,  # noqa: F401
    interchange,
    logic,
    matrices,
    products,
    queries,
    reductions,
    sampling,
    scans,
    shapes,
    slicing,
    smooth,
    sorting,
    subscripts,  # noqa: F401
)
from dy2stat._ops.arithmetic import *
from dy2stat._ops.complex_numbers import *
from dy2stat._ops.concat_split import *
from dy2stat._ops.contraction import *
from dy2stat._ops.conversion import *
from dy2stat._ops.creation import *
from dy2stat._ops.gathering import *
from dy2stat._ops.interchange import *
from dy2stat._ops.logic import *
from dy2stat._ops.matrices import *
from dy2stat._ops.products import *
from dy2stat._ops.queries import *
from dy2stat._ops.reductions import *
from dy2stat._ops.sampling import *
from dy2stat._ops.scans import *
from dy2stat._ops.shapes import *
from dy2stat._ops.slicing import *
from dy2stat._ops.smooth import *
from dy2stat._ops.sorting import *

EXPORTED = [
    *arithmetic.__all__,
    *complex_numbers.__all__,
    *contraction.__all__,
    *conversion.__all__,
    *creation.__all__,
    *gathering.__all__,
    *concat_split.__all__,
    *interchange.__all__,
    *logic.__all__,
    *matrices.__all__,
    *products.__all__,
    *queries.__all__,
    *reductions.__all__,
    *sampling.__all__,
    *scans.__all__,
    *shapes.__all__,
    *slicing.__all__,
    *smooth.__all__,
    *sorting.__all__,
]

if not TYPE_CHECKING:  # type checkers would read a computed list as an empty one
    __all__ = EXPORTED
