"""Conjugate directions: p = -g + beta times the last p."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core import checks
from nmjax.core.space import Space
from nmjax.methods.numerics import norm
from nmjax.methods.protocol import Evaluation, Secant

_MAX_GROWTH = 10  # of the step to try, over the last one taken


class ConjugateState(NamedTuple):
    """State of `Conjugate`."""

    unit: jax.Array
    """Gradients are divided by this, the size of the first, so that their squares stay in range."""
    direction: jax.Array
    grad_squared: jax.Array
    fall: jax.Array
    """-<g, p>."""
    age: jax.Array
    """The steps since the direction was last -g."""


class Conjugate(NamedTuple):
    """It starts again from -g if p is not downhill and, given `restart`, every n steps."""

    beta: str = "pr"
    """"fr", "pr", "pr-fr" or "moller"."""
    restart: bool = False

    def init(self, weights: jax.Array, space: Space) -> ConjugateState:
        zero = jnp.zeros((), weights.dtype)
        return ConjugateState(zero, jnp.zeros_like(weights), zero, zero, jnp.int32(0))

    def propose(
        self, state: ConjugateState, here: Evaluation, last: Secant
    ) -> tuple[ConjugateState, jax.Array]:
        unit = jnp.where(state.unit > 0, state.unit, jnp.max(jnp.abs(here.grad)))
        s, y, g = last.step, last.grad_change / unit, here.grad / unit
        grad_squared, overlap = jnp.sum(g * g), jnp.sum(g * y)
        fletcher_reeves = grad_squared / state.grad_squared
        polak_ribiere = overlap / state.grad_squared
        betas = {
            "fr": fletcher_reeves,
            "pr": jnp.maximum(polak_ribiere, 0),
            "pr-fr": jnp.clip(polak_ribiere, -fletcher_reeves, fletcher_reeves),
            "moller": overlap / state.fall,
        }
        beta = checks.choice("beta", self.beta, betas)

        last_length = norm(s)
        fall = grad_squared - beta * jnp.sum(g * state.direction)
        goes_on = (fall > 0) & jnp.isfinite(fall) & (last_length > 0)
        if self.restart:
            goes_on &= state.age < len(g)
        direction = jnp.where(goes_on, beta * state.direction, 0) - g
        fall = jnp.where(goes_on, fall, grad_squared)

        # Expect the same fall, to first order, as on the last line. The first step has length 1.
        length = norm(direction)
        rate = jnp.minimum(jnp.sum((y - g) * s) / fall, _MAX_GROWTH * last_length / length)
        rate = jnp.where(rate > 0, rate, 1 / length)
        age = jnp.where(goes_on, state.age, 0) + 1
        state = ConjugateState(unit, direction, grad_squared, fall, age)
        return state, jnp.where(length > 0, rate * direction, 0)
