"""A search for a step that meets the Wolfe conditions, by cubic interpolation within a bracket."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import Evaluation, Line, Secant, Verdict, choose
from nmjax.methods.searches.lines import (
    MARGIN,
    MAX_GROWTH,
    MAX_TRIES,
    PARABOLA_RTOL,
    Sample,
    cubic_minimum,
    ensure_descent,
    measure_decrease,
)
from nmjax.methods.traits import declares

_EXACT_RTOL = 1e-6  # a slope this small beside the origin's counts as zero
_MIN_BRACKET = 1e-3  # times `curv_rtol`: the relative width at which a bracket has collapsed


class WolfeState(NamedTuple):
    origin_slope: jax.Array
    low: Sample  # the near end of the bracket: it meets the Armijo condition, and slopes down
    high: Sample  # the far end, whose t is infinite until a trial has been too long
    tries: jax.Array
    is_exact: jax.Array  # whether the trial is at the minimum of the last interpolant
    is_last: jax.Array  # whether the search has failed, and is going back to `low`


@declares(needs=("grad",))
class WolfeSearch(NamedTuple):
    """Find t with E(w + t d) <= E + slope_rtol t <g, d> and <g(w + t d), d> >= curv_rtol <g, d>.

    If `strong`, the new slope is bounded above as well, and a line that proves to be a parabola is
    minimised exactly, which is what conjugate directions need to finish a quadratic in n steps.
    """

    slope_rtol: float = 1e-4
    curv_rtol: float = 0.9
    strong: bool = False

    def init(self, weights: jax.Array) -> WolfeState:
        zero = jnp.zeros((), weights.dtype)
        return _unbracketed(zero, zero)

    def begin(self, state: WolfeState, line: Line, last: Secant) -> tuple[WolfeState, Line]:
        line, slope = ensure_descent(line)
        return _unbracketed(line.origin_value, slope), line

    def judge(
        self, state: WolfeState, line: Line, evaluation: Evaluation
    ) -> tuple[WolfeState, Verdict]:
        trial = Sample.of(line, evaluation)
        steepness = -state.origin_slope
        decrease = measure_decrease(line, trial.height, (trial.slope - steepness) / 2)
        meets_armijo = decrease >= self.slope_rtol * trial.t * steepness
        new_steepness = jnp.abs(trial.slope) if self.strong else -trial.slope
        meets_curvature = new_steepness <= self.curv_rtol * steepness

        # The trial replaces one end of the bracket. Extrapolate until there is a far end.
        is_short = meets_armijo & (trial.slope < 0)
        low, high = choose(is_short, (trial, state.high), (state.low, trial))
        is_open = jnp.isinf(high.t)
        near, far = choose(is_open, (state.low, low), (low, high))
        minimiser, is_parabola = cubic_minimum(near, far)
        margin = jnp.where(is_parabola, PARABOLA_RTOL, MARGIN)
        fraction = jnp.where(
            is_open,
            jnp.fmin(jnp.maximum(minimiser, 1 + margin), MAX_GROWTH),
            jnp.minimum(jnp.fmax(minimiser, margin), 1 - margin),
        )
        step_size = near.t + fraction * (far.t - near.t)

        # On a parabola, the strong search goes on to the exact minimum.
        may_stop = state.is_exact | ~is_parabola | (jnp.abs(trial.slope) <= _EXACT_RTOL * steepness)
        is_acceptable = meets_curvature & (may_stop | (not self.strong))
        accepted = meets_armijo & (is_acceptable | state.is_last)

        # No t may meet the curvature condition: at a kink, on an unbounded slope, or in a bracket
        # so narrow that the weights round to those at one end. Then settle for `low`.
        has_collapsed = low.t > (1 - _MIN_BRACKET * self.curv_rtol) * high.t
        end = choose(is_short, state.low, state.high)
        repeats_end = (
            ~is_open & (trial.height == end.height) & (trial.slope == end.slope) & (low.t > 0)
        )
        is_last = has_collapsed | repeats_end | (state.tries >= MAX_TRIES)
        gave_up = ~accepted & (state.is_last | (is_last & (low.t == 0)))
        last_resort = jnp.where(low.height <= line.origin_value, low.t, 0)
        retry = line._replace(step_size=jnp.where(is_last, last_resort, step_size))
        state = WolfeState(
            state.origin_slope, low, high, state.tries + 1, fraction == minimiser, is_last
        )
        return state, Verdict(accepted, gave_up, retry)


def _unbracketed(value: jax.Array, slope: jax.Array) -> WolfeState:
    low, no = Sample(jnp.zeros_like(value), value, slope), jnp.bool_(False)
    high = low._replace(t=jnp.full_like(value, jnp.inf))
    return WolfeState(slope, low, high, jnp.int32(0), no, no)
