"""Polak's two-sided form of Armijo's rule, which lengthens a step as well as shortening it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import Evaluation, Line, Secant, Verdict
from nmjax.methods.searches.lines import ensure_descent, is_within_rounding, resolution
from nmjax.methods.traits import declares

_MAX_SHRINKAGE = 1e38  # of the step size on one line: about the range of float32


class PolakState(NamedTuple):
    origin_slope: jax.Array
    first_size: jax.Array  # the step size last accepted, with which the next line begins
    has_failed: jax.Array  # whether a step on this line was too long


@declares(needs=())
class PolakSearch(NamedTuple):
    """Find a power t of `factor` that meets the Armijo condition while t / factor does not.

    A step that has grown is known to be the longest only when the next fails, so it is evaluated a
    second time.
    """

    slope_rtol: float = 1 / 3
    factor: float = 0.5

    def init(self, weights: jax.Array) -> PolakState:
        zero = jnp.zeros((), weights.dtype)
        return PolakState(zero, zero + 1, jnp.bool_(False))

    def begin(self, state: PolakState, line: Line, last: Secant) -> tuple[PolakState, Line]:
        line, slope = ensure_descent(line)
        # With no slope, every step passes, so the step must not be allowed to grow.
        state = PolakState(slope, state.first_size, has_failed=slope == 0)
        return state, line._replace(step_size=state.first_size)

    def judge(
        self, state: PolakState, line: Line, evaluation: Evaluation
    ) -> tuple[PolakState, Verdict]:
        t = line.step_size
        decrease, predicted = line.origin_value - evaluation.value, -t * state.origin_slope
        meets_armijo = decrease >= self.slope_rtol * predicted
        may_grow = ~state.has_failed & jnp.isfinite(t / self.factor)
        accepted = meets_armijo & ~may_grow

        grows = may_grow & (meets_armijo | is_within_rounding(line, decrease, predicted))
        is_unresolved = ~(predicted > resolution(line)) | (t * _MAX_SHRINKAGE < state.first_size)
        retry = line._replace(step_size=jnp.where(grows, t / self.factor, t * self.factor))
        state = PolakState(state.origin_slope, jnp.where(accepted, t, state.first_size), ~grows)
        return state, Verdict(accepted, ~accepted & ~grows & is_unresolved, retry)
