"""A search for a step that meets Wolfe's conditions, by cubic interpolation within a bracket."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import rounding
from nmjax.methods.protocol import Evaluation, Line, Secant, Verdict, choose
from nmjax.methods.searches.lines import MARGIN, MAX_GROWTH, MAX_TRIES, descending, fall_along

_QUADRATIC_RTOL = 1e-4


class Sample(NamedTuple):
    """The loss along the line. Optax looks up `step_size` and `value`, so those names are taken."""

    t: jax.Array
    height: jax.Array
    slope: jax.Array


class WolfeState(NamedTuple):
    """State of `WolfeSearch`."""

    origin_slope: jax.Array
    low: Sample
    """Lowers the loss enough, and still slopes down."""
    high: Sample
    """Does not. Its t is infinite until there is one."""
    tries: jax.Array
    is_exact: jax.Array
    """Whether the trial is at the minimum of the last interpolant."""
    is_last: jax.Array
    """Whether the search has failed, and is going back to `low`."""


class WolfeSearch(NamedTuple):
    """Find t with E(w + t d) <= E + slope_rtol t <g, d> and <g(w + t d), d> >= curv_rtol <g, d>.

    If `strong`, the new slope is bounded above as well, and a line that proves to be a parabola is
    minimised exactly, which is what conjugate directions need to finish a quadratic in n steps.
    """

    slope_rtol: float = 1e-4
    curv_rtol: float = 0.9
    strong: bool = False

    @property
    def needs(self) -> tuple[str, ...]:
        return ("grad",)

    def init(self, weights: jax.Array) -> WolfeState:
        zero = jnp.zeros((), weights.dtype)
        return _unbracketed(zero, zero)

    def begin(self, state: WolfeState, line: Line, last: Secant) -> tuple[WolfeState, Line]:
        line, slope = descending(line)
        return _unbracketed(line.origin_value, slope), line

    def judge(
        self, state: WolfeState, line: Line, evaluation: Evaluation
    ) -> tuple[WolfeState, Verdict]:
        trial = Sample(line.step_size, evaluation.value, jnp.sum(evaluation.grad * line.direction))
        steepness = -state.origin_slope
        fall = fall_along(line, trial.height, (trial.slope - steepness) / 2)
        lowers = fall >= self.slope_rtol * trial.t * steepness
        is_flat = (
            jnp.abs(trial.slope) if self.strong else -trial.slope
        ) <= self.curv_rtol * steepness

        is_short = lowers & (trial.slope < 0)
        low, high = choose(is_short, (trial, state.high), (state.low, trial))
        is_open = jnp.isinf(high.t)
        near, far = choose(is_open, (state.low, low), (low, high))
        aim, is_parabola = cubic_minimum(near, far)
        margin = jnp.where(is_parabola, _QUADRATIC_RTOL, MARGIN)
        fraction = jnp.where(
            is_open,
            jnp.fmin(jnp.maximum(aim, 1 + margin), MAX_GROWTH),
            jnp.minimum(jnp.fmax(aim, margin), 1 - margin),
        )
        step_size = near.t + fraction * (far.t - near.t)

        is_settled = state.is_exact | ~is_parabola | (jnp.abs(trial.slope) <= 1e-6 * steepness)
        accepted = lowers & ((is_flat & (is_settled | (not self.strong))) | state.is_last)
        # A kink or an endless slope has no flat point. The loss is then lowered, and no more.
        is_closed = low.t > (1 - 1e-3 * self.curv_rtol) * high.t
        # Nor has a bracket so narrow that the weights round to those at one of its ends.
        end = choose(is_short, state.low, state.high)
        is_repeat = (
            ~is_open & (trial.height == end.height) & (trial.slope == end.slope) & (low.t > 0)
        )
        is_last = is_closed | is_repeat | (state.tries >= MAX_TRIES)
        gave_up = ~accepted & (state.is_last | (is_last & (low.t == 0)))
        last_resort = jnp.where(low.height <= line.origin_value, low.t, 0)
        retry = line._replace(step_size=jnp.where(is_last, last_resort, step_size))
        state = WolfeState(state.origin_slope, low, high, state.tries + 1, fraction == aim, is_last)
        return state, Verdict(accepted, gave_up, retry)


def _unbracketed(value: jax.Array, slope: jax.Array) -> WolfeState:
    origin, no = Sample(jnp.zeros_like(value), value, slope), jnp.bool_(False)
    endless = origin._replace(t=jnp.full_like(value, jnp.inf))
    return WolfeState(slope, origin, endless, jnp.int32(0), no, no)


def cubic_minimum(near: Sample, far: Sample) -> tuple[jax.Array, jax.Array]:
    """Where the cubic through two samples is lowest, and whether it is a parabola.

    The place is a fraction of the way from `near`, which slopes down. It is NaN if there is none.
    """
    width = far.t - near.t
    excess = far.height - near.height - width * (near.slope + far.slope) / 2
    excess = jnp.where(
        (jnp.abs(excess) <= rounding(near.height)) | (far.height == near.height), 0, excess
    )
    # In units of the slope at `near`, the slope at the fraction u is -1 + rise u + bend u (1 - u).
    rise, bend = 1 - far.slope / near.slope, -6 * excess / (width * near.slope)
    denominator = rise + bend + jnp.sqrt((rise + bend) ** 2 - 4 * bend)
    aim = jnp.where(denominator > 0, 2 / denominator, jnp.nan)
    return aim, jnp.abs(bend) < _QUADRATIC_RTOL * rise
