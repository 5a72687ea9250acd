"""Powell's (1978) damping of a quasi-Newton update, which `Bfgs` and `Lbfgs` share.

s is the last step, y the change in the gradient g along it, and B the estimate of the Hessian. If
<s, y> is too small, y is moved towards B s. That keeps B positive definite with no Wolfe search.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import zero_unless_finite
from nmjax.methods.protocol import Secant

# Steps across a plateau grow by at most 1 / DAMPING each. Powell's 0.2 lets them grow fivefold.
DAMPING = 0.6

# The usual initial inverse Hessian, <s, y> / <y, y>, is multiplied by this. It fits the stiffest
# directions and is too small for the rest, and updates correct too large an estimate much sooner.
INITIAL_SCALE = 2.5


class Damped(NamedTuple):
    """A secant pair whose y is replaced by `y_share` y + `grad_share` g, for the latest g."""

    y_share: jax.Array
    grad_share: jax.Array
    curvature: jax.Array  # <s, y>, after damping
    expected_curvature: jax.Array  # <s, B s>
    is_usable: jax.Array  # whether a step was proposed and taken downhill

    def grad_change(self, last: Secant, grad: jax.Array) -> jax.Array:
        """The damped y."""
        return zero_unless_finite(self.y_share * last.grad_change + self.grad_share * grad)


def damp(last: Secant, grad: jax.Array, proposed_slope: jax.Array, damping: float) -> Damped:
    """Keep <s, y> at or above `damping` <s, B s>.

    `proposed_slope` is <g, p> for the last proposal p, which solved B p = -g for the gradient at
    that time. The step s is a fraction of p, so B s is known without forming B.
    """
    s, y = last
    curvature = jnp.sum(s * y)
    slope = jnp.sum(s * grad) - curvature  # where the step began
    fraction = slope / proposed_slope
    expected = -fraction * slope
    minimum = damping * expected
    # The damped y is theta y + (1 - theta) B s.
    theta = jnp.where(curvature < minimum, (expected - minimum) / (expected - curvature), 1)
    return Damped(
        y_share=theta + (1 - theta) * fraction,
        grad_share=(theta - 1) * fraction,
        curvature=jnp.maximum(curvature, minimum),
        expected_curvature=expected,
        is_usable=(proposed_slope < 0) & (minimum > 0) & jnp.isfinite(expected + curvature),
    )
