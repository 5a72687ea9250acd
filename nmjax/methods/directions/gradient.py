"""The directions of Plagianakos, Magoulas and Vrahatis (2002), and later spectral rates."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.methods.numerics import norm
from nmjax.methods.protocol import Evaluation, Secant

# A search can halve its way back from here within its default number of tries.
_LARGEST_SPARE_RATE = 1e20


class RateState(NamedTuple):
    """State of a direction that estimates one rate for all the weights."""

    spare_rate: jax.Array
    """The rate to use if the last step shows no curvature."""


def _descend(state: RateState, rate: jax.Array, grad: jax.Array) -> tuple[RateState, jax.Array]:
    rate = jnp.where(jnp.isfinite(rate) & (rate != 0), rate, state.spare_rate)
    # No curvature shows on a straight slope, or after a step too short to change the weights.
    # Both call for a longer step.
    return RateState(jnp.minimum(2 * jnp.abs(rate), _LARGEST_SPARE_RATE)), -rate * grad


class SteepestDescent(NamedTuple):
    """-rate g (eq. 3)."""

    learning_rate: float

    def init(self, weights: jax.Array, space: Space) -> None:
        return None

    def propose(self, state: None, here: Evaluation, last: Secant) -> tuple[None, jax.Array]:
        return state, -self.learning_rate * here.grad


class BarzilaiBorwein(NamedTuple):
    """-g <s, s> / <s, y> (eq. 17). Negative rates are kept: they are how it leaves plateaus."""

    initial_rate: float

    def init(self, weights: jax.Array, space: Space) -> RateState:
        return RateState(jnp.asarray(self.initial_rate, weights.dtype))

    def propose(
        self, state: RateState, here: Evaluation, last: Secant
    ) -> tuple[RateState, jax.Array]:
        s, y = last
        return _descend(state, jnp.sum(s * s) / jnp.sum(s * y), here.grad)


class ShortRatesState(NamedTuple):
    """State of `ShortBarzilaiBorwein`."""

    spare: RateState
    recent: jax.Array
    """The latest short rates, newest first. Infinite where there was none."""


class ShortBarzilaiBorwein(NamedTuple):
    """-g <s, y> / <y, y>, Barzilai and Borwein's second rate; or ABBmin, which mixes the two.

    ABBmin (Frassoldati, Zanni and Zanghirati, 2008) takes the least of the last `memory` short
    rates, unless the newest is at least `threshold` times the long one, which it then takes.
    Neither rule has negative rates.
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
        spare, step = _descend(state.spare, jnp.where(short > 0, rate, 0), here.grad)
        return ShortRatesState(spare, recent), step


class Lipschitz(NamedTuple):
    """-g / (2 L), where L is the local estimate of the Lipschitz constant (eq. 16)."""

    initial_rate: float

    def init(self, weights: jax.Array, space: Space) -> RateState:
        return RateState(jnp.asarray(self.initial_rate, weights.dtype))

    def propose(
        self, state: RateState, here: Evaluation, last: Secant
    ) -> tuple[RateState, jax.Array]:
        return _descend(state, 0.5 / lipschitz_estimate(last), here.grad)


class HeavyBall(NamedTuple):
    """-(1 - m) rate g + m s (eq. 15)."""

    learning_rate: float
    momentum: float

    def init(self, weights: jax.Array, space: Space) -> None:
        return None

    def propose(self, state: None, here: Evaluation, last: Secant) -> tuple[None, jax.Array]:
        return state, self.momentum * last.step - (
            1 - self.momentum
        ) * self.learning_rate * here.grad


def lipschitz_estimate(last: Secant) -> jax.Array:
    """|y| / |s| (eq. 14). Not finite after a step of zero."""
    s, y = last
    return norm(y) / norm(s)
