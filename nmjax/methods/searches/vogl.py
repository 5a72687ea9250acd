"""The rule of Vogl et al. (1988): undo a step that raises the loss too far, and adapt the rate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import Evaluation, Line, Secant, Verdict
from nmjax.methods.traits import declares

_MIN_GAIN = 1e-30  # the search gives up before the gain underflows in float32


class VoglState(NamedTuple):
    gain: jax.Array  # the current rate over the initial one
    proposal: jax.Array  # the direction before momentum was added
    is_retry: jax.Array


@declares(needs=())
class VoglSearch(NamedTuple):
    """Try (1 - m) gain d + m s. If E rises past `max_ratio` times itself, try gain d alone.

    The gain is multiplied by `increase` when E falls, and by `decrease` when a step is undone. A
    smaller rise leaves it alone, as in the paper, so with a rate that is only just too high, the
    loss can climb for ever.
    """

    momentum: float = 0.0
    max_ratio: float = 1.04
    increase: float = 1.05
    decrease: float = 0.7

    def init(self, weights: jax.Array) -> VoglState:
        return VoglState(jnp.ones((), weights.dtype), jnp.zeros_like(weights), jnp.bool_(False))

    def begin(self, state: VoglState, line: Line, last: Secant) -> tuple[VoglState, Line]:
        step = (1 - self.momentum) * state.gain * line.direction + self.momentum * last.step
        state = VoglState(state.gain, line.direction, is_retry=jnp.bool_(False))
        return state, line._replace(direction=step)

    def judge(
        self, state: VoglState, line: Line, evaluation: Evaluation
    ) -> tuple[VoglState, Verdict]:
        rise = evaluation.value - line.origin_value
        accepted = rise <= (self.max_ratio - 1) * jnp.abs(line.origin_value)
        gain = state.gain * jnp.where(
            accepted, jnp.where(rise < 0, self.increase, 1), self.decrease
        )
        # If the gain cannot fall, the step just undone would be tried again for ever.
        gave_up = ~accepted & state.is_retry & ((gain == state.gain) | (gain < _MIN_GAIN))
        retry = line._replace(direction=state.proposal, step_size=gain)
        return VoglState(gain, state.proposal, jnp.bool_(True)), Verdict(accepted, gave_up, retry)
