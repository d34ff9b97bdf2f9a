"""The table of primitives. Every derivative is written in these, so no op lacks an order."""

from dy2stat.program.primitives.complex_parts import *
from dy2stat.program.primitives.control import *
from dy2stat.program.primitives.convolution import *
from dy2stat.program.primitives.effects import *
from dy2stat.program.primitives.elementwise import *
from dy2stat.program.primitives.fourier_transform import *
from dy2stat.program.primitives.host import *
from dy2stat.program.primitives.indexing import *
from dy2stat.program.primitives.linalg import *
from dy2stat.program.primitives.matmuls import *
from dy2stat.program.primitives.norms import *
from dy2stat.program.primitives.random import *
from dy2stat.program.primitives.reductions import *
from dy2stat.program.primitives.shapes import *
from dy2stat.program.primitives.sorting import *
from dy2stat.program.primitives.special import *
