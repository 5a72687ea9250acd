"""The residuals of each function, in the paper's order and notation. Each keeps its `x`'s dtype.

Constants are computed by NumPy in float64, and rounded once. Where the paper leaves the number of
residuals free, it is fixed here.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.problems.least_squares import observations

_PENALTY_WEIGHT = math.sqrt(1e-5)


def _like(x: jax.Array, constants: Any) -> jax.Array:
    return jnp.asarray(np.asarray(constants, jnp.result_type(x, float)))


def _one_to(last: int, x: jax.Array) -> jax.Array:
    return jnp.arange(1, last + 1, dtype=jnp.result_type(x, float))


def _shifted(x: jax.Array, offset: int) -> jax.Array:
    """x[i + offset] for each i, and 0 beyond the ends."""
    reach = abs(offset)
    return jnp.pad(x, reach)[reach + offset : reach + offset + len(x)]


def rosenbrock(x: jax.Array) -> jax.Array:
    """Functions 1 and 21: a separate valley for each pair of variables."""
    x1, x2 = x.reshape(-1, 2).T
    return jnp.stack([10 * (x2 - x1**2), 1 - x1], axis=1).ravel()


def freudenstein_roth(x: jax.Array) -> jax.Array:
    x1, x2 = x
    return jnp.stack([x1 - 13 + ((5 - x2) * x2 - 2) * x2, x1 - 29 + ((x2 + 1) * x2 - 14) * x2])


def powell_badly_scaled(x: jax.Array) -> jax.Array:
    x1, x2 = x
    return jnp.stack([1e4 * x1 * x2 - 1, jnp.exp(-x1) + jnp.exp(-x2) - 1.0001])


def brown_badly_scaled(x: jax.Array) -> jax.Array:
    x1, x2 = x
    return jnp.stack([x1 - 1e6, x2 - 2e-6, x1 * x2 - 2])


def beale(x: jax.Array) -> jax.Array:
    x1, x2 = x
    return _like(x, [1.5, 2.25, 2.625]) - x1 * (1 - jnp.stack([x2, x2**2, x2**3]))


def jennrich_sampson(x: jax.Array) -> jax.Array:
    i = _one_to(10, x)
    return 2 + 2 * i - jnp.exp(i * x[0]) - jnp.exp(i * x[1])


def helical_valley(x: jax.Array) -> jax.Array:
    x1, x2, x3 = x
    turns = jnp.arctan2(x2, x1) / (2 * math.pi)
    # Move the branch cut to the negative x2 axis, as in the paper. The start lies on arctan2's.
    turns = jnp.where(turns < -0.25, turns + 1, turns)
    return jnp.stack([10 * (x3 - 10 * turns), 10 * (jnp.hypot(x1, x2) - 1), x3])


def bard(x: jax.Array) -> jax.Array:
    u = _one_to(15, x)
    v = 16 - u
    return _like(x, observations.BARD) - x[0] - u / (v * x[1] + jnp.minimum(u, v) * x[2])


def gaussian(x: jax.Array) -> jax.Array:
    t = (8 - _one_to(15, x)) / 2
    return x[0] * jnp.exp(-x[1] * (t - x[2]) ** 2 / 2) - _like(x, observations.GAUSSIAN)


def meyer(x: jax.Array) -> jax.Array:
    t = 45 + 5 * _one_to(16, x)
    return x[0] * jnp.exp(x[1] / (t + x[2])) - _like(x, observations.MEYER)


def gulf(x: jax.Array) -> jax.Array:
    t = np.arange(1, 100) / 100
    y = _like(x, 25 + (-50 * np.log(t)) ** (2 / 3))
    return jnp.exp(-(jnp.abs(y - x[1]) ** x[2]) / x[0]) - _like(x, t)


def box_3d(x: jax.Array) -> jax.Array:
    times = np.arange(1, 11) / 10
    t, y = _like(x, times), _like(x, np.exp(-times) - np.exp(-10 * times))
    return jnp.exp(-t * x[0]) - jnp.exp(-t * x[1]) - x[2] * y


def powell_singular(x: jax.Array) -> jax.Array:
    """Functions 13 and 22: a separate copy for each four variables."""
    x1, x2, x3, x4 = x.reshape(-1, 4).T
    rows = [x1 + 10 * x2, 5**0.5 * (x3 - x4), (x2 - 2 * x3) ** 2, 10**0.5 * (x1 - x4) ** 2]
    return jnp.stack(rows, axis=1).ravel()


def wood(x: jax.Array) -> jax.Array:
    x1, x2, x3, x4 = x
    valleys = [10 * (x2 - x1**2), 1 - x1, 90**0.5 * (x4 - x3**2), 1 - x3]
    return jnp.stack([*valleys, 10**0.5 * (x2 + x4 - 2), (x2 - x4) / 10**0.5])


def kowalik_osborne(x: jax.Array) -> jax.Array:
    u, y = _like(x, observations.KOWALIK_OSBORNE_INPUTS), _like(x, observations.KOWALIK_OSBORNE)
    return y - x[0] * u * (u + x[1]) / (u * (u + x[2]) + x[3])


def brown_dennis(x: jax.Array) -> jax.Array:
    times = np.arange(1, 21) / 5
    t, exp, sin, cos = _like(x, [times, np.exp(times), np.sin(times), np.cos(times)])
    return (x[0] + t * x[1] - exp) ** 2 + (x[2] + x[3] * sin - cos) ** 2


def osborne_1(x: jax.Array) -> jax.Array:
    t = _like(x, 10 * np.arange(33))
    decays = x[1] * jnp.exp(-t * x[3]) + x[2] * jnp.exp(-t * x[4])
    return _like(x, observations.OSBORNE_1) - x[0] - decays


def biggs_exp6(x: jax.Array) -> jax.Array:
    times = np.arange(1, 14) / 10
    t, y = _like(x, [times, np.exp(-times) - 5 * np.exp(-10 * times) + 3 * np.exp(-4 * times)])
    return x[2] * jnp.exp(-t * x[0]) - x[3] * jnp.exp(-t * x[1]) + x[5] * jnp.exp(-t * x[4]) - y


def osborne_2(x: jax.Array) -> jax.Array:
    t = _like(x, np.arange(65) / 10)
    heights, sharpness, centres = x[1:4, None], x[5:8, None], x[8:, None]
    peaks = jnp.sum(heights * jnp.exp(-sharpness * (t[None] - centres) ** 2), axis=0)
    return _like(x, observations.OSBORNE_2) - x[0] * jnp.exp(-t * x[4]) - peaks


def watson(x: jax.Array) -> jax.Array:
    t, degrees = np.arange(1, 30)[:, None] / 29, np.arange(len(x))
    polynomial = jnp.sum(_like(x, t**degrees) * x[None], axis=1)
    slope = jnp.sum(_like(x, degrees * t ** (degrees - 1)) * x[None], axis=1)
    return jnp.hstack([slope - polynomial**2 - 1, x[0], x[1] - x[0] ** 2 - 1])


def penalty_1(x: jax.Array) -> jax.Array:
    return jnp.hstack([_PENALTY_WEIGHT * (x - 1), jnp.sum(x**2) - 0.25])


def penalty_2(x: jax.Array) -> jax.Array:
    j = _one_to(len(x), x)
    growth = jnp.exp(x / 10)
    excess = growth - jnp.exp(j / 10)
    pairs = _PENALTY_WEIGHT * (excess[1:] + excess[:-1])
    singles = _PENALTY_WEIGHT * (growth[1:] - math.exp(-0.1))
    return jnp.hstack([x[0] - 0.2, pairs, singles, jnp.sum(j[::-1] * x**2) - 1])


def variably_dimensioned(x: jax.Array) -> jax.Array:
    moment = jnp.sum(_one_to(len(x), x) * (x - 1))
    return jnp.hstack([x - 1, moment, moment**2])


def trigonometric(x: jax.Array) -> jax.Array:
    versine = 2 * jnp.sin(x / 2) ** 2  # This is 1 - cos(x), without the cancellation at small x.
    return jnp.sum(versine) + _one_to(len(x), x) * versine - jnp.sin(x)


def brown_almost_linear(x: jax.Array) -> jax.Array:
    return jnp.hstack([x[:-1] - 1 + jnp.sum(x - 1), jnp.prod(x) - 1])


def discrete_boundary_value(x: jax.Array) -> jax.Array:
    h = 1 / (len(x) + 1)
    t = h * _one_to(len(x), x)
    return 2 * x - _shifted(x, -1) - _shifted(x, 1) + h**2 * (x + t + 1) ** 3 / 2


def discrete_integral_equation(x: jax.Array) -> jax.Array:
    h = 1 / (len(x) + 1)
    t = h * _one_to(len(x), x)
    cubes = (x + t + 1) ** 3
    up_to = jnp.cumsum(t * cubes)
    beyond = _shifted(jax.lax.cumsum((1 - t) * cubes, reverse=True), 1)
    return x + h * ((1 - t) * up_to + t * beyond) / 2


def broyden_tridiagonal(x: jax.Array) -> jax.Array:
    return (3 - 2 * x) * x - _shifted(x, -1) - 2 * _shifted(x, 1) + 1


def broyden_banded(x: jax.Array) -> jax.Array:
    coupling = x * (1 + x)
    band = sum(_shifted(coupling, offset) for offset in (-5, -4, -3, -2, -1, 1))
    return x * (2 + 5 * x**2) + 1 - band


# The paper leaves the number of residuals of the three linear functions free. It is 2n here.
def linear_full_rank(x: jax.Array) -> jax.Array:
    return jnp.pad(x, (0, len(x))) - jnp.mean(x) - 1


def linear_rank_1(x: jax.Array) -> jax.Array:
    return _one_to(2 * len(x), x) * jnp.sum(_one_to(len(x), x) * x) - 1


def linear_rank_1_zero(x: jax.Array) -> jax.Array:
    moment = jnp.sum((_one_to(len(x), x) * x)[1:-1])
    return jnp.pad(_one_to(2 * len(x) - 2, x) * moment, 1) - 1


def chebyquad(x: jax.Array) -> jax.Array:
    z = 2 * x - 1

    # This uses the recurrence, since cos(i arccos z) fails once a variable leaves [0, 1].
    def raise_degree(pair: tuple[jax.Array, jax.Array], _: None) -> tuple[Any, jax.Array]:
        previous, current = pair
        return (current, 2 * z * current - previous), jnp.mean(current)

    _, means = jax.lax.scan(raise_degree, (jnp.ones_like(z), z), length=len(x))
    integrals = [0 if i % 2 else -1 / (i**2 - 1) for i in range(1, len(x) + 1)]
    return means - _like(x, integrals)
