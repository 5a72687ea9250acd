"""Plots of single runs. They record what these need under `history=True`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from nmjax.core.problem import Problem
from nmjax.solve.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# ruff: noqa: PLC0415 (Matplotlib is slow to import, and waits until it is used)


def plot_run(result: Result, *, ax: "Axes | None" = None) -> "Figure":
    """Draw one run's loss with its reference line, and below that its steps and its horizon.

    Args:
        result: from `minimize`, or one trial, such as `trials.best`; run with `history=True`.
        ax: the axes to draw on, in place of a new figure's. The lower panels share its space.
    """
    from nmjax.report import paths

    return paths.run(result, ax)


def plot_trajectory(
    problem: Problem,
    results: Result | Mapping[str, Result],
    *,
    extent: tuple[float, float, float, float] | None = None,
    ax: "Axes | None" = None,
) -> "Figure":
    """Draw the iterates of runs, each from a circle to a star, on the contours of their loss.

    Args:
        problem: one whose params hold exactly two weights.
        results: a run or some trials, or several by label, as a `Study` is; with `history=True`.
        extent: `(left, right, bottom, top)`. By default it holds every iterate.
        ax: the axes to draw on, in place of a new figure's.
    """
    from nmjax.report import paths

    return paths.trajectory(
        problem, results if isinstance(results, Mapping) else {"": results}, extent, ax
    )
