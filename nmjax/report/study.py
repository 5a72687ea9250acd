"""What `compare` returns for one problem."""

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from nmjax.core.problem import Problem
from nmjax.report import lazy
from nmjax.report.printable import Printable
from nmjax.report.trials import Trials, check_tolerance

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from nmjax.report.comparison import Comparison
    from nmjax.report.formats import Page


class Study(Printable, Mapping[str, Trials]):
    """Each method's trials, by its label. It prints as a report.

    Attributes:
        problem: the problem that the methods ran on, or None if the study was loaded.
    """

    def __init__(
        self, problem: Problem | None, trials: Mapping[str, Trials], tolerance: float | None = None
    ) -> None:
        self.problem = problem
        self._trials = dict(trials)
        self._aim = next(iter(trials.values())).aim
        self._tolerance = check_tolerance(tolerance)

    def __getitem__(self, label: str) -> Trials:
        return self._trials[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._trials)

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def criterion(self) -> str:
        """The column of `to_frame()` in which the winner is lowest.

        It is usually "evals_per_success". It is the median loss if no trial met the goal or, with
        no goal, if only one start reached the best loss. In those cases, and whenever there is no
        goal, a problem with a `validation` is judged by the median validation loss.
        """
        return self._comparison.criterion

    @property
    def winner(self) -> str:
        """The method that leads by the `criterion`, or the first of any that tie. See `tests`."""
        return str(self._comparison.summary[self.criterion].idxmin())

    def to_frame(self, *, per_trial: bool = False) -> "pd.DataFrame":
        """A row for each method or, with `per_trial`, for each of its trials.

        `evals_per_success` charges for failed trials too. It counts a Hessian as one evaluation for
        each weight, and a Jacobian as none. Columns that end in `_low` and `_high` are 95%
        intervals. `evals_mean` and the like cover the successful trials alone, as in the papers.
        """
        comparison = self._comparison
        if not per_trial:
            return comparison.summary.copy()
        frames = {entry.label: comparison.trial_frame(entry) for entry in comparison.entries}
        return lazy.pandas.concat(frames, names=["method"])

    def tests(self) -> "pd.DataFrame":
        """A row for each pair of methods, with paired tests over their shared starts.

        `p_cost` is a t-test on successes per evaluation, `p_success` is McNemar's exact test on the
        share of successes, and `p_loss` is the sign test on the final loss. Each has Holm's
        correction over all the pairs. `p_value` is the one for the `criterion`, and `significant`
        says whether that is below 0.05.
        """
        return lazy.comparison.corrected(self._comparison.uncorrected_tests)

    def minima(self, tolerance: float | None = None) -> "pd.DataFrame":
        """With no goal: a row for each distinct minimum, with each method's count of trials.

        `tolerance` is as for `Trials.minima`, and by default is the study's own.
        """
        study = self if tolerance is None else Study(self.problem, self, tolerance)
        return study._comparison.minima_counts()

    def plot(self, kind: str = "solved", *, ax: "Axes | None" = None) -> "Figure":
        """Draw a curve for each method, and return the Matplotlib figure.

        Args:
            kind: "solved", the share of trials that succeed within each number of evaluations;
                "convergence", the median and quartiles of the lowest loss so far, which needs
                `history=True`; or "waterfall", the final losses in order.
            ax: the axes to draw on, in place of a new figure's.
        """
        return lazy.plots.plot(self._comparison, kind, ax)

    @functools.cached_property
    def _comparison(self) -> "Comparison":
        return lazy.comparison.Comparison(
            list(self.values()), self._aim, self._tolerance, list(self), self.problem
        )

    def _page(self) -> "Page":
        return lazy.pages.one_problem(self._comparison)
