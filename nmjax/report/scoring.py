"""What counts as a success when methods are compared."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nmjax.core.status import Status
from nmjax.methods.convergence import default_gtol
from nmjax.solve.ranking import worst_unless_finite
from nmjax.solve.result import Result
from nmjax.solve.traced_problem import TracedProblem

_RELATIVE = 1e-4


class Aim(NamedTuple):
    """What a problem asked of its trials."""

    goal: float | None
    max_evals: int
    gtol: float | None = None
    measure: str = "a loss"
    """What the goal is on, in words."""
    is_per_trial: bool = False
    """Whether each trial had data of its own, and so a best loss of its own."""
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


class Resolution(NamedTuple):
    """How close two final losses must be to count as one minimum."""

    fall: Any
    """From the lower quartile of the starts' losses to the best."""
    least: Any
    """What stopping may leave undone, even at a loss of zero."""
    eps: float
    given: float | None

    def at(self, value: Any) -> Any:
        """It scales with the loss, and a constant added to the loss adds only its rounding."""
        if self.given is not None:
            return self.given
        near = np.maximum(_RELATIVE * np.minimum(np.abs(value), self.fall), self.least)
        return np.maximum(near, 100 * self.eps * np.abs(value))


class Scoring(NamedTuple):
    """How the methods of one study are judged."""

    success: dict[str, np.ndarray]
    cost: dict[str, np.ndarray]
    """The evaluations that each trial is charged."""
    is_by_cost: bool
    """False if successes are too few to go by, and the final losses decide."""
    best: Any = None
    """The lowest loss found, if reaching that is what counts."""
    resolution: Resolution | None = None


def score(results: Mapping[str, Result], aim: Aim, tolerance: float | None = None) -> Scoring:
    """With no goal, converging is not winning: a success is a trial that ends at the best loss."""
    first = next(iter(results.values()))
    cost = {label: _cost(result, aim) for label, result in results.items()}
    is_alone = aim.is_per_trial and len(results) == 1
    if aim.goal is not None or first.validation is not None or is_alone:
        success = {label: result.success for label, result in results.items()}
        return Scoring(success, cost, aim.goal is not None and any(map(np.any, success.values())))

    longest = max(results.values(), key=lambda result: len(result.value))

    def table(field: str) -> np.ndarray:
        rows = np.full((len(results), len(longest.value)), np.inf)
        for row, result in zip(rows, results.values(), strict=True):
            row[: len(result.value)] = worst_unless_finite(getattr(result, field))
        return rows

    values, sensitivities = table("value"), table("sensitivity")
    start: Any = worst_unless_finite(longest.start_value).astype(float)
    axis = 0 if aim.is_per_trial else None
    best = values.min(axis=axis)
    if not aim.is_per_trial:
        start = np.quantile(start[np.isfinite(start)], 0.25) if np.isfinite(start).any() else 0
    dtype = first.value.dtype
    gtol, eps = max(default_gtol(dtype), aim.gtol or 0), float(np.finfo(dtype).eps)
    with np.errstate(invalid="ignore"):
        fall = np.nan_to_num(np.maximum(start - best, 0), posinf=0)
        # Far starts make the fall too coarse a scale. The loss around the best is a finer one.
        is_telling = (values <= best + gtol * fall) & (sensitivities > 0)
        around = np.ma.median(np.ma.array(sensitivities, mask=~is_telling), axis=axis)
        least = gtol * np.clip(np.ma.filled(around, np.inf), gtol * fall, fall)
        resolution = Resolution(fall, least, eps, tolerance)
        reached = np.isfinite(values) & (values <= best + resolution.at(best))
    success = {
        label: row[: len(result.value)]
        for row, (label, result) in zip(reached, results.items(), strict=True)
    }
    # A loss that one start alone has reached is more likely luck than a minimum.
    return Scoring(success, cost, bool(reached.any(axis=0).sum() > 1), best, resolution)


def _cost(result: Result, aim: Aim) -> np.ndarray:
    """A Hessian takes a pass over the gradient for each weight, and is charged as many."""
    if result.num_hessians is None:
        return result.num_evals
    return result.num_evals + aim.num_weights * result.num_hessians.astype(np.int64)


def minima(results: Mapping[str, Result], scoring: Scoring) -> tuple[np.ndarray, dict[str, Any]]:
    """The losses of the distinct minima, in order, and at which each trial ended, or -1."""
    if scoring.resolution is None or np.ndim(scoring.best):
        raise ValueError(
            "Minima are told apart only for a problem with no goal, no validation and no "
            "`per_trial` arguments, since only then do trials run on to the minima of one loss."
        )
    has_arrived = {
        label: scoring.success[label] | (result.status_code == Status.CONVERGED)
        for label, result in results.items()
    }
    values = np.unique(np.concatenate([results[k].value[has_arrived[k]] for k in results]))
    values = values.astype(float)
    beyond = np.searchsorted(values, values + scoring.resolution.at(values), "right")
    firsts = [0]
    while firsts[-1] < len(values):
        firsts.append(beyond[firsts[-1]])
    levels = values[firsts[:-1]]
    return levels, {
        label: np.where(has_arrived[label], np.searchsorted(levels, result.value, "right") - 1, -1)
        for label, result in results.items()
    }
