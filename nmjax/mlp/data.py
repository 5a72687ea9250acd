"""From users' tables to the arrays that a network sees, and back. All in NumPy's float64."""

import contextlib
from typing import Any, NamedTuple

import jax
import numpy as np

from nmjax.core.trial_args import PerTrial


def as_float64(array: Any) -> Any:
    """A float64 array on the host, unless it is being traced."""
    return array if isinstance(array, jax.core.Tracer) else np.asarray(array, np.float64)


def precision_of(*arrays: Any) -> contextlib.AbstractContextManager[Any]:
    """Within this, params from float64 training keep their precision. They come first."""
    leaves = jax.tree.leaves(arrays)
    is_float64 = getattr(leaves[0], "dtype", None) == np.float64
    is_eager = not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    return jax.enable_x64() if is_float64 and is_eager else contextlib.nullcontext()


def read_table(name: str, table: Any) -> Any:
    """Check a table of finite numbers with one or two axes."""
    if isinstance(table, jax.core.Tracer):
        return table
    try:
        array = _numbers(table)
    except (TypeError, ValueError) as error:
        culprits = [c for c in getattr(table, "columns", []) if not _is_numeric(table[c])]
        where = f" in columns {culprits}" if culprits else ""
        raise ValueError(
            f"`{name}` must be a table of real numbers{where}, none missing: {error}"
        ) from None
    if np.ma.isMaskedArray(table):
        array[np.ma.getmaskarray(table)] = np.nan
    if array.ndim not in (1, 2):
        raise ValueError(
            f"`{name}` must have one or two axes, patterns first, not shape {array.shape}."
        )
    if array.size == 0:
        raise ValueError(
            f"`{name}` has no {'columns' if len(array) else 'rows'}: its shape is {array.shape}."
        )
    if not np.isfinite(array).all():
        rows = np.unique(np.nonzero(~np.isfinite(array))[0])
        raise ValueError(
            f"`{name}` has NaN or infinite values in {len(rows)} row(s), first in row {rows[0]}."
        )
    return array


def _numbers(table: Any) -> np.ndarray:
    for dtype in table.dtypes if hasattr(table, "columns") else [getattr(table, "dtype", None)]:
        if getattr(dtype, "categories", np.zeros(0)).dtype.kind not in "biuf":
            raise TypeError("categories need a column each, as from `pandas.get_dummies`")
    array = np.asarray(table)
    if array.dtype == object and hasattr(table, "isna"):
        array = np.where(table.isna(), np.nan, array)
    if array.dtype.kind in "cmM":  # NumPy would cast these, dropping a part or a unit
        raise TypeError(f"it is {array.dtype}")
    return array.astype(np.float64)


def _is_numeric(column: Any) -> bool:
    try:
        _numbers(column)
    except (TypeError, ValueError):
        return False
    return True


def column_names(table: Any) -> list[Any] | None:
    """The names of a data frame's columns."""
    return list(table.columns) if hasattr(table, "columns") else None


def read_like(name: str, table: Any, columns: list[Any] | None, width: int) -> Any:
    """Read further rows of a table that had these `columns`, or else this `width`, in training."""
    if columns is not None and column_names(table) not in (None, columns):
        if missing := [column for column in columns if column not in table.columns]:
            raise ValueError(f"`{name}` lacks the columns {missing}.")
        table = table[columns]
    table = read_table(name, table)
    if table.shape[1:] != (width,) and (table.ndim, width) != (1, 1):
        raise ValueError(
            f"`{name}` must have shape (rows, {width}), as in training, not {table.shape}."
        )
    return table.reshape(len(table), -1)


def read_inputs(name: str, table: Any, columns: list[Any] | None, width: int) -> Any:
    """`read_like`. After training on a frame, a series is a row or a column, as its names say."""
    if columns is not None and hasattr(table, "to_frame") and table.ndim == 1:
        is_row = all(column in table.index for column in columns)
        if is_row and (width > 1 or isinstance(columns[0], str)):
            table = table[columns].to_frame().T
        elif isinstance(table.name, str) and isinstance(columns[0], str):
            table = table.to_frame()
    return read_like(name, table, columns, width)


def check_paired(x_name: str, x: Any, y_name: str, y: Any) -> None:
    """Insist on as many targets as inputs."""
    if len(x) != len(y):
        raise ValueError(
            f"`{x_name}` has {len(x)} rows but `{y_name}` has {len(y)}. "
            "Each needs one row for each pattern."
        )


def read_weights(weight: Any, patterns: int) -> np.ndarray:
    """Check `sample_weight`. It has a row for each trial if it came from `per_trial`."""
    is_per_trial = isinstance(weight, PerTrial)
    table = read_table("sample_weight", weight.rows if is_per_trial else weight)
    if table.shape[is_per_trial:] != (patterns,):
        raise ValueError(
            f"`sample_weight` must have {patterns} entries, one for each pattern, or be "
            f"`nmjax.per_trial` of such rows. It has shape {table.shape}."
        )
    if table.min() < 0 or not table.any(axis=-1).all():
        raise ValueError("`sample_weight` must be zero or more, and not all zero.")
    return table


class Scaling(NamedTuple):
    """Maps each column to `(column - centre) / scale`.

    A constant column has a scale of 0. It maps to 0, so that a network ignores it as an input and
    predicts it exactly as a target.
    """

    centre: np.ndarray
    scale: np.ndarray

    def apply(self, table: Any) -> Any:
        return (table - self.centre[None]) / np.where(self.scale > 0, self.scale, np.inf)[None]

    def undo(self, table: Any) -> Any:
        return table * self.scale[None] + self.centre[None]


def column_scaling(table: np.ndarray, standardize: bool, weight: Any = None) -> Scaling:
    """To a mean of 0 and a standard deviation of 1, or else the scaling that changes nothing."""
    if not standardize:
        return Scaling(np.zeros(table.shape[1]), np.ones(table.shape[1]))
    centre = np.average(table, axis=0, weights=weight)
    deviation = np.sqrt(np.average((table - centre) ** 2, axis=0, weights=weight))
    return Scaling(centre, np.where(varies(table), deviation, 0))


def varies(table: np.ndarray) -> np.ndarray:
    """Which columns differ by more than rounding. Scaling the others up would amplify noise."""
    return np.ptp(table, axis=0) > 4 * np.spacing(np.abs(table).max(axis=0))
