"""Predictor-corrector continuation along Branin's curve, on which F(w) keeps its direction.

On the curve F = level * bearing, for a fixed unit vector `bearing`, so a root is where the level is
zero. Newton's flow, w' = -J^-1 F, runs along the curve, but stops at a root and breaks down at a
fold, where J is singular. Stepping by arc length, with the tangent's sign carried from each step to
the next, passes both. Each evaluation corrects the last step and predicts the next.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods import linear
from nmjax.methods.numerics import norm
from nmjax.methods.protocol import choose

# The error that is allowed in predicting one step.
_MAX_DRIFT = 0.1  # off the curve, as a share of the stride
_MAX_TURN = 0.3  # of the tangent, in radians
_MAX_LEVEL_ERROR = 0.25  # relative

_MAX_MISSES = 12  # failed Newton steps, after which the walk moves on


class CurvePoint(NamedTuple):
    """A point on the curve."""

    weights: jax.Array
    tangent: jax.Array
    level: jax.Array
    rate: jax.Array  # the derivative of the level along the tangent

    @property
    def to_root(self) -> jax.Array:
        """Newton's step along the tangent."""
        return jnp.where(self.level == 0, 0, -self.level / self.rate)

    @property
    def root(self) -> jax.Array:
        """Where Newton's method would go next."""
        return self.weights + self.to_root * self.tangent

    def reversed(self) -> "CurvePoint":
        return self._replace(tangent=-self.tangent, rate=-self.rate)


class Walk(NamedTuple):
    """Progress along the curve in one direction."""

    at: CurvePoint
    stride: jax.Array  # the longest step that the curve's shape allows
    side: jax.Array  # the sign of the level before the next root, or zero just after a root
    misses: jax.Array  # Newton steps that lowered the level by less than a tenth

    @property
    def step(self) -> jax.Array:
        """Newton's step if a root is within a stride ahead or was just passed, or else a stride."""
        ahead, has_crossed = self.at.to_root, self.side * self.at.level < 0
        is_near = (self.side != 0) & (ahead > 0) & (ahead < self.stride)
        return jnp.where(has_crossed | is_near, jnp.fmax(ahead, -self.stride), self.stride)

    @property
    def request(self) -> jax.Array:
        """The point to evaluate next."""
        return self.at.weights + self.step * self.at.tangent


def start_walk(at: CurvePoint, stride: jax.Array, is_root: jax.Array) -> Walk:
    """Begin a walk from a point on the curve."""
    return Walk(at, stride, jnp.where(is_root, 0, jnp.sign(at.level)), jnp.int32(0))


def project(
    weights: jax.Array, f: jax.Array, jacobian: jax.Array, bearing: jax.Array, heading: jax.Array
) -> CurvePoint:
    """The corrector: a Newton step correction the curve, at right angles to `heading`."""
    scale = jnp.max(jnp.abs(jacobian))
    # An F that decays to zero far away will underflow, which must not be taken for a root.
    floats = jnp.finfo(f.dtype)
    underflows = scale + jnp.max(jnp.abs(f)) < floats.tiny / floats.eps
    scale = jnp.where(underflows, jnp.nan, jnp.where(scale > 0, scale, 1))
    zeros, zero = jnp.zeros_like(f), jnp.zeros((1, 1), f.dtype)
    # The bordered matrix stays regular where the Jacobian loses one rank. The two right-hand sides
    # give the correction and the tangent.
    matrix = jnp.block([[jacobian / scale, -bearing[:, None]], [heading[None], zero]])
    sides = jnp.block([[-f[:, None] / scale, zeros[:, None]], [zero, zero + 1]])
    correction, tangent = linear.solve(matrix, sides).T
    tangent /= norm(tangent[:-1])
    return CurvePoint(
        weights + correction[:-1], tangent[:-1], scale * correction[-1], scale * tangent[-1]
    )


def advance(
    walk: Walk, reached: CurvePoint, tolerances: jax.Array, longest: jax.Array
) -> tuple[Walk, jax.Array, jax.Array]:
    """Accept or shorten the last step. Also return whether it found a root, and if it is stuck.

    A root is found when Newton's step is within `tolerances`, which has an entry for each weight.
    """
    at, step = walk.at, walk.step
    is_stride = step == walk.stride
    shortest = 2 / jnp.max(jnp.abs(at.tangent) / tolerances)
    # Past a root, Newton's step points back to it, unless the step passed a fold or a pole.
    has_skipped = (walk.side * reached.level < 0) & (reached.to_root > 0)
    is_shortest = walk.stride <= 2 * shortest
    is_finite = jnp.isfinite(jnp.sum(reached.weights + reached.tangent) + reached.level)
    error = _prediction_error(walk, reached)
    accepted = ((error <= 1) & ~has_skipped) | (is_shortest & is_finite)

    # Newton's steps are short near a pole too, but there they grow.
    is_converging = ~is_stride & (jnp.abs(reached.to_root) <= jnp.abs(step))
    is_converging |= reached.level == 0
    # In a narrow valley, a short step may be followed by a longer one, so two must be short.
    last_step = jnp.where(reached.level == 0, 0, jnp.abs(step * at.tangent))
    is_near = jnp.all(jnp.maximum(last_step, jnp.abs(reached.root - walk.request)) <= tolerances)
    # If the level is still zero after a root, F vanishes along the curve and no root is isolated.
    is_degenerate = (walk.side == 0) & (reached.level == 0)
    is_root = accepted & is_converging & is_near & ~is_degenerate

    has_missed = jnp.abs(reached.level) > 0.9 * jnp.abs(at.level)
    misses = jnp.where(is_stride, 0, walk.misses + has_missed.astype(jnp.int32))
    moves_on = is_root | (misses > _MAX_MISSES)
    # The error grows as the square of the stride. As in an ODE solver, 0.8 is a safety factor.
    growth = jnp.where(is_stride, jnp.fmin(0.8 / jnp.sqrt(error), 2), 1)
    stride = jnp.clip(walk.stride * growth, shortest, longest)
    moved = choose(
        moves_on | has_skipped | (walk.side == 0),
        start_walk(reached, stride, moves_on),
        Walk(reached, stride, walk.side, misses),
    )
    shortened = walk._replace(stride=jnp.abs(step) / 2)
    return choose(accepted, moved, shortened), is_root, is_degenerate | (is_shortest & ~is_finite)


def _prediction_error(walk: Walk, reached: CurvePoint) -> jax.Array:
    """The error in predicting the last step, as a multiple of what is allowed."""
    at = walk.at
    drift = norm(reached.weights - walk.request) / (_MAX_DRIFT * walk.stride)
    turn = norm(reached.tangent - at.tangent) / _MAX_TURN
    level_error = jnp.abs(reached.level - at.level - walk.step * at.rate)
    level_size = jnp.abs(at.level) + jnp.abs(walk.stride * at.rate)
    return jnp.maximum(jnp.maximum(drift, turn), level_error / (_MAX_LEVEL_ERROR * level_size))
