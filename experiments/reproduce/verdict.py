"""The one rule by which a row is reproduced, near, or not reproduced."""

from typing import NamedTuple

import numpy as np
import pandas as pd

REPRODUCED, NEAR, NOT_REPRODUCED = "reproduced", "near", "not reproduced"
MARKS = {REPRODUCED: "✅", NEAR: "🟡", NOT_REPRODUCED: "❌"}


class Limits(NamedTuple):
    """How far our figures may lie from the published ones."""

    share: float  # of the trials, in percentage points
    count: float  # the larger mean over the smaller
    accuracy: float  # percentage points


LIMITS = {REPRODUCED: Limits(6, 1.15, 1), NEAR: Limits(15, 1.5, 3)}

_SHARES = ["success", "six_or_more", "just_six"]
_COUNTS = ["fe_mean", "ge_mean"]
_ACCURACIES = ["accuracy", "ce_mean"]


def verdict(paper: pd.Series, ours: pd.Series) -> str:
    """The best verdict whose limits hold for every published figure. One that we lack is a miss."""
    paper = paper.dropna()
    ours = ours.reindex(paper.index)
    points, factors = abs(ours - paper), np.maximum(ours / paper, paper / ours)
    gaps = points.filter(_SHARES), factors.filter(_COUNTS), points.filter(_ACCURACIES)
    for name, limits in LIMITS.items():
        if all((gap.round(9) <= limit).all() for gap, limit in zip(gaps, limits, strict=True)):
            return name
    return NOT_REPRODUCED
