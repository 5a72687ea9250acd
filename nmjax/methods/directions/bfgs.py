"""The quasi-Newton direction with a dense estimate H of the inverse Hessian."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.methods.directions.damping import DAMPING, INITIAL_SCALE, damp
from nmjax.methods.numerics import product, zero_unless_finite
from nmjax.methods.protocol import Evaluation, Secant
from nmjax.methods.sizes import initial_sizes
from nmjax.methods.traits import declares

MAX_WEIGHTS = 2**14  # H then takes a gigabyte or two
# H is only ever scaled up (Al-Baali, 1998), because the update soon corrects an H that is too
# large. A larger factor than this amplifies rounding errors in directions not yet explored.
_MAX_SELF_SCALING = 1.3
_STIFFNESS_DECAY = 0.7  # per step


class BfgsState(NamedTuple):
    inverse_hessian: jax.Array
    proposal: jax.Array  # -H g
    slope: jax.Array  # <g, -H g>
    stiffness: jax.Array  # the recent maximum of y² / <s, y>, a lower bound on diag(Hessian)
    is_guess: jax.Array  # whether H is still the initial diagonal


@declares(knows_curvature=True)
class Bfgs(NamedTuple):
    """-H g, where H gets a damped, self-scaled update from Broyden's family after each step.

    H <- tau (H - H y y'H / <y, H y> + phi <y, H y> v v') + s s' / <s, y>,
    where v = s / <s, y> - H y / <y, H y> and tau is <s, B s> / <s, y>, held within 1 to 1.3.
    A `phi` of 1 gives BFGS, and 0 gives DFP.
    """

    damping: float = DAMPING
    phi: float = 1.0
    self_scaling: bool = True

    def init(self, weights: jax.Array, space: Space) -> BfgsState:
        size = len(weights)
        if size > MAX_WEIGHTS:
            raise ValueError(
                f"`bfgs` would keep a matrix of {size**2 * weights.itemsize / 1e9:,.1f} GB for "
                f"these {size:,} weights. It takes at most {MAX_WEIGHTS:,}: use `nmjax.lbfgs()`."
            )
        zero = jnp.zeros((), weights.dtype)
        matrix = jnp.zeros((size, size), weights.dtype)
        return BfgsState(
            matrix, jnp.zeros_like(weights), zero, jnp.zeros_like(weights), jnp.bool_(True)
        )

    def propose(
        self, state: BfgsState, here: Evaluation, last: Secant
    ) -> tuple[BfgsState, jax.Array]:
        s, g = last.step, here.grad
        pair = damp(last, g, state.slope, self.damping)
        # One product with H is enough, because H y and the next proposal both follow from H g.
        hg = product(g, state.inverse_hessian)
        hy = (pair.y_share + pair.grad_share) * hg + pair.y_share * state.proposal
        yhy_over_sy = jnp.sum(pair.grad_change(last, g) * hy) / pair.curvature
        growth = jnp.clip(pair.expected_curvature / pair.curvature, 1, _MAX_SELF_SCALING)
        later_tau = growth if self.self_scaling else 1
        tau = jnp.where(state.is_guess, INITIAL_SCALE / yhy_over_sy, later_tau)

        # Multiplied out, the update is tau H + s a' + (H y) b'.
        a = ((1 + tau * self.phi * yhy_over_sy) * s - tau * self.phi * hy) / pair.curvature
        b = tau * ((self.phi - 1) / yhy_over_sy * hy - self.phi * s) / pair.curvature
        updated = tau * state.inverse_hessian + s[:, None] * a[None] + hy[:, None] * b[None]
        proposal = -(tau * hg + jnp.sum(s * g) * a + jnp.sum(hy * g) * b)

        # H is reset to a diagonal at the start, and if rounding has spoilt it or swallowed the
        # step. That frees a weight whose moves were lost beside those of a far stiffer one.
        ulps = jnp.finfo(s.dtype).eps * jnp.abs(here.weights)
        has_moved = jnp.max(jnp.abs(s) - 2 * ulps) > 0
        is_valid = pair.is_usable & has_moved & (yhy_over_sy > 0) & jnp.isfinite(yhy_over_sy)
        stiffness = last.grad_change / pair.curvature * last.grad_change
        stiffness = jnp.where(pair.is_usable & jnp.isfinite(stiffness), stiffness, 0)
        stiffness = jnp.maximum(_STIFFNESS_DECAY * state.stiffness, stiffness)
        diagonal = _initial_diagonal(here, stiffness)
        initial = jnp.where(jnp.eye(len(g), dtype=bool), diagonal[None], 0)
        proposal = jnp.where(is_valid, proposal, -diagonal * g)
        matrix = jnp.where(is_valid, updated, initial)
        return BfgsState(matrix, proposal, jnp.sum(g * proposal), stiffness, ~is_valid), proposal


def _initial_diagonal(here: Evaluation, stiffness: jax.Array) -> jax.Array:
    """An H whose step moves no weight by more than its size, and a stiff weight by less."""
    sizes = initial_sizes(here.weights, here.grad)
    diagonal = jnp.minimum(sizes * (sizes / jnp.max(jnp.abs(here.grad) * sizes)), 1 / stiffness)
    return zero_unless_finite(diagonal)
