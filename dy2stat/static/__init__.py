"""Building a program by hand, and running it with an Executor."""

from dy2stat.jit._input_spec import InputSpec
from dy2stat.static import nn
from dy2stat.static._executor import Executor
from dy2stat.static._gradients import append_backward, gradients
from dy2stat.static._inference import load_inference_model, save_inference_model
from dy2stat.static._program import (
    Program,
    data,
    default_main_program,
    default_startup_program,
    program_guard,
)

__all__ = [
    "Executor",
    "InputSpec",
    "Program",
    "append_backward",
    "data",
    "default_main_program",
    "default_startup_program",
    "gradients",
    "load_inference_model",
    "nn",
    "program_guard",
    "save_inference_model",
]
