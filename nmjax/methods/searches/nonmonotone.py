"""Backtracking under the nonmonotone test of Grippo, Lampariello and Lucidi (1986)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import Evaluation, Gauges, Line, Secant, State, Verdict
from nmjax.methods.searches.horizon import AnyHorizon, AveragedHorizon
from nmjax.methods.searches.lines import downhill

# Halving an uphill step may never pass the test. After this many halvings, go downhill instead.
UPHILL_HALVINGS = 10


class NonmonotoneState(NamedTuple):
    """State of `NonmonotoneSearch`."""

    window: jax.Array
    """A ring of the values at the latest iterates."""
    newest: jax.Array
    """The position in it of the current one."""
    reference: jax.Array
    """The largest of them within the horizon, or else their average."""
    horizon_state: State
    rejections: jax.Array
    """On the current line."""


class NonmonotoneSearch(NamedTuple):
    """Halve t until E(w + t d) <= max(the current E and the M before it) + slope_rtol t <g, d>."""

    horizon: AnyHorizon
    slope_rtol: float
    max_backtracking_steps: float

    @property
    def needs(self) -> tuple[str, ...]:
        return ()

    def gauges(self, state: NonmonotoneState) -> Gauges:
        # An adaptive horizon has its length in its state, a fixed one in itself, and a mean none.
        length = getattr(state.horizon_state or self.horizon, "length", None)
        return Gauges(state.reference, length)

    def init(self, weights: jax.Array) -> NonmonotoneState:
        window = jnp.full(self.horizon.longest + 1, -jnp.inf, weights.dtype)
        return NonmonotoneState(
            window, jnp.int32(0), window[0], self.horizon.init(weights), jnp.int32(0)
        )

    def begin(
        self, state: NonmonotoneState, line: Line, last: Secant
    ) -> tuple[NonmonotoneState, Line]:
        if isinstance(self.horizon, AveragedHorizon):
            average = self.horizon.add(state.horizon_state, line.origin_value)
            fresh = state._replace(reference=average.reference, rejections=jnp.int32(0))
            return fresh._replace(horizon_state=average), line

        horizon_state, horizon = self.horizon.update(state.horizon_state, last)
        size = len(state.window)
        newest = jnp.where(state.newest == size - 1, 0, state.newest + 1)
        age = newest - jnp.arange(size, dtype=jnp.int32)
        age = jnp.where(age < 0, age + size, age)
        value = jnp.where(jnp.isfinite(line.origin_value), line.origin_value, -jnp.inf)
        window = jnp.where(age == 0, value, state.window)
        reference = jnp.max(jnp.where(age <= horizon, window, -jnp.inf))
        return NonmonotoneState(window, newest, reference, horizon_state, jnp.int32(0)), line

    def judge(
        self, state: NonmonotoneState, line: Line, evaluation: Evaluation
    ) -> tuple[NonmonotoneState, Verdict]:
        slope = jnp.sum(line.origin_grad * line.step)
        # As printed, the test would let a long uphill step end above the reference.
        accepted = evaluation.value <= state.reference + self.slope_rtol * jnp.minimum(slope, 0)

        instead, is_broken = downhill(line)
        turn = is_broken | ((state.rejections == UPHILL_HALVINGS) & (slope >= 0))
        retry = line._replace(
            direction=jnp.where(turn, instead, line.direction),
            step_size=jnp.where(turn, 1, line.step_size / 2),
        )
        gave_up = ~accepted & (state.rejections.astype(slope.dtype) >= self.max_backtracking_steps)
        return state._replace(rejections=state.rejections + 1), Verdict(accepted, gave_up, retry)
