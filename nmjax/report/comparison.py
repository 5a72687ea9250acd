"""The figures behind every report: summaries, paired tests and distinct minima."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from nmjax.core.status import Status
from nmjax.report import statistics
from nmjax.report.scoring import Aim, score
from nmjax.solve.ranking import deciding_loss, worst_unless_finite

if TYPE_CHECKING:
    from nmjax.report.trials import Trials

FINAL_STATUSES = [str(status) for status in Status if status != Status.RUNNING]
_P_VALUES = "p_cost", "p_success", "p_loss"


class Entry(NamedTuple):
    """One method in a comparison, with each trial's success and the evaluations charged to it."""

    label: str
    trials: "Trials"
    success: np.ndarray
    cost: np.ndarray


class Comparison:
    """The trials of one or more methods on one problem, scored together.

    A single method needs no label. The `problem` is needed only for scores on its test set.
    """

    def __init__(
        self,
        trials: Sequence["Trials"],
        aim: Aim,
        tolerance: float | None = None,
        labels: Sequence[str] = ("",),
        problem: Any = None,
    ) -> None:
        self.aim, self.labels, self._problem = aim, list(labels), problem
        self.scoring = score(trials, aim, tolerance)
        self.entries = [
            Entry(label, one, success, _cost(one, aim))
            for label, one, success in zip(labels, trials, self.scoring.success, strict=True)
        ]

    @property
    def criterion(self) -> str:
        """The column of `summary` in which the winner is lowest."""
        if self.scoring.is_by_cost:
            return "evals_per_success"
        return "validation_median" if "validation_median" in self.summary else "value_median"

    @property
    def has_minima(self) -> bool:
        """Whether the trials ran on to the minima of one shared loss."""
        return self.scoring.tolerance is not None and not self.aim.is_per_trial

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each method."""
        counted = ["evals", "grads"] + [
            kind
            for kind in ("jacobians", "hessians")
            if any(np.any(getattr(entry.trials, f"num_{kind}")) for entry in self.entries)
        ]
        rows = [_summarise(entry, counted) | self._test_scores(entry) for entry in self.entries]
        return pd.DataFrame(rows, index=self.labels)

    @functools.cached_property
    def uncorrected_tests(self) -> pd.DataFrame:
        """A row of p-values for each pair of methods. Pass it to `corrected`."""
        pairs = itertools.combinations(self.entries, 2)
        rows = [[a.label, b.label, *self._p_values(a, b)] for a, b in pairs]
        frame = pd.DataFrame(rows, columns=["first", "second", *_P_VALUES])
        return frame.assign(decided_by="p_cost" if self.scoring.is_by_cost else "p_loss")

    def trial_frame(self, entry: Entry) -> pd.DataFrame:
        """A row for each of one method's trials."""
        frame = trial_frame(entry.trials)
        return frame if self.scoring.best is None else frame.assign(found_best=entry.success)

    def find_minima(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The losses of the distinct minima, in order, and the index at which each trial ended.

        A trial ends at a minimum if it converged or reached the best loss. Any other gets -1.
        """
        if self.scoring.tolerance is None or not self.has_minima:
            raise ValueError(
                "Minima are told apart only for a problem with no goal, no validation and no "
                "`per_trial` arguments, since only then do trials run on to the minima of one loss."
            )
        ends = [
            (trials.value, success | (trials.status_code == Status.CONVERGED))
            for _, trials, success, _ in self.entries
        ]
        losses = np.concatenate([value[at_minimum] for value, at_minimum in ends])
        losses = np.unique(losses).astype(float)
        # Each minimum takes in the losses within the tolerance of its lowest one.
        next_minimum = np.searchsorted(losses, losses + self.scoring.tolerance.at(losses), "right")
        lowest = [0]
        while lowest[-1] < len(losses):
            lowest.append(next_minimum[lowest[-1]])
        minima = losses[lowest[:-1]]
        return minima, [
            np.where(at_minimum, np.searchsorted(minima, value, "right") - 1, -1)
            for value, at_minimum in ends
        ]

    def minima_counts(self) -> pd.DataFrame:
        """How many of each method's trials ended at each distinct minimum."""
        minima, indices = self.find_minima()
        counts = {
            label: np.bincount(index[index >= 0], minlength=len(minima))
            for label, index in zip(self.labels, indices, strict=True)
        }
        return pd.DataFrame(counts, index=pd.Index(minima, name="value"))

    def _test_scores(self, entry: Entry) -> dict[str, float]:
        if getattr(self._problem, "test", None) is None or entry.trials.params is None:
            return {}
        loss, error_rate = self._problem.score(entry.trials.params)
        scores = {"test_loss_median": loss, "test_error_median": error_rate}
        return {name: _median(values) for name, values in scores.items() if values is not None}

    def _p_values(self, a: Entry, b: Entry) -> tuple[float, float, float]:
        shared = slice(min(len(a.success), len(b.success)))
        success_a, success_b = a.success[shared], b.success[shared]
        loss_a, loss_b = (
            worst_unless_finite(deciding_loss(vars(entry.trials)))[shared].astype(float)
            for entry in (a, b)
        )
        # Two successes tie, since it does not matter how far past the goal a trial lands.
        is_tie = success_a & success_b
        if self.scoring.tolerance is not None and self.has_minima:
            with np.errstate(invalid="ignore"):
                tolerance = self.scoring.tolerance.at(np.minimum(loss_a, loss_b))
                is_tie |= np.abs(loss_a - loss_b) < tolerance
        elif not self.scoring.is_by_cost:
            is_tie = np.zeros_like(is_tie)
        return (
            statistics.cost_test(a.cost[shared], success_a, b.cost[shared], success_b),
            statistics.sign_test(success_a > success_b, success_b > success_a),
            statistics.sign_test((loss_a < loss_b) & ~is_tie, (loss_b < loss_a) & ~is_tie),
        )


def corrected(tests: pd.DataFrame) -> pd.DataFrame:
    """Apply Holm's correction over all the rows, and say which deciding tests are significant."""
    tests = tests.assign(**{p: statistics.holm(tests[p].to_numpy(float)) for p in _P_VALUES})
    p_value = np.where(tests.pop("decided_by") == "p_cost", tests["p_cost"], tests["p_loss"])
    return tests.assign(p_value=p_value, significant=p_value < statistics.ALPHA)


def trial_frame(trials: "Trials") -> pd.DataFrame:
    """A row for each trial, with a column for each of its scalars."""
    scalars = {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(dataclasses.replace(trials, params=None))
        if leaf.ndim == 1
    }
    status = pd.Categorical.from_codes(scalars.pop("status_code") - 1, pd.Index(FINAL_STATUSES))
    return pd.DataFrame({"status": status} | scalars).rename_axis("trial")


def _cost(trials: "Trials", aim: Aim) -> np.ndarray:
    """A Hessian takes one pass for each weight, so it is charged as that many evaluations."""
    if trials.num_hessians is None:
        return trials.num_evals
    return trials.num_evals + aim.num_weights * trials.num_hessians.astype(np.int64)


def _summarise(entry: Entry, counted: list[str]) -> dict[str, Any]:
    _, trials, success, cost = entry
    row: dict[str, Any] = {"trials": len(success), "success": float(success.mean())}
    row["success_low"], row["success_high"] = statistics.share_interval(success)
    row["evals_per_success"] = statistics.cost_per_success(cost, success)
    low, high = statistics.cost_interval(cost, success)
    row |= {"evals_per_success_low": low, "evals_per_success_high": high}
    for kind in counted:
        # As in the papers, these figures cover the successful trials alone.
        counts = getattr(trials, f"num_{kind}")
        figures = _describe(np.empty(0) if counts is None else counts[success])
        row |= {f"{kind}_{name}": float(figure) for name, figure in figures.items()}
    row["value_best"] = float(worst_unless_finite(trials.value).min())
    row["value_median"] = _median(trials.value)
    if trials.validation is not None:
        row["validation_median"] = _median(trials.validation)
    statuses = np.bincount(trials.status_code, minlength=len(Status))[1:]
    row |= dict(zip(FINAL_STATUSES, statuses.tolist(), strict=True))
    row["seconds"], row["compile_seconds"] = trials.timing or (np.nan, np.nan)
    return row


def _describe(counts: np.ndarray) -> dict[str, Any]:
    if not len(counts):
        return dict.fromkeys(["min", "mean", "max", "std"], np.nan)
    std = counts.std(ddof=1) if len(counts) > 1 else np.nan
    return {"min": counts.min(), "mean": counts.mean(), "max": counts.max(), "std": std}


def _median(values: np.ndarray) -> float:
    return float(np.median(worst_unless_finite(values)))
