"""Backtracking by cubic interpolation, under Zhang and Hager's averaged reference."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import rounding
from nmjax.methods.protocol import Evaluation, Gauges, Line, Secant, Verdict
from nmjax.methods.searches.horizon import Average, AveragedHorizon
from nmjax.methods.searches.lines import MARGIN, MAX_TRIES, descending, fall_along
from nmjax.methods.searches.wolfe import Sample, cubic_minimum

_SLOPE_RTOL = 1e-4
_IDLE_EVALS = 30  # and a fifth of those spent, since a slow run is also an uneven one


class CubicState(NamedTuple):
    """State of `CubicSearch`."""

    average: Average
    origin_slope: jax.Array
    tries: jax.Array
    lowest: jax.Array
    """The loss, when it last fell by more than rounding."""
    flattest: jax.Array
    """The least 1-norm of the gradient since then."""
    idle: jax.Array
    """The evaluations since either of those fell."""
    spent: jax.Array


class CubicSearch(NamedTuple):
    """Shorten t until E(w + t d) <= an average of the past values + 1e-4 t <g, d>.

    It never lengthens a step: a quasi-Newton direction that has damping does not need that. Once
    precision has run out, so that neither the loss nor the gradient falls, it gives up.
    """

    horizon: AveragedHorizon = AveragedHorizon(0.5)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("grad",)

    def gauges(self, state: CubicState) -> Gauges:
        return Gauges(state.average.reference)

    def init(self, weights: jax.Array) -> CubicState:
        inf, zero = jnp.full((), jnp.inf, weights.dtype), jnp.int32(0)
        average = self.horizon.init(weights)
        return CubicState(average, jnp.zeros_like(inf), zero, inf, inf, zero, zero)

    def begin(self, state: CubicState, line: Line, last: Secant) -> tuple[CubicState, Line]:
        line, slope = descending(line)
        value, steepness = line.origin_value, jnp.sum(jnp.abs(line.origin_grad))
        has_fallen = value + rounding(value) < state.lowest
        is_flatter = has_fallen | (steepness < state.flattest)
        return state._replace(
            average=self.horizon.add(state.average, value),
            origin_slope=slope,
            tries=jnp.int32(0),
            lowest=jnp.where(has_fallen, value, state.lowest),
            flattest=jnp.where(is_flatter, steepness, state.flattest),
            idle=jnp.where(is_flatter, 0, state.idle),
        ), line

    def judge(
        self, state: CubicState, line: Line, evaluation: Evaluation
    ) -> tuple[CubicState, Verdict]:
        origin = Sample(jnp.zeros_like(evaluation.value), line.origin_value, state.origin_slope)
        trial = Sample(line.step_size, evaluation.value, jnp.sum(evaluation.grad * line.direction))
        fall = fall_along(line, trial.height, (origin.slope + trial.slope) / 2)
        slack = jnp.maximum(state.average.reference - origin.height, 0)
        is_spent = state.idle >= _IDLE_EVALS + state.spent // 5
        accepted = (fall + slack >= -_SLOPE_RTOL * trial.t * origin.slope) & ~is_spent

        aim, _ = cubic_minimum(origin, trial)
        retry = line._replace(step_size=trial.t * jnp.minimum(jnp.fmax(aim, MARGIN), 0.5))
        # After a step that was far too short, the next is longer. That leads somewhere.
        is_idle = ~(accepted & (trial.slope < origin.slope / 2))
        state = state._replace(
            tries=state.tries + 1,
            idle=state.idle + is_idle.astype(jnp.int32),
            spent=state.spent + 1,
            # An Optax loop may go on, with another loss, so the record is not held against it.
            lowest=jnp.where(is_spent, jnp.inf, state.lowest),
        )
        return state, Verdict(accepted, is_spent | (~accepted & (state.tries > MAX_TRIES)), retry)
