"""Plots of single runs, evaluation by evaluation."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1 import make_axes_locatable

from nmjax.compiler.staging import run_staged
from nmjax.core import trial_args as arguments
from nmjax.core.problem import Problem
from nmjax.core.space import PyTree, Space
from nmjax.report.axes import finished, history_of, new_unless_given, scale_for_losses, styles
from nmjax.solve.bounds import read_bounds
from nmjax.solve.result import Result

_GRID = 150


def run(result: Result, ax: Axes | None) -> Figure:
    """See `nmjax.plot_run`."""
    if np.ndim(result.value):
        raise ValueError("This plot is of one run, such as `trials[0]` or `trials.best`.")
    history = jax.tree.map(lambda rows: np.asarray(rows)[: result.num_evals], history_of(result))
    evals, moved = np.arange(1, len(history.value) + 1), history.is_iterate
    top, lines = new_unless_given(ax, height=5.5), {}
    (lines["loss"],) = top.plot(evals[moved], history.value[moved], color="C0")
    if history.reference is not None:
        (lines["reference"],) = top.step(evals, history.reference, "--", color="C1", linewidth=1)
    if history.validation is not None:
        (lines["validation"],) = top.plot(evals[moved], history.validation[moved], color="C2")
    scale_for_losses(top, history.value[moved])
    top.set_ylim(top.get_ylim())  # rejected points can be far higher
    if np.isfinite(history.value[~moved]).any():
        clipped = np.minimum(history.value[~moved], top.get_ylim()[1])
        (lines["not taken"],) = top.plot(evals[~moved], clipped, "x", color="0.5", markersize=3)

    panels, divider = [top], make_axes_locatable(top)
    for name, series in {"step length": history.step, "horizon": history.horizon}.items():
        if series is not None:
            panels[-1].tick_params(labelbottom=False)
            panels.append(divider.append_axes("bottom", "40%", pad=0.12, sharex=top))
            panels[-1].plot(evals[moved], series[moved], color="C0", drawstyle="steps-pre")
            finished(panels[-1], {}, ylabel=name)
    scale_for_losses(panels[1], history.step[moved & (history.step > 0)])
    for panel in panels[2:]:
        panel.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    panels[-1].tick_params(labelbottom=True)
    panels[-1].set_xlabel("evaluations")
    return finished(top, lines, ylabel="loss")


def trajectory(problem: Problem, results: Mapping[str, Result], extent: Any, ax: Any) -> Figure:
    """See `nmjax.plot_trajectory`."""
    if arguments.split(tuple(problem.args))[1]:
        raise ValueError("With `per_trial` arguments, there is no one loss to draw.")
    first = next(iter(results.values()))
    axes = np.ndim(history_of(first).value)
    leaves, structure = jax.tree.flatten(history_of(first).params)
    shapes, dtypes = (
        zip(*[(leaf.shape[axes:], leaf.dtype) for leaf in leaves], strict=True)
        if leaves
        else ((), ())
    )
    space = Space(structure, shapes, dtypes)
    if space.size != 2:
        raise ValueError("A trajectory can be drawn only for params with exactly two weights.")
    paths = {label: _paths(result, space) for label, result in results.items()}
    xs, ys = _grid(problem, space, np.concatenate([p for ps in paths.values() for p in ps]), extent)
    with jax.enable_x64(space.dtype == np.float64):
        points = np.stack(np.meshgrid(xs, ys), axis=-1).astype(space.dtype)
        heights = np.asarray(
            run_staged(
                _losses, (problem.loss, problem.args, problem.has_aux), space.unravel(points)
            )
        )

    ax, lines = new_unless_given(ax, height=5), {}
    # Levels by rank show the valleys, however steep the walls are.
    levels = np.unique(np.quantile(heights[np.isfinite(heights)], np.linspace(0, 1, 22)[1:] ** 2))
    ax.contour(
        xs,
        ys,
        np.ma.masked_invalid(heights),
        levels,
        colors="0.7",
        linewidths=0.6,
        linestyles="solid",
    )
    for (label, descents), style in zip(paths.items(), styles(len(paths)), strict=True):
        for path in descents:
            (lines[label],) = ax.plot(*path.T, marker=".", markersize=3, linewidth=1, **style)
            ax.plot(*path[0], "o", color=style["color"], markerfacecolor="white")
            ax.plot(*path[-1], "*", color=style["color"], markersize=10)
    names = _names(space)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return finished(ax, lines, xlim=xs[[0, -1]], ylim=ys[[0, -1]])


def _paths(result: Result, space: Space) -> list[np.ndarray]:
    """The iterates of each descent: of each trial, and from each restart."""
    history = history_of(result)
    points = space.join([np.asarray(leaf) for leaf in jax.tree.leaves(history.params)], np)
    moved = np.asarray(history.is_iterate)
    (starts,) = np.nonzero(np.isnan(np.asarray(history.step)[moved]))
    return np.split(points[moved], starts[1:])


def _grid(problem: Problem, space: Space, points: np.ndarray, extent: Any) -> np.ndarray:
    if extent is not None:
        low, high = np.reshape(extent, (2, 2)).T
    else:
        points = points[np.isfinite(points).all(axis=1)]
        margin = 0.15 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
        low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    if (bounds := read_bounds(problem.bounds, space)) is not None:
        low, high = np.clip([low, high], *(space.join(side, np) for side in bounds))
    return np.linspace(low, high, _GRID).T


def _losses(loss: Any, args: tuple[Any, ...], has_aux: bool, grid: PyTree) -> jax.Array:
    def height(params: PyTree) -> jax.Array:
        return loss(params, *args)[0] if has_aux else loss(params, *args)

    return jax.lax.map(jax.vmap(height), grid)


def _names(space: Space) -> list[str]:
    return [
        (jax.tree_util.keystr(path, simple=True, separator=".") or "params")
        + (str(list(index)) if index else "")
        for path, leaf in jax.tree.leaves_with_path(space.params)
        for index in np.ndindex(leaf.shape)
    ]
