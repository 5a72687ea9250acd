"""What `history=True` records of each evaluation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.core import memory
from nmjax.core.space import PyTree, Space
from nmjax.methods.numerics import norm
from nmjax.methods.protocol import Gauges
from nmjax.solve.objective import Measurement, Objective

_PLOTTABLE = 2  # With so few weights the params are always recorded, for `plot_trajectory`.


class History(NamedTuple):
    """Entry i of each field is for evaluation number i + 1. Any trial axis comes before that one.

    Entries are NaN, or False, after a run's end and for the points inside an Optax line search.

    Attributes:
        value: the loss, at rejected points too.
        is_iterate: whether the run moved to the point.
        step: the point's Euclidean distance from the iterate before it. It is NaN at a start.
        reference: the loss that a nonmonotone search compared the point with, or None.
        horizon: how many iterates the search looked back on for that, or None.
        validation: the validation loss, or None.
        params: the point. It is None for more than two weights, unless `history="params"`.
    """

    value: Any
    is_iterate: Any
    step: Any
    reference: Any
    horizon: Any
    validation: Any
    params: PyTree

    @property
    def lowest(self) -> np.ndarray:
        """The lowest loss of any iterate so far. It stays level after a run's end."""
        return np.fmin.accumulate(np.where(self.is_iterate, self.value, np.nan), axis=-1)


class Recorder(NamedTuple):
    """The history's latest entry, and the iterate from which the next step is measured."""

    entry: History
    origin: jax.Array


def record(
    recorder: Recorder | None,
    objective: Objective,
    params: PyTree,
    measurement: Measurement,
    gauges: Gauges,
    *,
    is_iterate: jax.Array,
    is_start: jax.Array,
    with_params: bool,
) -> Recorder:
    """Make the entry for one evaluation."""
    point = objective.space.ravel(params)
    origin = point if recorder is None else recorder.origin

    def of_a_step(number: Any, unit: Any = 1) -> jax.Array | None:
        if number is None:
            return None
        number, unit = (jnp.asarray(part).astype(point.dtype) for part in (number, unit))
        return jnp.where(is_start, jnp.nan, number * unit)

    entry = History(
        value=measurement.value,
        is_iterate=is_iterate,
        step=of_a_step(norm(point - origin)),
        reference=of_a_step(gauges.reference, objective.unit),
        horizon=of_a_step(gauges.horizon),
        validation=measurement.validation,
        params=params if with_params else None,
    )
    return Recorder(entry, jnp.where(is_iterate, point, origin))


def by_evaluation(num_evals: jax.Array, entries: History) -> History:
    """Put each entry at its evaluation's number. One step may be charged several evaluations."""
    return jax.tree.map(
        lambda rows: jnp.full_like(rows, blank(rows.dtype)).at[num_evals - 1].set(rows), entries
    )


def read_option(history: Any, space: Space) -> str | None:
    """Check the argument of that name, and return None, "values" or "params"."""
    if not isinstance(history, bool | np.bool_) and not (
        isinstance(history, str) and history == "params"
    ):
        raise ValueError(f'`history` must be True, False or "params", not {history!r}.')
    if not history:
        return None
    return "params" if history == "params" or space.size <= _PLOTTABLE else "values"


def blank(dtype: Any) -> Any:
    """What stands for no entry."""
    return np.nan if jnp.issubdtype(dtype, jnp.floating) else False


def check_fits(entry: History, trials: int, max_evals: int, available: float) -> None:
    """Refuse a history that could outgrow the memory. It is copied once before it is returned."""
    memory.require(
        2 * memory.size_of(entry) * trials * max_evals,
        available,
        f"A `history` of {trials:,} trials by {max_evals:,} evaluations",
        "Record fewer trials, or lower `max_evals`.",
    )
