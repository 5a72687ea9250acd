"""The directions of the nonlinear conjugate gradient methods."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core import checks
from nmjax.core.space import Space
from nmjax.methods.numerics import norm
from nmjax.methods.protocol import Evaluation, Secant

_MAX_GROWTH = 10  # of the step to try, over the last one taken


class ConjugateState(NamedTuple):
    unit: jax.Array  # max|g| at the start; dividing by it keeps squared gradients in range
    direction: jax.Array  # p
    grad_squared: jax.Array
    fall: jax.Array  # -<g, p>
    age: jax.Array  # steps since the last restart


class Conjugate(NamedTuple):
    """The nonlinear conjugate gradient direction p = -g + beta times the last p.

    `beta` is "fr", "pr" or "pr-fr", as in `conjugate_gradient`, or "moller", as in `scg`. It
    restarts from -g if p is not downhill and, given `restart`, after every n steps.
    """

    beta: str = "pr"
    restart: bool = False

    def init(self, weights: jax.Array, space: Space) -> ConjugateState:
        zero = jnp.zeros((), weights.dtype)
        return ConjugateState(zero, jnp.zeros_like(weights), zero, zero, jnp.int32(0))

    def propose(
        self, state: ConjugateState, here: Evaluation, last: Secant
    ) -> tuple[ConjugateState, jax.Array]:
        unit = jnp.where(state.unit > 0, state.unit, jnp.max(jnp.abs(here.grad)))
        s, y, g = last.step, last.grad_change / unit, here.grad / unit
        grad_squared, g_dot_y = jnp.sum(g * g), jnp.sum(g * y)
        fletcher_reeves = grad_squared / state.grad_squared
        polak_ribiere = g_dot_y / state.grad_squared
        betas = {
            "fr": fletcher_reeves,
            "pr": jnp.maximum(polak_ribiere, 0),
            "pr-fr": jnp.clip(polak_ribiere, -fletcher_reeves, fletcher_reeves),
            "moller": g_dot_y / state.fall,
        }
        beta = checks.choice("beta", self.beta, betas)

        last_length = norm(s)
        fall = grad_squared - beta * jnp.sum(g * state.direction)
        is_conjugate = (fall > 0) & jnp.isfinite(fall) & (last_length > 0)
        if self.restart:
            is_conjugate &= state.age < len(g)
        direction = jnp.where(is_conjugate, beta * state.direction, 0) - g
        fall = jnp.where(is_conjugate, fall, grad_squared)

        # Scale p so that its first-order decrease equals the last step's. With no last step, give
        # it a length of 1.
        length = norm(direction)
        rate = jnp.minimum(jnp.sum((y - g) * s) / fall, _MAX_GROWTH * last_length / length)
        rate = jnp.where(rate > 0, rate, 1 / length)
        age = jnp.where(is_conjugate, state.age, 0) + 1
        state = ConjugateState(unit, direction, grad_squared, fall, age)
        return state, jnp.where(length > 0, rate * direction, 0)
