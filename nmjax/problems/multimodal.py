"""Test functions with several minima, for the global methods.

The first four families are the set of Dixon and Szegő, "Towards Global Optimisation 2" (1978). Each
problem draws its starts from the function's usual box, but does not confine a run to it. Its goal
is `tolerance` above the global minimum; with `tolerance=None` it has no goal.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.compiler.staging import parametric
from nmjax.core import checks
from nmjax.core.problem import Problem

_TOLERANCE = 1e-3
_MAX_EVALS = 5000

# For each dimension: the minimum, and the steepness and centre of each of four wells.
_HARTMANN_DEPTHS = [1.0, 1.2, 3.0, 3.2]
_HARTMANN = {
    3: (
        -3.862782,
        [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
        [
            [0.3689, 0.1170, 0.2673],
            [0.4699, 0.4387, 0.7470],
            [0.1091, 0.8732, 0.5547],
            [0.03815, 0.5743, 0.8828],
        ],
    ),
    6: (
        -3.322368,
        [
            [10, 3, 17, 3.5, 1.7, 8],
            [0.05, 10, 17, 0.1, 8, 14],
            [3, 3.5, 1.7, 10, 17, 8],
            [17, 8, 0.05, 10, 0.1, 14],
        ],
        [
            [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
            [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
            [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
            [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
        ],
    ),
}

# The minimum for each number of wells.
_SHEKEL_MINIMA = {5: -10.153200, 7: -10.402941, 10: -10.536410}
# Each row holds a well's centre, and then the inverse of its depth.
_SHEKEL_WELLS = [
    (4, 4, 4, 4, 0.1),
    (1, 1, 1, 1, 0.2),
    (8, 8, 8, 8, 0.2),
    (6, 6, 6, 6, 0.4),
    (3, 7, 3, 7, 0.4),
    (2, 9, 2, 9, 0.6),
    (5, 5, 3, 3, 0.3),
    (8, 1, 8, 1, 0.7),
    (6, 2, 6, 2, 0.5),
    (7, 3.6, 7, 3.6, 0.5),
]

# For each dimension that Griewank ran: the divisor of the bowl, and the half-width of the box.
_GRIEWANK = {2: (200.0, 100), 10: (4000.0, 600)}


def branin(*, tolerance: float | None = _TOLERANCE, max_evals: int = _MAX_EVALS) -> Problem:
    """Branin's function of 2 variables, whose minima are all global."""
    return _problem(_branin, (), [-5, 0], [10, 15], 5 / (4 * math.pi), tolerance, max_evals)


def goldstein_price(
    *, tolerance: float | None = _TOLERANCE, max_evals: int = _MAX_EVALS
) -> Problem:
    """Goldstein and Price's polynomial of 2 variables, with 4 minima."""
    return _problem(_goldstein_price, (), [-2, -2], [2, 2], 3.0, tolerance, max_evals)


def hartmann(
    dimension: int = 6, *, tolerance: float | None = _TOLERANCE, max_evals: int = _MAX_EVALS
) -> Problem:
    """Hartmann's four Gaussian wells, in 6 dimensions or 3."""
    minimum, *wells = checks.choice("dimension", dimension, _HARTMANN)
    box = [0] * dimension, [1] * dimension
    return _problem(_hartmann, (_HARTMANN_DEPTHS, *wells), *box, minimum, tolerance, max_evals)


def shekel(
    wells: int = 10, *, tolerance: float | None = _TOLERANCE, max_evals: int = _MAX_EVALS
) -> Problem:
    """Shekel's 10, 7 or 5 narrow wells in 4 dimensions."""
    minimum = checks.choice("wells", wells, _SHEKEL_MINIMA)
    table = np.array(_SHEKEL_WELLS[:wells])
    args = table[:, :4], table[:, 4]
    return _problem(_shekel, args, [0] * 4, [10] * 4, minimum, tolerance, max_evals)


def griewank(
    dimension: int = 2, *, tolerance: float | None = _TOLERANCE, max_evals: int = _MAX_EVALS
) -> Problem:
    """Griewank's bowl with hundreds of ripples, in 2 dimensions or 10."""
    divisor, edge = checks.choice("dimension", dimension, _GRIEWANK)
    box = [-edge] * dimension, [edge] * dimension
    return _problem(_griewank, (divisor,), *box, 0.0, tolerance, max_evals)


def six_hump_camel(*, tolerance: float | None = _TOLERANCE, max_evals: int = _MAX_EVALS) -> Problem:
    """The six-hump camel: 6 minima, 7 saddles and 2 maxima in 2 dimensions."""
    return _problem(_six_hump_camel, (), [-3, -2], [3, 2], -1.031628, tolerance, max_evals)


@parametric
class _UniformInBox:
    low: np.ndarray
    high: np.ndarray

    def __call__(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, self.low.shape, minval=self.low, maxval=self.high)


def _problem(
    loss: Callable[..., jax.Array],
    args: tuple[Any, ...],
    low: Any,
    high: Any,
    minimum: float,
    tolerance: float | None,
    max_evals: int,
) -> Problem:
    if tolerance is not None:
        tolerance = checks.real_number("tolerance", tolerance, above=0)
    goal = None if tolerance is None else minimum + tolerance
    init = _UniformInBox(np.array(low, float), np.array(high, float))
    return Problem(loss, init, tuple(np.array(arg, float) for arg in args), goal, max_evals)


def _branin(w: jax.Array) -> jax.Array:
    x, y = w
    valley = y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * jnp.cos(x) + 10


def _goldstein_price(w: jax.Array) -> jax.Array:
    x, y = w
    first = 1 + (x + y + 1) ** 2 * (19 - 14 * x + 3 * x**2 - 14 * y + 6 * x * y + 3 * y**2)
    second = 30 + (2 * x - 3 * y) ** 2 * (18 - 32 * x + 12 * x**2 + 48 * y - 36 * x * y + 27 * y**2)
    return first * second


def _hartmann(w: jax.Array, depths: Any, steepness: Any, centres: Any) -> jax.Array:
    return -jnp.sum(depths * jnp.exp(-jnp.sum(steepness * (w[None] - centres) ** 2, axis=1)))


def _shekel(w: jax.Array, centres: Any, inverse_depths: Any) -> jax.Array:
    return -jnp.sum(1 / (jnp.sum((w[None] - centres) ** 2, axis=1) + inverse_depths))


def _griewank(w: jax.Array, divisor: Any) -> jax.Array:
    ripples = jnp.prod(jnp.cos(w / np.sqrt(np.arange(1, len(w) + 1), dtype=w.dtype)))
    return 1 + jnp.sum(w**2) / divisor - ripples


def _six_hump_camel(w: jax.Array) -> jax.Array:
    x, y = w
    return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2
