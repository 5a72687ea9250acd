"""95% confidence intervals."""

import numpy as np
from scipy import stats

LEVEL = 0.95
_RESAMPLES = 4000
_CELL_WIDTH = 0.02  # counts this close, as a fraction, are resampled as one


def share_interval(success: np.ndarray) -> tuple[float, float]:
    """Clopper and Pearson's exact interval for the chance of success."""
    low, high = stats.binomtest(int(success.sum()), len(success)).proportion_ci(LEVEL)
    return float(low), float(high)


def cost_per_success(num_evals: np.ndarray, success: np.ndarray) -> float:
    """All evaluations, those of failed trials too, over the number of successes."""
    return float(num_evals.sum(dtype=np.int64) / success.sum()) if success.any() else np.inf


def cost_interval(num_evals: np.ndarray, success: np.ndarray) -> tuple[float, float]:
    """An interval for `cost_per_success`, by Rubin's Bayesian bootstrap.

    A plain bootstrap is too narrow when successes or failures are few. So, as in Clopper and
    Pearson's interval, each end allows for one more trial: the cheapest success, or the dearest
    failure. Trials are grouped, so that a million take no longer than a thousand.
    """
    cells = 2 * (np.log(num_evals) / _CELL_WIDTH).astype(int) + success
    sizes = np.bincount(cells)
    (used,) = np.nonzero(sizes)
    means = np.bincount(cells, num_evals)[used] / sizes[used]
    rng = np.random.default_rng(0)
    weights, extra = (
        rng.gamma(sizes[used], size=(_RESAMPLES, len(used))),
        rng.exponential(1, _RESAMPLES),
    )
    costs, successes, tail = weights @ means, weights @ (used % 2), (1 - LEVEL) / 2
    low = np.quantile((costs + extra * num_evals.min()) / (successes + extra), tail)
    if not success.any():
        return float(low), np.inf
    return float(low), float(np.quantile((costs + extra * num_evals.max()) / successes, 1 - tail))
