"""One run, one evaluation at a time: how `minimize` and `run_trials` count and stop."""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from nmjax.core.status import Status, first_that_holds
from nmjax.core.trial_args import TrialArgs
from nmjax.methods import convergence
from nmjax.methods.numerics import rounding
from nmjax.methods.protocol import (
    Evaluation,
    Reply,
    Rule,
    State,
    choose,
    forgets,
    info_of,
    keep_if,
    penalty_of,
    stops_itself,
    with_dtype,
)
from nmjax.solve.early_stopping import validated
from nmjax.solve.objective import Measurement, full_precision
from nmjax.solve.recording import recorded
from nmjax.solve.state import Checkpoint, Draws, Outcome, Run
from nmjax.solve.task import Task


def start_run(task: Task, weights: jax.Array, own: TrialArgs) -> Run:
    """The state before the start has been evaluated."""
    rule, method = with_dtype(task.rule, weights.dtype), _start_method(task, weights)
    watch = None if task.gtol is None or stops_itself(rule) else convergence.start_watch(weights)
    no, zero = jnp.bool_(False), jnp.int32(0)
    draws = None if task.draw is None else Draws(jnp.uint32(0), no, no)
    unknown = jax.tree.map(
        lambda part: jnp.full((), jnp.inf, part.dtype),
        task.objective.program.output._replace(parts={}),
    )
    outcome = Outcome(
        weights=weights,
        value=unknown.value,
        status=jnp.int32(Status.RUNNING),
        num_evals=zero,
        num_grads=zero,
        num_jacobians=zero if "jacobian" in rule.needs else None,
        num_hessians=zero if "hessian" in rule.needs else None,
        num_steps=zero,
        info=info_of(rule, method),
        start_value=unknown.value if task.goal is None or task.patience is not None else None,
        sensitivity=None if task.goal is not None else jnp.zeros((), weights.dtype),
        validation=unknown.validation,
    )
    checkpoint = None
    if unknown.validation is not None:
        checkpoint = Checkpoint(weights, unknown.value, unknown.validation, zero)
    converged_at = None if watch is None or task.bounds is None else unknown.value
    run = Run(
        weights, jnp.int32(1), method, watch, draws, outcome, own, converged_at, checkpoint, None
    )
    return run._replace(recorder=recorded(task, run, unknown, no))


def _start_method(task: Task, weights: jax.Array) -> State:
    rule = with_dtype(task.rule, weights.dtype)
    return jax.tree.map(jnp.asarray, rule.init(weights, task.objective.space))


def advance_run(task: Task, run: Run, found: Measurement) -> Run:
    """Tell the method what was found at its request. A stopped run's outcome stays fixed."""
    rule, before = with_dtype(task.rule, run.request.dtype), run.outcome
    meets_goal, seen = _read(task, run, found)
    with full_precision():
        method, reply = jax.tree.map(jnp.asarray, rule.step(run.method, seen))
    chex.assert_trees_all_equal_shapes_and_dtypes(method, run.method)

    seen, score, best_score = _scored(rule, seen, found.value, before)
    is_start, watch = before.num_evals == 0, run.watch
    reply = reply._replace(is_iterate=is_start | reply.is_iterate)
    if watch is not None:
        method = keep_if(~watch.is_probing, method, run.method)
        watch, reply, has_strayed = convergence.observe(watch, seen, reply)

    is_iterate, is_finite = jnp.asarray(reply.is_iterate), ~jnp.isnan(seen.value)
    is_best = is_start | (is_iterate & is_finite & (~(score > best_score) | meets_goal))
    best_weights, best_value, validation = choose(
        is_best,
        (seen.weights, found.value, found.validation),
        (before.weights, before.value, before.validation),
    )
    is_level, converged_at = is_best & (jnp.sum(jnp.abs(seen.grad)) == 0), run.converged_at
    if watch is not None:
        # A nonmonotone run can leave its best point for good and settle higher up. The best point
        # is what we return, so start the method afresh there, and let it finish.
        starts_afresh, point = has_strayed, best_weights
        if converged_at is not None:
            seems_done = is_level | (reply.status == int(Status.CONVERGED))
            is_in_doubt, point = _doubted(task, run, best_weights, best_value, seems_done)
            converged_at = jnp.where(is_in_doubt, best_value, converged_at)
            starts_afresh, is_level = has_strayed | is_in_doubt, is_level & ~is_in_doubt
        method = keep_if(~starts_afresh, method, _start_method(task, point))
        counts = {k: getattr(reply, k) for k in ("num_grads", "num_jacobians", "num_hessians")}
        reply = choose(starts_afresh, Reply(point, **counts), reply)

    num_evals, cost = before.num_evals + run.cost, reply.cost.astype(jnp.int32)
    is_local = not stops_itself(rule)
    after = Outcome(
        weights=best_weights,
        value=best_value,
        status=first_that_holds(
            (is_iterate & ~is_finite & is_local, Status.NON_FINITE),
            (is_iterate & is_finite & meets_goal, Status.GOAL_MET),
            (is_level & is_local, Status.CONVERGED),
            (reply.status != int(Status.RUNNING), reply.status),
            (cost > task.max_evals - num_evals, Status.MAX_EVALS),
        ),
        num_evals=num_evals,
        num_grads=_counted(before.num_grads, reply.num_grads),
        num_jacobians=_counted(before.num_jacobians, reply.num_jacobians),
        num_hessians=_counted(before.num_hessians, reply.num_hessians),
        num_steps=before.num_steps + (is_iterate & ~run.is_at_a_start).astype(jnp.int32),
        info=info_of(rule, method),
        start_value=None
        if before.start_value is None
        else jnp.where(is_start, found.value, before.start_value),
        sensitivity=before.sensitivity
        if watch is None or before.sensitivity is None
        else watch.last.curvature.overall * seen.unit,
        validation=validation,
    )
    after, checkpoint = validated(task, run, found, after, is_iterate & is_finite)
    is_waiting = jnp.bool_(False) if run.draws is None else run.draws.is_waiting
    outcome, checkpoint, recorder = choose(
        before.is_running & ~is_waiting,
        (after, checkpoint, recorded(task, run, found, is_iterate)),
        (before, run.checkpoint, run.recorder),
    )
    # A lane goes on evaluating until it is refilled, so hold it at a point known to be safe.
    request = jnp.where(outcome.is_running & ~is_waiting, reply.weights, outcome.weights)
    # A run that waits for a start stands still. These parts of it already do.
    held = run._replace(request=request, outcome=outcome, checkpoint=checkpoint, recorder=recorder)
    moved = held._replace(cost=cost, method=method, watch=watch, converged_at=converged_at)
    if run.draws is None:
        return moved
    draws = run.draws._replace(is_waiting=reply.restart, is_next=jnp.bool_(False))
    held = held._replace(method=method if forgets(rule) else run.method)
    return keep_if(~is_waiting, moved._replace(draws=draws), held)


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


def _counted(total: jax.Array | None, more: jax.Array) -> Any:
    return None if total is None else total + more.astype(jnp.int32)


def _read(task: Task, run: Run, found: Measurement) -> tuple[Any, Evaluation]:
    """Whether the goal is met, and all that the method is told."""
    seen, dtype = task.objective.read(run.request, run.own, found), run.request.dtype
    measure = found.value if found.measure is None else found.measure
    meets_goal = False if task.goal is None else measure <= jnp.asarray(task.goal, measure.dtype)
    if task.goal is not None and found.measure is None:
        seen = seen._replace(goal=jnp.asarray(task.goal, dtype) / seen.unit)
    return meets_goal, seen._replace(
        has_goal=task.goal is not None,
        gtol=None if task.gtol is None else jnp.asarray(task.gtol, dtype),
        can_restart=task.draw is not None,
    )


def _doubted(
    task: Task, run: Run, weights: jax.Array, value: jax.Array, seems_done: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Whether a run that seems to have converged must go on, and from where.

    A bound is a stationary point even where the loss falls away from it. So near one, a run has
    converged only once it gets no lower from a little way off.
    """
    assert task.bounds is not None
    assert run.watch is not None
    assert run.converged_at is not None
    loosened = task.bounds.loosened(weights, run.watch.least_sizes, task.objective.space)
    has_fallen = value + rounding(value) < run.converged_at
    is_in_doubt = seems_done & has_fallen & jnp.any(loosened != weights)
    return is_in_doubt, jnp.where(is_in_doubt, loosened, weights)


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
