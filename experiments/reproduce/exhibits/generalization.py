"""P1's section V-D: Tables XI to XIII, Figure 14, and the accuracies in its prose.

The paper says that it tuned the other methods here, and gave its own an adaptive horizon.
"""

import functools

import optax

import nmjax
from experiments.reproduce.cascade import cascade_correlation
from experiments.reproduce.exhibits import comparison
from experiments.reproduce.figures import Chart, digits_histogram
from experiments.reproduce.runs import Run, Tuned
from experiments.reproduce.setups import (
    ADAPTIVE,
    CONJUGATE,
    ENDOSCOPY,
    MONKS,
    PEN_DIGITS,
    TEXTURES,
    bp,
    nonmonotone,
    runs,
    tuned_backprop,
)
from experiments.reproduce.tables import Table

_PROPOSED = nonmonotone(ADAPTIVE)


def _bpwd(rate: float) -> optax.GradientTransformation:
    """The report's decay: 0.01 w⁴ / 4, added to half the sum of squares."""
    return nmjax.bpwd(rate / 2, 2 * 0.01, power=4)


def _monks(number: int) -> dict[str, Run]:
    held_out = MONKS[number]
    every_case = held_out._replace(make=functools.partial(held_out.make, test="all"))
    quoted = {"BP": Tuned(bp, 0.1), "BPWD": Tuned(_bpwd, 0.1), "CC": cascade_correlation}
    return runs(every_case, quoted, 1000) | runs(held_out, _PROPOSED, 1000)


MONK_1 = Table(
    "monks1",
    "MONK-1",
    _monks(1),
    1000,
    "The paper's figures for BP, BPWD and CC match those of Thrun et al., who score all 432 cases, "
    "while it scores its own methods on the cases held out. We do likewise. It gives no number of "
    "trials. Cascade correlation (CC) has the defaults of Fahlman's program, with a pool of 8 "
    "Gaussian candidates; its published sizes are 1, 1 and 3 hidden units. BPWD's penalty keeps it "
    "above the goal, so its stuck trials are averaged in.",
)
MONK_2 = Table("monks2", "MONK-2", _monks(2), 1000)
XI = Table("XI", "Table XI: MONK-3", _monks(3), 1000)
PEN = Table(
    "pen-digits",
    "Pen digits",
    runs(PEN_DIGITS, tuned_backprop(1e-5), 10) | runs(PEN_DIGITS, CONJUGATE | _PROPOSED, 100),
    100,
    "The paper's own methods score higher on unseen writers than the 98% on the training set at "
    "which they stop.",
)
TEXTURE = Table(
    "textures", "Textures", runs(TEXTURES, tuned_backprop(0.1) | CONJUGATE | _PROPOSED, 1000), 1000
)
_NUMERALS = {
    label: comparison.TABLES[3].runs[label] for label in ("ABP", "PR", "PR-FR", *_PROPOSED)
}
FIGURE_14 = Chart(
    "fig14",
    "Figure 14: italic numerals",
    digits_histogram,
    _NUMERALS,
    "These are the networks that Table IV trained on upright digits. The paper used 100 of them.",
)
ITALICS = Table(
    "italics", "Italic numerals", _NUMERALS, 100, "The figures that the text reads off Figure 14."
)
_ENDOSCOPY = runs(ENDOSCOPY, tuned_backprop(0.005) | nonmonotone(ADAPTIVE, initial_rate=0.001), 100)
XII = Table(
    "XII",
    "Table XII: training on endoscopy",
    _ENDOSCOPY,
    100,
    "The paper's frames are one private sequence. Ours are of four different polyps, and texture "
    "alone hardly tells them from their surroundings, so this says little about the paper.",
)
XIII = Table(
    "XIII",
    "Table XIII: generalisation on endoscopy",
    _ENDOSCOPY,
    100,
    'Always answering "normal" scores 75.8% on our frames.',
)
EXHIBITS = [MONK_1, MONK_2, XI, PEN, TEXTURE, FIGURE_14, ITALICS, XII, XIII]
