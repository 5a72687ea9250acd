"""What `run_trials` returns."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from nmjax.core import checks
from nmjax.core.columns import Columns
from nmjax.core.space import PyTree
from nmjax.report.printable import Printable
from nmjax.report.scoring import Aim, Scoring, score
from nmjax.solve import ranking
from nmjax.solve.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# ruff: noqa: PLC0415 (pandas, SciPy and Matplotlib are slow to import, and wait until they are used)

_FIELDS = [field.name for field in dataclasses.fields(Result)]


class Timing(NamedTuple):
    """The wall-clock time of one method's trials."""

    seconds: float
    """Running them."""
    compile_seconds: float
    """Tracing and compiling, before that."""


class _About(NamedTuple):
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

    # No part of the pytree, so that equal trials are equal trees however long they took.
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
        """From what a `Table` holds. `names` has each field, with names in place of arrays."""
        best_params = jax.tree.map(best.__getitem__, names["params"]) if best else None
        has_params = all(name in columns for name in jax.tree.leaves(names["params"]))
        fields = jax.tree.map(
            columns.__getitem__, names if has_params else names | {"params": None}
        )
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
        """None for a selection of trials, and if any came from a store."""
        return self._about and self._about.timing

    @property
    def backend(self) -> str | None:
        """Which ran them, "tuned" or "vmap". None for a selection, and if all came from a store."""
        return self._about and self._about.backend

    @property
    def aim(self) -> Aim:
        """What the problem asked of them."""
        if self._about is None:
            raise ValueError(
                "These trials have been through `jax.tree.map`, and no longer know their goal. "
                "To select some, write `trials[index]`."
            )
        return self._about.aim

    def to_frame(self) -> "pd.DataFrame":
        """A row for each trial, with its status, loss and counts, and any scalars in `aux`.

        With no goal, `success` says that it converged, and `found_best` that it ended at the best.
        """
        import pandas as pd

        from nmjax.report.summary import ENDINGS

        scalars = {
            jax.tree_util.keystr(path, simple=True, separator="."): leaf
            for path, leaf in jax.tree.leaves_with_path(dataclasses.replace(self, params=None))
            if leaf.ndim == 1
        }
        status = pd.Categorical.from_codes(scalars.pop("status_code") - 1, pd.Index(ENDINGS))
        if self._about is not None and len(self) and (scoring := self._scoring()).best is not None:
            scalars["found_best"] = scoring.success[""]
        return pd.DataFrame({"status": status} | scalars).rename_axis("trial")

    def summary(self, tolerance: float | None = None) -> "pd.Series[float]":
        """The figures of `Study.to_frame`, for these trials. For `tolerance`, see `minima`."""
        return summary_frame({"": self}, self._scoring(tolerance)).iloc[0].rename(None)

    def minima(self, tolerance: float | None = None) -> "pd.DataFrame":
        """The distinct minima of a problem with no goal, from the lowest loss up.

        Each has its `value`, the `count` and `share` of trials that ended there, and the number of
        the best such `trial`. Minima of one loss, such as mirror images, count as one.

        Args:
            tolerance: losses this close are the same. By default it is set from the precision,
                and from how far the loss fell.

        Example:
            >>> import jax, nmjax
            >>> tilted = nmjax.Problem(lambda w: (w**2 - 1) ** 2 + w / 4, jax.random.normal)
            >>> print(nmjax.run_trials(tilted).minima()["value"].round(2).tolist())
            [-0.25, 0.25]
        """
        import pandas as pd

        from nmjax.report.scoring import minima

        (ends,) = minima({"": self}, self._scoring(tolerance))[1].values()
        groups = pd.Series(self.value, dtype=float)[ends >= 0].groupby(ends[ends >= 0])
        frame = groups.agg(value="min", count="size", trial="idxmin")
        return frame.assign(share=frame["count"] / len(self))[["value", "count", "share", "trial"]]

    def plot(self, kind: str = "solved", *, ax: "Axes | None" = None) -> "Figure":
        """As `Study.plot`, for these trials."""
        from nmjax.report import plots

        return plots.plot(kind, {"": self}, self.aim, self._scoring(), ax)

    def __repr__(self) -> str:
        return super().__repr__() if self._can_report() else Result.__repr__(self)

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self._can_report() else None

    def _main_table(self) -> "pd.DataFrame":
        return self._page()[1]

    def _can_report(self) -> bool:
        return self._about is not None and np.ndim(self.value) == 1 and len(self) > 0

    def _scoring(self, tolerance: float | None = None) -> Scoring:
        return score({"": self}, self.aim, check_tolerance(tolerance))

    def _page(self) -> list[Any]:
        from nmjax.report import pages

        scoring = self._scoring()
        return pages.page({"": self}, summary_frame({"": self}, scoring), self.aim, scoring)


def check_tolerance(tolerance: Any) -> float | None:
    """Check the argument of that name."""
    return None if tolerance is None else checks.real_number("tolerance", tolerance, at_least=0)


def summary_frame(runs: "dict[str, Trials]", scoring: Scoring) -> "pd.DataFrame":
    """A row for each method."""
    import pandas as pd

    from nmjax.report.summary import summarize

    used = [
        kind
        for kind in ("jacobians", "hessians")
        if any(np.any(getattr(trials, f"num_{kind}")) for trials in runs.values())
    ]
    rows = [
        summarize(trials, scoring.success[label], scoring.cost[label], used)
        | (trials.timing or Timing(np.nan, np.nan))._asdict()
        for label, trials in runs.items()
    ]
    return pd.DataFrame(rows, index=list(runs))
