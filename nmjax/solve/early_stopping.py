"""Stop when a validation loss has stopped falling, and go back to where it was lowest."""

import jax
import jax.numpy as jnp

from nmjax.core.status import Status, first_that_holds
from nmjax.methods.protocol import choose
from nmjax.solve.objective import Measurement
from nmjax.solve.state import Checkpoint, Outcome, Run
from nmjax.solve.task import Task


def validated(
    task: Task, run: Run, found: Measurement, outcome: Outcome, is_candidate: jax.Array
) -> tuple[Outcome, Checkpoint | None]:
    """Stop once patience runs out. A run that ends short of the goal returns its checkpoint."""
    if run.checkpoint is None:
        return outcome, None
    assert found.validation is not None
    assert outcome.start_value is not None
    here = Checkpoint(run.request, found.value, found.validation, outcome.num_evals)
    lowest = run.checkpoint.validation
    is_lower = here.validation < jnp.where(jnp.isnan(lowest), jnp.inf, lowest)
    # A point that fits worse than the start has validated well by chance alone.
    is_better = is_candidate & is_lower & (here.value <= outcome.start_value)
    kept = choose((run.checkpoint.num_evals == 0) | is_better, here, run.checkpoint)

    stops = outcome.is_running & (outcome.num_evals - kept.num_evals >= jnp.asarray(task.patience))
    goes_back = stops | (~outcome.is_running & (outcome.status != int(Status.GOAL_MET)))
    status = first_that_holds(
        (goes_back & ~jnp.isfinite(kept.validation), Status.NON_FINITE),
        (stops, Status.STOPPED_EARLY),
        (True, outcome.status),
    )
    outcome = outcome._replace(status=status)
    back = outcome._replace(weights=kept.weights, value=kept.value, validation=kept.validation)
    return choose(goes_back, back, outcome), kept
