"""The papers' problems and methods, with each setting that they leave open chosen once."""

import functools

import optax

import nmjax
from experiments.reproduce.runs import Run, Setup, Tuned
from nmjax import problems

PARITY = Setup("parity", problems.parity, "0/1 inputs. Rate 0.1, as printed.")
XOR = Setup("XOR", problems.xor, "0/1 inputs.")
SINCOS = Setup("sin·cos", problems.sincos, "20 evenly spaced points. Rate 0.01, which fits.")
ALPHABET = Setup(
    "alphabet",
    problems.alphabet,
    "0/1 pixels. The output layer starts from U(-0.01, 0.01), and the rate is 0.01. Both fit.",
    is_stand_in=True,
)
NUMERALS = Setup(
    "numerals",
    problems.numerals,
    "0/1 pixels. The budget covers the published maxima. Rate 1.2, as in Table V.",
    is_stand_in=True,
)
ROUGH_NUMERALS = Setup(
    "numerals in Table V",
    functools.partial(problems.numerals, goal=0.1, max_evals=4000),
    "The budget covers the published maxima.",
    is_stand_in=True,
)
TEXTURES = Setup(
    "textures",
    problems.brodatz,
    "The features, standardised. The budget covers the published maxima.",
    is_stand_in=True,
)
ENDOSCOPY = Setup(
    "endoscopy",
    problems.endoscopy,
    "The features, standardised; logistic outputs. The budget covers the published maxima. "
    "The first rate is 0.001.",
    is_stand_in=True,
    pilot_evals=3000,
)
PEN_DIGITS = Setup(
    "pen digits", problems.pen_digits, "Inputs from -1 to 1, and the budget.", pilot_evals=1000
)
MONKS = {
    number: Setup(
        f"MONK-{number}",
        functools.partial(problems.monks, number),
        "Logistic units, 0/1 targets, the goal and the budget.",
    )
    for number in (1, 2, 3)
}
PROBEN1 = {
    name: Setup(f"{name}1", getattr(problems, name), "Logistic units, starts from U(-1, 1).")
    for name in ("cancer", "heart", "diabetes")
}

ADAPTIVE = nmjax.methods.AdaptiveHorizon(first=1)


# P1 reports the sum of squares, but steps on the gradient of half of it. These take its rates.
def bp(rate: float) -> optax.GradientTransformation:
    return nmjax.bp(rate / 2)


def bpm(rate: float) -> optax.GradientTransformation:
    return nmjax.bpm(rate / 2, 0.9)


def abp(rate: float) -> optax.GradientTransformation:
    return nmjax.abp(rate / 2)


def nmbpm(rate: float, horizon: object = ADAPTIVE) -> optax.GradientTransformation:
    return nmjax.nmbpm(rate / 2, 0.9, horizon=horizon)


def tuned_backprop(guess: float) -> dict[str, Tuned]:
    return {"BP": Tuned(bp, guess), "BPM": Tuned(bpm, guess), "ABP": Tuned(abp, guess)}


def nonmonotone(horizon: object, **settings: float) -> dict[str, optax.GradientTransformation]:
    return {
        "NMBPVS": nmjax.nmbpvs(horizon=horizon, **settings),
        "NMBBP": nmjax.nmbbp(horizon=horizon, **settings),
    }


CONJUGATE = {beta.upper(): nmjax.conjugate_gradient(beta) for beta in ("fr", "pr", "pr-fr")}


def runs(setup: Setup, methods: dict[str, object], trials: int) -> dict[str, Run]:
    return {label: Run(setup, method, trials) for label, method in methods.items()}
