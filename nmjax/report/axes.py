"""What the plots share."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nmjax.report.tables import one_line
from nmjax.solve.history import History
from nmjax.solve.result import Result


def new_unless_given(ax: Axes | None, height: float = 3.8) -> Axes:
    """The axes to draw on."""
    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(f"`ax` must be one Matplotlib `Axes`, not {type(ax).__name__}.")
    return plt.subplots(figsize=(6.4, height), layout="constrained")[1] if ax is None else ax


def styles(count: int) -> Iterator[dict[str, Any]]:
    """Dashes as well as colours, for print, and so that equal curves do not hide each other."""
    dashes = itertools.cycle(["-", "--", "-.", ":", (0, (6, 2, 1, 2, 1, 2)), (0, (8, 2)), "-"])
    return ({"color": f"C{i}", "linestyle": next(dashes)} for i in range(count))


def finished(ax: Axes, lines: Mapping[str, Any], **settings: Any) -> Figure:
    """Label the axes, add a legend in which labels stay text, and return the figure."""
    ax.set(**settings)
    ax.grid(alpha=0.25)
    if any(lines):
        # Matplotlib would drop a label that begins with "_", and typeset one between dollars.
        legend = ax.legend(lines.values(), ["."] * len(lines), fontsize="small")
        for text, label in zip(legend.get_texts(), lines, strict=True):
            text.set(text=one_line(label), parse_math=False, usetex=False)
    figure = ax.get_figure(root=True)
    assert isinstance(figure, Figure)
    return figure


def scale_for_losses(ax: Axes, losses: np.ndarray) -> None:
    """Logarithmic if the losses span decades, with room for any that are zero."""
    losses = losses[np.isfinite(losses)]
    positive = losses[losses > 0]
    if len(positive) and losses.min() >= 0 and positive.max() > 30 * losses.min():
        if losses.min() > 0:
            ax.set_yscale("log")
        else:
            ax.set_yscale("symlog", linthresh=max(positive.min(), 1e-12 * positive.max()))
            ax.set_ylim(bottom=0)


def history_of(result: Result) -> History:
    """Insist on one."""
    if result.history is None:
        raise ValueError("This plot needs a history: run with `history=True`.")
    return result.history
