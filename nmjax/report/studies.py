"""The same methods raced on several problems."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from nmjax.report.printable import Printable
from nmjax.report.study import Study, undecided_rivals

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# ruff: noqa: PLC0415 (pandas, SciPy and Matplotlib are slow to import, and wait until they are used)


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
        """The method with the best mean rank over the problems, or the first of them."""
        return str(self._mean_ranks().idxmin())

    def to_frame(self, *, per_trial: bool = False) -> "pd.DataFrame":
        """Each `Study.to_frame`, under its problem's name."""
        import pandas as pd

        frames = {name: study.to_frame(per_trial=per_trial) for name, study in self.items()}
        return pd.concat(frames, names=["problem", "method", "trial"][: 2 + per_trial])

    def tests(self) -> "pd.DataFrame":
        """Each `Study.tests`, with the correction made over all the problems together."""
        import pandas as pd

        from nmjax.report.significance import corrected

        tests = pd.concat({name: study._tests for name, study in self.items()}, names=["problem"])
        return corrected(tests.droplevel(1).reset_index())

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw performance profiles, on `ax` if given, and return the Matplotlib figure.

        Each curve is the share of problems on which a method's evaluations per success are within
        a factor of the best method's (Dolan and Moré, 2002). A problem with no goal that was
        judged by its losses is left out.
        """
        from nmjax.report import plots

        has_costs = [
            study.criterion == "evals_per_success" or study[study.winner].aim.goal is not None
            for study in self.values()
        ]
        if not any(has_costs):
            raise ValueError("A profile needs costs, but these were judged by their losses alone.")
        return plots.profile(self._by_problem("evals_per_success")[has_costs], ax)

    def _by_problem(self, column: str | None = None) -> "pd.DataFrame":
        """A row for each problem, of that column or else of each study's criterion."""
        import pandas as pd

        rows = [study.to_frame()[column or study.criterion] for study in self.values()]
        return pd.DataFrame(rows, index=list(self))

    def _mean_ranks(self) -> "pd.Series[float]":
        return self._by_problem().dropna(axis=1).rank(axis=1).mean()

    def _main_table(self) -> "pd.DataFrame":
        import pandas as pd

        from nmjax.report import pages

        tests, rows = self.tests(), []
        for name, study in self.items():
            frame, winner = study.to_frame(), study.winner
            if study.criterion == "evals_per_success":
                cells = frame[study.criterion].map(pages.count)
                cells += " (" + frame["success"].map(pages.share) + ")"
            else:
                kind = "loss " if study.criterion == "value_median" else "validation "
                cells = kind + frame[study.criterion].map(pages.loss)
            if len(study) > 1 and not undecided_rivals(tests[tests["problem"] == name], winner):
                cells[winner] = f"*{cells[winner]}"
            rows.append(cells)
        rows.append(self._mean_ranks().map("{:.2f}".format))
        return pd.DataFrame(rows, index=[*self, "mean rank"]).fillna("-")

    def _page(self) -> list[Any]:
        ranks = self._mean_ranks()
        leaders = list(ranks.index[ranks == ranks.min()])
        verb = "has" if len(leaders) == 1 else "share"
        return [
            "Evaluations per success, with the share of successes; or the median loss or "
            "validation loss, where that decides.",
            self._main_table(),
            "*: ahead of every other method (paired tests at 5%, with Holm's correction over all "
            "the problems).",
            f"{' and '.join(leaders)} {verb} the best mean rank.",
        ]
