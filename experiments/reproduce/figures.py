"""The kinds of figure in P1, drawn from our runs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from experiments.reproduce.lab import Lab
from experiments.reproduce.runs import Run
from experiments.reproduce.tables import PROPOSED, Section, prose
from experiments.reproduce.traces import Trace, plateau_escape, typical

_PROPOSED_COLOUR, _RIVAL_COLOUR = "tab:blue", "darkgrey"


def _panels(count: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(7.5, 1.2 + 1.8 * count), layout="constrained")
    panels = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def seconds_to_converge(lab: Lab, run: Run) -> float:
    """The mean CPU time of a successful trial, or NaN if there was none."""
    evaluations = lab.outcome(run).figures()["fe_mean"]
    return np.nan if np.isnan(evaluations) else evaluations * lab.seconds_per_evaluation(run)


class Chart(NamedTuple):
    """A published figure, and the function below that draws it from its runs."""

    key: str
    title: str
    draw: Callable[[Lab, dict[str, Run]], Figure]
    runs: dict[str, Run]
    note: str = ""

    def render(self, lab: Lab) -> Section:
        return Section(prose(self.note), figure=self.draw(lab, self.runs))


def cpu_times(lab: Lab, runs: dict[str, Run]) -> Figure:
    """The mean CPU time to converge, for each method of a table."""
    figure, (axes,) = _panels()
    times = [1000 * seconds_to_converge(lab, run) for run in runs.values()]
    names = [
        f"{label.replace(', ', chr(10))}\n{lab.outcome(run).success.mean():.0%}"
        for label, run in runs.items()
    ]
    colours = [_PROPOSED_COLOUR if label in PROPOSED else _RIVAL_COLOUR for label in runs]
    bars = axes.bar(names, np.nan_to_num(times), color=colours)
    axes.bar_label(bars, ["failed" if np.isnan(time) else f"{time:.3g}" for time in times])
    axes.set(xlabel="method, and its success", ylabel="CPU time to converge, ms")
    axes.tick_params(axis="x", labelsize=9)
    axes.margins(y=0.12)
    return figure


def horizon_curves(lab: Lab, runs: dict[str, Run]) -> Figure:
    """Mean evaluations and gradients against M. `runs` has each M, and "A" for adaptive."""
    figure, (axes,) = _panels()
    fixed = {label: lab.outcome(run).figures() for label, run in runs.items()}
    adaptive = fixed.pop("A")
    for name, colour in ("FE", "tab:blue"), ("GE", "tab:orange"):
        mean = f"{name.lower()}_mean"
        axes.plot(list(fixed), [row[mean] for row in fixed.values()], "o-", c=colour, label=name)
        axes.axhline(adaptive[mean], c=colour, ls="--", label=f"{name}, adaptive M")
    axes.set(xlabel="horizon M", ylabel="mean of the successful trials")
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def horizon_bars(lab: Lab, runs: dict[str, Run]) -> Figure:
    """Success against M."""
    figure, (axes,) = _panels()
    shares = [100 * lab.outcome(run).success.mean() for run in runs.values()]
    colours = [_PROPOSED_COLOUR if label == "A" else _RIVAL_COLOUR for label in runs]
    axes.bar_label(axes.bar(list(runs), shares, color=colours), fmt="%.0f")
    axes.set(xlabel="horizon M (A is adaptive)", ylabel="success, %", ylim=(0, 108))
    return figure


def digits_histogram(lab: Lab, runs: dict[str, Run]) -> Figure:
    """How many of the trained networks get each number of the ten test digits right."""
    figure, (axes,) = _panels()
    right = [lab.outcome(run).accuracies / 10 for run in runs.values()]
    shares = [np.full(len(digits), 100 / len(digits)) for digits in right]
    axes.hist(right, np.arange(12) - 0.5, weights=shares, label=list(runs))
    axes.set(xlabel="italic digits recognised", ylabel="% of networks", xticks=range(11))
    figure.legend(loc="outside upper center", ncols=len(runs), frameon=False)
    return figure


def loss_and_rate(lab: Lab, runs: dict[str, Run]) -> Figure:
    """Of one run that leaves a plateau."""
    trace = plateau_escape(lab, *runs.values())
    figure, (_, below) = _loss_panels(trace, 2)
    below.plot(trace.rate, ".-", lw=0.6, ms=3)
    below.axhline(0, c="grey", lw=0.6)
    below.set_yscale("symlog", linthresh=1)
    below.set(ylabel="learning rate")
    return figure


def loss_and_horizon(lab: Lab, runs: dict[str, Run]) -> Figure:
    """Of one typical run."""
    trace = typical(lab, *runs.values())
    figure, (_, below) = _loss_panels(trace, 2)
    below.step(range(len(trace.horizon)), trace.horizon, where="post", lw=1)
    below.set(ylabel="horizon M", ylim=(0.5, 10.5))
    below.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def loss_and_rises(lab: Lab, runs: dict[str, Run]) -> Figure:
    """Of one typical run."""
    trace = typical(lab, *runs.values())
    figure, (axes,) = _loss_panels(trace, 1)
    rises = 1 + np.flatnonzero(np.diff(trace.value) > 0)
    axes.plot(rises, trace.value[rises], "r.", ms=4, label=f"{len(rises)} rises")
    axes.legend(frameon=False)
    return figure


def _loss_panels(trace: Trace, count: int) -> tuple[Figure, list[Axes]]:
    figure, panels = _panels(count)
    panels[0].semilogy(trace.value, lw=1)
    panels[0].set(ylabel="loss E")
    panels[-1].set(xlabel="step")
    return figure, panels
