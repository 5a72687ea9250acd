"""The rows that the papers' text leaves open, under the other readings that we tried."""

import functools

import nmjax
from experiments.reproduce.exhibits import comparison, generalization, strategy, trajectories
from experiments.reproduce.runs import Counting, Run
from experiments.reproduce.setups import (
    ADAPTIVE,
    ALPHABET,
    CONJUGATE,
    ENDOSCOPY,
    NUMERALS,
    ROUGH_NUMERALS,
    SINCOS,
    TEXTURES,
    XOR,
    abp,
    bp,
    bpm,
    nmbpm,
    nonmonotone,
    runs,
)
from experiments.reproduce.tables import Readings, Table
from experiments.reproduce.variants import (
    recoded,
    stopped_at_error_rate,
    varied,
    warmed_up,
    with_positive_rates,
)
from nmjax.methods import Conjugate

_TRIALS = 100
_PARITY, _SINCOS, _ALPHABET, _NUMERALS = comparison.TABLES
_CANCER, _HEART, _DIABETES = trajectories.COUNTS
_EASY_ENDOSCOPY = varied(ENDOSCOPY, goal=0.2)


def _backprop(rate: float) -> dict[str, object]:
    return {"BP": bp(rate), "BPM": bpm(rate), "ABP": abp(rate)}


_ON_ALPHABET = _backprop(0.01) | nonmonotone(10)


def _momentum(rate: float, horizon: object = ADAPTIVE) -> dict[str, object]:
    return {"BPM": bpm(rate), "NMBPM": nmbpm(rate, horizon)}


def _plain_momentum(rate: float) -> object:
    """Eq. 15 as printed."""
    return nmjax.bpm(rate / 2, max_ratio=None)


def _conjugate(key: str, table: Table, note: str = "") -> Readings:
    searches = {
        "Weak Wolfe, constant 0.9": functools.partial(nmjax.wolfe, curv_rtol=0.9),
        "Halving alone": functools.partial(nmjax.nonmonotone, horizon=0),
    }
    setup = table.runs["FR"].setup
    variants = {
        name: {label: Run(setup, search(Conjugate(label.lower())), 300) for label in CONJUGATE}
        for name, search in searches.items()
    }
    return Readings(key, f"Conjugate gradients on {setup.name}", table, variants, note)


def _proben1(table: Table, momentum: float, other: dict[str, float], note: str = "") -> Readings:
    """`momentum` is SMBP's in the table, and `other` one to try for each method."""

    def like(label: str, method: object, **changes: object) -> dict[str, Run]:
        return {label: table.runs[label]._replace(method=method, **changes)}

    variants = {
        f"Momentum {other['MBP']} for MBP": like("MBP", nmjax.mbp(0.9, other["MBP"])),
        f"Momentum {other['SMBP']} for SMBP": like("SMBP", nmjax.smbp(0.9, other["SMBP"])),
        "Second momentum 0": like("SMBP", nmjax.smbp(0.9, momentum, 0.0)),
        "Second momentum 0.1": like("SMBP", nmjax.smbp(0.9, momentum, 0.1)),
        "First rate 0.1": like("ABP", nmjax.abp(0.1)),
        "Two evaluations a step": like("MBP", table.runs["MBP"].method, counting=Counting(2))
        | like("ABP", nmjax.abp(0.9), counting=Counting(2)),
        "The same, with momentum 0.9": like("ABP", nmjax.abp(9.0, 0.9), counting=Counting(2)),
    }
    name = table.runs["BP"].setup.name
    return Readings(f"open-{name}", f"MBP, SMBP and ABP on {name}", table, variants, note)


EXHIBITS = [
    _conjugate(
        "open-cg-parity",
        _PARITY,
        "The paper's line search is unknown. Ours meets the strong Wolfe conditions, with Gilbert "
        "and Nocedal's curvature constant of 0.1. A search that only halves its step is far worse, "
        "and looks more like the paper's: FR hardly ever succeeds, and the others are slow.",
    ),
    _conjugate("open-cg-sincos", _SINCOS),
    _conjugate("open-cg-alphabet", _ALPHABET),
    Readings(
        "open-sincos",
        "The rate on sin·cos",
        _SINCOS,
        {f"Rate {rate}": runs(SINCOS, _backprop(rate), 1000) for rate in (0.1, 0.02)},
        "The only rate that section V-A prints is 0.1, as a widely used value.",
    ),
    Readings(
        "open-alphabet",
        "The rate and the starts on the alphabet",
        _ALPHABET,
        {
            "Rate 0.1": runs(ALPHABET, _backprop(0.1), _TRIALS),
            "No step undone": runs(ALPHABET, {"BPM": _plain_momentum(0.01)}, _TRIALS),
            **{
                f"Output layer from U(-{scale}, {scale})": runs(
                    varied(ALPHABET, output_scale=scale), _ON_ALPHABET, _TRIALS
                )
                for scale in (0.1, 0.2, 1)
            },
            "The same, with ±1 pixels": runs(
                recoded(ALPHABET, True, "nguyen_widrow"), _ON_ALPHABET, _TRIALS
            ),
            "Every layer from U(-1, 1)": runs(recoded(ALPHABET), _ON_ALPHABET, _TRIALS),
        },
        "The paper describes the hidden layer's start alone. A small output layer, one choice, "
        "brings four methods close to their rows at once, and its exact size hardly matters to "
        "them. BPM stalls more as it grows, though never as often as in the paper.",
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
            "No step undone": runs(ROUGH_NUMERALS, {"BPM": _plain_momentum(1.2)}, 1000),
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
            "No step undone": runs(XOR, {"BPM": _plain_momentum(0.4)}, 1000),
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
        "luck. So is the verdict on the claim that the paper's methods need the fewest here.",
    ),
    Readings(
        "open-horizon",
        "The first horizon on the textures",
        generalization.TEXTURE,
        {"First M of 10": runs(TEXTURES, nonmonotone("adaptive"), _TRIALS)},
        "The paper does not say where an adaptive horizon starts. This page starts it at 1, which "
        'favours NMBBP here. `horizon="adaptive"` starts at 10.',
    ),
    Readings(
        "open-monks3",
        "When to stop on MONK-3",
        generalization.XI,
        {
            "At 5% training error": {
                label: run._replace(setup=stopped_at_error_rate(run.setup, 0.05))
                for label, run in generalization.XI.runs.items()
                if label != "CC"
            },
        },
        "Networks that fit the six wrong labels generalise worse. Stopping before that brings the "
        "methods level, and none to 100%.",
    ),
    Readings(
        "open-endoscopy",
        "An easier goal on endoscopy",
        generalization.XII,
        {
            "20% training error": {
                label: run._replace(setup=_EASY_ENDOSCOPY)
                for label, run in generalization.XII.runs.items()
            },
            "The same, from a first rate of 0.1": runs(
                _EASY_ENDOSCOPY, nonmonotone(ADAPTIVE), _TRIALS
            ),
        },
        "The paper's goal is 3%. From a first rate of 0.1, its own methods often saturate the "
        "outputs at once, and stay there.",
    ),
    _proben1(
        _CANCER,
        0.7,
        {"MBP": 0.4, "SMBP": 0.4},
        "The paper gives MBP a momentum of 0.7 on cancer1 and 0.4 on diabetes1. Its figures are "
        "closer to the reverse. It does not give SMBP's second momentum, and no one value fits all "
        "three problems; ours is (m - 1) / 3.",
    ),
    _proben1(_HEART, 0.7, {"MBP": 0.7, "SMBP": 0.6}),
    _proben1(_DIABETES, 0.6, {"MBP": 0.7, "SMBP": 0.7}),
]
BY_KEY = {exhibit.key: exhibit for exhibit in EXHIBITS}
