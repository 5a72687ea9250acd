"""The loop of a run, in plain JAX. `minimize` compiles `solve`, and a pool maps `step`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from nmjax.core import memory
from nmjax.core.space import PyTree
from nmjax.core.status import Status
from nmjax.core.trial_args import TrialArgs
from nmjax.methods.protocol import Evaluation, Reply, Rule, State, choose
from nmjax.methods.states import as_arrays, checked_step, keep_if, rarely, with_dtype
from nmjax.methods.traits import traits_of, with_penalty
from nmjax.methods.wrappers.descent import DescentState
from nmjax.solve import history, stopping
from nmjax.solve.objective import Measurement, full_precision
from nmjax.solve.result import Result, result_of
from nmjax.solve.state import Checkpoint, Draws, Outcome, Run, Solver


def solve(solver: Solver, params: PyTree) -> Result:
    """Run from one start until the run stops."""
    run = start(solver, solver.objective.coordinates.weights(params), ())
    run = jax.lax.while_loop(lambda run: run.outcome.is_running, lambda r: _advance(solver, r), run)
    return result_of(solver, run.outcome, ())


def step(solver: Solver, run: Run, measurement: Measurement) -> Run:
    """Take in what was measured at `run.request`, and find the next point to request."""
    rule, before = with_dtype(solver.rule, run.request.dtype), run.outcome

    # Tell the rule, which judges this point and chooses the next.
    evaluation = _evaluation(solver, run, measurement)
    with full_precision():
        rule_state, reply = checked_step(rule, run.rule_state, evaluation)
    reply = reply._replace(is_iterate=run.is_first | reply.is_iterate)
    outcome = _counted(run, reply, measurement, rule, rule_state)

    # Keep the best iterate.
    evaluation = with_penalty(rule, evaluation)
    is_candidate = reply.is_iterate & ~jnp.isnan(evaluation.value)
    has_met_goal = is_candidate & stopping.meets_goal(solver.limits, measurement)
    is_lower = is_candidate & ~_is_worse(rule, evaluation, measurement, before)
    is_best = run.is_first | has_met_goal | is_lower
    value, _, _, validation = measurement
    best = outcome._replace(weights=run.request, value=value, validation=validation)
    outcome = keep_if(is_best, best, outcome)

    # Decide whether to stop.
    status = stopping.status_after(
        solver, evaluation, reply, has_met_goal, is_best, outcome.num_evals
    )
    outcome, checkpoint = stopping.stop_early(
        solver.limits, run, measurement, outcome._replace(status=status), is_candidate
    )

    # Record the evaluation, and move on.
    recorder = _recorded(solver, run, measurement, reply.is_iterate)
    draws = run.draws and Draws(run.draws.number, reply.restart, jnp.bool_(False))
    after = Run(
        reply.weights, reply.cost, rule_state, outcome, run.trial_args, draws, checkpoint, recorder
    )
    return _if_active(rule, run, after)


def start(solver: Solver, weights: jax.Array, trial_args: TrialArgs) -> Run:
    """The state before the start has been evaluated."""
    objective, limits = solver.objective, solver.limits
    rule, no, zero = with_dtype(solver.rule, weights.dtype), jnp.bool_(False), jnp.int32(0)
    rule_state = as_arrays(rule.init(weights, objective.space))
    value, validation = jnp.full((), jnp.inf, objective.value_dtype), None
    checkpoint = None
    if objective.validation_dtype is not None:
        validation = jnp.full((), jnp.inf, objective.validation_dtype)
        checkpoint = Checkpoint(weights, value, validation, zero)
    counted = {"grad", *traits_of(rule).needs} - {"residuals"}
    outcome = Outcome(
        weights=weights,
        value=value,
        validation=validation,
        status=jnp.int32(Status.RUNNING),
        num_evals=zero,
        num_steps=zero,
        num_derivatives={f"num_{kind}s": zero for kind in counted},
        info=traits_of(rule).info(rule_state),
        start_value=value if limits.goal is None or validation is not None else None,
        sensitivity=jnp.zeros((), weights.dtype) if limits.goal is None else None,
    )
    draws = None if solver.draw is None else Draws(jnp.uint32(0), no, no)
    run = Run(weights, jnp.int32(1), rule_state, outcome, trial_args, draws, checkpoint, None)
    nothing = Measurement(value, {}, None, validation)
    return run._replace(recorder=_recorded(solver, run, nothing, no))


def supply_start(solver: Solver, run: Run, weights: jax.Array) -> Run:
    """Give a new start to a run that is waiting for one.

    This is apart from `step` because drawing a start costs more than a small loss does. A pool
    can then draw for many trials at once, and only now and then.
    """
    assert run.draws is not None
    restarted = traits_of(with_dtype(solver.rule, weights.dtype)).restarted
    return run._replace(
        request=weights,
        rule_state=restarted(run.rule_state, weights, solver.objective.space),
        draws=Draws(run.draws.number + 1, jnp.bool_(False), is_at_new_start=jnp.bool_(True)),
    )


def solve_with_history(solver: Solver, max_evals: int, params: PyTree) -> Result:
    """`solve` as a scan, since under `vmap` a while loop would copy the history at every turn."""

    def turn(run: Run, _: None) -> tuple[Run, Any]:
        run = rarely(run.outcome.is_running, lambda: _advance(solver, run), run)
        assert run.recorder is not None
        return run, (run.outcome.num_evals, run.recorder.entry)

    run = start(solver, solver.objective.coordinates.weights(params), ())
    assert run.recorder is not None
    history.check_fits(run.recorder.entry, 1, max_evals, memory.device_memory())
    run, (num_evals, entries) = jax.lax.scan(turn, run, length=max_evals)
    result = result_of(solver, run.outcome, ())
    return dataclasses.replace(result, history=history.by_evaluation(num_evals, entries))


def _advance(solver: Solver, run: Run) -> Run:
    """One turn of a lone run: measure, step, and draw a new start if the rule asks for one."""
    run = step(solver, run, solver.objective.measure(run.request, ()))
    draw, draws = solver.draw, run.draws
    if draw is None or draws is None:
        return run
    trial = jnp.uint32(0)
    return rarely(
        draws.is_waiting, lambda: supply_start(solver, run, draw(trial, draws.number)), run
    )


def _evaluation(solver: Solver, run: Run, measurement: Measurement) -> Evaluation:
    """The measurement as the rule sees it, with what the rule may know of the run's limits."""
    evaluation = solver.objective.evaluation(run.request, run.trial_args, measurement)
    goal, gtol, dtype = solver.limits.goal, solver.limits.gtol, run.request.dtype
    has_goal_on_loss = goal is not None and measurement.goal_value is None
    return evaluation._replace(
        goal=jnp.asarray(goal, dtype) / evaluation.unit if has_goal_on_loss else None,
        has_goal=goal is not None,
        gtol=None if gtol is None else jnp.asarray(gtol, dtype),
        can_restart=solver.draw is not None,
    )


def _counted(
    run: Run, reply: Reply, measurement: Measurement, rule: Rule, rule_state: State
) -> Outcome:
    """The outcome with its counts, and all else that does not depend on the best point, updated."""
    outcome = run.outcome
    if outcome.start_value is not None:
        start_value = jnp.where(run.is_first, measurement.value, outcome.start_value)
        outcome = outcome._replace(start_value=start_value)
    if outcome.sensitivity is not None and isinstance(rule_state, DescentState):
        outcome = outcome._replace(sensitivity=rule_state.sensitivity)
    return outcome._replace(
        num_evals=outcome.num_evals + run.cost,
        num_steps=outcome.num_steps + (reply.is_iterate & ~run.is_at_a_start).astype(jnp.int32),
        num_derivatives={
            name: total + getattr(reply, name) for name, total in outcome.num_derivatives.items()
        },
        info=traits_of(rule).info(rule_state),
    )


def _is_worse(
    rule: Rule, evaluation: Evaluation, measurement: Measurement, best: Outcome
) -> jax.Array:
    """Whether a point's loss is above the best, counting any penalty that the rule adds to it."""
    if (penalty := traits_of(rule).added_to_loss) is None:
        return measurement.value > best.value
    best_value = best.value.astype(evaluation.value.dtype) / evaluation.unit
    return evaluation.value > best_value + penalty(best.weights)


def _recorded(
    solver: Solver, run: Run, measurement: Measurement, is_iterate: Any
) -> history.Recorder | None:
    if solver.history is None:
        return None
    gauges = traits_of(solver.rule).gauges(run.rule_state)
    params = solver.objective.coordinates.params(run.request)
    return history.record(
        run.recorder,
        solver.objective,
        params,
        measurement,
        gauges,
        is_iterate=is_iterate,
        is_start=run.is_at_a_start,
        with_params=solver.history == "params",
    )


def _if_active(rule: Rule, before: Run, after: Run) -> Run:
    """Undo the step of a run that had ended or was waiting, since a pool steps every lane."""
    outcome, checkpoint, recorder = choose(
        before.is_active,
        (after.outcome, after.checkpoint, after.recorder),
        (before.outcome, before.checkpoint, before.recorder),
    )
    # Such a run is still evaluated, so it must request a point that is known to be safe.
    request = jnp.where(before.is_active & outcome.is_running, after.request, outcome.weights)
    run = after._replace(request=request, outcome=outcome, checkpoint=checkpoint, recorder=recorder)
    if before.draws is None:  # A run that has ended never needs the rest of its state again.
        return run
    rule_state = after.rule_state if traits_of(rule).forgets else before.rule_state
    paused = run._replace(cost=before.cost, rule_state=rule_state, draws=before.draws)
    return keep_if(~before.draws.is_waiting, run, paused)
