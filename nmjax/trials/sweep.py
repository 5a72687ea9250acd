"""Race one method against itself, over a grid of its settings."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import optax

from nmjax.core import checks
from nmjax.core.problem import Problem
from nmjax.pool.starts import Starts
from nmjax.report.study import Study
from nmjax.trials.compare import compare
from nmjax.trials.variants import variants

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# ruff: noqa: PLC0415 (pandas and Matplotlib are slow to import, and wait until they are used)

_OPTIONS = set(inspect.signature(compare).parameters) - {"problem", "methods"}


class Sweep(Study):
    """A `Study` whose labels are settings, such as "horizon=3".

    Attributes:
        settings: each label's settings, by name.
    """

    def __init__(self, study: Study, settings: dict[str, dict[str, Any]], tolerance: Any) -> None:
        super().__init__(study.problem, study, tolerance)
        self.settings = settings

    def to_frame(self, *, per_trial: bool = False) -> "pd.DataFrame":
        """As `Study.to_frame`, after a column for each setting."""
        import pandas as pd

        frame = super().to_frame(per_trial=per_trial)
        settings = self._settings().loc[frame.index.get_level_values(0)].set_axis(frame.index)
        return pd.concat([settings.infer_objects(), frame], axis=1)

    def plot(self, kind: str = "settings", *, ax: "Axes | None" = None) -> "Figure":
        """The `criterion` against the first setting, or any kind of `Study.plot`."""
        from nmjax.report import plots

        if kind != "settings":
            return super().plot(kind, ax=ax)
        return plots.swept(self._summary, self._settings(), self.criterion, ax)

    def _settings(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(list(self.settings.values()), index=list(self.settings), dtype=object)


def sweep(
    problem: Problem, method: Callable[..., optax.GradientTransformation], **grid: Any
) -> Sweep:
    """Run `method(**settings)` for every combination of settings, from the same starts.

    Floats and horizons reach the compiled code as data, so that one program serves them all. That
    goes for Optax's optimisers too. A setting that changes the arithmetic compiles its own.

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
    options = {name: grid.pop(name) for name in _OPTIONS & grid.keys()}
    varied = {name: _values(name, values) for name, values in grid.items() if _is_many(values)}
    if not varied:
        raise TypeError("Give the values of at least one setting, as in `horizon=range(1, 11)`.")
    rows = [dict(zip(varied, row, strict=True)) for row in itertools.product(*varied.values())]
    settings = {", ".join(f"{k}={_shown(x)}" for k, x in row.items()): row for row in rows}
    if len(settings) < len(rows):
        raise ValueError("The values of each setting must differ, and have different names.")
    space = Starts(problem, options.get("trials"), 0, options.get("starts")).problem.space
    # In a store, a setting must stay the same method when others are added beside it.
    methods = variants(method, [grid | row for row in rows], space, options.get("store") is None)
    study = compare(problem, dict(zip(settings, methods, strict=True)), **options)
    return Sweep(study, settings, options.get("tolerance"))


def _is_many(values: Any) -> bool:
    is_one = isinstance(values, str | Mapping) or hasattr(values, "_fields")
    return isinstance(values, Iterable) and not is_one and getattr(values, "ndim", 1) > 0


def _values(name: str, values: Any) -> list[Any]:
    listed = [x.item() if isinstance(x, np.generic | jax.Array) else x for x in values]
    if not listed:
        raise ValueError(f"`{name}` has no values to try.")
    return listed


def _shown(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
