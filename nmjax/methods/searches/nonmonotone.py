"""Backtracking under the nonmonotone Armijo condition of Grippo, Lampariello and Lucidi (1986).

This is eq. 10 of Plagianakos, Magoulas and Vrahatis (2002). A step is compared with a reference
value, such as the largest recent loss, so the loss may rise for a while. `horizon.py` has the ways
to choose that reference.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import Evaluation, Gauges, Line, Secant, State, Verdict
from nmjax.methods.searches.horizon import AnyHorizon, Window
from nmjax.methods.searches.lines import steepest_descent
from nmjax.methods.traits import declares

_MAX_UPHILL_HALVINGS = 10


class NonmonotoneState(NamedTuple):
    window: jax.Array  # with `newest`, the two fields of a `Window`
    newest: jax.Array
    reference: jax.Array
    horizon_state: State
    rejections: jax.Array  # on the current line


@declares(needs=())
class NonmonotoneSearch(NamedTuple):
    """Halve t until E(w + t d) <= max(the current E and the M before it) + slope_rtol t <g, d>."""

    horizon: AnyHorizon
    slope_rtol: float
    max_backtracking_steps: float

    def gauges(self, state: NonmonotoneState) -> Gauges:
        return Gauges(state.reference, self.horizon.current_length(state.horizon_state))

    def init(self, weights: jax.Array) -> NonmonotoneState:
        window = jnp.full(self.horizon.longest + 1, -jnp.inf, weights.dtype)
        return NonmonotoneState(
            window, jnp.int32(0), window[0], self.horizon.init(weights), jnp.int32(0)
        )

    def begin(
        self, state: NonmonotoneState, line: Line, last: Secant
    ) -> tuple[NonmonotoneState, Line]:
        horizon_state, window, reference = self.horizon.update(
            state.horizon_state, Window(state.window, state.newest), line.origin_value, last
        )
        return NonmonotoneState(*window, reference, horizon_state, rejections=jnp.int32(0)), line

    def judge(
        self, state: NonmonotoneState, line: Line, evaluation: Evaluation
    ) -> tuple[NonmonotoneState, Verdict]:
        # The paper does not clip the slope at 0, and so lets an uphill step end above the
        # reference. A NaN value fails the comparison, and is rejected.
        slope = jnp.sum(line.origin_grad * line.step)
        accepted = evaluation.value <= state.reference + self.slope_rtol * jnp.minimum(slope, 0)

        retry = _backtrack(line, slope, state.rejections)
        gave_up = ~accepted & (state.rejections.astype(slope.dtype) >= self.max_backtracking_steps)
        return state._replace(rejections=state.rejections + 1), Verdict(accepted, gave_up, retry)


def _backtrack(line: Line, slope: jax.Array, rejections: jax.Array) -> Line:
    """Halve the step, or switch to -g where halving may never pass the test.

    The paper leaves two such cases open: a step that is not finite, and one that points uphill, as
    it does after a negative Barzilai-Borwein rate.
    """
    fallback, is_non_finite = steepest_descent(line)
    falls_back = is_non_finite | ((rejections == _MAX_UPHILL_HALVINGS) & (slope >= 0))
    return line._replace(
        direction=jnp.where(falls_back, fallback, line.direction),
        step_size=jnp.where(falls_back, 1, line.step_size / 2),
    )
