"""One run, one evaluation at a time: the counting and the stopping rules of every driver."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from nmjax import checks
from nmjax.methods.method import rule_of
from nmjax.methods.named import nmbbp
from nmjax.methods.protocol import Rule, State, choose, with_dtype
from nmjax.solve import convergence
from nmjax.solve.objective import Loss, Objective, make_objective
from nmjax.space import PyTree, Space
from nmjax.status import Status


class Outcome(NamedTuple):
    """What a run has to show so far."""

    weights: jax.Array
    value: jax.Array
    status: jax.Array
    num_evals: jax.Array
    num_grads: jax.Array
    num_steps: jax.Array
    info: PyTree

    @property
    def is_running(self) -> jax.Array:
        return self.status == int(Status.RUNNING)


class Run(NamedTuple):
    """The whole state of one trial."""

    request: jax.Array
    """The point to evaluate next."""
    cost: jax.Array
    method: State
    watch: convergence.Watch | None
    outcome: Outcome


class Task(NamedTuple):
    """What stays the same from trial to trial."""

    rule: Rule
    objective: Objective
    goal: float | None
    gtol: float | None
    """None leaves the convergence test out of the compiled code."""
    max_evals: ArrayLike


def make_task(
    method: Any, loss: Loss, args: Any, space: Space, goal: float | None, gtol: float | None, max_evals: int
) -> Task:
    """Check a user's arguments and trace the loss. Nothing is compiled."""
    rule = rule_of(nmbbp() if method is None else method)
    goal, gtol, max_evals = checks.limits(goal, gtol, max_evals)
    if goal is None and gtol is None:
        gtol = convergence.default_gtol(min(space.dtypes))
    objective = make_objective(loss, checks.argument_tuple(args), space, rule.needs)
    # As an array the budget is data, so a new one compiles nothing.
    return Task(rule, objective, goal, gtol, np.int32(max_evals) if isinstance(max_evals, int) else max_evals)


def start_run(task: Task, weights: jax.Array) -> Run:
    """The state before the start has been evaluated."""
    rule = with_dtype(task.rule, weights.dtype)
    method = rule.init(weights, task.objective.space)
    info = jax.eval_shape(lambda: rule.step(method, task.objective.evaluate(weights)[1])[1].info)
    value = jnp.full((), jnp.inf, task.objective.program.output[0].dtype)
    zero = jnp.int32(0)
    return Run(
        request=weights,
        cost=jnp.int32(1),
        method=method,
        watch=None if task.gtol is None else convergence.start_watch(weights),
        outcome=Outcome(weights, value, jnp.int32(Status.RUNNING), zero, zero, zero, jax.tree.map(jnp.zeros_like, info)),
    )


def advance_run(task: Task, run: Run) -> Run:
    """Evaluate one point and tell the method. The outcome of a run that has stopped stays as it is."""
    goal, gtol, max_evals = task.goal, task.gtol, task.max_evals
    value, seen = task.objective.evaluate(run.request)
    method, reply = with_dtype(task.rule, seen.weights.dtype).step(run.method, seen)

    before = run.outcome
    is_start = before.num_evals == 0
    is_iterate = is_start | reply.is_iterate
    is_finite = ~jnp.isnan(seen.value)
    is_best = is_start | (is_iterate & is_finite & (value <= before.value))
    num_evals = before.num_evals + run.cost
    cost = jnp.asarray(reply.cost, jnp.int32)

    # In order of precedence.
    reasons: list[tuple[Any, Any]] = [(is_iterate & ~is_finite, Status.NON_FINITE)]
    if goal is not None:
        reasons.append((is_iterate & (value <= jnp.asarray(goal, value.dtype)), Status.GOAL_MET))
    reasons.append((is_best & (jnp.sum(jnp.abs(seen.grad)) == 0), Status.CONVERGED))
    watch = run.watch
    if watch is not None and gtol is not None:
        observed, has_converged = convergence.observe(watch, before.weights, seen, is_best, gtol)
        watch = choose(is_iterate, observed, watch)
        reasons.append((is_iterate & has_converged, Status.CONVERGED))
    reasons.append((reply.status != int(Status.RUNNING), reply.status))
    reasons.append((cost > max_evals - num_evals, Status.MAX_EVALS))
    status = jnp.int32(Status.RUNNING)
    for holds, reason in reversed(reasons):
        status = jnp.where(holds, jnp.int32(reason), status)

    after = Outcome(
        weights=jnp.where(is_best, seen.weights, before.weights),
        value=jnp.where(is_best, value, before.value),
        status=status,
        num_evals=num_evals,
        num_grads=before.num_grads + jnp.asarray(reply.num_grads, jnp.int32),
        num_steps=before.num_steps + (is_iterate & ~is_start).astype(jnp.int32),
        info=reply.info,
    )
    outcome = choose(before.is_running, after, before)
    # A lane keeps evaluating until it is refilled. Hold it at a point that the loss has already seen.
    return Run(jnp.where(outcome.is_running, reply.weights, outcome.weights), cost, method, watch, outcome)
