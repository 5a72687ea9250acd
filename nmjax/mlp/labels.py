"""From users' class labels to one-hot targets."""

from typing import Any

import numpy as np

from nmjax.mlp.data import read_table


def are_labels(y: Any) -> bool:
    """Whether `y` can only be labels: it is one column, of strings or categories."""
    try:
        column = _one_column(y)
        array = np.asarray(column)
    except ValueError:  # ragged, which `read_table` reports
        return False
    has_words = array.dtype.kind in "USTO" and any(isinstance(x, str | bytes) for x in array.flat)
    return array.ndim == 1 and (_categories(column) is not None or has_words)


def read_labels(
    name: str, labels: Any, classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, by default the distinct labels, and a one-hot row for each pattern."""
    labels = _one_column(labels)
    if np.ndim(labels) != 1:
        raise ValueError(f"`{name}` must be one axis of labels, not shape {np.shape(labels)}.")
    listed = np.asarray(labels, object).tolist()
    if (categories := _categories(labels)) is not None:
        if labels.isna().any():
            raise ValueError(f"`{name}` must hold labels, with none missing or NaN.")
        distinct = list(filter(set(listed).__contains__, categories.tolist()))
    else:
        _check_kind(name, labels, listed, allows_fractions=classes is not None)
        distinct = sorted(set(listed))
    classes = np.array(distinct) if classes is None else classes
    if len(classes) < 2:
        raise ValueError(f"`{name}` must hold at least two classes, not {classes.tolist()}.")
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in distinct if label not in places]:
        raise ValueError(f"`{name}` has labels that training did not: {unknown}.")
    codes = np.array([places[label] for label in listed])
    return classes, (codes[:, None] == np.arange(len(classes))).astype(np.float64)


def _check_kind(name: str, labels: Any, listed: list[Any], allows_fractions: bool) -> None:
    if np.array(listed).dtype.kind in "fiub":  # by way of a list, so that objects get a dtype
        if np.any(read_table(name, labels) % 1) and not allows_fractions:
            raise ValueError(
                f"`{name}` must hold class labels, not fractions. Give probabilities as columns."
            )
    elif not any(all(isinstance(label, kind) for label in listed) for kind in (str, bytes)):
        raise ValueError(
            f"`{name}` must hold labels, all numbers or all strings, with none missing or NaN."
        )


def _one_column(table: Any) -> Any:
    if np.shape(table)[1:] != (1,):
        return table
    return table.iloc[:, 0] if hasattr(table, "iloc") else np.asarray(table, object)[:, 0]


def _categories(column: Any) -> Any:
    return getattr(getattr(column, "dtype", None), "categories", None)
