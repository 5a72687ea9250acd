"""Powell's damping: one step may lower a quasi-Newton method's curvature only so far."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import zero_unless_finite
from nmjax.methods.protocol import Secant

DAMPING = 0.6

# The usual first guess at the inverse Hessian, <s, y> / <y, y>, fits the stiffest directions, and
# is too small for the rest. The updates mend too large a guess much sooner than too small a one.
BOLDNESS = 2.5


class Damped(NamedTuple):
    """A secant whose y has been moved towards the change B s that the model expected."""

    y_share: jax.Array
    grad_share: jax.Array
    """The damped y is `y_share` y + `grad_share` g, for the latest gradient g."""
    curvature: jax.Array
    """<s, y>."""
    expected_curvature: jax.Array
    """<s, B s>."""
    is_usable: jax.Array
    """False at the start, and unless a step was proposed and taken downhill."""

    def grad_change(self, last: Secant, grad: jax.Array) -> jax.Array:
        """The damped y."""
        return zero_unless_finite(self.y_share * last.grad_change + self.grad_share * grad)


def damp(last: Secant, grad: jax.Array, proposed_slope: jax.Array, damping: float) -> Damped:
    """Keep <s, y> at or above `damping` <s, B s>.

    `proposed_slope` is <g, p> for the last proposal p = -g / B. It gives B s without B.
    """
    s, y = last
    curvature = jnp.sum(s * y)
    slope = jnp.sum(s * grad) - curvature  # where the step began
    fraction = slope / proposed_slope
    expected = -fraction * slope
    least = damping * expected
    trust = jnp.where(curvature < least, (expected - least) / (expected - curvature), 1)
    return Damped(
        y_share=trust + (1 - trust) * fraction,
        grad_share=(trust - 1) * fraction,
        curvature=jnp.maximum(curvature, least),
        expected_curvature=expected,
        is_usable=(proposed_slope < 0) & (least > 0) & jnp.isfinite(expected + curvature),
    )
