"""Run a local rule until a stopping test says that it has converged or failed.

The drivers use this for a run with a `gtol`, and the global methods for each local descent.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.core.status import Status, first_that_holds
from nmjax.methods.protocol import Evaluation, Reply, Rule, State, choose
from nmjax.methods.states import as_arrays, checked_step, keep_if, restart_if
from nmjax.methods.traits import declares, traits_of, with_penalty


class Point(NamedTuple):
    """Weights, and the loss there."""

    weights: jax.Array
    value: jax.Array

    @classmethod
    def unseen(cls, weights: jax.Array) -> "Point":
        return cls(weights, jnp.full((), jnp.inf, weights.dtype))

    def or_lower(self, other: "Point") -> "Point":
        return choose(other.value < self.value, other, self)


class Decision(NamedTuple):
    """What a stopping test makes of one evaluation."""

    reply: Reply
    """The rule's reply, perhaps with another status or another point to evaluate next."""
    is_probe: jax.Array
    """Whether the test wants that point for itself, so that the rule must not be told of it."""
    sensitivity: jax.Array
    """See `Result.sensitivity`."""
    restart: jax.Array
    """Whether to overrule the reply, and carry on with a fresh rule from `restart_at`."""
    restart_at: jax.Array


class StoppingTest(Protocol):
    """Decides when a descent is over. `ConvergenceTest` is the one in use."""

    def init(self, weights: jax.Array) -> State:
        """The state before the start has been evaluated."""

    def check(
        self, state: State, evaluation: Evaluation, reply: Reply, best: Point
    ) -> tuple[State, Decision]:
        """Take in an evaluation, the rule's reply to it, and the best iterate so far."""


class DescentState(NamedTuple):
    """State of `Descent`."""

    local: State
    test: State
    best: Point
    is_probe: jax.Array
    sensitivity: jax.Array


@declares(wraps="local", stops_itself=True)
class Descent(NamedTuple):
    """A local rule, and the test that stops it."""

    local: Rule
    test: StoppingTest

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(sorted({"grad", *traits_of(self.local).needs}))

    def init(self, weights: jax.Array, space: Space) -> DescentState:
        local, zero = as_arrays(self.local.init(weights, space)), jnp.zeros((), weights.dtype)
        test = self.test.init(weights)
        return DescentState(local, test, Point.unseen(weights), jnp.bool_(False), zero)

    def step(self, state: DescentState, evaluation: Evaluation) -> tuple[DescentState, Reply]:
        local, reply = checked_step(self.local, state.local, evaluation)
        local = keep_if(~state.is_probe, local, state.local)
        is_iterate = (reply.is_iterate | jnp.isinf(state.best.value)) & ~state.is_probe
        reply = reply._replace(is_iterate=is_iterate)

        # A global method may have asked for derivatives that this rule does not use.
        if "jacobian" not in traits_of(self.local).needs:
            evaluation, reply = evaluation._replace(jacobian=None), reply._replace(num_jacobians=0)
        if "hessian" not in traits_of(self.local).needs:
            reply = reply._replace(num_hessians=0)

        evaluation = with_penalty(self.local, evaluation)
        here = Point(evaluation.weights, evaluation.value)
        best = choose(is_iterate & (here.value <= state.best.value), here, state.best)
        test, decision = self.test.check(state.test, evaluation, reply, best)
        reply, is_probe, sensitivity, restart, weights = decision

        local = restart_if(restart, self.local, local, weights, evaluation.space)
        afresh = reply._replace(weights=weights, cost=1, status=int(Status.RUNNING), restart=False)
        reply = choose(restart, afresh, reply)
        return DescentState(local, test, best, is_probe, sensitivity), reply


def local_status(evaluation: Evaluation, reply: Reply, is_best: jax.Array) -> jax.Array:
    """The reply's status, unless the point is one from which no local rule can go on."""
    return first_that_holds(
        (reply.is_iterate & jnp.isnan(evaluation.value), Status.NON_FINITE),
        (is_best & (jnp.sum(jnp.abs(evaluation.grad)) == 0), Status.CONVERGED),
        (True, reply.status),
    )
