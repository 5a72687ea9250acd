"""What is said and shown of trials."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nmjax.report.scoring import Aim, Scoring, minima
from nmjax.report.summary import ENDINGS
from nmjax.solve.result import Result

_MINIMA_SHOWN = 5


def count(number: float) -> str:
    """A mean number of evaluations."""
    return f"{number:,.{int(number < 100)}f}"


def share(fraction: float) -> str:
    """A percentage, which is 0 or 100 only if it is so exactly."""
    digits = 1
    while 0 < min(fraction, 1 - fraction) * 10 ** (digits + 2) < 1:
        digits += 1
    return f"{fraction:.{digits}%}"


def loss(value: float) -> str:
    """A final loss."""
    return f"{value:.4g}"


# Each column's heading and format. First those that need successes.
_OF_SUCCESSES = {
    "success": ("success", share),
    "evals_per_success": ("evals/success", count),
    "evals_mean": ("mean of successes", count),
    "grads_mean": ("grads", count),
    "jacobians_mean": ("Jacobians", count),
    "hessians_mean": ("Hessians", count),
}
_OF_LOSSES = {
    "value_median": ("median loss", loss),
    "validation_median": ("validation loss", loss),
    "test_loss_median": ("test loss", loss),
    "test_error_median": ("test error", "{:.2%}".format),
}
_OF_TIME = {
    "seconds": ("seconds", "{:.3g}".format),
    "compile_seconds": ("compiling", "{:.3g}".format),
}
_LEGEND = (
    "In brackets: 95% intervals. evals/success charges the failures too; the mean of successes "
    "and its grads leave them out."
)


def main_table(summary: pd.DataFrame, aim: Aim, scoring: Scoring) -> pd.DataFrame:
    """How well each method did."""
    if scoring.is_by_cost or aim.goal is not None:
        return _formatted(summary, _OF_SUCCESSES | _OF_LOSSES)
    return _formatted(summary, {"value_best": ("best loss", loss)} | _OF_LOSSES)


def page(
    results: Mapping[str, Result], summary: pd.DataFrame, aim: Aim, scoring: Scoring
) -> list[Any]:
    """The whole report, but for any verdict."""
    reasons = {name: (name, "{:,}".format) for name in ENDINGS if summary[name].any()}
    parts = [_title(summary, aim, scoring), main_table(summary, aim, scoring)]
    parts += [_legend(summary, aim, results)] * ("success" in parts[1])
    parts += ["Why trials stopped, and the time that they took:"]
    parts += [_formatted(summary, reasons | _OF_TIME)]
    if scoring.is_by_cost and scoring.resolution is not None and not aim.is_per_trial:
        found = minima_frame(results, scoring)
        lowest = f"; the lowest {_MINIMA_SHOWN} are" if len(found) > _MINIMA_SHOWN else ""
        parts += [f"Distinct minima: {len(found):,}{lowest}, with the trials that ended at each:"]
        shown = found.head(_MINIMA_SHOWN).map("{:,}".format)
        parts += [shown.set_axis(_told_apart(list(shown.index)), axis=0).T]
    return parts


def minima_frame(results: Mapping[str, Result], scoring: Scoring) -> pd.DataFrame:
    """How many of each method's trials ended at each distinct minimum."""
    levels, ends = minima(results, scoring)
    counts = {label: np.bincount(at[at >= 0], minlength=len(levels)) for label, at in ends.items()}
    return pd.DataFrame(counts, index=pd.Index(levels, name="value"))


def _legend(summary: pd.DataFrame, aim: Aim, results: Mapping[str, Result]) -> str:
    notes = [_LEGEND]
    if "jacobians_mean" in summary:
        notes.append("evals/success does not charge for Jacobians, so see the seconds too.")
    if "hessians_mean" in summary:
        notes.append(f"evals/success charges each Hessian as {aim.num_weights:,} evaluations.")
        if uncounted := [label for label, one in results.items() if one.num_hessians is None]:
            notes.append(f"The store holds no count of any that {', '.join(uncounted)} took.")
    return " ".join(notes)


def _told_apart(values: list[float]) -> list[str]:
    """With as many digits as it takes."""
    attempts = ([f"{value:.{digits}g}" for value in values] for digits in range(4, 18))
    return next(texts for texts in attempts if len(set(texts)) == len(texts))


def _title(summary: pd.DataFrame, aim: Aim, scoring: Scoring) -> str:
    counts = " to ".join(dict.fromkeys(f"{n:,}" for n in summary["trials"].agg(["min", "max"])))
    trials = f"{counts} trial{'s' * (counts != '1')}" + " for each method" * (len(summary) > 1)
    opening = f"{trials}, of at most {aim.max_evals:,} evaluations."
    if aim.goal is not None:
        return f"{opening} Success is {aim.measure} of {aim.goal:g} or less."
    if scoring.resolution is None:
        return opening
    if aim.is_per_trial:
        return f"{opening} Success is the lowest loss that any method found on that trial's data."
    if not math.isfinite(scoring.best):
        return f"{opening} No trial has a finite loss."
    if not scoring.is_by_cost:
        return f"{opening} Only one start reached the best loss, so there may well be lower ones."
    within = scoring.resolution.at(scoring.best)
    return f"{opening} Success is the best loss found, {scoring.best:.6g}, to within {within:.1g}."


def _formatted(summary: pd.DataFrame, columns: Mapping[str, tuple[str, Any]]) -> pd.DataFrame:
    def cell(row: Any, name: str, form: Any) -> str:
        if pd.isna(row[name]):
            return "-"
        if f"{name}_low" not in row:
            return form(row[name])
        return f"{form(row[name])} ({form(row[f'{name}_low'])}, {form(row[f'{name}_high'])})"

    rows = summary.to_dict("records")
    shown = {
        heading: [cell(row, name, form) for row in rows]
        for name, (heading, form) in columns.items()
        if name in summary
    }
    return pd.DataFrame(shown, index=summary.index)
