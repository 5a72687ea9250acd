"""Welch's t-test at the 5% level, on our trials or on a paper's printed statistics."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from experiments.reproduce.runs import Outcome

ALPHA = 0.05


class Sample(NamedTuple):
    mean: float
    std: float
    size: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Sample":
        return cls(values.mean(), values.std(ddof=1) if len(values) > 1 else np.nan, len(values))


class Difference(NamedTuple):
    """Of the first mean from the second. NaN if either sample is too small to test."""

    t: float
    p: float

    @property
    def sign(self) -> int:
        """0 unless the difference is significant."""
        return int(np.sign(self.t)) if self.p <= ALPHA else 0


def t_test(first: Sample, second: Sample) -> Difference:
    if min(first.size, second.size) < 2:
        return Difference(np.nan, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):  # both samples may be constant
        return Difference(*stats.ttest_ind_from_stats(*first, *second, equal_var=False))


def is_cheaper(first: Outcome, second: Outcome) -> bool:
    """Whether the first has significantly more successes per evaluation, failures included."""
    return t_test(_yield(first), _yield(second)).sign > 0


def _yield(outcome: Outcome) -> Sample:
    """A ratio of sums as a mean over trials, by the delta method, so that it can be t-tested."""
    ratio = outcome.success.sum() / outcome.evals.sum()
    return Sample.of(ratio + (outcome.success - ratio * outcome.evals) / outcome.evals.mean())
