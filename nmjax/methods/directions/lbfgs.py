"""The quasi-Newton direction from the last few steps, over a diagonal that follows the gradient."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.methods.directions.damping import BOLDNESS, DAMPING, Damped, damp
from nmjax.methods.numerics import product, zero_unless_finite
from nmjax.methods.protocol import Evaluation, Scratch, Secant
from nmjax.methods.sizes import grown, sizes_at

MEMORY = 10
_FIRST_STEP = 0.25  # of each weight's size
_FLOOR = 1e-4  # a gradient this far below the mean is scaled up no further
_RECALL = 0.7


class Pairs(NamedTuple):
    """A ring of the latest secants, in the compact form of Byrd, Nocedal and Schnabel (1994).

    It takes four matrix products where the usual two loops take a kernel or two for each pair.
    """

    steps: Scratch
    grad_changes: Scratch
    curvatures: jax.Array
    """Zero for a slot that is not in use."""
    slopes: jax.Array
    """`steps @ g` for the latest gradient."""
    inverse: jax.Array
    """Of the matrix with <s_i, y_j> wherever i is no newer than j. An unused slot has zeros."""

    def with_pair(self, slot: jax.Array, last: Secant, pair: Damped, g: jax.Array) -> "Pairs":
        """Put a pair in a slot. If it is of no use, forget them all."""

        def written(ring: Scratch, row: jax.Array) -> Scratch:
            return Scratch(jax.lax.dynamic_update_index_in_dim(ring.array, row, slot, 0))

        steps = written(self.steps, last.step)
        is_new = jnp.arange(len(self.curvatures), dtype=slot.dtype) == slot
        curvatures = jnp.where(
            pair.is_usable, jnp.where(is_new, pair.curvature, self.curvatures), 0
        )
        is_used = curvatures > 0
        slopes = jnp.where(is_used, product(steps.array, g), 0)
        overlaps = pair.y_share * (slopes - self.slopes) + pair.grad_share * slopes
        # The matrix is triangular by age, so its inverse loses and gains just a row and a column.
        kept = jnp.where(is_new[:, None] | is_new[None], 0, self.inverse)
        column = jnp.where(is_new, 1, -product(kept, overlaps)) / pair.curvature
        inverse = jnp.where(pair.is_usable, jnp.where(is_new[None], column[:, None], kept), 0)
        grad_changes = written(self.grad_changes, pair.grad_change(last, g))
        return Pairs(steps, grad_changes, curvatures, slopes, inverse)

    def times(self, g: jax.Array, diagonal: jax.Array) -> jax.Array:
        """H g for the latest gradient, where H is the diagonal after an update for each pair."""
        alphas = product(self.inverse, self.slopes)
        scaled = diagonal * (g - product(alphas, self.grad_changes.array))
        misfits = self.curvatures * alphas - product(self.grad_changes.array, scaled)
        misfits = jnp.where(self.curvatures > 0, misfits, 0)
        return scaled + product(product(misfits, self.inverse), self.steps.array)


class LbfgsState(NamedTuple):
    """State of `Lbfgs`."""

    pairs: Pairs
    sizes: jax.Array
    peaks: jax.Array
    """The recent maximum of each entry of |g|, times its size."""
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

        m, n = self.memory, len(weights)
        pairs = Pairs(Scratch(zeros(m, n)), Scratch(zeros(m, n)), zeros(m), zeros(m), zeros(m, m))
        return LbfgsState(pairs, zeros(n), zeros(n), zeros(), zeros(), jnp.int32(0))

    def propose(
        self, state: LbfgsState, here: Evaluation, last: Secant
    ) -> tuple[LbfgsState, jax.Array]:
        g = here.grad
        pair = damp(last, g, state.slope, self.damping)
        goes_on = pair.is_usable
        age = jnp.where(goes_on, state.age + 1, 0)
        # A step that is discarded spoils only the slot that the next one will take.
        pairs = state.pairs.with_pair(state.age % self.memory, last, pair, g)

        sizes = jnp.where(goes_on, grown(state.sizes, here.weights), sizes_at(here.weights, g))
        # The peaks fade ever more slowly, since the pairs do best over a diagonal that holds still.
        fading = 1 - 10 / (20 + age.astype(g.dtype))
        peaks = jnp.maximum(jnp.where(goes_on, fading * state.peaks, 0), jnp.abs(g) * sizes)
        per_peak = 1 / jnp.mean(peaks)

        # Measured against the sizes and the mean peak, the diagonal is 1 / stiffness.
        s2 = jnp.square(last.step / sizes)
        y2 = jnp.square(pair.grad_change(last, g) * sizes * per_peak)
        y_size, advantage = jnp.sum(y2), state.advantage
        if self.precondition:
            stiffness, first_length = peaks * per_peak + _FLOOR, jnp.ones_like(per_peak)
            scaled_size = jnp.sum(y2 / stiffness)
            # A diagonal's misfit is 1 / cos² of the angle between s and the diagonal times y.
            gain = jnp.log(jnp.sum(s2) / jnp.sum(s2 * stiffness) * (y_size / scaled_size))
            advantage = jnp.where(goes_on & jnp.isfinite(gain), _RECALL * advantage + gain, 0)
            stiffness = jnp.where(advantage >= 0, stiffness, 1)
            y_size = jnp.where(advantage >= 0, scaled_size, y_size)
        else:
            stiffness, first_length = jnp.ones_like(peaks), jnp.max(peaks) * per_peak

        bold = BOLDNESS * (pair.curvature * per_peak) / y_size
        scale = jnp.where(goes_on, bold, _FIRST_STEP / first_length) * per_peak
        proposal = -pairs.times(g, zero_unless_finite(sizes * (sizes * scale) / stiffness))
        return LbfgsState(pairs, sizes, peaks, advantage, jnp.sum(g * proposal), age), proposal
