"""When a run stops.

It stops when it meets its goal, when its rule says so, when its budget is spent, or when its
validation loss has stopped falling. A local rule says so by way of the `Descent` that is wrapped
round it here, which holds the convergence test of `methods/convergence.py`.
"""

import jax
import jax.numpy as jnp

from nmjax.core.status import Status, first_that_holds
from nmjax.methods.convergence import ConvergenceTest
from nmjax.methods.protocol import Evaluation, Reply, Rule, choose
from nmjax.methods.traits import traits_of
from nmjax.methods.wrappers.descent import Descent, local_status
from nmjax.solve.bounds import Bounds, ConfirmedOffBounds
from nmjax.solve.objective import Measurement
from nmjax.solve.state import Checkpoint, Limits, Outcome, Run, Solver


def with_convergence_test(rule: Rule, limits: Limits, bounds: Bounds | None) -> Rule:
    """The rule, made to stop when it converges, if the run has a tolerance for that."""
    if limits.gtol is None or traits_of(rule).stops_itself:
        return rule
    test = ConvergenceTest()
    return Descent(rule, test if bounds is None else ConfirmedOffBounds(test, bounds))


def meets_goal(limits: Limits, measurement: Measurement) -> jax.Array:
    """Whether the loss, or whatever else the goal is on, is at or below the goal."""
    if limits.goal is None:
        return jnp.bool_(False)
    value = measurement.value if measurement.goal_value is None else measurement.goal_value
    return value <= jnp.asarray(limits.goal, value.dtype)


def status_after(
    solver: Solver,
    evaluation: Evaluation,
    reply: Reply,
    has_met_goal: jax.Array,
    is_best: jax.Array,
    num_evals: jax.Array,
) -> jax.Array:
    """The first reason that there is to stop, or RUNNING."""
    status = reply.status
    if not traits_of(solver.rule).stops_itself:
        status = local_status(evaluation, reply, is_best)
    return first_that_holds(
        (has_met_goal, Status.GOAL_MET),
        (status != int(Status.RUNNING), status),
        (reply.cost > solver.limits.max_evals - num_evals, Status.MAX_EVALS),
    )


def stop_early(
    limits: Limits, run: Run, measurement: Measurement, outcome: Outcome, is_candidate: jax.Array
) -> tuple[Outcome, Checkpoint | None]:
    """Stop once patience runs out. A run that ends short of its goal returns its checkpoint."""
    if run.checkpoint is None or measurement.validation is None or outcome.start_value is None:
        return outcome, None
    here = Checkpoint(run.request, measurement.value, measurement.validation, outcome.num_evals)
    lowest = run.checkpoint.validation
    is_lower = here.validation < jnp.where(jnp.isnan(lowest), jnp.inf, lowest)
    # If a point fits worse than the start did, its good validation loss is only luck.
    is_better = is_candidate & is_lower & (here.value <= outcome.start_value)
    kept = choose(run.is_first | is_better, here, run.checkpoint)

    is_out_of_patience = outcome.num_evals - kept.num_evals >= jnp.asarray(limits.patience)
    stops = outcome.is_running & is_out_of_patience
    goes_back = stops | (~outcome.is_running & (outcome.status != int(Status.GOAL_MET)))
    status = first_that_holds(
        (goes_back & ~jnp.isfinite(kept.validation), Status.NON_FINITE),
        (stops, Status.STOPPED_EARLY),
        (True, outcome.status),
    )
    outcome = outcome._replace(status=status)
    back = outcome._replace(weights=kept.weights, value=kept.value, validation=kept.validation)
    return choose(goes_back, back, outcome), kept
