"""Race one method against itself, over a grid of its settings."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
import optax

from nmjax.core import checks
from nmjax.core.problem import Problem
from nmjax.pool.starts import Starts
from nmjax.report.sweep import Sweep
from nmjax.trials.compare import compare
from nmjax.trials.variants import variants

_COMPARE_OPTIONS = set(inspect.signature(compare).parameters) - {"problem", "methods"}


def sweep(
    problem: Problem, method: Callable[..., optax.GradientTransformation], **grid: Any
) -> Sweep:
    """Run `method(**settings)` for every combination of settings, from the same starts.

    Floats and horizons are passed to the compiled code as data, so one program serves all their
    values, for Optax's optimisers too. A setting that changes the arithmetic compiles its own.

    Args:
        problem: see `run_trials`.
        method: a function that makes an optimiser, such as `nmjax.nmbbp` or `optax.adam`.
        **grid: the values to try for each setting. A single value is held fixed. The options of
            `compare`, such as `trials`, go to that.

    Example:
        >>> import nmjax
        >>> swept = nmjax.sweep(nmjax.problems.parity(), nmjax.nmbbp, horizon=range(1, 11))
        >>> swept.to_frame()["horizon"].tolist()
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
    """
    checks.function("method", method, "that makes an optimiser, such as `nmjax.nmbbp`, uncalled")
    options = {name: grid.pop(name) for name in _COMPARE_OPTIONS & grid.keys()}
    varied = {name: _as_list(name, given) for name, given in grid.items() if _is_collection(given)}
    if not varied:
        raise TypeError("Give the values of at least one setting, as in `horizon=range(1, 11)`.")
    rows = [dict(zip(varied, row, strict=True)) for row in itertools.product(*varied.values())]
    settings = {", ".join(f"{k}={_label(x)}" for k, x in row.items()): row for row in rows}
    if len(settings) < len(rows):
        raise ValueError("The values of each setting must differ, and have different names.")
    space = Starts(problem, options.get("trials"), 0, options.get("starts")).problem.space
    # With a store, each setting's method must not depend on the rest of the grid, which may grow.
    methods = variants(method, [grid | row for row in rows], space, options.get("store") is None)
    study = compare(problem, dict(zip(settings, methods, strict=True)), **options)
    return Sweep(study, settings, options.get("tolerance"))


def _is_collection(values: Any) -> bool:
    """A string, a mapping, a named tuple and a scalar array each count as a single value."""
    is_one = isinstance(values, str | Mapping) or hasattr(values, "_fields")
    return isinstance(values, Iterable) and not is_one and getattr(values, "ndim", 1) > 0


def _as_list(name: str, values: Any) -> list[Any]:
    listed = [x.item() if isinstance(x, np.generic | jax.Array) else x for x in values]
    if not listed:
        raise ValueError(f"`{name}` has no values to try.")
    return listed


def _label(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
