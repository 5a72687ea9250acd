"""Ready-made problems."""

from nmjax.problems.fonts import alphabet, numerals
from nmjax.problems.least_squares.build import MGH_NAMES, mgh
from nmjax.problems.multimodal import (
    branin,
    goldstein_price,
    griewank,
    hartmann,
    shekel,
    six_hump_camel,
)
from nmjax.problems.synthetic import parity, sincos, xor
from nmjax.problems.tabular import cancer, diabetes, heart, monks, pen_digits
from nmjax.problems.textures import brodatz, endoscopy

__all__ = [
    "MGH_NAMES",
    "alphabet",
    "branin",
    "brodatz",
    "cancer",
    "diabetes",
    "endoscopy",
    "goldstein_price",
    "griewank",
    "hartmann",
    "heart",
    "mgh",
    "monks",
    "numerals",
    "parity",
    "pen_digits",
    "shekel",
    "sincos",
    "six_hump_camel",
    "xor",
]
