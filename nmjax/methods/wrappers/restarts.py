"""Start again from a new draw whenever a method is stuck above the goal."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import PyTree, Space
from nmjax.core.status import Status, first_that_holds
from nmjax.methods.protocol import (
    Evaluation,
    Gauges,
    Reply,
    Rule,
    State,
    choose,
    gauges_of,
    info_of,
    penalty_of,
)

_HEADWAY = 0.05  # of the gap to the goal
_FEW_WEIGHTS = 32  # with more, a slow descent is ever less likely to be bettered by the next
# The extra wait, for each evaluation of a descent's age. As it is no less than `_HEADWAY`, a gap
# that closes at a constant rate, or as 1 / t, is never stuck, however slow that is.
_WAIT_PER_AGE = 0.05


class Progress(NamedTuple):
    """How one descent is going."""

    age: jax.Array
    """In evaluations."""
    first: jax.Array
    """The loss at its start."""
    mark: jax.Array
    """The loss when it last made headway."""
    age_at_mark: jax.Array


class RestartsState(NamedTuple):
    """State of `Restarts`."""

    local: State
    progress: Progress
    restarts: jax.Array


class Restarts(NamedTuple):
    """Run a local rule until it halts or makes no headway, and then from the next start.

    A plateau that every start must cross looks just like a local minimum. So with each restart,
    less counts as headway and it is awaited for longer.
    """

    local: Rule
    patience: float = 1.0

    @property
    def stops_itself(self) -> bool:
        return True

    @property
    def draws_starts(self) -> bool:
        return True

    @property
    def forgets(self) -> bool:
        return True

    @property
    def needs(self) -> tuple[str, ...]:
        return self.local.needs

    @property
    def without_restarts(self) -> Rule:
        return self.local

    @property
    def added_to_loss(self) -> Callable[[jax.Array], jax.Array] | None:
        return penalty_of(self.local)

    def info(self, state: RestartsState) -> PyTree:
        return info_of(self.local, state.local)

    def gauges(self, state: RestartsState) -> Gauges:
        return gauges_of(self.local, state.local)

    def init(self, weights: jax.Array, space: Space) -> RestartsState:
        zero = jnp.zeros((), weights.dtype)
        local = jax.tree.map(jnp.asarray, self.local.init(weights, space))
        return RestartsState(local, Progress(zero, zero, zero, zero), zero)

    def restarted(self, state: RestartsState, weights: jax.Array, space: Space) -> RestartsState:
        return self.init(weights, space)._replace(restarts=state.restarts + 1)

    def step(self, state: RestartsState, evaluation: Evaluation) -> tuple[RestartsState, Reply]:
        local, reply = jax.tree.map(jnp.asarray, self.local.step(state.local, evaluation))
        progress, descents = state.progress, state.restarts + 1
        is_start = progress.age == 0
        is_iterate = reply.is_iterate | is_start

        # A goal on another measure says nothing of the loss, which is then held against zero.
        gap = jnp.abs(progress.mark - (0 if evaluation.goal is None else evaluation.goal))
        # A goal that is far out of reach must not make every descent look stuck.
        gap = jnp.minimum(gap, (progress.first - progress.mark) / 2)
        headway = _HEADWAY * min(1, _FEW_WEIGHTS / len(evaluation.weights)) / descents * gap
        has_advanced = is_iterate & (progress.mark - evaluation.value > headway)
        marked = Progress(
            progress.age,
            jnp.where(is_start, evaluation.value, progress.first),
            evaluation.value,
            progress.age,
        )
        progress = choose(is_start | has_advanced, marked, progress)

        # With more weights, the curvature takes longer to learn.
        wait = 5 + len(evaluation.weights) ** 0.5 + _WAIT_PER_AGE * progress.age_at_mark
        wait *= self.patience * jnp.sqrt(jnp.sqrt(descents))
        is_broken = is_iterate & jnp.isnan(evaluation.value)
        is_stuck = (
            (progress.age - progress.age_at_mark > wait)
            | (reply.status != int(Status.RUNNING))
            | is_broken
            | (is_iterate & (jnp.sum(jnp.abs(evaluation.grad)) == 0))
        )
        progress = progress._replace(age=progress.age + reply.cost.astype(wait.dtype))
        return RestartsState(local, progress, state.restarts), reply._replace(
            is_iterate=is_iterate,
            cost=jnp.where(is_stuck, 1, reply.cost),
            # A fault in the user's own start is theirs to hear of.
            status=first_that_holds((is_broken & is_start & (descents == 1), Status.NON_FINITE)),
            restart=is_stuck,
        )
