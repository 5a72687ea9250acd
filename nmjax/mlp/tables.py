"""Reading and checking users' tables, as NumPy arrays of float64."""

from typing import Any

import jax
import numpy as np

from nmjax.core.trial_args import PerTrial


def read_table(name: str, table: Any) -> Any:
    """Return a table of finite numbers with one or two axes. A traced table passes unchecked."""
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
    if array.dtype.kind in "cmM":  # A cast would drop the imaginary part or the unit of time.
        raise TypeError(f"it is {array.dtype}")
    return array.astype(np.float64)


def _is_numeric(column: Any) -> bool:
    try:
        _numbers(column)
    except (TypeError, ValueError):
        return False
    return True


def column_names(table: Any) -> list[Any] | None:
    return list(table.columns) if hasattr(table, "columns") else None


def read_like(name: str, table: Any, columns: list[Any] | None, width: int) -> Any:
    """Read new rows of a table seen in training. A data frame's columns are matched by name."""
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
    """As `read_like`, but a series is read as one row if its index names all the `columns`."""
    if columns is not None and hasattr(table, "to_frame") and table.ndim == 1:
        is_row = all(column in table.index for column in columns)
        if is_row and (width > 1 or isinstance(columns[0], str)):
            table = table[columns].to_frame().T
        elif isinstance(table.name, str) and isinstance(columns[0], str):
            table = table.to_frame()
    return read_like(name, table, columns, width)


def check_paired(x_name: str, x: Any, y_name: str, y: Any) -> None:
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
