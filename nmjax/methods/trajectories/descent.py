"""What the global methods share: a lowest point, and a local method to finish from it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.core.status import Status, first_that_holds
from nmjax.methods import convergence
from nmjax.methods.method import rule_of
from nmjax.methods.named.conjugate import conjugate_gradient
from nmjax.methods.optax_adapter import searched_points
from nmjax.methods.protocol import (
    Evaluation,
    Reply,
    Rule,
    State,
    choose,
    penalty_of,
    stops_itself,
    without_restarts,
)

_DITHERS_TO_STALL = 16  # the budget is better spent on exploring


class Point(NamedTuple):
    """Weights, and the loss there."""

    weights: jax.Array
    value: jax.Array

    @classmethod
    def unseen(cls, weights: jax.Array) -> "Point":
        return cls(weights, jnp.full((), jnp.inf, weights.dtype))

    def or_lower(self, other: "Point") -> "Point":
        return choose(other.value < self.value, other, self)


class DescentState(NamedTuple):
    """State of `Descent`."""

    local: State
    watch: convergence.StoppingState
    lowest: Point


class Descent(NamedTuple):
    """A rule that says when it has converged or failed, as the drivers otherwise would."""

    local: Rule

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(sorted({"grad", *self.local.needs}))

    def init(self, weights: jax.Array, space: Space) -> DescentState:
        local = jax.tree.map(jnp.asarray, self.local.init(weights, space))
        if searched_points(local):
            # Its loop would run, uncounted, at every point of the global method's path too.
            raise ValueError(
                "`local` must not have a line search inside an Optax chain. Give a named method, "
                "or one such as `nmjax.wolfe(optax.lbfgs(linesearch=None))`."
            )
        return DescentState(local, convergence.start_watch(weights), Point.unseen(weights))

    def step(self, state: DescentState, evaluation: Evaluation) -> tuple[DescentState, Reply]:
        local, reply = jax.tree.map(jnp.asarray, self.local.step(state.local, evaluation))
        if "jacobian" not in self.local.needs:  # any that there is was taken for the global method
            evaluation, reply = evaluation._replace(jacobian=None), reply._replace(num_jacobians=0)
        if "hessian" not in self.local.needs:
            reply = reply._replace(num_hessians=0)
        local = choose(state.watch.is_probing, state.local, local)
        watch, reply, has_strayed = convergence.observe(state.watch, evaluation, reply)
        lowest = state.lowest.or_lower(Point(watch.last.weights, watch.last.value))
        status = first_that_holds(
            (reply.is_iterate & jnp.isnan(evaluation.value), Status.NON_FINITE),
            (has_strayed, Status.RUNNING),
            (reply.status != int(Status.RUNNING), reply.status),
            (watch.last.dithers >= _DITHERS_TO_STALL, Status.STALLED),
        )
        afresh = self.init(lowest.weights, evaluation.space).local, lowest.weights
        local, weights = choose(has_strayed, afresh, (local, reply.weights))
        return DescentState(local, watch, lowest), reply._replace(weights=weights, status=status)


def make_descent(local: Any) -> Descent:
    """Read the `local` argument of the global methods."""
    rule = without_restarts(rule_of(conjugate_gradient() if local is None else local, "local"))
    if stops_itself(rule) or penalty_of(rule) is not None:
        raise ValueError("`local` must descend to a minimum of the loss, as `nmjax.scg()` does.")
    return Descent(rule)
