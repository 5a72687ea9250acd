"""What `compare` returns for several problems."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from nmjax.report import lazy
from nmjax.report.printable import Printable
from nmjax.report.study import Study

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from nmjax.report.formats import Page


class Studies(Printable, Mapping[str, Study]):
    """Each problem's `Study`, by its name. It prints as a report."""

    def __init__(self, studies: Mapping[str, Study]) -> None:
        self._studies = dict(studies)

    def __getitem__(self, name: str) -> Study:
        return self._studies[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._studies)

    def __len__(self) -> int:
        return len(self._studies)

    @property
    def winner(self) -> str:
        """The method with the best mean rank over the problems, or the first of any that tie."""
        return str(self._mean_ranks().idxmin())

    def to_frame(self, *, per_trial: bool = False) -> "pd.DataFrame":
        """Each `Study.to_frame`, under its problem's name."""
        frames = {name: study.to_frame(per_trial=per_trial) for name, study in self.items()}
        levels = ["problem", "method", "trial"] if per_trial else ["problem", "method"]
        return lazy.pandas.concat(frames, names=levels)

    def tests(self) -> "pd.DataFrame":
        """Each `Study.tests`, with the correction made over all the problems together."""
        frames = {name: study._comparison.uncorrected_tests for name, study in self.items()}
        tests = lazy.pandas.concat(frames, names=["problem"]).droplevel(1).reset_index()
        return lazy.comparison.corrected(tests)

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw performance profiles, on `ax` if given, and return the Matplotlib figure.

        Each curve is the share of problems on which a method's evaluations per success are within
        a factor of the best method's (Dolan and Moré, 2002). A problem with no goal that was
        judged by its losses is left out.
        """
        has_costs = [
            study.criterion == "evals_per_success" or study[study.winner].aim.goal is not None
            for study in self.values()
        ]
        if not any(has_costs):
            raise ValueError("A profile needs costs, but these were judged by their losses alone.")
        return lazy.plots.profile(self._by_problem("evals_per_success")[has_costs], ax)

    def _by_problem(self, column: str | None = None) -> "pd.DataFrame":
        """A row for each problem, with each method's figure in `column`, or its criterion."""
        rows = [study.to_frame()[column or study.criterion] for study in self.values()]
        return lazy.pandas.DataFrame(rows, index=list(self))

    def _mean_ranks(self) -> "pd.Series[float]":
        return self._by_problem().dropna(axis=1).rank(axis=1).mean()

    def _page(self) -> "Page":
        return lazy.pages.several_problems(self, self._mean_ranks())
