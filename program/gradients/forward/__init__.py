"""Takes a finished program's gradients again in forward mode, where that is cheaper."""

from dy2stat.program.gradients.forward.mode_choice import ModeChoice, choose_modes

__all__ = ["ModeChoice", "choose_modes"]
