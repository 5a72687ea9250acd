"""Plots of single runs, evaluation by evaluation. They need runs made with `history=True`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from nmjax.compiler.staging import run_staged
from nmjax.core import trial_args
from nmjax.core.problem import Problem
from nmjax.core.space import PyTree, Space
from nmjax.report import lazy
from nmjax.solve.bounds import read_bounds
from nmjax.solve.history import History
from nmjax.solve.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_GRID_POINTS = 150  # along each axis of a contour plot


def plot_run(result: Result, *, ax: "Axes | None" = None) -> "Figure":
    """Draw one run's loss with its reference line, and below that its steps and its horizon.

    Args:
        result: from `minimize`, or one trial, such as `trials.best`; run with `history=True`.
        ax: the axes to draw on, in place of a new figure's. The lower panels share its space.
    """
    if np.ndim(result.value):
        raise ValueError("This plot is of one run, such as `trials[0]` or `trials.best`.")
    history = jax.tree.map(lambda rows: np.asarray(rows)[: result.num_evals], history_of(result))
    evals, accepted = np.arange(1, len(history.value) + 1), history.is_iterate
    top, lines = lazy.axes.given_or_new(ax, height=5.5), {}
    (lines["loss"],) = top.plot(evals[accepted], history.value[accepted], color="C0")
    if history.reference is not None:
        (lines["reference"],) = top.step(evals, history.reference, "--", color="C1", linewidth=1)
    if history.validation is not None:
        (lines["validation"],) = top.plot(evals[accepted], history.validation[accepted], color="C2")
    lazy.axes.scale_for_losses(top, history.value[accepted])
    top.set_ylim(top.get_ylim())  # Rejected points can be far higher, and must not set the scale.
    if np.isfinite(history.value[~accepted]).any():
        clipped = np.minimum(history.value[~accepted], top.get_ylim()[1])
        (lines["not taken"],) = top.plot(evals[~accepted], clipped, "x", color="0.5", markersize=3)

    series = {"step length": history.step}
    if history.horizon is not None:
        series["horizon"] = history.horizon
    panels = lazy.axes.panels_below(top, len(series))
    for panel, (name, values) in zip(panels, series.items(), strict=True):
        panel.plot(evals[accepted], values[accepted], color="C0", drawstyle="steps-pre")
        lazy.axes.finish(panel, {}, ylabel=name)
    lazy.axes.scale_for_losses(panels[0], history.step[accepted & (history.step > 0)])
    if history.horizon is not None:
        lazy.axes.use_whole_numbers(panels[1])
    panels[-1].set_xlabel("evaluations")
    return lazy.axes.finish(top, lines, ylabel="loss")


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
    if trial_args.split(tuple(problem.args))[1]:
        raise ValueError("With `per_trial` arguments, there is no one loss to draw.")
    labelled = list(results.items()) if isinstance(results, Mapping) else [("", results)]
    space = _space_of(history_of(labelled[0][1]))
    if space.size != 2:
        raise ValueError("A trajectory can be drawn only for params with exactly two weights.")
    paths = {label: _paths(history_of(result), space) for label, result in labelled}
    iterates = np.concatenate([path for group in paths.values() for path in group])
    xs, ys = _grid(problem, space, iterates, extent)
    with jax.enable_x64(space.dtype == np.float64):
        grid = space.unravel(np.stack(np.meshgrid(xs, ys), axis=-1).astype(space.dtype))
        losses = run_staged(_losses_on_grid, (problem.loss, problem.args, problem.has_aux), grid)
        losses = np.ma.masked_invalid(np.asarray(losses))

    ax, lines = lazy.axes.given_or_new(ax, height=5), {}
    # Levels at quantiles show the valleys, however steep their walls are.
    levels = np.unique(np.quantile(losses.compressed(), np.linspace(0, 1, 22)[1:] ** 2))
    ax.contour(xs, ys, losses, levels, colors="0.7", linewidths=0.6, linestyles="solid")
    for (label, group), style in zip(paths.items(), lazy.axes.styles(), strict=False):
        for path in group:
            (lines[label],) = ax.plot(*path.T, marker=".", markersize=3, linewidth=1, **style)
            ax.plot(*path[0], "o", color=style["color"], markerfacecolor="white")
            ax.plot(*path[-1], "*", color=style["color"], markersize=10)
    xlabel, ylabel = _weight_names(space)
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    return lazy.axes.finish(ax, lines, xlim=xs[[0, -1]], ylim=ys[[0, -1]])


def history_of(result: Result) -> History:
    if result.history is None:
        raise ValueError("This plot needs a history: run with `history=True`.")
    return result.history


def _space_of(history: History) -> Space:
    leaves, structure = jax.tree.flatten(history.params)
    shapes = tuple(leaf.shape[np.ndim(history.value) :] for leaf in leaves)
    return Space(structure, shapes, tuple(leaf.dtype for leaf in leaves))


def _paths(history: History, space: Space) -> list[np.ndarray]:
    """The iterates, split wherever a trial starts or restarts. The step length is NaN there."""
    points = space.join([np.asarray(leaf) for leaf in jax.tree.leaves(history.params)], np)
    accepted = np.asarray(history.is_iterate)
    (starts,) = np.nonzero(np.isnan(np.asarray(history.step)[accepted]))
    return np.split(points[accepted], starts[1:])


def _grid(problem: Problem, space: Space, points: np.ndarray, extent: Any) -> np.ndarray:
    """The grid's coordinates along each axis. They stay within the problem's bounds."""
    if extent is not None:
        low, high = np.reshape(extent, (2, 2)).T
    else:
        points = points[np.isfinite(points).all(axis=1)]
        margin = 0.15 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
        low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    if (bounds := read_bounds(problem.bounds, space)) is not None:
        low, high = np.clip([low, high], *(space.join(side, np) for side in bounds))
    return np.linspace(low, high, _GRID_POINTS).T


def _losses_on_grid(loss: Any, args: tuple[Any, ...], has_aux: bool, grid: PyTree) -> jax.Array:
    def value(params: PyTree) -> jax.Array:
        return loss(params, *args)[0] if has_aux else loss(params, *args)

    return jax.lax.map(jax.vmap(value), grid)


def _weight_names(space: Space) -> list[str]:
    return [
        (jax.tree_util.keystr(path, simple=True, separator=".") or "params")
        + (str(list(index)) if index else "")
        for path, leaf in jax.tree.leaves_with_path(space.params)
        for index in np.ndindex(leaf.shape)
    ]
