"""Has a run converged? The test does not depend on the units of the loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from nmjax.methods.protocol import Evaluation, choose

# Two points tell the curvature only if they are this close, relative to the weights.
_NEARBY = 1e-2


def default_gtol(dtype: DTypeLike) -> float:
    """A few rounding errors in float32, and a tolerance that float64 reaches in reasonable time."""
    return 1e-6 if dtype == jnp.float32 else 1e-10


class Watch(NamedTuple):
    """What the test remembers."""

    best_grad: jax.Array
    best_value: jax.Array
    start_value: jax.Array
    start_size: jax.Array


def start_watch(weights: jax.Array) -> Watch:
    """The state before the start has been evaluated."""
    largest = jnp.max(jnp.abs(weights))
    zero = jnp.zeros_like(largest)
    return Watch(jnp.zeros_like(weights), zero, zero, jnp.where(largest > 0, jnp.minimum(largest, 1), 1))


def has_converged(watch: Watch, best: jax.Array, seen: Evaluation, gtol: float) -> jax.Array:
    size = jnp.maximum(jnp.abs(seen.weights), watch.start_size)
    distance = jnp.max(jnp.abs(seen.weights - best) / size)
    grad = jnp.sum(jnp.abs(seen.grad) * size)
    grad_change = jnp.sum(jnp.abs(seen.grad - watch.best_grad) * size)
    flat = (distance > 0) & (distance <= _NEARBY) & (grad * distance < gtol * grad_change)
    return flat


def remember(watch: Watch, seen: Evaluation, is_start: jax.Array, is_best: jax.Array) -> Watch:
    watch = watch._replace(start_value=jnp.where(is_start, seen.value, watch.start_value))
    return choose(is_best, watch._replace(best_grad=seen.grad, best_value=seen.value), watch)
