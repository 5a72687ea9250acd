"""Methods raced on one problem from the same starts."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from nmjax.core.problem import Problem
from nmjax.report.printable import Printable
from nmjax.report.scoring import score
from nmjax.report.trials import Trials, check_tolerance, summary_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# ruff: noqa: PLC0415 (pandas, SciPy and Matplotlib are slow to import, and wait until they are used)

_REASONS = {
    "evals_per_success": "fewest evaluations per success",
    "value_median": "lowest median loss",
    "validation_median": "lowest median validation loss",
}


class Study(Printable, Mapping[str, Trials]):
    """Each method's trials, by its label. It prints as a report.

    Attributes:
        problem: what was raced on, or None if the study was loaded.
    """

    def __init__(
        self, problem: Problem | None, trials: Mapping[str, Trials], tolerance: float | None = None
    ) -> None:
        self.problem = problem
        self._trials = dict(trials)
        self._aim = next(iter(trials.values())).aim
        self._scoring = score(self._trials, self._aim, check_tolerance(tolerance))

    def __getitem__(self, label: str) -> Trials:
        return self._trials[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._trials)

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def criterion(self) -> str:
        """The column of `to_frame()` that decides the race: the lower, the better.

        It is "evals_per_success". If no trial met the goal, or with no goal if only one start
        reached the best loss or there is a validation, it is the median loss or validation loss.
        """
        if self._scoring.is_by_cost:
            return "evals_per_success"
        return "validation_median" if "validation_median" in self._summary else "value_median"

    @property
    def winner(self) -> str:
        """The method that leads by the `criterion`, or the first of them. See `tests` too."""
        return str(self._summary[self.criterion].idxmin())

    def to_frame(self, *, per_trial: bool = False) -> "pd.DataFrame":
        """A row for each method or, with `per_trial`, for each of its trials."""
        import pandas as pd

        if not per_trial:
            return self._summary.copy()
        frames = {label: trials.to_frame() for label, trials in self.items()}
        if self._scoring.best is not None:  # the best of all the methods, and not each one's own
            frames = {k: frames[k].assign(found_best=self._scoring.success[k]) for k in frames}
        return pd.concat(frames, names=["method"])

    def tests(self) -> "pd.DataFrame":
        """A row for each pair of methods, with paired tests over their shared starts.

        `p_cost` is for evaluations per success, `p_success` for the share of successes, and
        `p_loss` for the final loss. Each has Holm's correction over all the pairs. `p_value` is
        the one for the `criterion`, and `significant` says whether that is below 0.05.
        """
        from nmjax.report.significance import corrected

        return corrected(self._tests)

    def minima(self, tolerance: float | None = None) -> "pd.DataFrame":
        """With no goal: a row for each distinct minimum, with each method's count of trials.

        `tolerance` is as for `Trials.minima`, and by default is the study's own.
        """
        from nmjax.report import pages

        study = self if tolerance is None else Study(self.problem, self, tolerance)
        return pages.minima_frame(self, study._scoring)

    def plot(self, kind: str = "solved", *, ax: "Axes | None" = None) -> "Figure":
        """Draw a curve for each method, and return the Matplotlib figure.

        Args:
            kind: "solved", the share of trials that succeed within each number of evaluations;
                "convergence", the median and quartiles of the lowest loss so far, which needs
                `history=True`; or "waterfall", the final losses in order.
            ax: the axes to draw on, in place of a new figure's.
        """
        from nmjax.report import plots

        return plots.plot(kind, self, self._aim, self._scoring, ax)

    @functools.cached_property
    def _summary(self) -> "pd.DataFrame":
        import pandas as pd

        from nmjax.report.summary import summarize_test

        tests = [summarize_test(self.problem, trials) for trials in self.values()]
        return summary_frame(self._trials, self._scoring).join(pd.DataFrame(tests, list(self)))

    @functools.cached_property
    def _tests(self) -> "pd.DataFrame":
        from nmjax.report.significance import paired_tests

        return paired_tests(self, self._scoring)

    def _main_table(self) -> "pd.DataFrame":
        from nmjax.report import pages

        return pages.main_table(self._summary, self._aim, self._scoring)

    def _page(self) -> list[Any]:
        from nmjax.report import pages

        page = pages.page(self, self._summary, self._aim, self._scoring)
        return page + [self._verdict()] * (len(self) > 1)

    def _verdict(self) -> str:
        from nmjax.report import pages

        scores, winner = self._summary[self.criterion], self.winner
        if math.isinf(scores[winner]):
            return "No method wins: most trials of each have no finite loss."
        form = pages.count if self._scoring.is_by_cost else pages.loss
        reason = f"with the {_REASONS[self.criterion]} ({form(scores[winner])})"
        if len(leaders := scores.index[scores == scores[winner]]) > 1:
            return f"{' and '.join(leaders)} tie, {reason}."
        method = "paired tests at 5%, with Holm's correction"
        if rivals := "; ".join(undecided_rivals(self.tests(), winner)):
            return f"{winner} leads, {reason}, but not significantly over {rivals} ({method})."
        return f"{winner} wins, {reason}. Its lead is significant ({method})."


def undecided_rivals(tests: "pd.DataFrame", leader: str) -> list[str]:
    """The methods that the tests cannot tell from the leader."""
    pairs = tests.loc[~tests["significant"], ["first", "second"]].to_numpy().tolist()
    return [label for pair in pairs if leader in pair for label in pair if label != leader]
