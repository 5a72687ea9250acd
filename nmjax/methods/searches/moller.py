"""The step of Møller's scaled conjugate gradient (1993): a damped Newton step along a line."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import norm, typical_size
from nmjax.methods.protocol import Evaluation, Line, Secant, Verdict
from nmjax.methods.searches.lines import MAX_TRIES, descending, fall_along

# After an overflow, Møller's update would damp the next step to nothing.
_WORST_RATIO = -100


class MollerState(NamedTuple):
    """State of `MollerSearch`. Slopes and curvatures are per unit of distance."""

    least_probe: jax.Array
    length: jax.Array
    """Of the line's direction."""
    origin_slope: jax.Array
    curvature: jax.Array
    """NaN until the probe has measured it."""
    damping: jax.Array
    """Møller's lambda; zero before the first line."""
    tries: jax.Array


class MollerSearch(NamedTuple):
    """Probe the curvature c, step by -slope / (c + damping), and adapt the damping to the fall."""

    probe: float = 5e-5
    initial_damping: float = 1e-12

    @property
    def needs(self) -> tuple[str, ...]:
        return ("grad",)

    def init(self, weights: jax.Array) -> MollerState:
        zero = jnp.zeros((), weights.dtype)
        probe = self.probe * typical_size(weights)
        return MollerState(probe, zero, zero, zero, zero, jnp.int32(0))

    def begin(self, state: MollerState, line: Line, last: Secant) -> tuple[MollerState, Line]:
        line, slope = descending(line)
        length = norm(line.direction)
        length = jnp.where(length > 0, length, 1)
        slope /= length
        # A fixed probe would be lost in the rounding of large weights, or of any in float32.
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
        convex = jnp.where(curvature + state.damping <= 0, -2 * curvature, state.damping)

        fall = fall_along(line, evaluation.value, state.length * (slope + state.origin_slope) / 2)
        ratio = jnp.fmax(fall / (-distance * state.origin_slope / 2), _WORST_RATIO)
        adapted = jnp.where(ratio >= 0.75, state.damping / 4, state.damping)
        adapted += jnp.where(ratio < 0.25, (curvature + state.damping) * (1 - ratio), 0)

        damping = jnp.where(is_probe, convex, adapted)
        newton = -state.origin_slope / (curvature + damping) / state.length
        retry = line._replace(step_size=jnp.where(jnp.isnan(newton), line.step_size / 10, newton))
        accepted = (fall >= 0) & (~is_probe | (state.origin_slope == 0))
        gave_up = ~accepted & (state.tries >= MAX_TRIES)
        state = state._replace(curvature=curvature, damping=damping, tries=state.tries + 1)
        return state, Verdict(accepted, gave_up, retry)
