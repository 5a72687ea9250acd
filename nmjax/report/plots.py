"""Plots of many trials, with a curve for each method."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nmjax.core import checks
from nmjax.report.axes import finished, history_of, new_unless_given, scale_for_losses, styles
from nmjax.report.scoring import Aim, Scoring
from nmjax.report.tables import one_line
from nmjax.solve.ranking import worst_unless_finite
from nmjax.solve.result import Result

Results = Mapping[str, Result]
_MOST_POINTS = 2000  # on a curve, to keep a vector file small


def plot(kind: str, results: Results, aim: Aim, scoring: Scoring, ax: Axes | None) -> Figure:
    """One of the three plots below."""
    kinds = {"solved": _solved, "convergence": _convergence, "waterfall": _waterfall}
    return checks.choice("kind", kind, kinds)(results, aim, scoring, ax)


def _solved(results: Results, aim: Aim, scoring: Scoring, ax: Axes | None) -> Figure:
    ax, lines = new_unless_given(ax), {}
    end = max(cost.max() for cost in scoring.cost.values())
    first = min(cost.min() for cost in scoring.cost.values())
    for (label, cost), style in zip(scoring.cost.items(), styles(len(results)), strict=True):
        evals, counts = np.unique(cost[scoring.success[label]], return_counts=True)
        solved = np.cumsum([0, *counts, 0]) / len(cost)
        (lines[label],) = ax.step([0.8 * first, *evals, 1.1 * end], solved, where="post", **style)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.margins(x=0)
    what = "met the goal" if aim.goal is not None else "finished"
    ylabel = f"trials that {what if scoring.best is None else 'ended at the best loss'}"
    return finished(ax, lines, xscale="log", xlabel="evaluations", ylabel=ylabel, ylim=(0, 1.02))


def _convergence(results: Results, aim: Aim, scoring: Scoring, ax: Axes | None) -> Figure:
    curves = {label: history_of(result).lowest for label, result in results.items()}
    ax, lines, shown = new_unless_given(ax), {}, []
    for (label, lowest), style in zip(curves.items(), styles(len(results)), strict=True):
        evals = np.unique(np.geomspace(1, lowest.shape[1], _MOST_POINTS).round().astype(int))
        losses = np.nan_to_num(lowest[:, evals - 1], nan=np.inf, posinf=np.inf)
        low, high = np.quantile(losses, [0.25, 0.75], axis=0, method="nearest")
        (lines[_noting_failures(label, lowest[:, -1])],) = ax.plot(
            evals, np.median(losses, axis=0), **style
        )
        ax.fill_between(evals, low, high, color=style["color"], alpha=0.18, linewidth=0)
        shown += [low, high]
    _scale_with_goal(ax, aim, shown)
    ylabel = "lowest loss so far (median and quartiles)"
    return finished(ax, lines, xscale="log", xlabel="evaluations", ylabel=ylabel)


def _waterfall(results: Results, aim: Aim, scoring: Scoring, ax: Axes | None) -> Figure:
    ax, lines = new_unless_given(ax), {}
    for (label, result), style in zip(results.items(), styles(len(results)), strict=True):
        count = len(result.value)
        ranks = np.unique(np.linspace(1, count, min(count, _MOST_POINTS)).round().astype(int))
        marker = "." if count <= 100 else None
        losses = np.sort(worst_unless_finite(result.value))[ranks - 1]
        (lines[_noting_failures(label, result.value)],) = ax.plot(
            ranks, losses, marker=marker, **style
        )
        ax.update_datalim([(1, 0), (count, 0)], updatey=False)
    _scale_with_goal(ax, aim, [result.value for result in results.values()])
    return finished(ax, lines, xlabel="trials, from the best to the worst", ylabel="final loss")


def _noting_failures(label: str, losses: np.ndarray) -> str:
    """Trials with no finite loss cannot be drawn, and must not go unseen."""
    count = np.sum(~np.isfinite(losses))
    return f"{label} ({count:,} not finite)".lstrip() if count else label


def _scale_with_goal(ax: Axes, aim: Aim, losses: list[np.ndarray]) -> None:
    if aim.goal is not None and aim.measure == "a loss":
        ax.axhline(aim.goal, color="0.4", linewidth=0.8)
        place: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "va": "bottom"}
        ax.annotate(" goal", (0, aim.goal), color="0.4", fontsize="small", **place)
        losses = [*losses, np.array([aim.goal])]
    scale_for_losses(ax, np.concatenate(losses))


def profile(costs: pd.DataFrame, ax: Axes | None) -> Figure:
    """Dolan and Moré's performance profile, from a row of costs for each problem."""
    ratios = costs.div(costs.min(axis=1), axis=0).fillna(np.inf)
    ax, lines = new_unless_given(ax), {}
    end = 1.5 * np.max(ratios.to_numpy(), where=np.isfinite(ratios.to_numpy()), initial=1.5)
    for label, style in zip(ratios, styles(costs.shape[1]), strict=True):
        factors = np.unique([1, *ratios[label][np.isfinite(ratios[label])], end])
        within = np.mean(ratios[label].to_numpy() <= factors[:, None], axis=1)
        (lines[str(label)],) = ax.step(factors, within, where="post", **style)
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    xlabel = "evaluations per success, as a multiple of the best method's"
    limits = {"xlim": (1, end), "ylim": (-0.02, 1.02)}
    return finished(ax, lines, xlabel=xlabel, ylabel="problems within that", **limits)


def swept(summary: pd.DataFrame, settings: pd.DataFrame, column: str, ax: Axes | None) -> Figure:
    """A column of the summary against the first setting, with a curve for each of the others'."""
    ax, lines = new_unless_given(ax), {}
    along, *others = settings
    xs = settings[along]
    is_numeric = all(isinstance(x, int | float | np.number) and not isinstance(x, bool) for x in xs)
    places = xs.to_numpy(float) if is_numeric else pd.factorize(xs.map(str))[0]
    names = [", ".join(f"{k}={row[k]}" for k in others) for row in settings.to_dict("records")]
    for name, style in zip(dict.fromkeys(names), styles(len(set(names))), strict=True):
        chosen = [i for i in np.argsort(places) if names[i] == name]
        x, rows = places[chosen], summary.iloc[chosen]
        (lines[name],) = ax.plot(x, rows[column], marker="o", **style)
        if len(lost := x[~np.isfinite(rows[column].to_numpy())]):  # off the top of any scale
            top = ax.get_xaxis_transform()
            ax.plot(
                lost, np.ones(len(lost)), "^", color=style["color"], transform=top, clip_on=False
            )
        if f"{column}_low" in rows:
            ax.vlines(x, rows[f"{column}_low"], rows[f"{column}_high"], color=style["color"])
    if all(isinstance(x, int | np.integer) for x in xs):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if not is_numeric:
        ax.set_xticks(np.unique(places), map(one_line, xs.map(str).unique()), parse_math=False)
    elif places.min() > 0 and places.max() > 30 * places.min():
        ax.set_xscale("log")
    scale_for_losses(ax, summary[column].to_numpy())
    ylabel = {
        "evals_per_success": "evaluations per success (95% interval)",
        "value_median": "median loss",
        "validation_median": "median validation loss",
    }[column]
    return finished(ax, lines, xlabel=along, ylabel=ylabel)
