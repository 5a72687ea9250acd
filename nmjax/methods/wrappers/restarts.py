"""Start again from a new random point whenever a rule is stuck above the goal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.core.status import Status, first_that_holds
from nmjax.methods.protocol import Evaluation, Reply, Rule, State, choose
from nmjax.methods.states import as_arrays, checked_step
from nmjax.methods.traits import declares
from nmjax.methods.wrappers.descent import local_status

# A descent makes progress when it closes this fraction of its gap to the goal.
_PROGRESS = 0.05
# Above this many weights a smaller fall counts, since another start is less likely to be quicker.
_FEW_WEIGHTS = 32
# The wait for progress grows by this much for each evaluation that a descent has made. It is at
# least `_PROGRESS`, so a gap that closes at a constant rate, or as 1 / t, never counts as stuck.
_WAIT_PER_AGE = 0.05


class Progress(NamedTuple):
    """How one descent is going. Its age is counted in evaluations."""

    age: jax.Array
    start_value: jax.Array
    value_at_progress: jax.Array
    """The loss when it last made progress."""
    age_at_progress: jax.Array


class RestartsState(NamedTuple):
    """State of `Restarts`."""

    local: State
    progress: Progress
    num_restarts: jax.Array


@declares(wraps="local", stops_itself=True, draws_starts=True, forgets=True)
class Restarts(NamedTuple):
    """Run a local rule until it halts or makes no progress, and then ask for a new start.

    A plateau that every start must cross looks just like a local minimum. So after each restart,
    a smaller fall counts as progress, and the wait for it is longer.
    """

    local: Rule
    patience: float = 1.0

    @property
    def without_restarts(self) -> Rule:
        return self.local

    def init(self, weights: jax.Array, space: Space) -> RestartsState:
        local, zero = as_arrays(self.local.init(weights, space)), jnp.zeros((), weights.dtype)
        return RestartsState(local, Progress(zero, zero, zero, zero), zero)

    def restarted(self, state: RestartsState, weights: jax.Array, space: Space) -> RestartsState:
        return self.init(weights, space)._replace(num_restarts=state.num_restarts + 1)

    def step(self, state: RestartsState, evaluation: Evaluation) -> tuple[RestartsState, Reply]:
        local, reply = checked_step(self.local, state.local, evaluation)
        is_start, num_descents = state.progress.age == 0, state.num_restarts + 1
        is_iterate = reply.is_iterate | is_start
        reply = reply._replace(is_iterate=is_iterate)
        progress = _updated(state.progress, evaluation, is_iterate, num_descents)

        # With more weights, the curvature takes longer to learn.
        wait = 5 + len(evaluation.weights) ** 0.5 + _WAIT_PER_AGE * progress.age_at_progress
        wait *= self.patience * jnp.sqrt(jnp.sqrt(num_descents))
        has_halted = local_status(evaluation, reply, is_iterate) != int(Status.RUNNING)
        is_stuck = has_halted | (progress.age - progress.age_at_progress > wait)
        # If the loss is not finite at the user's own start, they should hear of it.
        is_bad_start = is_start & (num_descents == 1) & jnp.isnan(evaluation.value)

        progress = progress._replace(age=progress.age + reply.cost.astype(wait.dtype))
        return RestartsState(local, progress, state.num_restarts), reply._replace(
            cost=jnp.where(is_stuck, 1, reply.cost),
            status=first_that_holds((is_bad_start, Status.NON_FINITE)),
            restart=is_stuck,
        )


def _updated(
    progress: Progress, evaluation: Evaluation, is_iterate: jax.Array, num_descents: jax.Array
) -> Progress:
    """Note the evaluation if it is a descent's start, or is far enough below the last one noted."""
    value, is_start = evaluation.value, progress.age == 0
    # A goal on another measure says nothing of the loss, so the gap is then measured to zero.
    gap = jnp.abs(progress.value_at_progress - (0 if evaluation.goal is None else evaluation.goal))
    # A goal that is far out of reach must not make every descent look stuck.
    gap = jnp.minimum(gap, (progress.start_value - progress.value_at_progress) / 2)
    enough = _PROGRESS * min(1, _FEW_WEIGHTS / len(evaluation.weights)) / num_descents * gap
    has_progressed = is_iterate & (progress.value_at_progress - value > enough)
    start_value = jnp.where(is_start, value, progress.start_value)
    noted = Progress(progress.age, start_value, value, progress.age)
    return choose(is_start | has_progressed, noted, progress)
