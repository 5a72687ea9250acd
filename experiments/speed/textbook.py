"""NMBBP as one would first write it in JAX: a loop over epochs around a loop that backtracks.

Under `vmap`, every trial waits at each epoch for the one that backtracks most, and at the end for
the one that trains longest. This is the baseline of `engine.py`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree


class Epoch(NamedTuple):
    weights: jax.Array
    value: jax.Array
    grad: jax.Array
    rate: jax.Array
    window: jax.Array
    num_evals: jax.Array


def textbook_nmbbp(problem, params) -> Epoch:
    weights, unravel = ravel_pytree(params)

    def loss(weights):
        return problem.loss(unravel(weights), *problem.args)

    def epoch(old):
        reference, grad_squared = old.window.max(), old.grad @ old.grad

        def is_rejected(attempt):
            rate, value, num_evals = attempt
            passes = value <= reference - 1e-5 * rate * grad_squared
            return ~passes & (num_evals < problem.max_evals) & is_training(old)

        def halve(attempt):
            rate, _, num_evals = attempt
            turns = (rate < 0) & (num_evals - old.num_evals == 11)
            rate = jnp.where(turns, -old.rate, rate / 2)
            return rate, loss(old.weights - rate * old.grad), num_evals + 1

        first = old.rate, loss(old.weights - old.rate * old.grad), old.num_evals + 1
        rate, value, num_evals = jax.lax.while_loop(is_rejected, halve, first)
        weights = old.weights - rate * old.grad
        grad = jax.grad(loss)(weights)
        s, y = weights - old.weights, grad - old.grad
        rate = (s @ s) / (s @ y)
        rate = jnp.where(jnp.isfinite(rate), rate, 2 * jnp.abs(old.rate))
        return Epoch(weights, value, grad, rate, jnp.append(old.window[1:], value), num_evals)

    def is_training(state):
        return (state.value > problem.goal) & (state.num_evals < problem.max_evals)

    value, grad = jax.value_and_grad(loss)(weights)
    start = Epoch(weights, value, grad, jnp.full_like(value, 0.1), jnp.full(11, value), 1)
    return jax.lax.while_loop(is_training, epoch, start)
