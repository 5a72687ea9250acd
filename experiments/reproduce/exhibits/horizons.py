"""P1's Figures 7 to 11: each fixed horizon from 1 to 10, and the adaptive one."""

from experiments.reproduce.figures import Chart, horizon_bars, horizon_curves
from experiments.reproduce.runs import Run, Setup
from experiments.reproduce.setups import ADAPTIVE, ALPHABET, TEXTURES, nonmonotone


def _sweep(setup: Setup, method: str) -> dict[str, Run]:
    horizons = {str(length): length for length in range(1, 11)} | {"A": ADAPTIVE}
    return {label: Run(setup, nonmonotone(m)[method], 100) for label, m in horizons.items()}


CURVES = [
    Chart("fig7", "Figure 7: NMBBP on the alphabet", horizon_curves, _sweep(ALPHABET, "NMBBP")),
    Chart("fig8", "Figure 8: NMBBP on the textures", horizon_curves, _sweep(TEXTURES, "NMBBP")),
    Chart("fig9", "Figure 9: NMBPVS on the alphabet", horizon_curves, _sweep(ALPHABET, "NMBPVS")),
    Chart("fig10", "Figure 10: NMBPVS on the textures", horizon_curves, _sweep(TEXTURES, "NMBPVS")),
]
SENSITIVE = CURVES[1]  # the one sweep whose success depends on M in the paper
SUCCESS = Chart(
    "fig11",
    "Figure 11: NMBBP's success on the textures",
    horizon_bars,
    SENSITIVE.runs,
    "In the paper, the adaptive horizon succeeds most often.",
)
EXHIBITS = [*CURVES, SUCCESS]
