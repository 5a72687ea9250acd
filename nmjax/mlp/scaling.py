"""Standardising the columns of a table. It is done in float64, so that timestamps survive."""

from typing import Any, NamedTuple

import numpy as np


class Scaling(NamedTuple):
    """Maps each column to `(column - centre) / scale`.

    A constant column has a scale of 0. It maps to 0, so that a network ignores it as an input and
    predicts it exactly as a target.
    """

    centre: np.ndarray
    scale: np.ndarray

    def apply(self, table: Any) -> Any:
        return (table - self.centre[None]) / np.where(self.scale > 0, self.scale, np.inf)[None]

    def undo(self, table: Any) -> Any:
        return table * self.scale[None] + self.centre[None]


def fit_scaling(table: np.ndarray, weight: np.ndarray, standardize: bool) -> Scaling:
    """The scaling to a mean of 0 and a standard deviation of 1, or else the identity."""
    if not standardize:
        return Scaling(np.zeros(table.shape[1]), np.ones(table.shape[1]))
    centre = np.average(table, axis=0, weights=weight)
    deviation = np.sqrt(np.average((table - centre) ** 2, axis=0, weights=weight))
    return Scaling(centre, np.where(varies(table), deviation, 0))


def varies(table: np.ndarray) -> np.ndarray:
    """Which columns vary by more than rounding error. Scaling the others would amplify noise."""
    return np.ptp(table, axis=0) > 4 * np.spacing(np.abs(table).max(axis=0))
