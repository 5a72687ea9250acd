"""P1's Tables I to IV and Figures 2 to 5: NMBPVS and NMBBP, at M = 10, against six rivals."""

from experiments.reproduce.figures import Chart, cpu_times
from experiments.reproduce.runs import Run, Setup, Tuned
from experiments.reproduce.setups import (
    ALPHABET,
    CONJUGATE,
    NUMERALS,
    PARITY,
    SINCOS,
    abp,
    bp,
    bpm,
    nonmonotone,
    runs,
)
from experiments.reproduce.tables import Table


def _field(setup: Setup, rate: float, is_bp_tuned: bool = False) -> dict[str, Run]:
    tuned_bp = Tuned(bp, rate)
    backprop = {"BP": tuned_bp} if is_bp_tuned else {"BP": bp(rate), "BP, tuned": tuned_bp}
    backprop |= {"BPM": bpm(rate), "BPM, tuned": Tuned(bpm, rate), "ABP": abp(rate)}
    return runs(setup, backprop | CONJUGATE | nonmonotone(10), 1000)


TABLES = [
    Table(
        "I",
        "Table I: three-bit parity",
        _field(PARITY, 0.1, is_bp_tuned=True),
        1000,
        "The paper tuned BP's rate here, and so do we.",
    ),
    Table("II", "Table II: sin(x) cos(2x)", _field(SINCOS, 0.01), 1000),
    Table("III", "Table III: the alphabet", _field(ALPHABET, 0.01), 1000),
    Table(
        "IV",
        "Table IV: the numerals",
        _field(NUMERALS, 1.2),
        1000,
        "The paper's last two rows may be exchanged: in its other tables it is NMBBP, not NMBPVS, "
        "whose FE far exceeds its GE. They are compared as printed.",
    ),
]
CHARTS = [
    Chart(f"fig{number}", f"Figure {number}: CPU time on {name}", cpu_times, table.runs)
    for number, name, table in zip(
        (2, 3, 4, 5),
        ("parity", "sin(x) cos(2x)", "the alphabet", "the numerals"),
        TABLES,
        strict=True,
    )
]
EXHIBITS = [exhibit for pair in zip(TABLES, CHARTS, strict=True) for exhibit in pair]
