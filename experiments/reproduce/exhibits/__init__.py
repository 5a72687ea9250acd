"""What is reproduced: one declarative file for each group of tables and figures."""

from experiments.reproduce.exhibits import (
    comparison,
    generalization,
    horizons,
    readings,
    strategy,
    trajectories,
)

CHAPTERS = {
    "P1, section V-A: against other methods": comparison.EXHIBITS,
    "P1, section V-B: the horizon": horizons.EXHIBITS,
    "P1, sections IV-B and V-C: with and without the strategy": strategy.EXHIBITS,
    "P1, section V-D: generalisation": generalization.EXHIBITS,
    "P2: Störmer's rule": trajectories.EXHIBITS,
    "Other readings that we tried": readings.EXHIBITS,
}
BY_KEY = {exhibit.key: exhibit for exhibits in CHAPTERS.values() for exhibit in exhibits}
