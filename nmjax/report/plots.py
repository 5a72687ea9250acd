"""Plots of many trials, with a curve for each method."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nmjax.core import checks
from nmjax.report import axes
from nmjax.report.comparison import Comparison
from nmjax.report.formats import one_line
from nmjax.report.run_plots import history_of
from nmjax.report.scoring import Aim
from nmjax.solve.ranking import worst_unless_finite

_MAX_POINTS = 2000  # on one curve, to keep vector files small
_CRITERIA = {
    "evals_per_success": "evaluations per success (95% interval)",
    "value_median": "median loss",
    "validation_median": "median validation loss",
}


def plot(comparison: Comparison, kind: str, ax: Axes | None) -> Figure:
    kinds = {"solved": solved, "convergence": convergence, "waterfall": waterfall}
    return checks.choice("kind", kind, kinds)(comparison, ax)


def solved(comparison: Comparison, ax: Axes | None) -> Figure:
    """The share of the trials that succeed within each number of evaluations."""
    ax, lines = axes.given_or_new(ax), {}
    left = 0.8 * min(entry.cost.min() for entry in comparison.entries)
    right = 1.1 * max(entry.cost.max() for entry in comparison.entries)
    for (label, _, success, cost), style in zip(comparison.entries, axes.styles(), strict=False):
        evals, counts = np.unique(cost[success], return_counts=True)
        shares = np.cumsum([0, *counts, 0]) / len(cost)
        (lines[label],) = ax.step([left, *evals, right], shares, where="post", **style)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.margins(x=0)
    if comparison.scoring.best is not None:
        ylabel = "trials that ended at the best loss"
    else:
        ylabel = f"trials that {'finished' if comparison.aim.goal is None else 'met the goal'}"
    return axes.finish(ax, lines, xscale="log", xlabel="evaluations", ylabel=ylabel, ylim=(0, 1.02))


def convergence(comparison: Comparison, ax: Axes | None) -> Figure:
    """The median and quartiles of the lowest loss so far."""
    curves = {entry.label: history_of(entry.trials).lowest for entry in comparison.entries}
    ax, lines, quartiles = axes.given_or_new(ax), {}, []
    for (label, lowest), style in zip(curves.items(), axes.styles(), strict=False):
        evals = np.unique(np.geomspace(1, lowest.shape[1], _MAX_POINTS).round().astype(int))
        losses = np.nan_to_num(lowest[:, evals - 1], nan=np.inf, posinf=np.inf)
        low, high = np.quantile(losses, [0.25, 0.75], axis=0, method="nearest")
        name = _noting_failures(label, lowest[:, -1])
        (lines[name],) = ax.plot(evals, np.median(losses, axis=0), **style)
        ax.fill_between(evals, low, high, color=style["color"], alpha=0.18, linewidth=0)
        quartiles += [low, high]
    _mark_goal_and_scale(ax, comparison.aim, quartiles)
    ylabel = "lowest loss so far (median and quartiles)"
    return axes.finish(ax, lines, xscale="log", xlabel="evaluations", ylabel=ylabel)


def waterfall(comparison: Comparison, ax: Axes | None) -> Figure:
    """The final losses in order."""
    curves = {entry.label: entry.trials.value for entry in comparison.entries}
    ax, lines = axes.given_or_new(ax), {}
    for (label, losses), style in zip(curves.items(), axes.styles(), strict=False):
        count = len(losses)
        ranks = np.unique(np.linspace(1, count, min(count, _MAX_POINTS)).round().astype(int))
        ranked = np.sort(worst_unless_finite(losses))[ranks - 1]
        name = _noting_failures(label, losses)
        (lines[name],) = ax.plot(ranks, ranked, marker="." if count <= 100 else None, **style)
        ax.update_datalim([(1, 0), (count, 0)], updatey=False)
    _mark_goal_and_scale(ax, comparison.aim, list(curves.values()))
    return axes.finish(ax, lines, xlabel="trials, from the best to the worst", ylabel="final loss")


def profile(costs: pd.DataFrame, ax: Axes | None) -> Figure:
    """Dolan and Moré's performance profile, from a row of costs for each problem."""
    ratios = costs.div(costs.min(axis=1), axis=0).fillna(np.inf)
    ax, lines = axes.given_or_new(ax), {}
    right = 1.5 * np.max(ratios.to_numpy(), where=np.isfinite(ratios.to_numpy()), initial=1.5)
    for (label, ratio), style in zip(ratios.items(), axes.styles(), strict=False):
        factors = np.unique([1, *ratio[np.isfinite(ratio)], right])
        shares = np.mean(ratio.to_numpy() <= factors[:, None], axis=1)
        (lines[str(label)],) = ax.step(factors, shares, where="post", **style)
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlim=(1, right), ylim=(-0.02, 1.02))
    xlabel = "evaluations per success, as a multiple of the best method's"
    return axes.finish(ax, lines, xlabel=xlabel, ylabel="problems within that")


def sweep(comparison: Comparison, settings: pd.DataFrame, ax: Axes | None) -> Figure:
    """The criterion against the first setting, with a curve for each combination of the others."""
    summary, criterion = comparison.summary, comparison.criterion
    ax, lines = axes.given_or_new(ax), {}
    first, *others = settings
    values = settings[first]
    is_numeric = all(isinstance(x, int | float | np.number) and type(x) is not bool for x in values)
    positions = values.to_numpy(float) if is_numeric else pd.factorize(values.map(str))[0]
    names = [", ".join(f"{k}={row[k]}" for k in others) for row in settings.to_dict("records")]
    for name, style in zip(dict.fromkeys(names), axes.styles(), strict=False):
        chosen = [i for i in np.argsort(positions) if names[i] == name]
        x, rows, colour = positions[chosen], summary.iloc[chosen], style["color"]
        (lines[name],) = ax.plot(x, rows[criterion], marker="o", **style)
        # An infinite cost is marked by a triangle on the top edge.
        if len(infinite := x[~np.isfinite(rows[criterion].to_numpy())]):
            top, edge = np.ones(len(infinite)), ax.get_xaxis_transform()
            ax.plot(infinite, top, "^", color=colour, transform=edge, clip_on=False)
        if f"{criterion}_low" in rows:
            ax.vlines(x, rows[f"{criterion}_low"], rows[f"{criterion}_high"], color=colour)
    if all(isinstance(x, int | np.integer) for x in values):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if not is_numeric:
        labels = map(one_line, values.map(str).unique())
        ax.set_xticks(np.unique(positions), labels, parse_math=False)
    elif 0 < axes.LOG_SCALE_RATIO * positions.min() < positions.max():
        ax.set_xscale("log")
    axes.scale_for_losses(ax, summary[criterion].to_numpy())
    return axes.finish(ax, lines, xlabel=first, ylabel=_CRITERIA[criterion])


def _noting_failures(label: str, losses: np.ndarray) -> str:
    """Trials with no finite loss cannot be drawn, so the legend counts them."""
    count = np.sum(~np.isfinite(losses))
    return f"{label} ({count:,} not finite)".lstrip() if count else label


def _mark_goal_and_scale(ax: Axes, aim: Aim, losses: list[np.ndarray]) -> None:
    if aim.goal is not None and aim.measure == "a loss":
        ax.axhline(aim.goal, color="0.4", linewidth=0.8)
        place: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "va": "bottom"}
        ax.annotate(" goal", (0, aim.goal), color="0.4", fontsize="small", **place)
        losses = [*losses, np.array([aim.goal])]
    axes.scale_for_losses(ax, np.concatenate(losses))
