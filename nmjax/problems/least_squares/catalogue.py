"""Each function's sizes, standard start and known minima, in the paper's order.

The paper truncates its minima to six digits, so a goal just above its figure can be out of reach.
The further digits here are from `scipy.optimize.least_squares` in float64.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from nmjax.core import checks
from nmjax.problems.least_squares import residuals

Minima = tuple[float, ...]


class Entry(NamedTuple):
    """`start` and `minima` are functions of the size."""

    residuals: Callable[[jax.Array], jax.Array]
    start: Callable[[int], np.ndarray]
    minima: Callable[[int], Minima] = lambda n: (0.0,)
    default_size: int = 10
    sizes: range = range(1, checks.MAX_COUNT + 1)


def _fixed(
    function: Callable[[jax.Array], jax.Array], start: Sequence[float], minima: Minima = (0.0,)
) -> Entry:
    size = len(start)
    return Entry(function, _repeat(*start), lambda n: minima, size, range(size, size + 1))


def _repeat(*pattern: float) -> Callable[[int], np.ndarray]:
    return lambda n: np.tile(np.array(pattern, float), n // len(pattern))


def _by_size(minima: dict[int, Minima]) -> Callable[[int], Minima]:
    return lambda n: minima.get(n, ())


def _at_least(least: int, step: int = 1) -> range:
    return range(least, checks.MAX_COUNT + 1, step)


def _grid(n: int) -> np.ndarray:
    return np.arange(1, n + 1) / (n + 1)


def _parabola(n: int) -> np.ndarray:
    return _grid(n) * (_grid(n) - 1)


_WATSON = _by_size({6: (2.28767005355e-3,), 9: (1.39976013809e-6,), 12: (4.72238110e-10,)})
_PENALTY_1 = _by_size({4: (2.24997750090e-5,), 10: (7.08765146709e-5,)})
_PENALTY_2 = _by_size({4: (9.37629300736e-6,), 10: (2.93660537457e-4,)})
# At size 10 the paper gives only the second value. The first, and that at 11, are from BenDFO.
_CHEBYQUAD = _by_size(
    dict.fromkeys([1, 2, 3, 4, 5, 6, 7, 9], (0.0,))
    | {8: (3.51687372568e-3,), 10: (4.77271369638e-3, 6.50395480088e-3), 11: (2.79976155187e-3,)}
)

CATALOGUE = {
    "rosenbrock": _fixed(residuals.rosenbrock, [-1.2, 1]),
    "freudenstein_roth": _fixed(residuals.freudenstein_roth, [0.5, -2], (0.0, 48.9842536792)),
    "powell_badly_scaled": _fixed(residuals.powell_badly_scaled, [0, 1]),
    "brown_badly_scaled": _fixed(residuals.brown_badly_scaled, [1, 1]),
    "beale": _fixed(residuals.beale, [1, 1]),
    "jennrich_sampson": _fixed(residuals.jennrich_sampson, [0.3, 0.4], (124.362182356,)),
    "helical_valley": _fixed(residuals.helical_valley, [-1, 0, 0]),
    "bard": _fixed(residuals.bard, [1, 1, 1], (8.21487730658e-3, 17.4286933333)),
    "gaussian": _fixed(residuals.gaussian, [0.4, 1, 0], (1.12793276962e-8,)),
    "meyer": _fixed(residuals.meyer, [0.02, 4000, 250], (87.9458551706,)),
    "gulf": _fixed(residuals.gulf, [5, 2.5, 0.15]),
    "box_3d": _fixed(residuals.box_3d, [0, 10, 20]),
    "powell_singular": _fixed(residuals.powell_singular, [3, -1, 0, 1]),
    "wood": _fixed(residuals.wood, [-3, -1, -3, -1]),
    "kowalik_osborne": _fixed(
        residuals.kowalik_osborne, [0.25, 0.39, 0.415, 0.39], (3.07505603849e-4, 1.02734304870e-3)
    ),
    "brown_dennis": _fixed(residuals.brown_dennis, [25, 5, -5, -1], (85822.2016264,)),
    "osborne_1": _fixed(residuals.osborne_1, [0.5, 1.5, -1, 0.01, 0.02], (5.46489469748e-5,)),
    "biggs_exp6": _fixed(residuals.biggs_exp6, [1, 2, 1, 1, 1, 1], (0.0, 5.65564992550e-3)),
    "osborne_2": _fixed(
        residuals.osborne_2, [1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], (4.01377362935e-2,)
    ),
    "watson": Entry(residuals.watson, _repeat(0), _WATSON, default_size=6, sizes=range(2, 32)),
    "extended_rosenbrock": Entry(
        residuals.rosenbrock, _repeat(-1.2, 1), sizes=_at_least(2, step=2)
    ),
    "extended_powell_singular": Entry(
        residuals.powell_singular, _repeat(3, -1, 0, 1), default_size=12, sizes=_at_least(4, step=4)
    ),
    "penalty_1": Entry(residuals.penalty_1, lambda n: np.arange(1.0, n + 1), _PENALTY_1),
    # Its loss grows as exp(n / 5), and soon after this size overflows float64.
    "penalty_2": Entry(residuals.penalty_2, _repeat(0.5), _PENALTY_2, sizes=range(1, 3501)),
    "variably_dimensioned": Entry(
        residuals.variably_dimensioned, lambda n: 1 - np.arange(1, n + 1) / n
    ),
    "trigonometric": Entry(
        residuals.trigonometric,
        lambda n: np.full(n, 1 / n),
        lambda n: (0.0, 2.79505612188e-5) if n == 10 else (0.0,),
    ),
    "brown_almost_linear": Entry(
        residuals.brown_almost_linear, _repeat(0.5), lambda n: (0.0, 1.0) if n > 2 else (0.0,)
    ),
    "discrete_boundary_value": Entry(residuals.discrete_boundary_value, _parabola),
    "discrete_integral_equation": Entry(residuals.discrete_integral_equation, _parabola),
    "broyden_tridiagonal": Entry(residuals.broyden_tridiagonal, _repeat(-1)),
    "broyden_banded": Entry(residuals.broyden_banded, _repeat(-1)),
    # The paper's formulas for these three minima, with m = 2n residuals.
    "linear_full_rank": Entry(residuals.linear_full_rank, _repeat(1), lambda n: (float(n),)),
    "linear_rank_1": Entry(
        residuals.linear_rank_1, _repeat(1), lambda n: (n * (2 * n - 1) / (4 * n + 1),)
    ),
    "linear_rank_1_zero": Entry(
        residuals.linear_rank_1_zero,
        _repeat(1),
        lambda n: ((2 * n**2 + 3 * n - 3) / (4 * n - 3),),
        sizes=_at_least(3),
    ),
    # Its gradient takes time and memory in proportion to the square of the size.
    "chebyquad": Entry(
        residuals.chebyquad, _grid, _CHEBYQUAD, default_size=8, sizes=range(1, 10_001)
    ),
}
