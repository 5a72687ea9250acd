"""What counts as a success when methods are compared.

With a goal, it is meeting the goal. With none, it is ending at the best loss that any trial found,
since a trial that converges to a poor minimum has not solved the problem.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nmjax.methods.convergence import default_gtol
from nmjax.solve.ranking import worst_unless_finite
from nmjax.solve.result import Result
from nmjax.solve.traced_problem import TracedProblem

_RELATIVE_TOLERANCE = 1e-4


class Aim(NamedTuple):
    """What a problem asked of its trials. Stores record these fields by name."""

    goal: float | None
    max_evals: int
    gtol: float | None = None
    measure: str = "a loss"
    """What the goal applies to, in the report's words."""
    is_per_trial: bool = False
    """Whether each trial had its own data, and so its own best loss."""
    num_weights: int = 0

    @classmethod
    def of(cls, traced: TracedProblem) -> "Aim":
        problem, is_per_trial, num_weights = (
            traced.problem,
            bool(traced.trial_args),
            traced.space.size,
        )
        goal, gtol = (None if x is None else float(x) for x in (problem.goal, problem.gtol))
        goal_on = problem.goal_on
        measure = "a loss" if goal_on is None else getattr(goal_on, "in_words", "a `goal_on`")
        return cls(goal, int(problem.max_evals), gtol, measure, is_per_trial, num_weights)


class LossTolerance(NamedTuple):
    """How close two final losses must be to count as the same minimum."""

    decrease: Any
    """How far the loss fell from the starts to the best trial."""
    stopping_error: Any
    """How far above its minimum a converged trial may stop."""
    eps: float
    given: float | None
    """The user's `tolerance`, which overrides the rest."""

    def at(self, loss: Any) -> Any:
        """The largest of a relative tolerance, the stopping error and 100 rounding errors."""
        if self.given is not None:
            return self.given
        # The cap keeps a constant added to the loss from widening the relative tolerance.
        relative = _RELATIVE_TOLERANCE * np.minimum(np.abs(loss), self.decrease)
        return np.maximum(np.maximum(relative, self.stopping_error), 100 * self.eps * np.abs(loss))


class Scoring(NamedTuple):
    """Which trials succeeded. `best` and `tolerance` are None unless success is the best loss."""

    success: list[np.ndarray]
    """An array for each method."""
    is_by_cost: bool
    """Whether evaluations per success decide. If successes are too few, the final losses do."""
    best: Any = None
    """The lowest loss found. With `per_trial` data, there is one for each trial."""
    tolerance: LossTolerance | None = None


def score(results: Sequence[Result], aim: Aim, tolerance: float | None = None) -> Scoring:
    """Judge the trials of several methods that ran from the same starts."""
    first = results[0]
    has_no_rival = aim.is_per_trial and len(results) == 1
    if aim.goal is not None or first.validation is not None or has_no_rival:
        success = [result.success for result in results]
        return Scoring(success, is_by_cost=aim.goal is not None and any(map(np.any, success)))

    # These tables have a row for each method and a column for each start.
    losses = _padded([result.value for result in results])
    sensitivities = _padded([result.sensitivity for result in results])
    axis = 0 if aim.is_per_trial else None
    best = losses.min(axis=axis)
    gtol = max(default_gtol(first.value.dtype), aim.gtol or 0)
    eps = float(np.finfo(first.value.dtype).eps)
    start = _starting_loss(results, aim)
    with np.errstate(invalid="ignore"):
        decrease = np.nan_to_num(np.maximum(start - best, 0), posinf=0)
        # Distant starts make the decrease too coarse a scale for the stopping error. The median
        # sensitivity of the trials near the best loss is a finer one.
        is_near = (losses <= best + gtol * decrease) & (sensitivities > 0)
        sensitivity = np.ma.median(np.ma.array(sensitivities, mask=~is_near), axis=axis)
        scale = np.clip(np.ma.filled(sensitivity, np.inf), gtol * decrease, decrease)
        within = LossTolerance(decrease, gtol * scale, eps, tolerance)
        reached = np.isfinite(losses) & (losses <= best + within.at(best))
    success = [row[: len(result.value)] for row, result in zip(reached, results, strict=True)]
    # A loss that only one start reached is more likely luck than a minimum.
    is_by_cost = bool(reached.any(axis=0).sum() > 1)
    return Scoring(success, is_by_cost, best, within)


def _padded(rows: list[np.ndarray]) -> np.ndarray:
    """Stack rows of unequal length, with infinity wherever a number is missing or not finite."""
    table = np.full((len(rows), max(map(len, rows))), np.inf)
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = worst_unless_finite(row)
    return table


def _starting_loss(results: Sequence[Result], aim: Aim) -> Any:
    """The lower quartile of the losses at the starts or, with `per_trial` data, each one's own."""
    longest = max(results, key=lambda result: len(result.value))
    losses = worst_unless_finite(longest.start_value).astype(float)
    if aim.is_per_trial:
        return losses
    finite = losses[np.isfinite(losses)]
    return np.quantile(finite, 0.25) if len(finite) else 0
