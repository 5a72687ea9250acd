"""The one rule by which a row is reproduced, near, or not reproduced."""

import math
from collections.abc import Iterable
from typing import NamedTuple

REPRODUCED, NEAR, NOT_REPRODUCED = VERDICTS = "reproduced", "near", "not reproduced"


class Limits(NamedTuple):
    """How far our figures may lie from the published ones."""

    success: float  # percentage points
    count: float  # the larger mean over the smaller
    accuracy: float  # percentage points


LIMITS = {REPRODUCED: Limits(6, 1.15, 1), NEAR: Limits(15, 1.5, 3)}

Pair = tuple[float, float]


def verdict(
    success: Iterable[Pair] = (), counts: Iterable[Pair] = (), accuracy: Iterable[Pair] = ()
) -> str:
    """The best verdict whose limits hold for every (published, ours) pair.

    A figure that the paper lacks is NaN, and is not compared. One that we lack is a miss.
    """

    def worst(pairs: Iterable[Pair], gap) -> float:
        gaps = [gap(paper, ours) for paper, ours in pairs if not math.isnan(paper)]
        return max((math.inf if math.isnan(g) else round(g, 9) for g in gaps), default=0)

    def points(paper: float, ours: float) -> float:
        return abs(paper - ours)

    def factor(paper: float, ours: float) -> float:
        return max(ours / paper, paper / ours)

    gaps = Limits(worst(success, points), worst(counts, factor), worst(accuracy, points))
    for name, limits in LIMITS.items():
        if all(gap <= limit for gap, limit in zip(gaps, limits, strict=True)):
            return name
    return NOT_REPRODUCED
