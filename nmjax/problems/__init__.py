"""Ready-made problems."""

from nmjax.problems.synthetic import parity, sincos, xor

__all__ = ["parity", "sincos", "xor"]
