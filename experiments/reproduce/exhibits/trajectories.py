"""P2's Tables 1 to 6: Störmer's rule against the backpropagation family, on Proben1."""

import functools

import nmjax
from experiments.reproduce.runs import Counting, Run, Tuned
from experiments.reproduce.setups import PROBEN1
from experiments.reproduce.tables import Table

# The published minima are all 1 + 6k for Störmer, 1 + 3k for SCG, and odd for PARTAN.
COUNTING = {"PARTAN": Counting(2), "SCG": Counting(3, ours=2), "Störmer": Counting(6, ours=4)}
EACH_STEP = Counting(1)


def _field(name: str, bp_rate: float, momentum: float, smbp_momentum: float) -> dict[str, Run]:
    # Each method as a function of the setting that the paper tuned, and the value that it gives.
    tunable = {
        "BP": (nmjax.bp, bp_rate),
        "MBP": (functools.partial(nmjax.mbp, momentum=momentum), 0.9),
        "SMBP": (functools.partial(nmjax.smbp, momentum=smbp_momentum), 0.9),
        "ABP": (nmjax.abp, 0.9),
        "PARTAN": (nmjax.partan, 0.9),
        "SCG": (None, None),
        "Störmer": (nmjax.stoermer, 12.0),
    }
    as_printed, tuned = {}, {}
    for label, (make, value) in tunable.items():
        run = Run(
            PROBEN1[name], make(value) if make else nmjax.scg(), 100, COUNTING.get(label, EACH_STEP)
        )
        as_printed[label] = run
        if make:
            method = Tuned(make, value, "H" if label == "Störmer" else "rate")
            tuned[f"{label}, tuned"] = run._replace(method=method, trials=1000)
    return as_printed | tuned


_CANCER = _field("cancer", 0.9, 0.7, 0.7)
_HEART = _field("heart", 0.9, 0.6, 0.7)
_DIABETES = _field("diabetes", 0.6, 0.4, 0.6)

COUNTS = [
    Table(
        "p2-1",
        "Table 1: evaluations on cancer1",
        _CANCER,
        100,
        "The paper does not say what a step costs. Its minima suggest 6 evaluations for Störmer, 3 "
        "for SCG and 2 for PARTAN, and 1 for the rest fits their means. A failure costs 1,001. "
        "ABP starts from the others' rate, 0.9. SCG's published deviations "
        "are impossible for counts up to 1,001, but all three come out if its failures counted "
        "about 3,001, for 1,000 steps. Its successes then averaged about 21, 76 and 126, far fewer "
        "than Störmer's.",
    ),
    Table(
        "p2-3",
        "Table 3: evaluations on heart1",
        _HEART,
        100,
        "The paper gives SMBP a momentum of 0.6 and then of 0.7. This is the later.",
    ),
    Table("p2-5", "Table 5: evaluations on diabetes1", _DIABETES, 100),
]
ERRORS = [
    Table("p2-2", "Table 2: test error on cancer1", _CANCER, 100),
    Table("p2-4", "Table 4: test error on heart1", _HEART, 100),
    Table(
        "p2-6",
        "Table 6: test error on diabetes1",
        _DIABETES,
        100,
        "The paper's deviation for BP repeats its mean, and should be 0.",
    ),
]
EXHIBITS = [table for pair in zip(COUNTS, ERRORS, strict=True) for table in pair]
