"""The papers' conclusions, each as a set of cases that our runs pass or fail."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from experiments.reproduce.exhibits import (
    comparison,
    generalization,
    horizons,
    readings,
    strategy,
    trajectories,
)
from experiments.reproduce.figures import Chart, seconds_to_converge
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
# The tests of generalisation, by how the paper's methods did in its own account.
_TIED = (generalization.MONK_1, generalization.MONK_2)
_WON = (generalization.XI, generalization.PEN, generalization.TEXTURE, generalization.ITALICS)


class Claim(NamedTuple):
    paper: str
    statement: str
    cases: Callable[[Lab], Cases]
    needs_all: bool = True
    """False if the paper claims only some cases."""
    readings: tuple[str, ...] = ()
    """The keys of other readings, under which the verdict might differ."""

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

    def wins(lab: Lab, table: Table, label: str) -> bool:
        others = [
            run
            for rival, run in table.runs.items()
            if (rival in rivals if rivals else rival not in proposed)
        ]
        assert others, f"{table.title} has none of the rivals {rivals}."
        return all(test(lab, table.runs[label], run) for run in others)

    return lambda lab: {
        f"{label} on {table.runs[label].setup.name}": wins(lab, table, label)
        for table in tables
        for label in proposed
    }


def _with_plain_momentum(table: Table, reading: str) -> Table:
    return table._replace(runs=table.runs | readings.BY_KEY[reading].variants["No step undone"])


def _tuned(labels: Iterable[str]) -> list[str]:
    return [*labels, *(f"{label}, tuned" for label in labels)]


def _sweep_name(curves: Chart) -> str:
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
    is_beaten = any(_succeeds_more(lab, run, runs["A"]) for run in runs.values())
    return {_sweep_name(horizons.SENSITIVE): lab.outcome(runs["A"]).success.any() and not is_beaten}


def _any_horizon_succeeds(lab: Lab) -> Cases:
    return {
        _sweep_name(curves): all(
            lab.outcome(run).success.mean() >= 0.95 for run in curves.runs.values()
        )
        for curves in horizons.CURVES
        if curves is not horizons.SENSITIVE
    }


def _works_untuned(lab: Lab) -> Cases:
    tables = [*comparison.TABLES, *_TIED, *_WON, generalization.XII]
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
        readings=("open-numerals",),
    ),
    Claim(
        "P1, ours",
        "They still do when BP's and BPM's rates are tuned.",
        _against(_beats, comparison.TABLES, _NONMONOTONE, _tuned(_FIRST_ORDER)),
    ),
    Claim(
        "P1",
        "They beat conjugate gradients.",
        _against(_beats, comparison.TABLES, _NONMONOTONE, _CONJUGATE),
        readings=("open-cg-parity",),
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
        readings=("open-horizon",),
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
        readings=("open-xor",),
    ),
    Claim(
        "P1, ours",
        "It still does when BPM is eq. 15 as printed, and undoes no step.",
        _against(
            _succeeds_more,
            [
                _with_plain_momentum(strategy.V, "open-momentum"),
                _with_plain_momentum(strategy.VI, "open-xor"),
            ],
            ["NMBPM"],
        ),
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
        "NMBPVS and NMBBP generalise better than the other methods (section V-D; our endoscopy "
        "frames cannot test this).",
        _against(_generalizes_better, _WON, _NONMONOTONE),
        readings=("open-monks3",),
    ),
    Claim(
        "P1",
        "They also beat those methods in training on the textures and on endoscopy.",
        _against(_beats, [generalization.TEXTURE, generalization.XII], _NONMONOTONE),
        readings=("open-textures", "open-endoscopy"),
    ),
    Claim(
        "P1",
        "With no rate to tune, they train from at least half of the starts.",
        _works_untuned,
        readings=("open-horizon",),
    ),
    Claim(
        "P2",
        "Störmer's rule beats the backpropagation family at the paper's rates.",
        _against(_beats, trajectories.COUNTS, ["Störmer"], _BACKPROP),
    ),
    Claim(
        "P2, ours",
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
