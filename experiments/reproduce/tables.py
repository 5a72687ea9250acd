"""Tables of our figures beside the published ones, as Markdown."""

import textwrap
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from experiments.reproduce.lab import Lab
from experiments.reproduce.published import published
from experiments.reproduce.runs import Run
from experiments.reproduce.significance import Sample, t_test
from experiments.reproduce.verdict import MARKS, verdict

PROPOSED = ("NMBPM", "NMBPVS", "NMBBP", "Störmer")
_HEADINGS = {
    "success": "Success",
    "fe_mean": "FE",
    "ge_mean": "GE",
    "ce_mean": "Test error, %",
    "accuracy": "Accuracy",
    "six_or_more": "Six or more right",
    "just_six": "Just six",
}


class Section(NamedTuple):
    """What a table or a figure puts on the page."""

    text: str
    verdicts: tuple[str, ...] = ()
    figure: Figure | None = None


class Table(NamedTuple):
    """A published table. A run whose label the paper lacks is shown with no verdict."""

    key: str
    title: str
    runs: dict[str, Run]
    paper_trials: int
    note: str = ""

    def render(self, lab: Lab) -> Section:
        paper = published(self.key)
        shown = _published_figures(self.key)
        rows, verdicts, has_untrained = [], [], False
        for label, run in self.runs.items():
            outcome = lab.outcome(run)
            ours = outcome.figures()
            row = {"Method": f"{label} ({outcome.setting})" if outcome.setting else label}
            if "success" not in shown and not run.counting:
                row["Met the goal"] = _cell(ours, "success")
                if outcome.scores_all:
                    row["Met the goal"] += " †"
                    has_untrained = True
            for name in shown:
                row[f"{_HEADINGS[name]}: paper"] = (
                    _cell(paper[label], name) if label in paper else ""
                )
                row[f"{_HEADINGS[name]}: ours"] = _cell(ours, name)
            row["Verdict"] = ""
            if label in paper:
                verdicts.append(verdict(paper[label], ours))
                row["Verdict"] = f"{MARKS[verdicts[-1]]} {verdicts[-1]}"
            rows.append(row)
        parts = [prose(self.note), markdown(rows)]
        if has_untrained:
            parts.append("† Fewer than five trials met the goal, so all are scored as they ended.")
        if "fe_mean" in shown:
            parts.append(markdown(self._t_tests(lab)))
        return Section("\n\n".join(filter(None, parts)), tuple(verdicts))

    def _t_tests(self, lab: Lab) -> list[dict[str, str]]:
        paper, rows = published(self.key), []
        for rival in (label for label in paper if label not in PROPOSED):
            row = {"t-test on FE, against": rival}
            for proposed in (label for label in paper if label in PROPOSED):
                ours = [lab.outcome(self.runs[label]).figures() for label in (proposed, rival)]
                theirs = [self._with_size(paper[label], label) for label in (proposed, rival)]
                row[f"{proposed}: paper"], row[f"{proposed}: ours"] = _test(*theirs), _test(*ours)
            rows.append(row)
        return rows

    def _with_size(self, figures: pd.Series, label: str) -> pd.Series:
        share = 1 if self.runs[label].counting else figures["success"] / 100
        return pd.Series({**figures, "counted": round(share * self.paper_trials)})


class Readings(NamedTuple):
    """Some rows of a table again, under other readings of the paper."""

    key: str
    title: str
    table: Table
    variants: dict[str, dict[str, Run]]
    note: str = ""

    @property
    def runs(self) -> dict[str, Run]:
        return {
            f"{variant}: {label}": run
            for variant, runs in self.variants.items()
            for label, run in runs.items()
        }

    def render(self, lab: Lab) -> Section:
        paper = published(self.table.key)
        labels = [label for label in paper if any(label in runs for runs in self.variants.values())]
        names = list(dict.fromkeys(["success", *_published_figures(self.table.key)]))

        def brief(figures: pd.Series) -> str:
            return " / ".join(_cell(figures, name, has_spread=False) for name in names)

        def judged(label: str, run: Run) -> str:
            ours = lab.outcome(run).figures()
            return f"{MARKS[verdict(paper[label], ours)]} {brief(ours)}"

        heading = " / ".join(_HEADINGS[name] for name in names)
        rows = [{heading: "Published"} | {label: brief(paper[label]) for label in labels}]
        as_above = {"As in the table": {label: self.table.runs[label] for label in labels}}
        for variant, runs in (as_above | self.variants).items():
            rows.append(
                {heading: variant} | {label: judged(label, run) for label, run in runs.items()}
            )
        return Section(f"{prose(self.note)}\n\n{markdown(rows)}".strip())


def prose(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def markdown(rows: list[dict[str, str]]) -> str:
    return pd.DataFrame(rows).fillna("").to_markdown(index=False, disable_numparse=True)


def _published_figures(table: str) -> list[str]:
    is_given = pd.DataFrame(published(table)).notna().any(axis=1)
    return [name for name in _HEADINGS if is_given[name]]


def _cell(figures: pd.Series, name: str, has_spread: bool = True) -> str:
    """A percentage, or a mean with its deviation and range."""
    if pd.isna(figures[name]):
        return "-"
    if not name.endswith("_mean"):
        return f"{figures[name]:.{2 if name == 'accuracy' else 1}f}%"
    digits = (2, 2, 2, 2) if name == "ce_mean" else (1, 1, 0, 0)
    mean, std, low, high = (
        f"{figures[name.replace('mean', statistic)]:.{places}f}".replace("nan", "?")
        for statistic, places in zip(("mean", "std", "min", "max"), digits, strict=True)
    )
    return f"{mean} ± {std} ({low} to {high})" if has_spread else mean


def _test(first: pd.Series, second: pd.Series) -> str:
    difference = t_test(
        *(Sample(*row[["fe_mean", "fe_std", "counted"]]) for row in (first, second))
    )
    if pd.isna(difference.p):
        return "-"
    word = {-1: "fewer", 0: "not shown", 1: "more"}[difference.sign]
    p = "p < 0.001" if difference.p < 0.001 else f"p = {difference.p:.3f}"
    return f"{word} (t = {difference.t:.1f}, {p})"
