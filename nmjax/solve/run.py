"""One run, one evaluation at a time: how `minimize` and `run_trials` count and stop."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from nmjax import checks
from nmjax.methods.method import rule_of
from nmjax.methods.named import nmbbp
from nmjax.methods.protocol import Reply, Rule, State, choose, info_of, stops_itself, with_dtype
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
    method: Any,
    loss: Loss,
    args: Any,
    space: Space,
    goal: float | None,
    gtol: float | None,
    max_evals: int,
) -> Task:
    """Check a user's arguments and trace the loss. Nothing is compiled."""
    rule = rule_of(nmbbp() if method is None else method)
    goal, gtol, budget = checks.limits(goal, gtol, max_evals)
    if stops_itself(rule):
        gtol = None
    elif goal is None and gtol is None:
        gtol = convergence.default_gtol(min(space.dtypes))
    if isinstance(budget, int):
        budget = np.int32(budget)  # an array is data, so a new budget compiles nothing
    objective = make_objective(loss, checks.argument_tuple(args), space, rule.needs)
    if isinstance(goal, float):
        goal = _rounded_down(goal, objective.program.output[0].dtype)
    return Task(rule, objective, goal, gtol, budget)


def _rounded_down(goal: float, dtype: np.dtype) -> Any:
    """The goal in the dtype of the loss. Rounded up, it would pass a loss just above it."""
    nearest = dtype.type(goal)
    return np.nextafter(nearest, dtype.type(-np.inf)) if float(nearest) > goal else nearest


def start_run(task: Task, weights: jax.Array) -> Run:
    """The state before the start has been evaluated."""
    rule = with_dtype(task.rule, weights.dtype)
    method = jax.tree.map(jnp.asarray, rule.init(weights, task.objective.space))
    watch = None if task.gtol is None else convergence.start_watch(weights)
    value = jnp.full((), jnp.inf, task.objective.program.output[0].dtype)
    running, zero = jnp.int32(Status.RUNNING), jnp.int32(0)
    outcome = Outcome(weights, value, running, zero, zero, zero, info_of(rule, method))
    return Run(weights, jnp.int32(1), method, watch, outcome)


def advance_run(task: Task, run: Run) -> Run:
    """Evaluate one point and tell the method. Once a run has stopped, its outcome stays fixed."""
    rule, before = with_dtype(task.rule, run.request.dtype), run.outcome
    value, seen = task.objective.evaluate(run.request)
    method, reply = jax.tree.map(jnp.asarray, rule.step(run.method, seen))
    chex.assert_trees_all_equal_shapes_and_dtypes(method, run.method)

    is_start = before.num_evals == 0
    is_iterate = is_start | reply.is_iterate
    is_finite = ~jnp.isnan(seen.value)
    is_best = is_start | (is_iterate & is_finite & ~(value > before.value))
    best_weights, best_value = choose(
        is_best, (seen.weights, value), (before.weights, before.value)
    )
    meets_goal = False if task.goal is None else value <= jnp.asarray(task.goal, value.dtype)

    watch, has_converged = run.watch, is_best & (jnp.sum(jnp.abs(seen.grad)) == 0)
    if watch is not None:
        # Rounding can stall a method just short of the tolerance, at a minimum all the same.
        is_stalled = reply.status == int(Status.STALLED)
        gtol = jnp.asarray(task.gtol, seen.value.dtype) * jnp.where(is_stalled, 10, 1)
        observed, is_stationary = convergence.observe(watch, seen, gtol)
        watch = choose(is_iterate, observed, watch)
        is_lowest = convergence.is_as_low(value, best_value)
        has_converged |= is_iterate & is_stationary & is_lowest
        # A nonmonotone run can leave its best point for good and settle higher up. The best point
        # is what we return, so start the method afresh there, and let it finish.
        has_strayed = is_iterate & (is_stationary | is_stalled) & ~is_lowest
        method = choose(has_strayed, start_run(task, best_weights).method, method)
        reply = choose(has_strayed, Reply(best_weights, num_grads=reply.num_grads), reply)

    num_evals, cost = before.num_evals + run.cost, reply.cost.astype(jnp.int32)
    is_local = not stops_itself(rule)
    after = Outcome(
        weights=best_weights,
        value=best_value,
        status=_first_that_holds(
            (is_iterate & ~is_finite & is_local, Status.NON_FINITE),
            (is_iterate & is_finite & meets_goal, Status.GOAL_MET),
            (has_converged & is_local, Status.CONVERGED),
            (reply.status != int(Status.RUNNING), reply.status),
            (cost > task.max_evals - num_evals, Status.MAX_EVALS),
        ),
        num_evals=num_evals,
        num_grads=before.num_grads + reply.num_grads.astype(jnp.int32),
        num_steps=before.num_steps + (is_iterate & ~is_start).astype(jnp.int32),
        info=info_of(rule, method),
    )
    outcome = choose(before.is_running, after, before)
    # A lane goes on evaluating until it is refilled, so hold it at a point known to be safe.
    request = jnp.where(outcome.is_running, reply.weights, outcome.weights)
    return Run(request, cost, method, watch, outcome)


def _first_that_holds(*reasons: tuple[jax.Array, ArrayLike]) -> jax.Array:
    status = jnp.int32(Status.RUNNING)
    for holds, reason in reversed(reasons):
        status = jnp.where(holds, jnp.int32(reason), status)
    return status
