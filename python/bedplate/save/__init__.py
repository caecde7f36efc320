"""Handing a tensor to another process through a file, as Paddle's ``save_with_output`` op does."""

from bedplate.save._direct import output_path, save_with_output
from bedplate.save._generation import clear, finish
from bedplate.save._reader import StepReader, read_output
from bedplate.save._writer import Writer

__all__ = [
    "StepReader",
    "Writer",
    "clear",
    "finish",
    "output_path",
    "read_output",
    "save_with_output",
]
