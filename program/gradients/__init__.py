"""The gradients pass, and the analyses that keep it equal to eager mode."""

from dy2stat.program.gradients.hidden_paths import check_hidden_paths
from dy2stat.program.gradients.reverse import gradients, vjp_program

__all__ = ["check_hidden_paths", "gradients", "vjp_program"]
