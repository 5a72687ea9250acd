"""The step of Møller's scaled conjugate gradient (1993): a damped Newton step along a line."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import norm, typical_size
from nmjax.methods.protocol import Evaluation, Line, Secant, Verdict
from nmjax.methods.searches.lines import MAX_TRIES, ensure_descent, measure_decrease
from nmjax.methods.traits import declares

# Without a bound on the gain ratio, one overflow would damp the next step to nothing.
_MIN_GAIN_RATIO = -100


class MollerState(NamedTuple):
    """Slopes and curvatures are per unit of distance, not of step size."""

    least_probe: jax.Array  # the shortest distance over which to measure the curvature
    length: jax.Array  # of the line's direction
    origin_slope: jax.Array
    curvature: jax.Array  # NaN until the probe has measured it
    damping: jax.Array  # Møller's lambda, or zero before the first line
    tries: jax.Array


@declares(needs=("grad",))
class MollerSearch(NamedTuple):
    """Measure the curvature c with one extra gradient, and step by -slope / (c + damping).

    The damping follows the gain ratio: the actual decrease over the predicted one.
    """

    probe: float = 5e-5
    initial_damping: float = 1e-12

    def init(self, weights: jax.Array) -> MollerState:
        zero = jnp.zeros((), weights.dtype)
        probe = self.probe * typical_size(weights)
        return MollerState(probe, zero, zero, zero, zero, jnp.int32(0))

    def begin(self, state: MollerState, line: Line, last: Secant) -> tuple[MollerState, Line]:
        line, slope = ensure_descent(line)
        length = norm(line.direction)
        length = jnp.where(length > 0, length, 1)
        slope /= length
        # Møller's probe is fixed. That would be lost in rounding for large weights, or in float32.
        size = jnp.sum(jnp.abs(line.origin * line.direction)) / length
        probe = jnp.maximum(state.least_probe, float(jnp.finfo(size.dtype).eps) ** 0.5 * size)
        damping = jnp.where(state.damping > 0, state.damping, -self.initial_damping * slope)
        unknown = jnp.full_like(slope, jnp.nan)
        state = MollerState(state.least_probe, length, slope, unknown, damping, jnp.int32(0))
        return state, line._replace(step_size=probe / length)

    def judge(
        self, state: MollerState, line: Line, evaluation: Evaluation
    ) -> tuple[MollerState, Verdict]:
        distance = line.step_size * state.length
        slope = jnp.sum(evaluation.grad * line.direction) / state.length
        is_probe = jnp.isnan(state.curvature)

        measured = jnp.where(
            jnp.isnan(evaluation.value), jnp.nan, (slope - state.origin_slope) / distance
        )
        curvature = jnp.where(is_probe, measured, state.curvature)
        # The damped curvature must be positive.
        convex = jnp.where(curvature + state.damping <= 0, -2 * curvature, state.damping)

        mean_slope = state.length * (slope + state.origin_slope) / 2
        decrease = measure_decrease(line, evaluation.value, mean_slope)
        # The thresholds and the factors are Møller's.
        gain_ratio = jnp.fmax(decrease / (-distance * state.origin_slope / 2), _MIN_GAIN_RATIO)
        adapted = jnp.where(gain_ratio >= 0.75, state.damping / 4, state.damping)
        adapted += jnp.where(gain_ratio < 0.25, (curvature + state.damping) * (1 - gain_ratio), 0)

        damping = jnp.where(is_probe, convex, adapted)
        newton = -state.origin_slope / (curvature + damping) / state.length
        # If the probe was not finite, probe again closer in.
        retry = line._replace(step_size=jnp.where(jnp.isnan(newton), line.step_size / 10, newton))
        accepted = (decrease >= 0) & (~is_probe | (state.origin_slope == 0))
        gave_up = ~accepted & (state.tries >= MAX_TRIES)
        state = state._replace(curvature=curvature, damping=damping, tries=state.tries + 1)
        return state, Verdict(accepted, gave_up, retry)
