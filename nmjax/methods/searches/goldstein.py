"""A search for a step that meets the Goldstein conditions, on values alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import Evaluation, Line, Secant, Verdict
from nmjax.methods.searches.lines import (
    MARGIN,
    MAX_GROWTH,
    MAX_TRIES,
    ensure_descent,
    is_within_rounding,
    resolution,
)
from nmjax.methods.traits import declares

_MIN_BRACKET = 1e-4  # the relative width at which a bracket has collapsed


class GoldsteinState(NamedTuple):
    origin_slope: jax.Array
    low: jax.Array  # the longest step size found too short
    high: jax.Array  # the shortest found too long, or infinity
    tries: jax.Array
    is_last: jax.Array  # whether the search has failed, and is going back to `low`


@declares(needs=())
class GoldsteinSearch(NamedTuple):
    """Find t for which E falls by between `slope_rtol` and `max_slope_rtol` times -t <g, d>."""

    slope_rtol: float = 0.25
    max_slope_rtol: float = 0.75

    def init(self, weights: jax.Array) -> GoldsteinState:
        return _unbracketed(jnp.zeros((), weights.dtype))

    def begin(self, state: GoldsteinState, line: Line, last: Secant) -> tuple[GoldsteinState, Line]:
        line, slope = ensure_descent(line)
        return _unbracketed(slope), line

    def judge(
        self, state: GoldsteinState, line: Line, evaluation: Evaluation
    ) -> tuple[GoldsteinState, Verdict]:
        t = line.step_size
        decrease, predicted = line.origin_value - evaluation.value, -t * state.origin_slope
        meets_armijo = decrease >= self.slope_rtol * predicted
        is_tiny = jnp.isinf(state.high) & is_within_rounding(line, decrease, predicted)
        is_long_enough = (decrease <= self.max_slope_rtol * predicted) & ~is_tiny
        accepted = meets_armijo & (is_long_enough | state.is_last | (state.origin_slope == 0))

        is_short = meets_armijo | is_tiny
        low, high = jnp.where(is_short, t, state.low), jnp.where(is_short, state.high, t)
        # On the parabola through this trial, aim for the middle of the allowed range.
        middle = (self.slope_rtol + self.max_slope_rtol) / 2
        target = t * (1 - middle) * predicted / jnp.maximum(predicted - decrease, 0)
        margin = MARGIN * (high - low)
        step_size = jnp.where(
            jnp.isinf(high),
            jnp.fmin(jnp.where(is_tiny, jnp.inf, target), MAX_GROWTH * t),
            jnp.minimum(jnp.fmax(target, low + margin), high - margin),
        )

        # On an unbounded slope, or at the edge of the domain, no step is long enough. Then settle
        # for `low`, as also when the whole bracket is lost in rounding.
        is_unresolved = -high * state.origin_slope <= resolution(line)
        is_last = (low > (1 - _MIN_BRACKET) * high) | is_unresolved | (state.tries >= MAX_TRIES)
        gave_up = ~accepted & (state.is_last | (is_last & (low == 0)))
        retry = line._replace(step_size=jnp.where(is_last, low, step_size))
        state = GoldsteinState(state.origin_slope, low, high, state.tries + 1, is_last)
        return state, Verdict(accepted, gave_up, retry)


def _unbracketed(slope: jax.Array) -> GoldsteinState:
    low, high = jnp.zeros_like(slope), jnp.full_like(slope, jnp.inf)
    return GoldsteinState(slope, low, high, jnp.int32(0), jnp.bool_(False))
