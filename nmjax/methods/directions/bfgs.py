"""The quasi-Newton direction with a dense estimate H of the inverse Hessian."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.methods.directions.damping import BOLDNESS, DAMPING, damp
from nmjax.methods.numerics import product
from nmjax.methods.protocol import Evaluation, Secant
from nmjax.methods.sizes import sizes_at

MAX_WEIGHTS = 2**14  # H then takes a gigabyte or two
# Of all of H in one step. Faster, and it amplifies rounding errors in directions not yet explored.
_MOST_GROWTH = 1.3
_RECALL = 0.7


class BfgsState(NamedTuple):
    """State of `Bfgs`."""

    inverse_hessian: jax.Array
    proposal: jax.Array
    """-H g."""
    slope: jax.Array
    """<g, -H g>."""
    stiffness: jax.Array
    """The recent maximum of y² / <s, y>, a lower bound on the diagonal of the Hessian."""
    is_guess: jax.Array
    """Whether H has yet to learn from a step."""


class Bfgs(NamedTuple):
    """-H g, where H gets a damped, self-scaled update from Broyden's family after each step.

    H <- tau (H - H y y'H / <y, H y> + phi <y, H y> v v') + s s' / <s, y>,
    where v = s / <s, y> - H y / <y, H y> and tau is <s, B s> / <s, y>, held within 1 to 1.3.
    """

    damping: float = DAMPING
    phi: float = 1.0
    """1 gives BFGS, and 0 DFP."""
    self_scaling: bool = True

    @property
    def knows_curvature(self) -> bool:
        return True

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
        # H is read just once for products: H y and the next proposal both follow from H g.
        hg = product(g, state.inverse_hessian)
        hy = (pair.y_share + pair.grad_share) * hg + pair.y_share * state.proposal
        overshoot = jnp.sum(pair.grad_change(last, g) * hy) / pair.curvature
        growth = jnp.clip(pair.expected_curvature / pair.curvature, 1, _MOST_GROWTH)
        tau = jnp.where(state.is_guess, BOLDNESS / overshoot, growth if self.self_scaling else 1)

        # The update is tau H + s u' + (H y) v'.
        u = ((1 + tau * self.phi * overshoot) * s - tau * self.phi * hy) / pair.curvature
        v = tau * ((self.phi - 1) / overshoot * hy - self.phi * s) / pair.curvature
        updated = tau * state.inverse_hessian + s[:, None] * u[None] + hy[:, None] * v[None]
        proposal = -(tau * hg + jnp.sum(s * g) * u + jnp.sum(hy * g) * v)

        # At the start, guess that each weight should move by its size. Guess again if rounding has
        # spoilt H or swallowed the step, but spare the weights that are now known to be stiff.
        ulps = jnp.finfo(s.dtype).eps * jnp.abs(here.weights)
        has_moved = jnp.max(jnp.abs(s) - 2 * ulps) > 0
        goes_on = pair.is_usable & has_moved & (overshoot > 0) & jnp.isfinite(overshoot)
        shown = last.grad_change / pair.curvature * last.grad_change
        shown = jnp.where(pair.is_usable & jnp.isfinite(shown), shown, 0)
        stiffness = jnp.maximum(_RECALL * state.stiffness, shown)
        guess = _guess(here, stiffness)
        diagonal = jnp.where(jnp.eye(len(g), dtype=bool), guess[None], 0)
        proposal = jnp.where(goes_on, proposal, -guess * g)
        matrix = jnp.where(goes_on, updated, diagonal)
        return BfgsState(matrix, proposal, jnp.sum(g * proposal), stiffness, ~goes_on), proposal


def _guess(here: Evaluation, stiffness: jax.Array) -> jax.Array:
    """A diagonal for H."""
    sizes = sizes_at(here.weights, here.grad)
    guess = jnp.minimum(sizes * (sizes / jnp.max(jnp.abs(here.grad) * sizes)), 1 / stiffness)
    return jnp.where(jnp.isfinite(guess), guess, 0)
