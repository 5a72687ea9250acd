"""The Jacobian of a user's residuals, by the cheapest kind of differentiation that they allow."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp

from nmjax import memory

Linear = Callable[[jax.Array], jax.Array]

_BATCH = 128  # products at a time: each holds its own copy of every intermediate array
_COPIES = 4  # of the Jacobian and of arrays as large, while a step is computed
# What JAX raises for an operation that it cannot push forward, transpose or batch.
_UNSUPPORTED = (TypeError, ValueError, RuntimeError, AssertionError)


def jacobian_columns(push: Linear, weights: jax.Array, residuals: jax.Array) -> jax.Array:
    """A row for each weight. `jax.linearize` gave `push`, along with the flat `residuals`.

    It takes a forward product for each weight, or a backward one for each residual. Only tracing
    shows which of them JAX can do, so they are tried from the cheapest.
    """
    pull = _transposed(push, weights)

    def backward(batch: int | None = _BATCH) -> jax.Array:
        return _images(pull, residuals, batch).T

    ways = [
        lambda: _images(push, weights),
        # A `custom_vjp` has no forward product, but the transpose of its backward pass is one.
        lambda: _images(_transposed(pull, residuals), weights),
    ]
    ways.insert(0 if len(residuals) < len(weights) else len(ways), backward)
    for way in ways:
        with contextlib.suppress(*_UNSUPPORTED):
            traced = jax.make_jaxpr(way)()  # apart, so that a failure leaves nothing behind
            return jax.core.eval_jaxpr(traced.jaxpr, traced.consts)[0]
    return backward(batch=None)  # as for a callback that cannot be batched


def check_fits_in_memory(num_residuals: int, weights: jax.Array) -> None:
    """Refuse a Jacobian that would get the process killed."""
    memory.require(
        _COPIES * num_residuals * weights.size * weights.dtype.itemsize,
        memory.device_memory(),
        f"A step on the Jacobian of {num_residuals:,} residuals by {weights.size:,} weights",
        "Use fewer residuals or weights, or a method that needs only gradients.",
    )


def _transposed(linear: Linear, example: jax.Array) -> Linear:
    return lambda vector: jax.linear_transpose(linear, example)(vector)[0]


def _images(linear: Linear, example: jax.Array, batch: int | None = _BATCH) -> jax.Array:
    """What `linear` makes of each unit vector, as rows."""
    indices = jnp.arange(len(example))

    def image(index: jax.Array) -> jax.Array:
        return linear((indices == index).astype(example.dtype))

    if batch is not None and len(example) <= batch:
        return jax.vmap(image)(indices)
    return jax.lax.map(image, indices, batch_size=batch)
