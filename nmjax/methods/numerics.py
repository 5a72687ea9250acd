"""Arithmetic that many methods share."""

import jax
import jax.numpy as jnp


def norm(vector: jax.Array) -> jax.Array:
    """The Euclidean length."""
    return jnp.sqrt(jnp.sum(vector * vector))


def rounding(value: jax.Array) -> jax.Array:
    """A generous estimate of the rounding error in a loss.

    It trusts about two thirds of the digits, to allow for long sums and for some cancellation.
    """
    return float(jnp.finfo(value.dtype).eps) ** 0.65 * jnp.abs(value)


def typical_size(start: jax.Array) -> jax.Array:
    """The scale of the weights: 1, or the largest weight at the start if all are smaller."""
    largest = jnp.max(jnp.abs(start))
    return jnp.where(largest > 0, jnp.minimum(largest, 1), 1)


def least_sizes(start: jax.Array) -> jax.Array:
    """For each weight, the scale against which to measure a change when the weight is near zero.

    It is the typical size, unless the weight starts over 100 times smaller than that.
    """
    typical = typical_size(start)
    return jnp.where(start != 0, jnp.minimum(100 * jnp.abs(start), typical), typical)


def product(a: jax.Array, b: jax.Array) -> jax.Array:
    """a @ b in full precision. By default, GPUs and TPUs round the inputs."""
    return jnp.matmul(a, b, precision="highest")


def zero_unless_finite(array: jax.Array) -> jax.Array:
    """The array, with zero in place of infinities and NaNs."""
    return jnp.where(jnp.isfinite(array), array, 0)
