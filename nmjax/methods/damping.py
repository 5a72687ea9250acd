"""Powell's damping: one step may lower a quasi-Newton method's curvature only so far."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import Secant

DAMPING = 0.6

# The usual first guess at the inverse Hessian, <s, y> / <y, y>, fits the stiffest directions, and
# is too small for the rest. The updates mend too large a guess much sooner than too small a one.
BOLDNESS = 2.5


class Damped(NamedTuple):
    """A secant whose y has been moved towards the change B s that the model expected."""

    grad_change: jax.Array
    curvature: jax.Array
    """<s, y>."""
    expected_curvature: jax.Array
    """<s, B s>."""
    trust: jax.Array
    """The share of the true y."""
    fraction: jax.Array
    """How much of the proposed step was taken."""
    is_usable: jax.Array
    """False at the start, and unless a step was proposed and taken downhill."""


def damp(last: Secant, grad: jax.Array, proposed_slope: jax.Array, damping: float) -> Damped:
    """Keep <s, y> at or above `damping` <s, B s>.

    `proposed_slope` is <g, p> for the last proposal p = -g / B. It gives B s without B.
    """
    s, y = last
    old_grad = grad - y
    slope, curvature = jnp.sum(old_grad * s), jnp.sum(s * y)
    fraction = slope / proposed_slope
    expected = -fraction * slope
    least = damping * expected
    trust = jnp.where(curvature < least, (expected - least) / (expected - curvature), 1)
    return Damped(
        grad_change=trust * y - (1 - trust) * fraction * old_grad,
        curvature=jnp.maximum(curvature, least),
        expected_curvature=expected,
        trust=trust,
        fraction=fraction,
        is_usable=(proposed_slope < 0) & (least > 0) & jnp.isfinite(expected + curvature),
    )
