"""What `history=True` records of each evaluation."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from nmjax.core import memory
from nmjax.core.space import PyTree, Space

_DRAWABLE = 2  # weights


class History(NamedTuple):
    """Entry i of each field is for evaluation number i + 1. Any trial axis comes before that one.

    Entries are NaN, or False, after a run's end and for the points inside an Optax line search.
    """

    value: Any
    """The loss, at rejected points too."""
    is_iterate: Any
    """Whether the run moved to the point."""
    step: Any
    """The point's Euclidean distance from the iterate before. NaN at a start."""
    reference: Any
    """The loss that a nonmonotone search held the point against, or None."""
    horizon: Any
    """How many iterates it looked back on for that, or None."""
    validation: Any
    """The validation loss, or None."""
    params: PyTree
    """None for more than two weights, unless `history="params"`."""

    @property
    def lowest(self) -> np.ndarray:
        """The lowest loss of any iterate so far. It stays level after a run's end."""
        return np.fmin.accumulate(np.where(self.is_iterate, self.value, np.nan), axis=-1)


def read_option(history: Any, space: Space) -> str | None:
    """Check the argument of that name, and return None, "values" or "params"."""
    if not isinstance(history, bool | np.bool_) and not (
        isinstance(history, str) and history == "params"
    ):
        raise ValueError(f'`history` must be True, False or "params", not {history!r}.')
    if not history:
        return None
    return "params" if history == "params" or space.size <= _DRAWABLE else "values"


def blank(dtype: Any) -> Any:
    """What stands for no entry."""
    return np.nan if jnp.issubdtype(dtype, jnp.floating) else False


def check_fits(entry: History, trials: int, max_evals: int, available: float) -> None:
    """Refuse a history that could outgrow the memory. It is copied once on its way."""
    memory.require(
        2 * memory.size_of(entry) * trials * max_evals,
        available,
        f"A `history` of {trials:,} trials by {max_evals:,} evaluations",
        "Record fewer trials, or lower `max_evals`.",
    )
