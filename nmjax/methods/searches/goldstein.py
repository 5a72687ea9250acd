"""A search for a step that meets Goldstein's conditions, on values alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import Evaluation, Line, Secant, Verdict
from nmjax.methods.searches.lines import (
    MARGIN,
    MAX_GROWTH,
    MAX_TRIES,
    descending,
    is_too_short_to_tell,
    resolution,
)


class GoldsteinState(NamedTuple):
    """State of `GoldsteinSearch`."""

    origin_slope: jax.Array
    low: jax.Array
    """The longest step size found too short."""
    high: jax.Array
    """The shortest found too long, or infinity."""
    tries: jax.Array
    is_last: jax.Array
    """Whether the search has failed, and is going back to `low`."""


class GoldsteinSearch(NamedTuple):
    """Find t for which E falls by between `slope_rtol` and `max_slope_rtol` times -t <g, d>."""

    slope_rtol: float = 0.25
    max_slope_rtol: float = 0.75

    @property
    def needs(self) -> tuple[str, ...]:
        return ()

    def init(self, weights: jax.Array) -> GoldsteinState:
        return _unbracketed(jnp.zeros((), weights.dtype))

    def begin(self, state: GoldsteinState, line: Line, last: Secant) -> tuple[GoldsteinState, Line]:
        line, slope = descending(line)
        return _unbracketed(slope), line

    def judge(
        self, state: GoldsteinState, line: Line, evaluation: Evaluation
    ) -> tuple[GoldsteinState, Verdict]:
        t = line.step_size
        fall, predicted = line.origin_value - evaluation.value, -t * state.origin_slope
        lowers = fall >= self.slope_rtol * predicted
        is_unseen = jnp.isinf(state.high) & is_too_short_to_tell(line, fall, predicted)
        is_long_enough = (fall <= self.max_slope_rtol * predicted) & ~is_unseen
        accepted = lowers & (is_long_enough | state.is_last | (state.origin_slope == 0))

        is_short = lowers | is_unseen
        low, high = jnp.where(is_short, t, state.low), jnp.where(is_short, state.high, t)
        # On the parabola through this trial, aim for the middle of the allowed range.
        middle = (self.slope_rtol + self.max_slope_rtol) / 2
        aim = t * (1 - middle) * predicted / jnp.maximum(predicted - fall, 0)
        margin = MARGIN * (high - low)
        step_size = jnp.where(
            jnp.isinf(high),
            jnp.fmin(jnp.where(is_unseen, jnp.inf, aim), MAX_GROWTH * t),
            jnp.minimum(jnp.fmax(aim, low + margin), high - margin),
        )

        # On an endless slope, or at the edge of the domain, no step is long enough.
        is_futile = -high * state.origin_slope <= resolution(line)
        is_last = (low > (1 - 1e-4) * high) | is_futile | (state.tries >= MAX_TRIES)
        gave_up = ~accepted & (state.is_last | (is_last & (low == 0)))
        retry = line._replace(step_size=jnp.where(is_last, low, step_size))
        state = GoldsteinState(state.origin_slope, low, high, state.tries + 1, is_last)
        return state, Verdict(accepted, gave_up, retry)


def _unbracketed(slope: jax.Array) -> GoldsteinState:
    low, high = jnp.zeros_like(slope), jnp.full_like(slope, jnp.inf)
    return GoldsteinState(slope, low, high, jnp.int32(0), jnp.bool_(False))
