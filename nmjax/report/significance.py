"""Paired tests between methods that ran from the same starts. No failed trial is dropped."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from nmjax.report.scoring import Scoring
from nmjax.solve.ranking import deciding_loss, worst_unless_finite
from nmjax.solve.result import Result

ALPHA = 0.05
_TESTS = "p_cost", "p_success", "p_loss"


def paired_tests(results: Mapping[str, Result], scoring: Scoring) -> pd.DataFrame:
    """A row for each pair of methods, with p-values that are not yet corrected."""
    rows = []
    losses = {k: worst_unless_finite(deciding_loss(vars(one))) for k, one in results.items()}
    for pair in itertools.combinations(results, 2):
        shared = slice(min(len(results[label].value) for label in pair))
        won = [scoring.success[label][shared] for label in pair]
        evals = [scoring.cost[label][shared] for label in pair]
        a, b = (losses[label][shared].astype(float) for label in pair)
        is_tie = won[0] & won[1]  # how far past the goal a trial lands says nothing
        if scoring.resolution is not None and not np.ndim(scoring.best):
            with np.errstate(invalid="ignore"):
                is_tie |= np.abs(a - b) < scoring.resolution.at(np.minimum(a, b))
        elif not scoring.is_by_cost:
            is_tie = np.zeros_like(is_tie)
        p_loss = _sign_test((a < b) & ~is_tie, (b < a) & ~is_tie)
        rows.append(
            [*pair, _cost_test(won, evals), _sign_test(won[0] > won[1], won[1] > won[0]), p_loss]
        )
    frame = pd.DataFrame(rows, columns=["first", "second", *_TESTS])
    return frame.assign(decided_by="p_cost" if scoring.is_by_cost else "p_loss")


def corrected(tests: pd.DataFrame) -> pd.DataFrame:
    """With Holm's correction over all the rows, and whether the deciding test is significant."""
    tests = tests.assign(**{name: holm(tests[name].to_numpy(float)) for name in _TESTS})
    deciding = np.where(tests["decided_by"] == "p_cost", tests["p_cost"], tests["p_loss"])
    return tests.drop(columns="decided_by").assign(p_value=deciding, significant=deciding < ALPHA)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values, which bound the chance of any false finding among them."""
    order = np.argsort(p_values)
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)]


def _sign_test(first_wins: np.ndarray, second_wins: np.ndarray) -> float:
    """On successes, this is McNemar's exact test."""
    wins, losses = int(first_wins.sum()), int(second_wins.sum())
    return float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


def _cost_test(won: list[np.ndarray], evals: list[np.ndarray]) -> float:
    """A paired t-test on successes per evaluation, which is finite even with no success."""
    # Only a start on which some method succeeded, and they differ, is evidence.
    telling = int(np.sum((won[0] | won[1]) & ((won[0] != won[1]) | (evals[0] != evals[1]))))
    if telling < 2:
        return 1.0
    differences = _shares_of_rate(won[0], evals[0]) - _shares_of_rate(won[1], evals[1])
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.nan_to_num(np.abs(differences.mean()) / stats.sem(differences))
    # No exact paired test could give less from so few. The t-test is only a large-sample one.
    return max(2 * float(stats.t.sf(t, len(differences) - 1)), 2.0 ** (1 - telling))


def _shares_of_rate(won: np.ndarray, evals: np.ndarray) -> Any:
    """The delta method: a number for each trial, whose mean is the rate, with the same error."""
    rate = won.mean() / evals.mean()
    return rate + (won - rate * evals) / evals.mean()
