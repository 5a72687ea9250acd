"""The Matplotlib helpers that the plots share."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1 import make_axes_locatable

from nmjax.report.formats import one_line

LOG_SCALE_RATIO = 30  # an axis is logarithmic if its numbers span more than this factor
_DASHES = ["-", "--", "-.", ":", (0, (6, 2, 1, 2, 1, 2)), (0, (8, 2)), "-"]


def given_or_new(ax: Axes | None, height: float = 3.8) -> Axes:
    if ax is None:
        return plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"`ax` must be one Matplotlib `Axes`, not {type(ax).__name__}.")
    return ax


def panels_below(top: Axes, count: int) -> list[Axes]:
    """Split off panels that share the x axis of `top`. Only the lowest has tick labels."""
    divider = make_axes_locatable(top)
    panels = [divider.append_axes("bottom", "40%", pad=0.12, sharex=top) for _ in range(count)]
    for panel in top, *panels:
        panel.tick_params(labelbottom=panel is panels[-1])
    return panels


def use_whole_numbers(ax: Axes) -> None:
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))


def styles() -> Iterator[dict[str, Any]]:
    """Dashes vary as well as colours, for print and so that equal curves stay visible."""
    for i, dashes in enumerate(itertools.cycle(_DASHES)):
        yield {"color": f"C{i}", "linestyle": dashes}


def scale_for_losses(ax: Axes, losses: np.ndarray) -> None:
    """Make the y axis logarithmic if the losses span decades, with room for any that are zero."""
    losses = losses[np.isfinite(losses)]
    positive = losses[losses > 0]
    if len(positive) and losses.min() >= 0 and positive.max() > LOG_SCALE_RATIO * losses.min():
        if losses.min() > 0:
            ax.set_yscale("log")
        else:
            ax.set_yscale("symlog", linthresh=max(positive.min(), 1e-12 * positive.max()))
            ax.set_ylim(bottom=0)


def finish(ax: Axes, lines: Mapping[str, Any], **settings: Any) -> Figure:
    """Apply the settings, add a grid and a legend of the lines, and return the figure."""
    ax.set(**settings)
    ax.grid(alpha=0.25)
    if any(lines):
        # The labels are set afterwards, since `legend` would drop one that begins with "_" and
        # typeset one that holds dollar signs.
        legend = ax.legend(lines.values(), ["."] * len(lines), fontsize="small")
        for text, label in zip(legend.get_texts(), lines, strict=True):
            text.set(text=one_line(label), parse_math=False, usetex=False)
    figure = ax.get_figure(root=True)
    assert isinstance(figure, Figure)
    return figure
