"""P1's Tables V to X and Figures 1, 12 and 13: three methods, monotone and nonmonotone."""

import nmjax
from experiments.reproduce.figures import Chart, loss_and_horizon, loss_and_rate, loss_and_rises
from experiments.reproduce.runs import Run, Setup
from experiments.reproduce.setups import (
    ADAPTIVE,
    ALPHABET,
    ROUGH_NUMERALS,
    SINCOS,
    TEXTURES,
    XOR,
    bpm,
    nmbpm,
    runs,
)
from experiments.reproduce.tables import Table

_REPEATED = "The text says that M is adaptive, but the row repeats Table {}, so M is 10 here too."


def _pair(number: str, what: str, setup: Setup, note: str, **methods: object) -> Table:
    return Table(number, f"Table {number}: {what}", runs(setup, methods, 1000), 1000, note)


V = _pair(
    "V", "BPM on the numerals", ROUGH_NUMERALS, "The rate is 1.2.", BPM=bpm(1.2), NMBPM=nmbpm(1.2)
)
VI = _pair("VI", "BPM on XOR", XOR, "The rate is 0.4.", BPM=bpm(0.4), NMBPM=nmbpm(0.4))
VII = _pair(
    "VII",
    "BPVS on the textures",
    TEXTURES,
    "The paper prints more gradients than evaluations, which cannot be, so its columns are "
    "exchanged here.",
    BPVS=nmjax.bpvs(),
    NMBPVS=nmjax.nmbpvs(horizon=ADAPTIVE),
)
VIII = _pair(
    "VIII",
    "BPVS on sin(x) cos(2x)",
    SINCOS,
    _REPEATED.format("II"),
    BPVS=nmjax.bpvs(),
    NMBPVS=nmjax.nmbpvs(),
)
IX = _pair(
    "IX",
    "BBP on sin(x) cos(2x)",
    SINCOS,
    _REPEATED.format("II"),
    BBP=nmjax.bbp(),
    NMBBP=nmjax.nmbbp(),
)
X = _pair(
    "X",
    "BBP on the alphabet",
    ALPHABET,
    _REPEATED.format("III"),
    BBP=nmjax.bbp(),
    NMBBP=nmjax.nmbbp(),
)

FIGURE_1 = Chart(
    "fig1",
    "Figure 1: NMBBP leaves a plateau of XOR",
    loss_and_rate,
    {"NMBBP": Run(XOR, nmjax.nmbbp(), 50)},
    "The paper shows a run that escapes from E = 0.5 by large rates of both signs. Of the first 50 "
    "starts, this is the success that spends the largest share of its steps there.",
)
FIGURE_12 = Chart(
    "fig12",
    "Figure 12: NMBPM's adaptive horizon on XOR",
    loss_and_horizon,
    {"NMBPM": Run(XOR, nmbpm(0.4), 50)},
    "Of the first 50 starts, this is the success of median length.",
)
FIGURE_13 = Chart(
    "fig13",
    "Figure 13: NMBPVS on the alphabet",
    loss_and_rises,
    {"NMBPVS": Run(ALPHABET, nmjax.nmbpvs(horizon=ADAPTIVE), 9)},
    "The paper shows a loss that often rises. Of the first 9 starts, this is the success of "
    "median length.",
)
EXHIBITS = [FIGURE_1, V, VI, FIGURE_12, VII, VIII, FIGURE_13, IX, X]
