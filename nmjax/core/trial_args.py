"""Arguments of a loss that differ from trial to trial."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from nmjax.core import inputs

TrialArgs = tuple[Any, ...]
"""One trial's rows of the `per_trial` arguments, or many trials' along a leading axis."""


@dataclasses.dataclass(frozen=True, eq=False)
class PerTrial:
    """What `per_trial` returns."""

    rows: np.ndarray


class Slot(NamedTuple):
    """Marks the place of a `PerTrial` among the arguments that trials share."""


def per_trial(rows: Any) -> PerTrial:
    """Mark an array in a problem's `args`, so that trial number i is given `rows[i]` in its place.

    Use it for bootstraps, for folds, or to fit each of many curves. There are as many trials
    as rows.

    Example:
        >>> import jax, nmjax
        >>> loss = lambda w, target: (w - target) ** 2
        >>> problem = nmjax.Problem(loss, jax.random.normal, args=(nmjax.per_trial([2.0, 5.0]),))
        >>> print(nmjax.run_trials(problem).params.round(3))
        [2. 5.]
    """
    inputs.check_unmasked("rows", rows, "Fill them, and pass the mask as well.")
    try:
        array = inputs.as_array(np.array(rows))
    except ValueError:
        raise ValueError("`rows` must all have one shape. Pad them, and pass a mask too.") from None
    if array.dtype.kind not in "biufc" or array.ndim == 0 or len(array) == 0:
        raise ValueError(
            "`rows` must be an array of numbers with a row for each trial, "
            f"not {array.dtype} of shape {array.shape}."
        )
    return PerTrial(array)


def with_rows(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments with all its rows in place of each `PerTrial`."""
    return jax.tree.map(lambda leaf: leaf.rows if isinstance(leaf, PerTrial) else leaf, args)


def split(args: tuple[Any, ...]) -> tuple[tuple[Any, ...], TrialArgs]:
    """The arguments with a `Slot` for each `PerTrial`, and the rows of those."""
    trial_args = tuple(leaf.rows for leaf in jax.tree.leaves(args) if isinstance(leaf, PerTrial))
    if not trial_args:
        return args, ()
    if len(counts := {len(rows) for rows in trial_args}) > 1:
        raise ValueError(
            f"`per_trial` arguments must have as many rows each, not {sorted(counts)}."
        )
    return jax.tree.map(
        lambda leaf: Slot() if isinstance(leaf, PerTrial) else leaf, args
    ), trial_args


def filled(args: tuple[Any, ...], trial_args: TrialArgs) -> tuple[Any, ...]:
    """Undo `split`, for one trial."""
    if not trial_args:
        return args
    rows = iter(trial_args)
    return jax.tree.map(
        lambda leaf: next(rows) if isinstance(leaf, Slot) else leaf,
        args,
        is_leaf=lambda leaf: isinstance(leaf, Slot),
    )


def shapes_of_one(trial_args: TrialArgs) -> TrialArgs:
    """The shapes and dtypes that one trial's rows have in JAX."""
    return tuple(
        jax.ShapeDtypeStruct(rows.shape[1:], jax.dtypes.canonicalize_dtype(rows.dtype))
        for rows in trial_args
    )
