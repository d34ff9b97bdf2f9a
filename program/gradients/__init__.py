"""The gradients pass, and the analyses that keep it equal to eager mode."""

from dy2stat.program.gradients.forward import choose_modes
from dy2stat.program.gradients.hidden_paths import check_hidden_paths
from dy2stat.program.gradients.reverse import gradients, masked_vjp_program, vjp_program

__all__ = [
    "check_hidden_paths",
    "choose_modes",
    "gradients",
    "masked_vjp_program",
    "vjp_program",
]
