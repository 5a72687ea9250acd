"""One run, one evaluation at a time: how `minimize` and `run_trials` count and stop."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from nmjax import checks
from nmjax.methods import convergence
from nmjax.methods.named.default import rule_or_default
from nmjax.methods.protocol import (
    Evaluation,
    Reply,
    Rule,
    State,
    choose,
    draws_starts,
    forgets,
    info_of,
    keep_if,
    penalty_of,
    stops_itself,
    with_dtype,
    without_restarts,
)
from nmjax.solve.objective import Found, Loss, Objective, full_precision, make_objective
from nmjax.solve.restarts import Init, stage_draw
from nmjax.space import PyTree, Space
from nmjax.staging import Program
from nmjax.status import Status, first_that_holds


class Outcome(NamedTuple):
    """What a run has to show so far."""

    weights: jax.Array
    value: jax.Array
    status: jax.Array
    num_evals: jax.Array
    num_grads: jax.Array
    num_jacobians: jax.Array | None
    """None, which costs nothing, unless the rule needs them."""
    num_steps: jax.Array
    info: PyTree

    @property
    def is_running(self) -> jax.Array:
        return self.status == int(Status.RUNNING)


class Draws(NamedTuple):
    """The starts that a run has drawn for itself."""

    number: jax.Array
    is_waiting: jax.Array
    """Whether the run stands still until `supply_start` gives it the next."""
    is_next: jax.Array
    """Whether the point to evaluate is one of them, and so not a step."""


class Run(NamedTuple):
    """The whole state of one trial."""

    request: jax.Array
    """The point to evaluate next."""
    cost: jax.Array
    method: State
    watch: convergence.Watch | None
    draws: Draws | None
    outcome: Outcome


class Task(NamedTuple):
    """What stays the same from trial to trial."""

    rule: Rule
    objective: Objective
    goal: float | None
    gtol: float | None
    """None leaves the convergence test out of the compiled code."""
    max_evals: ArrayLike
    draw: Program | None
    """None unless the rule draws starts, and can."""


def make_task(
    method: Any,
    loss: Loss,
    args: Any,
    space: Space,
    goal: float | None,
    goal_on: Loss | None,
    gtol: float | None,
    max_evals: int,
    init: Init | None,
    key: Any,
) -> Task:
    """Check a user's arguments and trace the loss. Nothing is compiled."""
    rule = rule_or_default(method)
    goal, gtol, budget = checks.limits(goal, gtol, max_evals)
    if goal is None:
        rule = without_restarts(rule)
    draw = stage_draw(init, key, space) if init is not None and draws_starts(rule) else None
    if draw is None:
        rule = without_restarts(rule)
    if gtol is None and (goal is None or stops_itself(rule)):
        gtol = convergence.default_gtol(min(space.dtypes))
    if isinstance(budget, int):
        budget = np.int32(budget)  # an array is data, so a new budget compiles nothing
    goal_on = None if goal is None else goal_on
    objective = make_objective(loss, goal_on, checks.argument_tuple(args), space, rule.needs)
    if isinstance(goal, float):
        measure = objective.measure
        goal = _rounded_down(goal, objective.value_dtype if measure is None else measure.dtype)
    return Task(rule, objective, goal, gtol, budget, draw)


def _rounded_down(goal: float, dtype: np.dtype) -> Any:
    """The goal in the dtype of the loss. Rounded up, it would pass a loss just above it."""
    nearest = dtype.type(goal)
    return np.nextafter(nearest, dtype.type(-np.inf)) if float(nearest) > goal else nearest


def start_run(task: Task, weights: jax.Array) -> Run:
    """The state before the start has been evaluated."""
    rule = with_dtype(task.rule, weights.dtype)
    method = jax.tree.map(jnp.asarray, rule.init(weights, task.objective.space))
    watch = None if task.gtol is None or stops_itself(rule) else convergence.start_watch(weights)
    no = jnp.bool_(False)
    draws = None if task.draw is None else Draws(jnp.uint32(0), no, no)
    value = jnp.full((), jnp.inf, task.objective.value_dtype)
    running, zero = jnp.int32(Status.RUNNING), jnp.int32(0)
    num_jacobians = zero if "jacobian" in rule.needs else None
    info = info_of(rule, method)
    outcome = Outcome(weights, value, running, zero, zero, num_jacobians, zero, info)
    return Run(weights, jnp.int32(1), method, watch, draws, outcome)


def advance_run(task: Task, run: Run, found: Found) -> Run:
    """Tell the method what was found at its request. A stopped run's outcome stays fixed."""
    rule, before = with_dtype(task.rule, run.request.dtype), run.outcome
    value, meets_goal, seen = _read(task, run.request, found)
    with full_precision():
        method, reply = jax.tree.map(jnp.asarray, rule.step(run.method, seen))
    chex.assert_trees_all_equal_shapes_and_dtypes(method, run.method)

    seen, score, best_score = _scored(rule, seen, value, before)
    is_start, watch = before.num_evals == 0, run.watch
    reply = reply._replace(is_iterate=is_start | reply.is_iterate)
    if watch is not None:
        method = keep_if(~watch.is_probing, method, run.method)
        watch, reply, has_strayed = convergence.observe(watch, seen, reply)

    is_iterate, is_finite = reply.is_iterate, ~jnp.isnan(seen.value)
    is_best = is_start | (is_iterate & is_finite & (~(score > best_score) | meets_goal))
    best_weights, best_value = choose(
        is_best, (seen.weights, value), (before.weights, before.value)
    )
    if watch is not None:
        # A nonmonotone run can leave its best point for good and settle higher up. The best point
        # is what we return, so start the method afresh there, and let it finish.
        method = keep_if(~has_strayed, method, start_run(task, best_weights).method)
        afresh = Reply(best_weights, num_grads=reply.num_grads, num_jacobians=reply.num_jacobians)
        reply = choose(has_strayed, afresh, reply)

    num_evals, cost = before.num_evals + run.cost, reply.cost.astype(jnp.int32)
    is_local = not stops_itself(rule)
    is_drawn = jnp.bool_(False) if run.draws is None else run.draws.is_next
    after = Outcome(
        weights=best_weights,
        value=best_value,
        status=first_that_holds(
            (is_iterate & ~is_finite & is_local, Status.NON_FINITE),
            (is_iterate & is_finite & meets_goal, Status.GOAL_MET),
            (is_best & (jnp.sum(jnp.abs(seen.grad)) == 0) & is_local, Status.CONVERGED),
            (reply.status != int(Status.RUNNING), reply.status),
            (cost > task.max_evals - num_evals, Status.MAX_EVALS),
        ),
        num_evals=num_evals,
        num_grads=before.num_grads + reply.num_grads.astype(jnp.int32),
        num_jacobians=None
        if before.num_jacobians is None
        else before.num_jacobians + reply.num_jacobians.astype(jnp.int32),
        num_steps=before.num_steps + (is_iterate & ~is_start & ~is_drawn).astype(jnp.int32),
        info=info_of(rule, method),
    )
    is_waiting = jnp.bool_(False) if run.draws is None else run.draws.is_waiting
    outcome = choose(before.is_running & ~is_waiting, after, before)
    # A lane goes on evaluating until it is refilled, so hold it at a point known to be safe.
    request = jnp.where(outcome.is_running & ~is_waiting, reply.weights, outcome.weights)
    if run.draws is None:
        return Run(request, cost, method, watch, None, outcome)
    draws = run.draws._replace(is_waiting=reply.restart, is_next=jnp.bool_(False))
    moved = Run(request, cost, method, watch, draws, outcome)
    # A run that waits for a start stands still. Its outcome and request already do.
    held = run._replace(
        request=request, outcome=outcome, method=method if forgets(rule) else run.method
    )
    return keep_if(~is_waiting, moved, held)


def supply_start(task: Task, run: Run, weights: jax.Array) -> Run:
    """Give a newly drawn start to a run that waits for one.

    Drawing costs more than a small loss does, so the drivers choose when to do it.
    """
    assert run.draws is not None
    method = run.method
    if restarted := getattr(with_dtype(task.rule, weights.dtype), "restarted", None):
        method = restarted(method, weights, task.objective.space)
    draws = Draws(run.draws.number + 1, is_waiting=jnp.bool_(False), is_next=jnp.bool_(True))
    return run._replace(request=weights, method=method, draws=draws)


def _read(task: Task, weights: jax.Array, found: Found) -> tuple[jax.Array, Any, Evaluation]:
    """The loss in the user's units, whether the goal is met, and all that the method is told."""
    value, measure, seen = task.objective.read(weights, found)
    meets_goal = False if task.goal is None else measure <= jnp.asarray(task.goal, measure.dtype)
    if task.goal is not None and task.objective.measure is None:
        seen = seen._replace(goal=jnp.asarray(task.goal, weights.dtype) / seen.unit)
    return (
        value,
        meets_goal,
        seen._replace(
            has_goal=task.goal is not None,
            gtol=None if task.gtol is None else jnp.asarray(task.gtol, weights.dtype),
            can_restart=task.draw is not None,
        ),
    )


def _scored(
    rule: Rule, seen: Evaluation, value: jax.Array, best: Outcome
) -> tuple[Evaluation, jax.Array, jax.Array]:
    """The evaluation, its loss and the best loss so far, each with the rule's penalty added."""
    penalty = penalty_of(rule)
    if penalty is None:
        return seen, value, best.value
    here, slope = jax.value_and_grad(penalty)(seen.weights)
    seen = seen._replace(value=seen.value + here, grad=seen.grad + slope)
    return seen, seen.value, best.value.astype(here.dtype) / seen.unit + penalty(best.weights)
