"""What `run_trials` returns."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from nmjax.core import checks
from nmjax.core.columns import Columns
from nmjax.core.space import PyTree
from nmjax.report import lazy
from nmjax.report.printable import Printable
from nmjax.report.scoring import Aim
from nmjax.solve import ranking
from nmjax.solve.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from nmjax.report.comparison import Comparison
    from nmjax.report.formats import Page

_FIELDS = [field.name for field in dataclasses.fields(Result)]


class Timing(NamedTuple):
    """The wall-clock time to run one method's trials, and to trace and compile them first."""

    seconds: float
    compile_seconds: float


class _About(NamedTuple):
    """What `Trials` know beyond the fields of a `Result`."""

    aim: Aim
    timing: Timing | None = None
    best_params: PyTree = None
    backend: str | None = None


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trials(Printable, Result):
    """A `Result` whose fields are NumPy arrays with a leading trial axis. It prints as a report.

    `trials[i]` is one trial, and `trials[trials.success]` the successful ones.
    """

    # This stays out of the pytree, so that equal trials are equal trees however long they took.
    _about: _About | None = dataclasses.field(default=None, kw_only=True)

    @classmethod
    def of(
        cls,
        names: dict[str, PyTree],
        columns: Columns,
        best: Columns,
        aim: Aim,
        timing: Timing | None = None,
        backend: str | None = None,
    ) -> "Trials":
        """Assemble trials from named columns.

        `names` holds each field of a `Result`, with column names in place of arrays. If params
        were not kept, `columns` lacks them, and `best` holds those of the best trial.
        """
        best_params = jax.tree.map(best.__getitem__, names["params"]) if best else None
        if not all(name in columns for name in jax.tree.leaves(names["params"])):
            names = names | {"params": None}
        fields = jax.tree.map(columns.__getitem__, names)
        return cls(**fields, _about=_About(aim, timing, best_params, backend))

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in _FIELDS], None

    @classmethod
    def tree_unflatten(cls, _: None, fields: Any) -> "Trials":
        return cls(*fields)

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: Any) -> Result:
        fields = jax.tree.map(lambda rows: rows[index], [getattr(self, name) for name in _FIELDS])
        if not np.ndim(self.value[index]):
            return Result(*fields)
        return Trials(*fields, _about=self._about and _About(self._about.aim))

    @property
    def best(self) -> Result:
        """The trial with the lowest loss, or validation loss, among any that met the goal."""
        if not len(self):
            raise ValueError("There is no best trial: no trials were selected.")
        if ranking.never_began(vars(self)).all():
            raise ValueError(
                "There is no best trial: the loss or its gradient was not finite at any start."
            )
        best = self[ranking.from_best_to_worst(vars(self))[0]]
        if self.params is None and self._about is not None:
            return dataclasses.replace(best, params=self._about.best_params)
        return best

    @property
    def timing(self) -> Timing | None:
        """`(seconds, compile_seconds)`, or None for a selection or if any came from a store."""
        return self._about and self._about.timing

    @property
    def backend(self) -> str | None:
        """The back end, "tuned" or "vmap", or None for a selection or if all came from a store."""
        return self._about and self._about.backend

    @property
    def aim(self) -> Aim:
        """What the problem asked of the trials, such as its `goal` and `max_evals`."""
        if self._about is None:
            raise ValueError(
                "These trials have been through `jax.tree.map`, and no longer know their goal. "
                "To select some, write `trials[index]`."
            )
        return self._about.aim

    def to_frame(self) -> "pd.DataFrame":
        """A row for each trial, with its status, loss and counts, and any scalars in `aux`.

        With no goal, `success` says whether the trial converged, and `found_best` whether it ended
        at the best loss.
        """
        if self._about is None or not len(self):
            return lazy.comparison.trial_frame(self)
        comparison = self._comparison()
        return comparison.trial_frame(comparison.entries[0])

    def summary(self, tolerance: float | None = None) -> "pd.Series[float]":
        """The figures of `Study.to_frame`, for these trials. For `tolerance`, see `minima`."""
        return self._comparison(tolerance).summary.iloc[0].rename(None)

    def minima(self, tolerance: float | None = None) -> "pd.DataFrame":
        """The distinct minima of a problem with no goal, from the lowest loss up.

        Each has its `value`, the `count` and `share` of trials that ended there, and the number of
        the best such `trial`. Minima with equal losses, such as mirror images, count as one.

        Args:
            tolerance: losses this close count as equal. By default it is set from the precision
                and from how far the loss fell, and the report prints it. To tell closer minima
                apart, give a smaller one or use float64.

        Example:
            >>> import jax, nmjax
            >>> tilted = nmjax.Problem(lambda w: (w**2 - 1) ** 2 + w / 4, jax.random.normal)
            >>> print(nmjax.run_trials(tilted).minima()["value"].round(2).tolist())
            [-0.25, 0.25]
        """
        _, (minimum,) = self._comparison(tolerance).find_minima()
        losses = lazy.pandas.Series(self.value, dtype=float)
        groups = losses[minimum >= 0].groupby(minimum[minimum >= 0])
        frame = groups.agg(value="min", count="size", trial="idxmin")
        return frame.assign(share=frame["count"] / len(self))[["value", "count", "share", "trial"]]

    def plot(self, kind: str = "solved", *, ax: "Axes | None" = None) -> "Figure":
        """As `Study.plot`, for these trials."""
        return lazy.plots.plot(self._comparison(), kind, ax)

    def __repr__(self) -> str:
        return super().__repr__() if self._can_report() else Result.__repr__(self)

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self._can_report() else None

    def _can_report(self) -> bool:
        return self._about is not None and np.ndim(self.value) == 1 and len(self) > 0

    def _comparison(self, tolerance: float | None = None) -> "Comparison":
        if not len(self):
            raise ValueError("There is nothing to report: no trials were selected.")
        return lazy.comparison.Comparison([self], self.aim, check_tolerance(tolerance))

    def _page(self) -> "Page":
        return lazy.pages.one_problem(self._comparison())


def check_tolerance(tolerance: Any) -> float | None:
    return None if tolerance is None else checks.real_number("tolerance", tolerance, at_least=0)
