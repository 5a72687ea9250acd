"""The figures that describe one method's trials."""

from typing import Any, NamedTuple

import numpy as np

from nmjax.trials.run_trials import Trials


class Summary(NamedTuple):
    """As in the paper, the statistics from `evals_min` to `grads_std` are of successes alone."""

    trials: int
    success: float
    """As a fraction."""
    evals_per_success: float
    """All evaluations, those of failed trials too, over the number of successes."""
    evals_min: float
    evals_mean: float
    evals_max: float
    evals_std: float
    grads_min: float
    grads_mean: float
    grads_max: float
    grads_std: float
    value_best: float
    value_median: float


def summarize(trials: Trials) -> Summary:
    """With no success, the statistics of successes are NaN, and their cost is infinite."""
    successes = int(trials.success.sum())
    values = _worst_unless_finite(trials.value)
    return Summary(
        len(trials),
        successes / len(trials),
        float(trials.num_evals.sum(dtype=np.int64)) / successes if successes else np.inf,
        *_spread(trials.num_evals[trials.success]),
        *_spread(trials.num_grads[trials.success]),
        float(values.min()),
        float(np.median(values)),
    )


def summarize_jacobians(trials: Trials) -> dict[str, float]:
    """The same figures for Jacobians as `Summary` has for gradients."""
    names = "jacobians_min", "jacobians_mean", "jacobians_max", "jacobians_std"
    return dict(zip(names, _spread(trials.num_jacobians[trials.success]), strict=True))


def summarize_test(problem: Any, trials: Trials) -> dict[str, float]:
    """The median scores of all the trials on the problem's test set, if it has one."""
    if getattr(problem, "test", None) is None:
        return {}
    loss, error_rate = problem.score(trials.params)
    scores = {"test_loss_median": loss, "test_error_median": error_rate}
    return {
        name: float(np.median(_worst_unless_finite(score)))
        for name, score in scores.items()
        if score is not None
    }


def _worst_unless_finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.inf)


def _spread(counts: np.ndarray) -> tuple[float, float, float, float]:
    if not len(counts):
        return np.nan, np.nan, np.nan, np.nan
    deviation = float(counts.std(ddof=1)) if len(counts) > 1 else np.nan
    return float(counts.min()), float(counts.mean()), float(counts.max()), deviation
