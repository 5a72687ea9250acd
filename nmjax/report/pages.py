"""The sentences and tables of the printed reports."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from nmjax.report.comparison import FINAL_STATUSES, Comparison, corrected
from nmjax.report.formats import Page
from nmjax.report.studies import Studies

_MINIMA_SHOWN = 5


def _count(number: float) -> str:
    return f"{number:,.1f}" if number < 100 else f"{number:,.0f}"


def _percentage(fraction: float) -> str:
    """Adds digits as needed, so that only exactly 0 or 1 reads as 0% or 100%."""
    digits = 1
    while 0 < min(fraction, 1 - fraction) * 10 ** (digits + 2) < 1:
        digits += 1
    return f"{fraction:.{digits}%}"


_loss = "{:.4g}".format

# The heading and the format of each column of a summary.
Columns = Mapping[str, tuple[str, Callable[[Any], str]]]
_SUCCESS_COLUMNS: Columns = {
    "success": ("success", _percentage),
    "evals_per_success": ("evals/success", _count),
    "evals_mean": ("mean of successes", _count),
    "grads_mean": ("grads", _count),
    "jacobians_mean": ("Jacobians", _count),
    "hessians_mean": ("Hessians", _count),
}
_LOSS_COLUMNS: Columns = {
    "value_median": ("median loss", _loss),
    "validation_median": ("validation loss", _loss),
    "test_loss_median": ("test loss", _loss),
    "test_error_median": ("test error", "{:.2%}".format),
}
_TIME_COLUMNS: Columns = {
    "seconds": ("seconds", "{:.3g}".format),
    "compile_seconds": ("compiling", "{:.3g}".format),
}
_CRITERIA = {
    "evals_per_success": "fewest evaluations per success",
    "value_median": "lowest median loss",
    "validation_median": "lowest median validation loss",
}


def one_problem(comparison: Comparison) -> Page:
    """The report of `Trials` or of a `Study`."""
    summary = comparison.summary
    shows_success = comparison.scoring.is_by_cost or comparison.aim.goal is not None
    columns = _SUCCESS_COLUMNS if shows_success else {"value_best": ("best loss", _loss)}
    statuses = {name: (name, "{:,}".format) for name in FINAL_STATUSES if summary[name].any()}
    notes: list[str | pd.DataFrame] = [_legend(comparison)] if shows_success else []
    notes.append("Why trials stopped, and the time that they took:")
    notes.append(_table(summary, {**statuses, **_TIME_COLUMNS}))
    if comparison.scoring.is_by_cost and comparison.has_minima:
        notes += _minima(comparison.minima_counts())
    if len(summary) > 1:
        notes.append(_verdict(comparison))
    return Page(_title(comparison), _table(summary, {**columns, **_LOSS_COLUMNS}), notes)


def several_problems(studies: Studies, ranks: "pd.Series[float]") -> Page:
    """The report of `Studies`, given each method's mean rank."""
    tests, rows = studies.tests(), []
    for name, study in studies.items():
        frame, winner = study.to_frame(), study.winner
        if study.criterion == "evals_per_success":
            cells = frame[study.criterion].map(_count)
            cells += " (" + frame["success"].map(_percentage) + ")"
        else:
            kind = "loss " if study.criterion == "value_median" else "validation "
            cells = kind + frame[study.criterion].map(_loss)
        if len(study) > 1 and not _close_rivals(tests[tests["problem"] == name], winner):
            cells[winner] = f"*{cells[winner]}"
        rows.append(cells)
    rows.append(ranks.map("{:.2f}".format))
    leaders = list(ranks.index[ranks == ranks.min()])
    verb = "has" if len(leaders) == 1 else "share"
    return Page(
        "Evaluations per success, with the share of successes; or the median loss or "
        "validation loss, where that decides.",
        pd.DataFrame(rows, index=[*studies, "mean rank"]).fillna("-"),
        [
            "*: ahead of every other method (paired tests at 5%, with Holm's correction over all "
            "the problems).",
            f"{' and '.join(leaders)} {verb} the best mean rank.",
        ],
    )


def _title(comparison: Comparison) -> str:
    aim, scoring, counts = comparison.aim, comparison.scoring, comparison.summary["trials"]
    fewest, most = counts.min(), counts.max()
    number = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    noun = "trial" if number == "1" else "trials"
    each = " for each method" if len(counts) > 1 else ""
    opening = f"{number} {noun}{each}, of at most {aim.max_evals:,} evaluations."
    if aim.goal is not None:
        return f"{opening} Success is {aim.measure} of {aim.goal:g} or less."
    if scoring.tolerance is None:
        return opening
    if aim.is_per_trial:
        return f"{opening} Success is the lowest loss that any method found on that trial's data."
    if not math.isfinite(scoring.best):
        return f"{opening} No trial has a finite loss."
    if not scoring.is_by_cost:
        return f"{opening} Only one start reached the best loss, so there may well be lower ones."
    within = scoring.tolerance.at(scoring.best)
    return f"{opening} Success is the best loss found, {scoring.best:.6g}, to within {within:.1g}."


def _table(summary: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """Format those of the columns that the summary has, each with any interval in brackets."""

    def cell(row: Any, name: str, form: Any) -> str:
        if pd.isna(row[name]):
            return "-"
        if f"{name}_low" not in row:
            return form(row[name])
        return f"{form(row[name])} ({form(row[f'{name}_low'])}, {form(row[f'{name}_high'])})"

    rows = summary.to_dict("records")
    cells = {
        heading: [cell(row, name, form) for row in rows]
        for name, (heading, form) in columns.items()
        if name in summary
    }
    return pd.DataFrame(cells, index=summary.index)


def _legend(comparison: Comparison) -> str:
    text = (
        "In brackets: 95% intervals. evals/success charges the failures too; the mean of "
        "successes and its grads leave them out."
    )
    if "jacobians_mean" in comparison.summary:
        text += " evals/success does not charge for Jacobians, so see the seconds too."
    if "hessians_mean" in comparison.summary:
        charge = comparison.aim.num_weights
        text += f" evals/success charges each Hessian as {charge:,} evaluations."
        if uncounted := [e.label for e in comparison.entries if e.trials.num_hessians is None]:
            text += f" The store holds no count of any that {', '.join(uncounted)} took."
    return text


def _minima(counts: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    lowest = f"; the lowest {_MINIMA_SHOWN} are" if len(counts) > _MINIMA_SHOWN else ""
    caption = f"Distinct minima: {len(counts):,}{lowest}, with the trials that ended at each:"
    shown = counts.head(_MINIMA_SHOWN).map("{:,}".format)
    # The losses get as many digits as it takes to tell them apart.
    attempts = ([f"{loss:.{digits}g}" for loss in shown.index] for digits in range(4, 18))
    headings = next(texts for texts in attempts if len(set(texts)) == len(texts))
    return caption, shown.set_axis(headings, axis=0).T


def _verdict(comparison: Comparison) -> str:
    scores = comparison.summary[comparison.criterion]
    best = scores.min()
    if math.isinf(best):
        return "No method wins: most trials of each have no finite loss."
    figure = _count(best) if comparison.scoring.is_by_cost else _loss(best)
    reason = f"with the {_CRITERIA[comparison.criterion]} ({figure})"
    winner, *tied = scores.index[scores == best]
    if tied:
        return f"{' and '.join([winner, *tied])} tie, {reason}."
    method = "paired tests at 5%, with Holm's correction"
    if rivals := "; ".join(_close_rivals(corrected(comparison.uncorrected_tests), winner)):
        return f"{winner} leads, {reason}, but not significantly over {rivals} ({method})."
    return f"{winner} wins, {reason}. Its lead is significant ({method})."


def _close_rivals(tests: pd.DataFrame, leader: str) -> list[str]:
    """The methods that do not differ significantly from the leader."""
    pairs = tests.loc[~tests["significant"], ["first", "second"]].to_numpy().tolist()
    return [label for pair in pairs if leader in pair for label in pair if label != leader]
