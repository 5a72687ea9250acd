"""The directions of Plagianakos, Magoulas and Vrahatis (2002), and later spectral rates.

g is the gradient, s the last step taken, and y the change in the gradient along it.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.methods.numerics import norm
from nmjax.methods.protocol import Evaluation, Secant

# The nonmonotone search can halve its way back from this rate within its default 128 tries.
_MAX_SPARE_RATE = 1e20


class RateState(NamedTuple):
    spare_rate: jax.Array  # the rate to use if the last step gives no estimate


def _gradient_step(
    state: RateState, rate: jax.Array, grad: jax.Array
) -> tuple[RateState, jax.Array]:
    """-rate g. If the rate is zero or not finite, use twice the size of the last one.

    The paper leaves that case open. It arises on a straight slope (y = 0), or after a step too
    short to change the weights (s = 0), and both call for a longer step.
    """
    rate = jnp.where(jnp.isfinite(rate) & (rate != 0), rate, state.spare_rate)
    return RateState(jnp.minimum(2 * jnp.abs(rate), _MAX_SPARE_RATE)), -rate * grad


class SteepestDescent(NamedTuple):
    """-rate g (eq. 3)."""

    learning_rate: float

    def init(self, weights: jax.Array, space: Space) -> None:
        return None

    def propose(self, state: None, here: Evaluation, last: Secant) -> tuple[None, jax.Array]:
        return state, -self.learning_rate * here.grad


class BarzilaiBorwein(NamedTuple):
    """-g <s, s> / <s, y> (eq. 17).

    A negative rate is kept, as in the paper's Fig. 1. That helps a run to leave a plateau, but can
    also hold it near a saddle.
    """

    initial_rate: float

    def init(self, weights: jax.Array, space: Space) -> RateState:
        return RateState(jnp.asarray(self.initial_rate, weights.dtype))

    def propose(
        self, state: RateState, here: Evaluation, last: Secant
    ) -> tuple[RateState, jax.Array]:
        s, y = last
        return _gradient_step(state, jnp.sum(s * s) / jnp.sum(s * y), here.grad)


class ShortRatesState(NamedTuple):
    spare: RateState
    recent: jax.Array  # the latest short rates, newest first, with inf for any not positive


class ShortBarzilaiBorwein(NamedTuple):
    """-g <s, y> / <y, y>, Barzilai and Borwein's second rate; or ABBmin, which mixes the two.

    ABBmin (Frassoldati, Zanni and Zanghirati, 2008) takes the long rate <s, s> / <s, y> if the
    short one is at least `threshold` times that. Otherwise it takes the least of the last `memory`
    short rates. Both rules replace a negative rate by twice the last rate.
    """

    initial_rate: float
    memory: int = 1
    threshold: float = math.inf

    def init(self, weights: jax.Array, space: Space) -> ShortRatesState:
        spare = RateState(jnp.asarray(self.initial_rate, weights.dtype))
        return ShortRatesState(spare, jnp.full(self.memory, jnp.inf, weights.dtype))

    def propose(
        self, state: ShortRatesState, here: Evaluation, last: Secant
    ) -> tuple[ShortRatesState, jax.Array]:
        s, y = last
        curvature = jnp.sum(s * y)
        long, short = jnp.sum(s * s) / curvature, curvature / jnp.sum(y * y)
        recent = jnp.append(jnp.where(short > 0, short, jnp.inf), state.recent[:-1])
        rate = jnp.where(short < self.threshold * long, jnp.min(recent), long)
        spare, step = _gradient_step(state.spare, jnp.where(short > 0, rate, 0), here.grad)
        return ShortRatesState(spare, recent), step


class Lipschitz(NamedTuple):
    """-g / (2 L), where L is the local estimate of the Lipschitz constant (eq. 16)."""

    initial_rate: float

    def init(self, weights: jax.Array, space: Space) -> RateState:
        return RateState(jnp.asarray(self.initial_rate, weights.dtype))

    def propose(
        self, state: RateState, here: Evaluation, last: Secant
    ) -> tuple[RateState, jax.Array]:
        return _gradient_step(state, 0.5 / lipschitz_estimate(last), here.grad)


class HeavyBall(NamedTuple):
    """-(1 - m) rate g + m s (eq. 15)."""

    learning_rate: float
    momentum: float

    def init(self, weights: jax.Array, space: Space) -> None:
        return None

    def propose(self, state: None, here: Evaluation, last: Secant) -> tuple[None, jax.Array]:
        m = self.momentum
        return state, m * last.step - (1 - m) * self.learning_rate * here.grad


def lipschitz_estimate(last: Secant) -> jax.Array:
    """|y| / |s| (eq. 14). It is not finite after a step of zero."""
    s, y = last
    return norm(y) / norm(s)
