"""The quasi-Newton direction from the last few steps, over a diagonal that follows the gradient."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.damping import BOLDNESS, DAMPING, damp
from nmjax.methods.numerics import product, typical_size
from nmjax.methods.protocol import Evaluation, Secant
from nmjax.methods.sizes import LEEWAY, relative_length, sizes_at
from nmjax.space import Space

MEMORY = 10
_FIRST_STEP = 0.25  # of each weight's size
_FLOOR = 1e-4  # a gradient this far below the mean is scaled up no further
_RECALL = 0.7


class Pairs(NamedTuple):
    """A ring of the latest secants, in the compact form of Byrd, Nocedal and Schnabel (1994).

    It takes four matrix products where the usual two loops take a kernel or two for each pair.
    """

    steps: jax.Array
    grad_changes: jax.Array
    curvatures: jax.Array
    inverse: jax.Array
    """Of the matrix with <s_i, y_j> wherever i is no newer than j. An unused pair has zeros."""

    def with_pair(
        self, slot: jax.Array, s: jax.Array, y: jax.Array, curvature: jax.Array, overlaps: jax.Array
    ) -> "Pairs":
        """Put a pair in a slot, if there is such a slot. `overlaps` is `steps @ y`."""
        is_new = jnp.arange(len(self.curvatures), dtype=slot.dtype) == slot
        # The matrix is triangular by age, so its inverse loses and gains just a row and a column.
        kept = jnp.where(is_new[:, None] | is_new[None], 0, self.inverse)
        column = jnp.where(is_new, 1, -product(kept, overlaps)) / curvature
        return Pairs(
            jnp.where(is_new[:, None], s[None], self.steps),
            jnp.where(is_new[:, None], y[None], self.grad_changes),
            jnp.where(is_new, curvature, self.curvatures),
            jnp.where(is_new[None], column[:, None], kept),
        )

    def times(self, grad: jax.Array, diagonal: jax.Array) -> jax.Array:
        """H g, where H is the diagonal after a BFGS update for each pair."""
        alphas = product(self.inverse, product(self.steps, grad))
        scaled = diagonal * (grad - product(alphas, self.grad_changes))
        misfits = self.curvatures * alphas - product(self.grad_changes, scaled)
        return scaled + product(product(misfits, self.inverse), self.steps)


class LbfgsState(NamedTuple):
    """State of `Lbfgs`."""

    pairs: Pairs
    sizes: jax.Array
    peaks: jax.Array
    """The recent maximum of each entry of |g|."""
    advantage: jax.Array
    """How much better than the plain diagonal the scaled one has fitted the recent steps."""
    slope: jax.Array
    """<g, -H g>."""
    age: jax.Array


class Lbfgs(NamedTuple):
    """-H g, where H is a diagonal after damped BFGS updates for the last `memory` steps.

    With `precondition`, the diagonal is each weight's size over the recent peak of its gradient.
    The first step then moves every weight alike, as Rprop's does, and a saturated unit is not left
    behind. It is the square of the size without, and whenever that explains the steps better.
    """

    memory: int = MEMORY
    damping: float = DAMPING
    precondition: bool = True

    @property
    def knows_curvature(self) -> bool:
        return True

    def init(self, weights: jax.Array, space: Space) -> LbfgsState:
        def zeros(*shape: int) -> jax.Array:
            return jnp.zeros(shape, weights.dtype)

        m, n = self.memory - 1, len(weights)  # the newest pair arrives with each call
        pairs = Pairs(zeros(m, n), zeros(m, n), zeros(m), zeros(m, m))
        return LbfgsState(pairs, zeros(n), zeros(n), zeros(), zeros(), jnp.int32(0))

    def propose(
        self, state: LbfgsState, here: Evaluation, last: Secant
    ) -> tuple[LbfgsState, jax.Array]:
        g, magnitudes = here.grad, jnp.abs(here.weights)
        pair = damp(last, g, state.slope, self.damping)
        goes_on = pair.is_usable
        age = jnp.where(goes_on, state.age + 1, 0)

        # A layer that only began small, as output layers often do, is soon like the others.
        grown = jnp.maximum(state.sizes, jnp.minimum(LEEWAY * magnitudes, typical_size(magnitudes)))
        sizes = jnp.where(goes_on, grown, sizes_at(here.weights, g))
        # The peaks fade ever more slowly, since the pairs do best over a diagonal that holds still.
        fading = 1 - 10 / (20 + age.astype(g.dtype))
        peaks = jnp.maximum(jnp.where(goes_on, fading * state.peaks, 0), jnp.abs(g))
        typical = jnp.mean(peaks * sizes)
        shape = sizes * (sizes / typical)
        advantage = state.advantage
        if self.precondition:
            scaled = sizes * (sizes / (peaks * sizes + _FLOOR * typical))
            gain = jnp.log(_misfit(shape, scaled, last))
            advantage = jnp.where(goes_on & jnp.isfinite(gain), _RECALL * advantage + gain, 0)
            shape = jnp.where(advantage >= 0, scaled, shape)

        y = jnp.where(goes_on, pair.grad_change, 0)
        scale = jnp.where(
            goes_on,
            BOLDNESS * pair.curvature / jnp.sum(y * shape * y),
            _FIRST_STEP / relative_length(shape * g, sizes),
        )
        diagonal = jnp.where(jnp.isfinite(scale * shape), scale * shape, 0)
        s, curvature = jnp.where(goes_on, last.step, 0), jnp.where(goes_on, pair.curvature, 1)
        pairs = state.pairs._replace(inverse=jnp.where(goes_on, state.pairs.inverse, 0))

        # The newest pair's update is applied around the others, and it is stored last of all. As
        # storing depends on every product with the ring, XLA does it in place.
        alpha = jnp.sum(s * g) / curvature
        inner = pairs.times(g - alpha * y, diagonal)
        proposal = (jnp.sum(y * inner) / curvature - alpha) * s - inner
        slope, overlaps = jnp.sum(g * proposal), product(pairs.steps, y)
        is_kept = goes_on & jnp.isfinite(slope + jnp.sum(overlaps))
        slot = jnp.where(is_kept, age % max(self.memory - 1, 1), -1)
        pairs = pairs.with_pair(slot, s, y, curvature, overlaps)
        return LbfgsState(pairs, sizes, peaks, advantage, slope, age), proposal


def _misfit(diagonal: jax.Array, other: jax.Array, last: Secant) -> jax.Array:
    """How far s is from being parallel to `diagonal` y, as 1 / cos², over the same for `other`."""
    s, y = last
    steps = jnp.sum(s / diagonal * s) / jnp.sum(s / other * s)
    return steps * (jnp.sum(y * diagonal * y) / jnp.sum(y * other * y))
