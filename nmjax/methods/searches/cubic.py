"""Backtracking by cubic interpolation, under Zhang and Hager's nonmonotone Armijo condition."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import rounding
from nmjax.methods.protocol import Evaluation, Gauges, Line, Secant, Verdict
from nmjax.methods.searches.horizon import Average, AveragedHorizon
from nmjax.methods.searches.lines import (
    MARGIN,
    MAX_TRIES,
    Sample,
    cubic_minimum,
    ensure_descent,
    measure_decrease,
)
from nmjax.methods.traits import declares

_SLOPE_RTOL = 1e-4
_PATIENCE = 30  # evaluations without progress


class CubicState(NamedTuple):
    average: Average
    origin_slope: jax.Array
    tries: jax.Array  # on the current line
    lowest: jax.Array  # the loss, when it last fell by more than rounding error
    flattest: jax.Array  # the smallest 1-norm of the gradient since then
    idle: jax.Array  # evaluations since either of those fell
    spent: jax.Array  # evaluations in all


@declares(needs=("grad",))
class CubicSearch(NamedTuple):
    """Shorten t until E(w + t d) <= an average of the past losses + 1e-4 t <g, d>.

    Cubic interpolation cuts a rejected t to between a tenth and a half. A step is never lengthened,
    since a damped quasi-Newton update needs no curvature condition. The search gives up once
    precision has run out, so that neither the loss nor the gradient falls any more.
    """

    horizon: AveragedHorizon = AveragedHorizon(0.5)

    def gauges(self, state: CubicState) -> Gauges:
        return Gauges(state.average.reference)

    def init(self, weights: jax.Array) -> CubicState:
        inf, zero = jnp.full((), jnp.inf, weights.dtype), jnp.int32(0)
        average = self.horizon.init(weights)
        return CubicState(average, jnp.zeros_like(inf), zero, inf, inf, zero, zero)

    def begin(self, state: CubicState, line: Line, last: Secant) -> tuple[CubicState, Line]:
        line, slope = ensure_descent(line)
        value, grad_norm = line.origin_value, jnp.sum(jnp.abs(line.origin_grad))
        has_fallen = value + rounding(value) < state.lowest
        has_progressed = has_fallen | (grad_norm < state.flattest)
        state = state._replace(
            average=self.horizon.add(state.average, value),
            origin_slope=slope,
            tries=jnp.int32(0),
            lowest=jnp.where(has_fallen, value, state.lowest),
            flattest=jnp.where(has_progressed, grad_norm, state.flattest),
            idle=jnp.where(has_progressed, 0, state.idle),
        )
        return state, line

    def judge(
        self, state: CubicState, line: Line, evaluation: Evaluation
    ) -> tuple[CubicState, Verdict]:
        origin = Sample(jnp.zeros_like(evaluation.value), line.origin_value, state.origin_slope)
        trial = Sample.of(line, evaluation)
        decrease = measure_decrease(line, trial.height, (origin.slope + trial.slope) / 2)
        allowed_rise = jnp.maximum(state.average.reference - origin.height, 0)
        # A slow run also progresses unevenly, so the wait grows by a fifth of the run's length.
        has_stalled = state.idle >= _PATIENCE + state.spent // 5
        accepted = (decrease + allowed_rise >= -_SLOPE_RTOL * trial.t * origin.slope) & ~has_stalled

        minimiser, _ = cubic_minimum(origin, trial)
        retry = line._replace(step_size=trial.t * jnp.minimum(jnp.fmax(minimiser, MARGIN), 0.5))
        # A step that still slopes steeply down is not idle: it was too short, and the next grows.
        is_idle = ~(accepted & (trial.slope < origin.slope / 2))
        state = state._replace(
            tries=state.tries + 1,
            idle=state.idle + is_idle.astype(jnp.int32),
            spent=state.spent + 1,
            # An Optax loop may carry on with another loss, so a stall clears the record.
            lowest=jnp.where(has_stalled, jnp.inf, state.lowest),
        )
        gave_up = has_stalled | (~accepted & (state.tries > MAX_TRIES))
        return state, Verdict(accepted, gave_up, retry)
