"""Has a run converged?

It has when changing the weights by the fraction `gtol` could account for every entry of the
gradient that is left. How fast each entry responds to the weights is read off pairs of nearby
iterates. The test thus compares gradients with gradients, and feels neither the units of the loss,
nor a constant added to it, nor how far away the start was. It is made entry by entry because, in a
norm, one stiff weight would hide all the others.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from nmjax.methods.protocol import Evaluation

_NEARBY = 1e-2  # as a fraction of the weights
_MEMORY = 0.7  # one step may leave an entry of the gradient unchanged by chance, so a few are kept


def default_gtol(dtype: DTypeLike) -> float:
    """A few rounding errors in float32, and a tolerance that float64 reaches in reasonable time."""
    return 1e-6 if dtype == jnp.float32 else 1e-10


class Watch(NamedTuple):
    """What the test remembers, for each weight."""

    least_size: jax.Array
    """A weight on its way to zero is measured against this."""
    best_grad: jax.Array
    sensitivity: jax.Array
    """The change in the gradient for a change of 100% in the weights."""


def start_watch(weights: jax.Array) -> Watch:
    """The state before the start has been evaluated."""
    # Weights are taken to be of order 1, unless the start says that they are much smaller.
    magnitude = jnp.abs(weights)
    largest = jnp.max(magnitude)
    typical = jnp.where(largest > 0, jnp.minimum(largest, 1), 1)
    least_size = jnp.where(magnitude > 0, jnp.minimum(100 * magnitude, typical), typical)
    return Watch(least_size, jnp.zeros_like(weights), jnp.zeros_like(weights))


def observe(
    watch: Watch, best: jax.Array, seen: Evaluation, is_best: jax.Array, gtol: ArrayLike
) -> tuple[Watch, jax.Array]:
    """Take in an iterate, given the best one before it, and say whether the run has converged."""
    distance = jnp.max(jnp.abs(seen.weights - best) / jnp.maximum(jnp.abs(best), watch.least_size))
    # Over less than a rounding error, the change in the gradient is noise.
    measured = jnp.abs(seen.grad - watch.best_grad) / jnp.maximum(
        distance, jnp.finfo(best.dtype).eps
    )
    sensitivity = jnp.where(
        distance > 0, jnp.maximum(measured, _MEMORY * watch.sensitivity), watch.sensitivity
    )
    sensitivity = jnp.where(distance <= _NEARBY, sensitivity, 0)
    excess = jnp.max(jnp.abs(seen.grad) - gtol * sensitivity)
    best_grad = jnp.where(is_best, seen.grad, watch.best_grad)
    return Watch(watch.least_size, best_grad, sensitivity), (distance <= _NEARBY) & (excess <= 0)
