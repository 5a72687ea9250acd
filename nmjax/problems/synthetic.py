"""The problems of Plagianakos, Magoulas and Vrahatis (2002) that need no data files.

Each has a linear output, Nguyen-Widrow starts, the sum of squared errors, and unscaled data.
"""

import functools
import itertools

import numpy as np

from nmjax.mlp.build import mlp_problem
from nmjax.mlp.problem import MlpProblem

_as_published = functools.partial(mlp_problem, loss="sse", standardize=False)


def parity(*, goal: float | None = 0.01, max_evals: int = 1000) -> MlpProblem:
    """Three-bit parity on a 3-2-1 tanh network, Table I of the paper."""
    return _as_published(
        *_parity_table(3), hidden=2, activation="tanh", goal=goal, max_evals=max_evals
    )


def xor(*, goal: float | None = 0.1, max_evals: int = 2000) -> MlpProblem:
    """Exclusive or on a 2-2-1 logistic network, Table VI of the paper."""
    return _as_published(
        *_parity_table(2), hidden=2, activation="logistic", goal=goal, max_evals=max_evals
    )


def sincos(*, goal: float | None = 0.1, max_evals: int = 1000) -> MlpProblem:
    """sin(x) cos(2x) on a 1-15-1 logistic network, Table II of the paper.

    The paper does not give its points. These are 20, evenly spaced over [0, 2 pi].
    """
    x = np.linspace(0, 2 * np.pi, 20)[:, None]
    return _as_published(
        x,
        np.sin(x) * np.cos(2 * x),
        hidden=15,
        activation="logistic",
        goal=goal,
        max_evals=max_evals,
    )


def _parity_table(bits: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.array(list(itertools.product([0, 1], repeat=bits)))
    return x, x.sum(axis=1, keepdims=True) % 2
