"""Make the history's entry for each evaluation."""

from typing import Any

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import norm
from nmjax.methods.protocol import gauges_of
from nmjax.solve.history import History
from nmjax.solve.objective import Measurement
from nmjax.solve.state import Recorder, Run
from nmjax.solve.task import Task


def recorded(task: Task, run: Run, found: Measurement, is_iterate: jax.Array) -> Recorder | None:
    """The history's entry for the point that `run` requested."""
    if task.history is None:
        return None
    params = task.params_at(run.request)
    point = task.objective.space.ravel(params)
    origin = point if run.recorder is None else run.recorder.origin

    def unless_at_a_start(number: Any, unit: Any = 1) -> jax.Array | None:
        if number is None:
            return None
        number, unit = (jnp.asarray(part).astype(point.dtype) for part in (number, unit))
        return jnp.where(run.is_at_a_start, jnp.nan, number * unit)

    gauges = gauges_of(task.rule, run.method)
    entry = History(
        value=found.value,
        is_iterate=is_iterate,
        step=unless_at_a_start(norm(point - origin)),
        reference=unless_at_a_start(gauges.reference, task.objective.unit),
        horizon=unless_at_a_start(gauges.horizon),
        validation=found.validation,
        params=params if task.history == "params" else None,
    )
    return Recorder(entry, jnp.where(is_iterate, point, origin))
