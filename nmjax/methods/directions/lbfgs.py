"""The limited-memory BFGS direction, with a diagonal preconditioner."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.methods.directions.damping import DAMPING, INITIAL_SCALE, Damped, damp
from nmjax.methods.numerics import product, zero_unless_finite
from nmjax.methods.protocol import Evaluation, Secant
from nmjax.methods.sizes import grown, initial_sizes
from nmjax.methods.states import Scratch
from nmjax.methods.traits import declares

MEMORY = 10
_FIRST_STEP = 0.25  # of each weight's size
_PEAK_FLOOR = 1e-4  # a gradient this far below the mean is scaled up no further
_ADVANTAGE_DECAY = 0.7  # per step


class Pairs(NamedTuple):
    """A ring buffer of secant pairs, in the compact form of Byrd, Nocedal and Schnabel (1994).

    That form takes four matrix products, where the two-loop recursion takes kernels for each pair.
    """

    steps: Scratch
    grad_changes: Scratch
    curvatures: jax.Array  # <s, y>, or zero for a slot that is not in use
    slopes: jax.Array  # `steps @ g` for the latest gradient
    inverse: jax.Array  # of their R, which holds <s_i, y_j> wherever i is no newer than j

    def with_pair(self, slot: jax.Array, last: Secant, pair: Damped, g: jax.Array) -> "Pairs":
        """Write a pair to a slot. An unusable pair clears the whole memory."""

        def written(ring: Scratch, row: jax.Array) -> Scratch:
            return Scratch(jax.lax.dynamic_update_index_in_dim(ring.array, row, slot, 0))

        steps = written(self.steps, last.step)
        is_new = jnp.arange(len(self.curvatures), dtype=slot.dtype) == slot
        curvatures = jnp.where(
            pair.is_usable, jnp.where(is_new, pair.curvature, self.curvatures), 0
        )
        is_used = curvatures > 0
        slopes = jnp.where(is_used, product(steps.array, g), 0)
        s_dot_y = pair.y_share * (slopes - self.slopes) + pair.grad_share * slopes
        # R is triangular in order of age, so its inverse loses and gains just a row and a column.
        kept = jnp.where(is_new[:, None] | is_new[None], 0, self.inverse)
        column = jnp.where(is_new, 1, -product(kept, s_dot_y)) / pair.curvature
        inverse = jnp.where(pair.is_usable, jnp.where(is_new[None], column[:, None], kept), 0)
        grad_changes = written(self.grad_changes, pair.grad_change(last, g))
        return Pairs(steps, grad_changes, curvatures, slopes, inverse)

    def times(self, g: jax.Array, diagonal: jax.Array) -> jax.Array:
        """H g for the latest gradient, where H is the diagonal after an update for each pair."""
        alphas = product(self.inverse, self.slopes)
        scaled = diagonal * (g - product(alphas, self.grad_changes.array))
        corrections = self.curvatures * alphas - product(self.grad_changes.array, scaled)
        corrections = jnp.where(self.curvatures > 0, corrections, 0)
        return scaled + product(product(corrections, self.inverse), self.steps.array)


class LbfgsState(NamedTuple):
    pairs: Pairs
    sizes: jax.Array
    peaks: jax.Array  # the recent maximum of each entry of |g|, times that weight's size
    advantage: jax.Array  # positive if the preconditioner has fitted recent steps better than none
    slope: jax.Array  # <g, -H g>
    age: jax.Array  # steps since the memory was cleared


@declares(knows_curvature=True)
class Lbfgs(NamedTuple):
    """-H g, where H is a diagonal after damped BFGS updates for the last `memory` steps.

    With `precondition`, the diagonal is each weight's size over the recent peak of its gradient.
    The first step then moves every weight by the same share of its size, as Rprop's does, so that a
    saturated unit is not left behind. The diagonal is the square of the size if `precondition` is
    off, and also whenever that has fitted the recent steps better.
    """

    memory: int = MEMORY
    damping: float = DAMPING
    precondition: bool = True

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
        age = jnp.where(pair.is_usable, state.age + 1, 0)
        # If the caller discards this state, the write stays, but the next one overwrites it.
        pairs = state.pairs.with_pair(state.age % self.memory, last, pair, g)

        sizes = grown(state.sizes, here.weights)
        sizes = jnp.where(pair.is_usable, sizes, initial_sizes(here.weights, g))
        # The peaks decay by half at first and then ever more slowly, because the stored pairs work
        # best over a diagonal that holds still.
        decay = 1 - 10 / (20 + age.astype(g.dtype))
        peaks = jnp.maximum(jnp.where(pair.is_usable, decay * state.peaks, 0), jnp.abs(g) * sizes)
        per_peak = 1 / jnp.mean(peaks)

        # With weights in units of their sizes, and gradients in units of the mean peak, the
        # diagonal D is 1 / stiffness.
        s2 = jnp.square(last.step / sizes)
        y2 = jnp.square(pair.grad_change(last, g) * sizes * per_peak)
        ydy, advantage = jnp.sum(y2), state.advantage
        if self.precondition:
            stiffness, first_length = peaks * per_peak + _PEAK_FLOOR, jnp.ones_like(per_peak)
            preconditioned_ydy = jnp.sum(y2 / stiffness)
            # A diagonal fits a step well if D y is parallel to s. This is the log of the ratio of
            # the squared cosines of that angle, with the preconditioner and without.
            gain = jnp.log(jnp.sum(s2) / jnp.sum(s2 * stiffness) * (ydy / preconditioned_ydy))
            has_gain = pair.is_usable & jnp.isfinite(gain)
            advantage = jnp.where(has_gain, _ADVANTAGE_DECAY * advantage + gain, 0)
            stiffness = jnp.where(advantage >= 0, stiffness, 1)
            ydy = jnp.where(advantage >= 0, preconditioned_ydy, ydy)
        else:
            stiffness, first_length = jnp.ones_like(peaks), jnp.max(peaks) * per_peak

        scale = INITIAL_SCALE * (pair.curvature * per_peak) / ydy
        scale = jnp.where(pair.is_usable, scale, _FIRST_STEP / first_length) * per_peak
        proposal = -pairs.times(g, zero_unless_finite(sizes * (sizes * scale) / stiffness))
        return LbfgsState(pairs, sizes, peaks, advantage, jnp.sum(g * proposal), age), proposal
