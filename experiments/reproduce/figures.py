"""The kinds of figure in P1, drawn from our runs."""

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


class CpuChart(NamedTuple):
    """The mean CPU time to converge, for each method of a table."""

    key: str
    title: str
    runs: dict[str, Run]
    note: str = ""

    def render(self, lab: Lab) -> Section:
        figure, (axes,) = _panels()
        times = [1000 * seconds_to_converge(lab, run) for run in self.runs.values()]
        names = [
            f"{label.replace(', ', chr(10))}\n{lab.outcome(run).success.mean():.0%}"
            for label, run in self.runs.items()
        ]
        colours = [_PROPOSED_COLOUR if label in PROPOSED else _RIVAL_COLOUR for label in self.runs]
        bars = axes.bar(names, np.nan_to_num(times), color=colours)
        axes.bar_label(bars, ["failed" if np.isnan(time) else f"{time:.3g}" for time in times])
        axes.set(xlabel="method, and its success", ylabel="CPU time to converge, ms")
        axes.tick_params(axis="x", labelsize=9)
        axes.margins(y=0.12)
        return Section(prose(self.note), figure=figure)


class HorizonCurves(NamedTuple):
    """Mean evaluations and gradients against M. `runs` has each M, and "A" for adaptive."""

    key: str
    title: str
    runs: dict[str, Run]
    note: str = ""

    def render(self, lab: Lab) -> Section:
        figure, (axes,) = _panels()
        fixed = {label: lab.outcome(run).figures() for label, run in self.runs.items()}
        adaptive = fixed.pop("A")
        for name, colour in ("FE", "tab:blue"), ("GE", "tab:orange"):
            mean = f"{name.lower()}_mean"
            axes.plot(
                list(fixed), [row[mean] for row in fixed.values()], "o-", c=colour, label=name
            )
            axes.axhline(adaptive[mean], c=colour, ls="--", label=f"{name}, adaptive M")
        axes.set(xlabel="horizon M", ylabel="mean of the successful trials")
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        return Section(prose(self.note), figure=figure)


class HorizonBars(HorizonCurves):
    """Success against M."""

    def render(self, lab: Lab) -> Section:
        figure, (axes,) = _panels()
        shares = [100 * lab.outcome(run).success.mean() for run in self.runs.values()]
        colours = [_PROPOSED_COLOUR if label == "A" else _RIVAL_COLOUR for label in self.runs]
        axes.bar_label(axes.bar(list(self.runs), shares, color=colours), fmt="%.0f")
        axes.set(xlabel="horizon M (A is adaptive)", ylabel="success, %", ylim=(0, 108))
        return Section(prose(self.note), figure=figure)


class DigitsHistogram(NamedTuple):
    """How many of the trained networks get each number of the ten test digits right."""

    key: str
    title: str
    runs: dict[str, Run]
    note: str = ""

    def render(self, lab: Lab) -> Section:
        figure, (axes,) = _panels()
        right = [lab.outcome(run).accuracies / 10 for run in self.runs.values()]
        shares = [np.full(len(digits), 100 / len(digits)) for digits in right]
        axes.hist(right, np.arange(12) - 0.5, weights=shares, label=list(self.runs))
        axes.set(xlabel="italic digits recognised", ylabel="% of networks", xticks=range(11))
        figure.legend(loc="outside upper center", ncols=len(self.runs), frameon=False)
        return Section(prose(self.note), figure=figure)


class OneRun(NamedTuple):
    """The loss of one run at each step and, below it, its "rate" or its "horizon"."""

    key: str
    title: str
    run: Run
    below: str | None = None
    note: str = ""

    @property
    def runs(self) -> dict[str, Run]:
        return {self.run.setup.name: self.run}

    def render(self, lab: Lab) -> Section:
        trace: Trace = (plateau_escape if self.below == "rate" else typical)(lab, self.run)
        figure, panels = _panels(2 if self.below else 1)
        panels[0].semilogy(trace.value, lw=1)
        panels[0].set(ylabel="loss E")
        if self.below is None:
            rises = 1 + np.flatnonzero(np.diff(trace.value) > 0)
            panels[0].plot(rises, trace.value[rises], "r.", ms=4, label=f"{len(rises)} rises")
            panels[0].legend(frameon=False)
        if self.below == "rate":
            panels[1].plot(trace.rate, ".-", lw=0.6, ms=3)
            panels[1].axhline(0, c="grey", lw=0.6)
            panels[1].set_yscale("symlog", linthresh=1)
            panels[1].set(ylabel="learning rate")
        if self.below == "horizon":
            panels[1].step(range(len(trace.horizon)), trace.horizon, where="post", lw=1)
            panels[1].set(ylabel="horizon M", ylim=(0.5, 10.5))
            panels[1].yaxis.set_major_locator(MaxNLocator(5, integer=True))
        panels[-1].set(xlabel="step")
        return Section(prose(self.note), figure=figure)
