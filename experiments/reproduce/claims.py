"""The papers' conclusions, each as a set of cases that our runs pass or fail."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from experiments.reproduce.exhibits import (
    comparison,
    generalization,
    horizons,
    strategy,
    trajectories,
)
from experiments.reproduce.figures import HorizonCurves, seconds_to_converge
from experiments.reproduce.lab import Lab
from experiments.reproduce.runs import Run
from experiments.reproduce.significance import Sample, is_cheaper, t_test
from experiments.reproduce.tables import Table

Cases = dict[str, bool]
Test = Callable[[Lab, Run, Run], bool]

_NONMONOTONE = ("NMBPVS", "NMBBP")
_FIRST_ORDER = ("BP", "BPM", "ABP")
_CONJUGATE = ("FR", "PR", "PR-FR")
_BACKPROP = ("BP", "MBP", "SMBP", "ABP", "PARTAN")


class Claim(NamedTuple):
    paper: str
    statement: str
    cases: Callable[[Lab], Cases]
    needs_all: bool = True
    """False if the paper claims only some cases."""

    def verdict(self, cases: Cases) -> str:
        if not any(cases.values()):
            return "❌ does not hold"
        if all(cases.values()) or not self.needs_all:
            return "✅ holds"
        return "🟡 holds in part" if 2 * sum(cases.values()) >= len(cases) else "❌ mostly fails"


def _beats(lab: Lab, ours: Run, rival: Run) -> bool:
    return is_cheaper(lab.outcome(ours), lab.outcome(rival))


def _is_quicker(lab: Lab, ours: Run, rival: Run) -> bool:
    mine, theirs = (seconds_to_converge(lab, run) for run in (ours, rival))
    return not np.isnan(mine) and not theirs <= mine


def _succeeds_more(lab: Lab, ours: Run, rival: Run) -> bool:
    return t_test(*(Sample.of(lab.outcome(run).success) for run in (ours, rival))).sign > 0


def _generalizes_better(lab: Lab, ours: Run, rival: Run) -> bool:
    return t_test(*(Sample.of(lab.outcome(run).accuracies) for run in (ours, rival))).sign > 0


def _generalizes_as_well(lab: Lab, ours: Run, rival: Run) -> bool:
    return lab.outcome(ours).accuracies.mean() >= lab.outcome(rival).accuracies.mean() - 1


def _against(
    test: Test,
    tables: Iterable[Table],
    proposed: Iterable[str],
    rivals: Iterable[str] | None = None,
) -> Callable[[Lab], Cases]:
    """A case for each table and proposed method: does it pass against every rival in the table?"""

    def cases(lab: Lab) -> Cases:
        return {
            f"{label} on {table.runs[label].setup.name}": all(
                test(lab, table.runs[label], run)
                for rival, run in table.runs.items()
                if (rival in rivals if rivals else rival not in proposed)
            )
            for table in tables
            for label in proposed
        }

    return cases


def _tuned(labels: Iterable[str]) -> list[str]:
    return [*labels, *(f"{label}, tuned" for label in labels)]


def _sweep_name(curves: HorizonCurves) -> str:
    return curves.title.partition(": ")[2]


def _adaptive_matches_the_average(lab: Lab) -> Cases:
    cases = {}
    for curves in horizons.CURVES:
        means = {label: lab.outcome(run).figures()["fe_mean"] for label, run in curves.runs.items()}
        cases[_sweep_name(curves)] = means.pop("A") <= 1.05 * np.median(
            np.nan_to_num([*means.values()], nan=np.inf)
        )
    return cases


def _adaptive_succeeds_most(lab: Lab) -> Cases:
    runs = horizons.SUCCESS.runs
    return {
        f"M = {label}": not _succeeds_more(lab, run, runs["A"])
        for label, run in runs.items()
        if label != "A"
    }


def _any_horizon_succeeds(lab: Lab) -> Cases:
    return {
        _sweep_name(curves): all(
            lab.outcome(run).success.mean() >= 0.95 for run in curves.runs.values()
        )
        for curves in horizons.CURVES
        if curves is not horizons.SENSITIVE
    }


def _works_untuned(lab: Lab) -> Cases:
    tables = [*comparison.TABLES, *generalization.ACCURACIES]
    return {
        f"{label} on {table.runs[label].setup.name}": lab.outcome(table.runs[label]).success.mean()
        >= 0.5
        for table in tables
        for label in _NONMONOTONE
    }


CLAIMS = [
    Claim(
        "P1",
        "NMBPVS and NMBBP beat BP, BPM and ABP (Tables I to IV).",
        _against(_beats, comparison.TABLES, _NONMONOTONE, _FIRST_ORDER),
    ),
    Claim(
        "P1",
        "They still do when BP's and BPM's rates are tuned.",
        _against(_beats, comparison.TABLES, _NONMONOTONE, _tuned(_FIRST_ORDER)),
    ),
    Claim(
        "P1",
        "They beat conjugate gradients.",
        _against(_beats, comparison.TABLES, _NONMONOTONE, _CONJUGATE),
    ),
    Claim(
        "P1",
        "They converge in less CPU time than BP, BPM and ABP (Figures 2 to 5).",
        _against(_is_quicker, comparison.TABLES, _NONMONOTONE, _FIRST_ORDER),
    ),
    Claim(
        "P1",
        "In some cases they converge in less CPU time than conjugate gradients.",
        _against(_is_quicker, comparison.TABLES, _NONMONOTONE, _CONJUGATE),
        needs_all=False,
    ),
    Claim(
        "P1",
        "An adaptive horizon needs no more evaluations than the median fixed one, within 5% "
        "(Figures 7 to 10).",
        _adaptive_matches_the_average,
    ),
    Claim(
        "P1",
        "No fixed horizon succeeds more often than the adaptive one (Figure 11).",
        _adaptive_succeeds_most,
    ),
    Claim(
        "P1",
        "In the other three sweeps, every horizon succeeds from nearly all (95%) of the starts.",
        _any_horizon_succeeds,
    ),
    Claim(
        "P1",
        "The strategy makes BPM succeed more often (Tables V and VI).",
        _against(_succeeds_more, [strategy.V, strategy.VI], ["NMBPM"]),
    ),
    Claim(
        "P1",
        "It improves BPVS, if marginally (Tables VII and VIII).",
        _against(_beats, [strategy.VII, strategy.VIII], ["NMBPVS"]),
    ),
    Claim(
        "P1",
        "It improves BBP (Tables IX and X).",
        _against(_beats, [strategy.IX, strategy.X], ["NMBBP"]),
    ),
    Claim(
        "P1",
        "NMBPVS and NMBBP generalise better than the other methods (section V-D).",
        _against(_generalizes_better, generalization.WON, _NONMONOTONE),
    ),
    Claim(
        "P1",
        "They also beat those methods in training on the textures and on endoscopy.",
        _against(_beats, [generalization.TEXTURE, generalization.XII], _NONMONOTONE),
    ),
    Claim("P1", "With nothing tuned, they train from at least half of the starts.", _works_untuned),
    Claim(
        "P2",
        "Störmer's rule beats the backpropagation family at the paper's rates.",
        _against(_beats, trajectories.COUNTS, ["Störmer"], _BACKPROP),
    ),
    Claim(
        "P2",
        "It still does when every method's rate, and its own H, is tuned.",
        _against(_beats, trajectories.COUNTS, ["Störmer, tuned"], _tuned(_BACKPROP)),
    ),
    Claim("P2", "It beats SCG.", _against(_beats, trajectories.COUNTS, ["Störmer"], ["SCG"])),
    Claim(
        "P2",
        "Its test error is within a point of the best.",
        _against(_generalizes_as_well, trajectories.ERRORS, ["Störmer"], [*_BACKPROP, "SCG"]),
    ),
]
