"""Derivatives of a user's function, by the cheapest kind of differentiation that it allows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from nmjax.core import memory
from nmjax.core.space import PyTree

Linear = Callable[[jax.Array], jax.Array]

_BATCH = 128  # products at a time: each holds its own copy of every intermediate array
_COPIES = 4  # of the Jacobian and of arrays as large, while a step is computed
# What JAX raises for an operation that it cannot push forward, transpose or batch.
_UNSUPPORTED = (TypeError, ValueError, RuntimeError, AssertionError)
_MOST_FORWARD = 1000  # weights


def value_and_grad(
    loss: Callable[[PyTree], jax.Array], params: PyTree, scale: Any = 1
) -> tuple[jax.Array, PyTree]:
    """The loss, and its gradient times `scale`. Forward mode serves if there is no reverse mode."""

    def backward() -> tuple[jax.Array, PyTree]:
        value, pullback = jax.vjp(loss, params)
        return value, pullback(jnp.asarray(scale, value.dtype))[0]

    def forward() -> tuple[jax.Array, PyTree]:
        weights, unravel = ravel_pytree(params)
        value, push = jax.linearize(lambda weights: loss(unravel(weights)), weights)
        slopes = _images(push, weights) * jnp.asarray(scale, value.dtype)
        return value, unravel(slopes.astype(weights.dtype))

    way, found = _first_possible(backward, forward)
    size = sum(jnp.size(leaf) for leaf in jax.tree.leaves(params))
    if way is forward and size > _MOST_FORWARD:
        raise ValueError(
            "JAX can differentiate the loss only in forward mode, which takes a pass for each of "
            f"its {size:,} weights, and the limit is {_MOST_FORWARD:,}. Write its `while_loop` as "
            "a `lax.scan`, or give it a `jax.custom_vjp`."
        )
    return found


def hessian(gradient: Callable[[jax.Array], Any], weights: jax.Array) -> Any:
    """The derivative of a function that returns `(grad, aux)`, and that `aux`."""
    return _first_possible(
        lambda: jax.jacrev(gradient, has_aux=True)(weights),
        lambda: jax.jacfwd(gradient, has_aux=True)(weights),
    )[1]


def jacobian_columns(push: Linear, weights: jax.Array, residuals: jax.Array) -> jax.Array:
    """A row for each weight. `jax.linearize` gave `push`, along with the flat `residuals`.

    It takes a forward product for each weight, or a backward one for each residual.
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
    # The last way is for a callback that cannot be batched.
    return _first_possible(*ways, lambda: backward(batch=None))[1]


def check_fits_in_memory(num_residuals: int, weights: jax.Array) -> None:
    """Refuse a Jacobian that would get the process killed."""
    memory.require(
        _COPIES * num_residuals * weights.size * weights.dtype.itemsize,
        memory.device_memory(),
        f"A step on the Jacobian of {num_residuals:,} residuals by {weights.size:,} weights",
        "Use fewer residuals or weights, or a method that needs only gradients.",
    )


def _first_possible(*ways: Callable[[], PyTree]) -> tuple[Any, PyTree]:
    """The first way that JAX can take, which only tracing shows, and what it returns."""
    errors = []
    for way in ways:
        try:  # in a trace of its own, so that a failure leaves nothing behind
            traced, shapes = jax.make_jaxpr(way, return_shape=True)()
        except _UNSUPPORTED as error:
            errors.append(error)
            continue
        outputs = jax.core.eval_jaxpr(traced.jaxpr, traced.consts)
        return way, jax.tree.unflatten(jax.tree.structure(shapes), outputs)
    raise errors[0]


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
