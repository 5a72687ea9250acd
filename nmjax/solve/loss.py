"""What a loss may offer beyond its value. That is declared here, and read nowhere else."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nmjax.compiler.staging import parametric
from nmjax.core.space import PyTree


@parametric
class SumOfSquares:
    """A loss given by its residuals, `residuals(params, *args)`, for the methods that need them.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> loss = nmjax.SumOfSquares(lambda w, target: w - target)
        >>> print(loss(jnp.zeros(2), jnp.array([3.0, 4.0])))
        25.0
    """

    residuals: Callable[..., jax.Array]

    def __call__(self, params: PyTree, *args: Any) -> jax.Array:
        return jnp.sum(jnp.square(self.residuals(params, *args)))


class LossTraits(NamedTuple):
    """Each comes from the attribute of the loss that `loss_traits` names."""

    residuals: Callable[..., jax.Array] | None
    """`residuals(params, *args)`, whose sum of squares is the loss."""
    jacobian: Callable[..., PyTree] | None
    """Their derivatives along a new last axis of each param, or None to leave them to JAX."""
    unit: float
    """Methods see the loss divided by this, so that the units of an MLP's targets do not matter."""
    by_columns: bool
    """Whether the loss runs faster in a pool if its matrices are stored column by column."""


def loss_traits(loss: Any) -> LossTraits:
    """Read them. The private ones begin with `nmjax_`, so as not to clash with a user's fields."""
    return LossTraits(
        residuals=getattr(loss, "residuals", None),
        jacobian=getattr(loss, "nmjax_jacobian", None),
        unit=getattr(loss, "nmjax_unit", 1),
        by_columns=getattr(loss, "nmjax_by_columns", False),
    )
