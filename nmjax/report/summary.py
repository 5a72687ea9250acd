"""The figures that describe one method's trials."""

from typing import Any

import numpy as np

from nmjax.core.status import Status
from nmjax.report.intervals import cost_interval, cost_per_success, share_interval
from nmjax.solve.ranking import worst_unless_finite
from nmjax.solve.result import Result

ENDINGS = [str(status) for status in Status if status != Status.RUNNING]


def summarize(
    trials: Result, success: np.ndarray, cost: np.ndarray, derivatives: list[str]
) -> dict[str, float]:
    """With no success, the statistics of successes are NaN, and their cost is infinite.

    `derivatives` names the counts to show beside the gradients, such as "jacobians".
    """
    values = worst_unless_finite(trials.value)
    row: dict[str, Any] = {"trials": len(success)}
    row |= _with_interval("success", success.mean(), share_interval(success))
    row |= _with_interval(
        "evals_per_success", cost_per_success(cost, success), cost_interval(cost, success)
    )
    for name in ["evals", "grads", *derivatives]:
        counts = getattr(trials, f"num_{name}")
        row |= _spread(name, np.empty(0) if counts is None else counts[success])
    row |= {"value_best": float(values.min()), "value_median": median(values)}
    if trials.validation is not None:
        row["validation_median"] = median(trials.validation)
    counts = np.bincount(trials.status_code, minlength=len(Status))[1:]
    return row | dict(zip(ENDINGS, counts.tolist(), strict=True))


def summarize_test(problem: Any, trials: Result) -> dict[str, float]:
    """The median scores of all the trials on the problem's test set, if it has one."""
    if getattr(problem, "test", None) is None or trials.params is None:
        return {}
    loss, error_rate = problem.score(trials.params)
    scores = {"test_loss_median": loss, "test_error_median": error_rate}
    return {name: median(score) for name, score in scores.items() if score is not None}


def median(values: np.ndarray) -> Any:
    """With a trial that is not finite counted as the worst."""
    return float(np.median(worst_unless_finite(values)))


def _with_interval(name: str, estimate: float, interval: tuple[float, float]) -> dict[str, Any]:
    return {name: float(estimate), f"{name}_low": interval[0], f"{name}_high": interval[1]}


def _spread(name: str, counts: np.ndarray) -> dict[str, Any]:
    """As in the papers, of the successes alone."""
    figures = [counts.min(), counts.mean(), counts.max()] if len(counts) else [np.nan] * 3
    figures.append(counts.std(ddof=1) if len(counts) > 1 else np.nan)
    kinds = "min", "mean", "max", "std"
    return {f"{name}_{kind}": float(x) for kind, x in zip(kinds, figures, strict=True)}
