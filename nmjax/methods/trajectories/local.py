"""The local descent with which each global method finishes."""

from typing import Any

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.core.status import Status
from nmjax.methods.convergence import ConvergenceTest, StoppingState
from nmjax.methods.method import rule_of
from nmjax.methods.named.conjugate import conjugate_gradient
from nmjax.methods.optax_adapter import inner_evaluations
from nmjax.methods.protocol import Evaluation, Reply
from nmjax.methods.traits import traits_of
from nmjax.methods.wrappers.descent import Decision, Descent, DescentState, Point

_IDLE_STEPS_TO_STALL = 16


class ImpatientTest(ConvergenceTest):
    """Also ends a descent that makes no progress, since the budget is better spent exploring."""

    __slots__ = ()

    def check(
        self, state: StoppingState, evaluation: Evaluation, reply: Reply, best: Point
    ) -> tuple[StoppingState, Decision]:
        state, decision = super().check(state, evaluation, reply, best)
        is_idle = state.last.idle_steps >= _IDLE_STEPS_TO_STALL
        status = decision.reply.status
        status = jnp.where(is_idle & (status == int(Status.RUNNING)), int(Status.STALLED), status)
        return state, decision._replace(reply=decision.reply._replace(status=status))


class LocalDescent(Descent):
    """A descent that is stepped at every point, even while the global method ignores it."""

    __slots__ = ()

    def init(self, weights: jax.Array, space: Space) -> DescentState:
        state = super().init(weights, space)
        # Such a search would evaluate the loss at every point, without being counted.
        if inner_evaluations(state.local):
            raise ValueError(
                "`local` must not have a line search inside an Optax chain. Give a named method, "
                "or one such as `nmjax.wolfe(optax.lbfgs(linesearch=None))`."
            )
        return state


def make_descent(local: Any) -> Descent:
    """Read the `local` argument of the global methods."""
    given = rule_of(conjugate_gradient() if local is None else local, "local")
    rule = traits_of(given).without_restarts
    if traits_of(rule).stops_itself or traits_of(rule).added_to_loss is not None:
        raise ValueError("`local` must descend to a minimum of the loss, as `nmjax.scg()` does.")
    return LocalDescent(rule, ImpatientTest())
