"""The rows that the papers' text leaves open, under the other readings that we tried."""

import nmjax
from experiments.reproduce.exhibits import comparison, generalization, strategy, trajectories
from experiments.reproduce.runs import Counting, Run
from experiments.reproduce.setups import (
    ADAPTIVE,
    ALPHABET,
    ENDOSCOPY,
    NUMERALS,
    ROUGH_NUMERALS,
    TEXTURES,
    XOR,
    abp,
    bp,
    bpm,
    nmbpm,
    nonmonotone,
    runs,
    tuned_backprop,
)
from experiments.reproduce.tables import Readings, Table
from experiments.reproduce.variants import (
    recoded,
    stopped_at_error_rate,
    varied,
    warmed_up,
    with_positive_rates,
)

_TRIALS = 100
_PARITY, _, _ALPHABET, _NUMERALS = comparison.TABLES
_CANCER, _HEART, _DIABETES = trajectories.COUNTS
_ON_ALPHABET = {"BP": bp(0.01), "ABP": abp(0.01)} | nonmonotone(10)


def _momentum(rate: float, horizon: object = ADAPTIVE) -> dict[str, object]:
    return {"BPM": bpm(rate), "NMBPM": nmbpm(rate, horizon)}


def _proben1(table: Table, momentum: float, smbp_momentum: float, note: str = "") -> Readings:
    def like(label: str, method: object, **changes: object) -> dict[str, Run]:
        return {label: table.runs[label]._replace(method=method, **changes)}

    variants = {
        f"Momentum {momentum}": like("MBP", nmjax.mbp(0.9, momentum))
        | like("SMBP", nmjax.smbp(0.9, momentum)),
        "Second momentum 0": like("SMBP", nmjax.smbp(0.9, smbp_momentum, 0.0)),
        "Second momentum 0.1": like("SMBP", nmjax.smbp(0.9, smbp_momentum, 0.1)),
        "First rate 0.1": like("ABP", nmjax.abp(0.1)),
        "Two evaluations a step": like("MBP", table.runs["MBP"].method, counting=Counting(2))
        | like("ABP", nmjax.abp(0.9), counting=Counting(2)),
        "The same, with momentum 0.9": like("ABP", nmjax.abp(9.0, 0.9), counting=Counting(2)),
    }
    name = table.runs["BP"].setup.name
    return Readings(f"open-{name}", f"MBP, SMBP and ABP on {name}", table, variants, note)


EXHIBITS = [
    Readings(
        "open-conjugate",
        "Conjugate gradients on parity",
        _PARITY,
        {
            f"Curvature constant {c2}": {
                beta.upper(): _PARITY.runs["FR"]._replace(
                    method=nmjax.conjugate_gradient(beta, curv_rtol=c2)
                )
                for beta in ("fr", "pr", "pr-fr")
            }
            for c2 in (0.4, 0.9)
        },
        "The paper's line search is unknown. Ours meets the strong Wolfe conditions, with Gilbert "
        "and Nocedal's curvature constant of 0.1. A looser search comes closer to the paper, and "
        "is a worse baseline.",
    ),
    Readings(
        "open-alphabet",
        "The alphabet's starts",
        _ALPHABET,
        {
            "Output layer from U(-0.1, 0.1)": runs(
                varied(ALPHABET, output_scale=0.1), _ON_ALPHABET, _TRIALS
            ),
            "Output layer from U(-1, 1)": runs(
                varied(ALPHABET, output_scale=1), _ON_ALPHABET, _TRIALS
            ),
            "The same, with ±1 pixels": runs(
                recoded(ALPHABET, True, "nguyen_widrow"), _ON_ALPHABET, _TRIALS
            ),
            "Every layer from U(-1, 1)": runs(recoded(ALPHABET), _ON_ALPHABET, _TRIALS),
        },
        "The paper describes the hidden layer's start alone. A small output layer, one choice, "
        "brings four methods close to their rows at once.",
    ),
    Readings(
        "open-numerals",
        "NMBBP on the numerals",
        _NUMERALS,
        {
            "±1 pixels": runs(recoded(NUMERALS, True), nonmonotone(10), _TRIALS),
            "First rate 0.01": runs(NUMERALS, nonmonotone(10, initial_rate=0.01), _TRIALS),
            "No negative rates": runs(NUMERALS, {"NMBBP": with_positive_rates(10)}, _TRIALS),
            "Adaptive M": runs(NUMERALS, nonmonotone(ADAPTIVE), _TRIALS),
            "M = 2": runs(NUMERALS, nonmonotone(2), _TRIALS),
            "After 5 monotone evaluations": runs(warmed_up(NUMERALS, 5), nonmonotone(10), _TRIALS),
        },
        "While the window still holds the start's high loss, it accepts a step that saturates the "
        "logistic outputs for good. A short horizon, or a window that opens a few steps late, "
        "avoids that. The paper describes neither.",
    ),
    Readings(
        "open-momentum",
        "Momentum on the numerals",
        strategy.V,
        {
            "The rate not halved": runs(ROUGH_NUMERALS, _momentum(2.4), 300),
            "Half the rate": runs(ROUGH_NUMERALS, _momentum(0.6), 300),
            "First M of 10": runs(ROUGH_NUMERALS, {"NMBPM": nmbpm(1.2, "adaptive")}, 300),
            "M = 1": runs(ROUGH_NUMERALS, {"NMBPM": nmbpm(1.2, 1)}, 300),
            "No step undone": runs(ROUGH_NUMERALS, {"BPM": nmjax.bpm(0.6, max_ratio=None)}, 300),
        },
        "The same saturation stops NMBPM, unless its horizon stays short.",
    ),
    Readings(
        "open-xor",
        "Momentum on XOR",
        strategy.VI,
        {
            "The rate not halved": runs(XOR, _momentum(0.8), 1000),
            "±1 inputs": runs(recoded(XOR, True, "nguyen_widrow"), _momentum(0.4), 1000),
            "Starts from U(-1, 1)": runs(recoded(XOR), _momentum(0.4), 1000),
            "M = 1": runs(XOR, {"NMBPM": nmbpm(0.4, 1)}, 1000),
            "No step undone": runs(XOR, {"BPM": nmjax.bpm(0.2, max_ratio=None)}, 1000),
        },
        "BPM fails because it undoes a step that raises the loss by 4%, and then stalls. Eq. 15 as "
        "printed, which undoes nothing, does as well as NMBPM.",
    ),
    Readings(
        "open-textures",
        "BPVS on the textures",
        strategy.VII,
        {
            "First rate 0.01": runs(
                TEXTURES,
                {
                    "BPVS": nmjax.bpvs(initial_rate=0.01),
                    "NMBPVS": nmjax.nmbpvs(horizon=ADAPTIVE, initial_rate=0.01),
                },
                _TRIALS,
            ),
            "Other windows": {
                label: run._replace(setup=varied(TEXTURES, seed=1), trials=_TRIALS)
                for label, run in strategy.VII.runs.items()
            },
        },
        "The counts depend greatly on the first rate, so their agreement with the paper is partly "
        "luck.",
    ),
    Readings(
        "open-monk3",
        "When to stop on MONK-3",
        generalization.XI,
        {
            "At 5% training error": {
                label: run._replace(setup=stopped_at_error_rate(run.setup, 0.05))
                for label, run in generalization.XI.runs.items()
                if label != "CC"
            },
        },
        "A network that fits the six wrong labels cannot get the test set right. Stopping before "
        "that helps every method alike.",
    ),
    Readings(
        "open-endoscopy",
        "A goal that the endoscopy stand-in allows",
        generalization.XII,
        {
            "20% training error": runs(
                varied(ENDOSCOPY, goal=0.2), tuned_backprop(0.005) | nonmonotone(ADAPTIVE), _TRIALS
            )
        },
        "The paper's goal is 3%.",
    ),
    _proben1(
        _CANCER,
        0.4,
        0.7,
        "The paper gives MBP a momentum of 0.7 on cancer1 and 0.4 on diabetes1. Its figures are "
        "closer to the reverse. It does not give SMBP's second momentum, and no one value fits all "
        "three problems; ours is (m - 1) / 3.",
    ),
    _proben1(_HEART, 0.7, 0.6),
    _proben1(_DIABETES, 0.7, 0.6),
]
