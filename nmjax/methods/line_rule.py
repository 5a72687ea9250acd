"""A direction and a search, joined into a rule that takes one evaluation at a time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from nmjax.core.space import Space
from nmjax.core.status import Status
from nmjax.methods.method import Method, direction_of
from nmjax.methods.optax_adapter import OptaxDirection, inner_evaluations
from nmjax.methods.optax_driver import needing_the_loss, scale_by_direction, scale_by_search
from nmjax.methods.protocol import Direction, Evaluation, Line, Reply, Search, Secant, State, choose
from nmjax.methods.states import keep_if
from nmjax.methods.traits import declares, traits_of


class LineRuleState(NamedTuple):
    """State of `LineRule`."""

    line: Line
    direction: State
    search: State
    at_start: jax.Array
    was_blocked: jax.Array
    """Whether the last search shortened its step to nothing."""


@declares(wraps="search")
class LineRule(NamedTuple):
    """From each iterate, search along the direction proposed there."""

    direction: Direction
    search: Search
    store_grad: bool = False
    """Whether the Optax state serves `optax.value_and_grad_from_state`."""

    def as_optax(self) -> optax.GradientTransformationExtraArgs:
        """The chain that takes the same steps."""
        search = scale_by_search(self.search, store_grad=self.store_grad)
        if isinstance(self.direction, OptaxDirection):
            return optax.chain(self.direction.transform, search)
        direction = scale_by_direction(self.direction)
        return needing_the_loss(optax.chain(direction, optax.scale(-1), search))

    @property
    def needs(self) -> tuple[str, ...]:
        wanted = {"grad", *traits_of(self.search).needs, *traits_of(self.direction).needs}
        return tuple(sorted(wanted))

    def init(self, weights: jax.Array, space: Space) -> LineRuleState:
        zero, zeros = jnp.zeros((), weights.dtype), jnp.zeros_like(weights)
        return LineRuleState(
            line=Line(weights, zero, zeros, zeros, zero + 1),
            direction=self.direction.init(weights, space),
            search=self.search.init(weights),
            at_start=jnp.bool_(True),
            was_blocked=jnp.bool_(False),
        )

    def step(self, state: LineRuleState, evaluation: Evaluation) -> tuple[LineRuleState, Reply]:
        # Both outcomes are computed and one is chosen. Under `vmap`, a trial that backtracks and a
        # trial that moves on then do the same work, so neither waits for the other.
        search, verdict = self.search.judge(state.search, state.line, evaluation)
        accepted = verdict.accepted | state.at_start
        backtracked = state._replace(line=verdict.retry, search=search)

        last = Secant.finite(
            evaluation.weights - state.line.origin, evaluation.grad - state.line.origin_grad
        )
        direction, proposal = self.direction.propose(state.direction, evaluation, last)
        line = Line(
            evaluation.weights,
            evaluation.value,
            evaluation.grad,
            proposal,
            jnp.ones_like(evaluation.value),
        )
        search, line = self.search.begin(choose(state.at_start, state.search, search), line, last)
        blocked = (jnp.sum(last.step * last.step) == 0) & (state.line.step_size < 1)
        moved = LineRuleState(line, direction, search, jnp.bool_(False), blocked)

        # One blocked step may only be a bad direction, such as a negative rate, so it takes two.
        stalled = jnp.where(accepted, blocked & state.was_blocked, verdict.gave_up)
        state = keep_if(accepted, moved, backtracked)
        return state, Reply(
            weights=state.line.origin + state.line.step,
            is_iterate=accepted,
            num_grads=accepted | ("grad" in traits_of(self.search).needs),
            num_hessians=accepted | ("hessian" in traits_of(self.search).needs),
            cost=1 + sum(jnp.where(accepted, count, 0) for count in inner_evaluations(direction)),
            status=jnp.where(stalled, int(Status.STALLED), int(Status.RUNNING)),
            knows_curvature=traits_of(self.direction).knows_curvature,
        )


def line_method(transform: Any, search: Search, store_grad: bool = False) -> Method:
    """Join a search to what a user gave as a direction or an Optax optimiser."""
    direction = transform if hasattr(transform, "propose") else direction_of(transform, "transform")
    return Method.of(LineRule(direction, search, store_grad))
