"""Arithmetic that many methods share."""

import jax
import jax.numpy as jnp


def norm(vector: jax.Array) -> jax.Array:
    """The Euclidean length."""
    return jnp.sqrt(jnp.sum(vector * vector))


def rounding(value: jax.Array) -> jax.Array:
    """How far a loss may be off, allowing for long sums and for some cancellation."""
    return float(jnp.finfo(value.dtype).eps) ** 0.65 * jnp.abs(value)


def typical_size(start: jax.Array) -> jax.Array:
    """Weights are taken to be of order 1, unless the start says that they are much smaller."""
    largest = jnp.max(jnp.abs(start))
    return jnp.where(largest > 0, jnp.minimum(largest, 1), 1)


def least_sizes(start: jax.Array) -> jax.Array:
    """What to measure each weight against when it is near zero."""
    typical = typical_size(start)
    return jnp.where(start != 0, jnp.minimum(100 * jnp.abs(start), typical), typical)


def product(a: jax.Array, b: jax.Array) -> jax.Array:
    """a @ b with every bit, which GPUs and TPUs drop by default."""
    return jnp.matmul(a, b, precision="highest")


def zero_unless_finite(array: jax.Array) -> jax.Array:
    """The array, with zero in place of infinities and NaNs."""
    return jnp.where(jnp.isfinite(array), array, 0)
