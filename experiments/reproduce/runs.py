"""What one row of a table asks for, and what comes of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optax
import pandas as pd

import nmjax

P2_BUDGET = 1000


class Setup(NamedTuple):
    """A problem as a paper ran it."""

    name: str
    make: Callable[[], nmjax.MlpProblem]
    choices: str = ""
    """What the paper leaves open, and what we chose."""
    is_stand_in: bool = False
    pilot_evals: int | None = None
    """A shorter budget for tuning, where the whole one is too dear."""


class Tuned(NamedTuple):
    """The method `make(value)`, at the best value that a search from `guess` finds."""

    make: Callable[[float], optax.GradientTransformation]
    guess: float
    setting: str = "rate"


class Counting(NamedTuple):
    """P2 charges `theirs` for a step that takes `ours` evaluations, and 1 for the start."""

    theirs: int
    ours: int = 1

    @property
    def max_evals(self) -> int:
        return 1 + self.ours * ((P2_BUDGET - 1) // self.theirs)

    def count(self, trials: nmjax.Trials) -> np.ndarray:
        steps = np.ceil((trials.num_evals - 1) / self.ours)
        return np.where(trials.success, 1 + self.theirs * steps, P2_BUDGET + 1)


class Run(NamedTuple):
    """So many trials of one method on one problem."""

    setup: Setup
    method: Any
    """An optimiser, a `Tuned`, or a function `(problem, trials)` that returns an `Outcome`."""
    trials: int
    counting: Counting | None = None
    """P2's way of counting, under which failures are averaged in. None is P1's."""


class Outcome(NamedTuple):
    """One entry for each trial."""

    success: np.ndarray
    evals: np.ndarray
    """A failure is charged the whole budget."""
    grads: np.ndarray
    accuracy: np.ndarray
    """The % of the test set that is right; NaN if there is none."""
    setting: str = ""
    """What was tuned or grown."""
    counts_failures: bool = False

    @property
    def scores_all(self) -> bool:
        """P1 scores the trained networks alone, which needs enough of them for a mean."""
        return self.counts_failures or self.success.sum() < 5

    @property
    def accuracies(self) -> np.ndarray:
        return self.accuracy if self.scores_all else self.accuracy[self.success]

    def figures(self) -> pd.Series:
        """The same statistics as the papers print, under the same names as in `published`."""
        counted = self.success | self.counts_failures
        accuracy = pd.Series(self.accuracies).round(9)
        spreads = {"fe": self.evals[counted], "ge": self.grads[counted], "ce": 100 - accuracy}
        return pd.Series(
            {
                f"{name}_{statistic}": pd.Series(values, dtype=float).agg(statistic)
                for name, values in spreads.items()
                for statistic in ("mean", "std", "min", "max")
            }
            | {
                "success": 100 * self.success.mean(),
                "counted": counted.sum(),
                "accuracy": accuracy.mean(),
                "six_or_more": 100 * (accuracy >= 60).mean(),
                "just_six": 100 * (accuracy == 60).mean(),
            }
        )
