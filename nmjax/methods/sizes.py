"""How large a change is large, for each weight. The start has to tell."""

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import typical_size

# A weight keeps the typical size unless it is more than this many times larger or smaller.
LEEWAY = 4


def sizes_at(weights: jax.Array, grad: jax.Array) -> jax.Array:
    """A positive scale for each weight. It does not depend on the units of the loss.

    A weight may be small by nature, or only by chance. In the first case its gradient is large to
    match, so it counts as no smaller than the change that would move the loss as others do.
    """
    magnitudes, slopes = jnp.abs(weights), jnp.abs(grad)
    telling_change = 1.5 * jnp.mean(magnitudes * slopes) / slopes
    own = jnp.maximum(magnitudes, jnp.fmin(telling_change, jnp.max(magnitudes)))
    typical = typical_size(weights)
    return jnp.where(own > 0, jnp.clip(typical, own / LEEWAY, own * LEEWAY), typical)


def grown(sizes: jax.Array, weights: jax.Array) -> jax.Array:
    """A layer that only began small, as output layers often do, is soon like the others."""
    return jnp.maximum(sizes, jnp.minimum(LEEWAY * jnp.abs(weights), typical_size(weights)))


def relative_length(step: jax.Array, sizes: jax.Array) -> jax.Array:
    """The most that a step changes any weight, as a multiple of its size."""
    return jnp.max(jnp.abs(step) / sizes)
