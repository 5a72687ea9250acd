"""Confidence intervals and paired tests. Failed trials count in all of them."""

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
ALPHA = 0.05
_RESAMPLES = 4000
_BIN_WIDTH = 0.02  # in the logarithm of the cost


def share_interval(success: np.ndarray) -> tuple[float, float]:
    """The Clopper-Pearson interval for the probability of success."""
    low, high = stats.binomtest(int(success.sum()), len(success)).proportion_ci(CONFIDENCE)
    return float(low), float(high)


def cost_per_success(cost: np.ndarray, success: np.ndarray) -> float:
    """The cost of all the trials, failed ones included, divided by the number of successes."""
    return float(cost.sum(dtype=np.int64) / success.sum()) if success.any() else np.inf


def cost_interval(cost: np.ndarray, success: np.ndarray) -> tuple[float, float]:
    """An interval for `cost_per_success`, by the Bayesian bootstrap (Rubin 1981).

    A plain bootstrap is too narrow when successes or failures are few. So, as in the
    Clopper-Pearson interval, each end allows for one more trial: the cheapest success, or the
    dearest failure. If no trial failed, it cannot know what a failure would cost.
    """
    # Trials of similar cost are binned, so that a million take no longer than a thousand.
    # Successes go in the odd bins.
    bins = 2 * (np.log(cost) / _BIN_WIDTH).astype(int) + success
    sizes = np.bincount(bins)
    (used,) = np.nonzero(sizes)
    means = np.bincount(bins, cost)[used] / sizes[used]
    rng = np.random.default_rng(0)
    weights = rng.gamma(sizes[used], size=(_RESAMPLES, len(used)))
    extra = rng.exponential(1, _RESAMPLES)
    costs, successes = weights @ means, weights @ (used % 2)
    tail = (1 - CONFIDENCE) / 2
    low = np.quantile((costs + extra * cost.min()) / (successes + extra), tail)
    if not success.any():
        return float(low), np.inf
    return float(low), float(np.quantile((costs + extra * cost.max()) / successes, 1 - tail))


def sign_test(first_wins: np.ndarray, second_wins: np.ndarray) -> float:
    """The two-sided p-value. Applied to successes, this is McNemar's exact test."""
    wins, losses = int(first_wins.sum()), int(second_wins.sum())
    return float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


def cost_test(
    cost_a: np.ndarray, success_a: np.ndarray, cost_b: np.ndarray, success_b: np.ndarray
) -> float:
    """A paired t-test on successes per evaluation, which is finite even with no success."""
    # A start is evidence only if the methods differ on it and at least one of them succeeded.
    differs = (success_a != success_b) | (cost_a != cost_b)
    informative = int(np.sum(differs & (success_a | success_b)))
    if informative < 2:
        return 1.0
    differences = _linearised_rate(cost_a, success_a) - _linearised_rate(cost_b, success_b)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.nan_to_num(np.abs(differences.mean()) / stats.sem(differences))
    # The t-test assumes a large sample, so it is held to the least p-value of an exact paired test.
    return max(2 * float(stats.t.sf(t, len(differences) - 1)), 2.0 ** (1 - informative))


def _linearised_rate(cost: np.ndarray, success: np.ndarray) -> np.ndarray:
    """The delta method: a term for each trial, whose mean has the rate's value and variance."""
    rate = success.mean() / cost.mean()
    return rate + (success - rate * cost) / cost.mean()


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values, which hold even for a winner that is chosen afterwards."""
    order = np.argsort(p_values)
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)]
