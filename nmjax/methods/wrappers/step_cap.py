"""A cap on the step, which keeps one long step from saturating a network's units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import Evaluation, Line, Search, Secant, State, Verdict
from nmjax.methods.sizes import LEEWAY, grown, initial_sizes, relative_length
from nmjax.methods.traits import declares

# A step over which the gradient changed by less than this fraction could have been longer.
_STRAIGHT = 0.4


class CapState(NamedTuple):
    """State of `CappedSearch`."""

    search: State
    sizes: jax.Array
    cap: jax.Array
    """Zero until the first line."""
    was_capped: jax.Array
    was_rejected: jax.Array


@declares(wraps="search")
class CappedSearch(NamedTuple):
    """Shorten each line until its first try changes no weight by over `max_step` times its size.

    So that a far minimum is still reached, the cap doubles after a capped step over which the
    gradient barely changed. It halves, down to `max_step`, after a rejected one.
    """

    search: Search
    max_step: float

    def init(self, weights: jax.Array) -> CapState:
        zero, no = jnp.zeros((), weights.dtype), jnp.bool_(False)
        return CapState(self.search.init(weights), jnp.zeros_like(weights), zero, no, no)

    def begin(self, state: CapState, line: Line, last: Secant) -> tuple[CapState, Line]:
        sizes = jnp.where(
            state.cap > 0,
            grown(state.sizes, line.origin),
            initial_sizes(line.origin, line.origin_grad),
        )
        old_grad = line.origin_grad - last.grad_change
        bend = jnp.sum((jnp.abs(last.grad_change) - _STRAIGHT * jnp.abs(old_grad)) * sizes)
        cap = jnp.where(state.was_capped & (bend < 0), 2 * state.cap, state.cap)
        cap = jnp.maximum(jnp.where(state.was_rejected, state.cap / 2, cap), self.max_step)

        length = relative_length(line.direction, jnp.maximum(sizes, jnp.abs(line.origin) / LEEWAY))
        is_capped = length > cap
        line = line._replace(direction=line.direction * jnp.where(is_capped, cap / length, 1))
        search, line = self.search.begin(state.search, line, last)
        return CapState(search, sizes, cap, is_capped, jnp.bool_(False)), line

    def judge(
        self, state: CapState, line: Line, evaluation: Evaluation
    ) -> tuple[CapState, Verdict]:
        search, verdict = self.search.judge(state.search, line, evaluation)
        was_rejected = state.was_rejected | ~verdict.accepted
        return state._replace(search=search, was_rejected=was_rejected), verdict
