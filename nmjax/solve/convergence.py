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
    last_weights: jax.Array
    last_grad: jax.Array
    sensitivity: jax.Array
    """The change in the gradient for a change of 100% in the weights."""


def start_watch(weights: jax.Array) -> Watch:
    """The state before the start has been evaluated."""
    # Weights are taken to be of order 1, unless the start says that they are much smaller.
    magnitude = jnp.abs(weights)
    largest = jnp.max(magnitude)
    typical = jnp.where(largest > 0, jnp.minimum(largest, 1), 1)
    least_size = jnp.where(magnitude > 0, jnp.minimum(100 * magnitude, typical), typical)
    return Watch(least_size, weights, jnp.zeros_like(weights), jnp.zeros_like(weights))


def observe(watch: Watch, seen: Evaluation, gtol: ArrayLike) -> tuple[Watch, jax.Array]:
    """Take in the next iterate, and say whether it is stationary."""
    size = jnp.maximum(jnp.abs(seen.weights), watch.least_size)
    distance = jnp.max(jnp.abs(seen.weights - watch.last_weights) / size)
    # Over less than a rounding error, the change in the gradient is noise.
    span = jnp.maximum(distance, jnp.finfo(distance.dtype).eps)
    latest = jnp.maximum(jnp.abs(seen.grad - watch.last_grad) / span, _MEMORY * watch.sensitivity)
    sensitivity = jnp.where(distance > 0, latest, watch.sensitivity)
    sensitivity = jnp.where(distance <= _NEARBY, sensitivity, 0)
    is_stationary = jnp.max(jnp.abs(seen.grad) - gtol * sensitivity) <= 0
    return Watch(watch.least_size, seen.weights, seen.grad, sensitivity), is_stationary


def is_as_low(value: jax.Array, best: jax.Array) -> jax.Array:
    """Whether a loss is no higher than the best, but for the rounding errors of a long sum."""
    return value <= best + 256 * jnp.finfo(best.dtype).eps * jnp.abs(best)
