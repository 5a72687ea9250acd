"""Polak's two-sided form of Armijo's rule, which lengthens a step as well as shortening it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import Evaluation, Line, Secant, Verdict
from nmjax.methods.searches.lines import descending, is_too_short_to_tell, resolution

_LARGEST_CHANGE = 1e38  # in the step size, on one line


class PolakState(NamedTuple):
    """State of `PolakSearch`."""

    origin_slope: jax.Array
    first_size: jax.Array
    """The step size last accepted, with which the next line begins."""
    has_failed: jax.Array
    """Whether a step on this line was too long."""


class PolakSearch(NamedTuple):
    """Find a power t of `factor` that passes Armijo's test while t / factor fails it."""

    slope_rtol: float = 1 / 3
    factor: float = 0.5

    @property
    def needs(self) -> tuple[str, ...]:
        return ()

    def init(self, weights: jax.Array) -> PolakState:
        zero = jnp.zeros((), weights.dtype)
        return PolakState(zero, zero + 1, jnp.bool_(False))

    def begin(self, state: PolakState, line: Line, last: Secant) -> tuple[PolakState, Line]:
        line, slope = descending(line)
        # With no slope, no step is too long.
        return PolakState(slope, state.first_size, slope == 0), line._replace(
            step_size=state.first_size
        )

    def judge(
        self, state: PolakState, line: Line, evaluation: Evaluation
    ) -> tuple[PolakState, Verdict]:
        t = line.step_size
        fall, predicted = line.origin_value - evaluation.value, -t * state.origin_slope
        passes = fall >= self.slope_rtol * predicted
        may_grow = ~state.has_failed & jnp.isfinite(t / self.factor)
        accepted = passes & ~may_grow

        grows = may_grow & (passes | is_too_short_to_tell(line, fall, predicted))
        is_futile = ~(predicted > resolution(line)) | (t * _LARGEST_CHANGE < state.first_size)
        retry = line._replace(step_size=jnp.where(grows, t / self.factor, t * self.factor))
        state = PolakState(state.origin_slope, jnp.where(accepted, t, state.first_size), ~grows)
        return state, Verdict(accepted, ~accepted & ~grows & is_futile, retry)
