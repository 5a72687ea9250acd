"""The natural scale, or size, of each weight. Step caps and preconditioners are relative to it."""

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import typical_size

# A weight keeps the typical size unless it is more than this many times larger or smaller.
LEEWAY = 4


def initial_sizes(weights: jax.Array, grad: jax.Array) -> jax.Array:
    """A positive scale for each weight. It does not depend on the units of the loss.

    A weight may start near zero although its natural scale is large. Its gradient tells the two
    cases apart, because a weight whose scale is really small has a large gradient. So its magnitude
    counts as at least the change that would move the loss 1.5 times as much as mean|w g|.
    """
    magnitudes, slopes = jnp.abs(weights), jnp.abs(grad)
    by_gradient = 1.5 * jnp.mean(magnitudes * slopes) / slopes
    scales = jnp.maximum(magnitudes, jnp.fmin(by_gradient, jnp.max(magnitudes)))
    typical = typical_size(weights)
    return jnp.where(scales > 0, jnp.clip(typical, scales / LEEWAY, scales * LEEWAY), typical)


def grown(sizes: jax.Array, weights: jax.Array) -> jax.Array:
    """Let small sizes grow with their weights, since output layers often only start small."""
    return jnp.maximum(sizes, jnp.minimum(LEEWAY * jnp.abs(weights), typical_size(weights)))


def relative_length(step: jax.Array, sizes: jax.Array) -> jax.Array:
    """The most that a step changes any weight, as a multiple of its size."""
    return jnp.max(jnp.abs(step) / sizes)
