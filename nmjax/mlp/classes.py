"""Class labels, and the ways in which a table of targets can stand for classes."""

from typing import Any, NamedTuple

import numpy as np

from nmjax.mlp.tables import read_table


class Coding(NamedTuple):
    """Targets that hold `low` for no and `high` for yes."""

    low: float
    high: float
    is_exclusive: bool
    """Whether the largest output names the class. Otherwise each is a separate yes or no."""
    is_soft: bool = False
    """Whether targets may lie between `low` and `high`, as probabilities do."""

    def indicators(self, table: Any) -> Any:
        """Rescale a table, so that no is 0 and yes is 1."""
        return (table - self.low) / (self.high - self.low)

    def fits(self, y: np.ndarray) -> bool:
        """Whether `y` follows this coding, to within the rounding of float32."""
        indicators = self.indicators(y)
        nearest = np.clip(indicators if self.is_soft else np.round(indicators), 0, 1)
        has_one_class = np.allclose(indicators.sum(axis=1), 1, atol=1e-3)
        is_in_range = bool(np.all(abs(indicators - nearest) < 1e-6))
        return is_in_range and (has_one_class or not self.is_exclusive)

    def __str__(self) -> str:
        values = f"{self.low:.15g} {'to' if self.is_soft else 'and'} {self.high:.15g}"
        return f"{values}, with one of its classes in each row" if self.is_exclusive else values


def two_valued_coding(y: np.ndarray) -> Coding | None:
    """The coding of targets that take exactly two values. Any others are a regression's."""
    if len(values := np.unique(y).tolist()) != 2:
        return None
    exclusive = Coding(values[0], values[1], is_exclusive=True)
    return exclusive._replace(is_exclusive=exclusive.fits(y))


def are_labels(y: Any) -> bool:
    """Whether `y` is one column of strings or categories, and so can only be labels."""
    try:
        column = _one_column(y)
        array = np.asarray(column)
    except ValueError:  # The rows differ in length, which `read_table` will report.
        return False
    has_strings = array.dtype.kind in "USTO" and any(isinstance(x, str | bytes) for x in array.flat)
    return array.ndim == 1 and (_categories(column) is not None or has_strings)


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
        present = set(listed)
        distinct = [category for category in categories.tolist() if category in present]
    else:
        _check_kind(name, labels, listed, allows_fractions=classes is not None)
        distinct = sorted(set(listed))
    classes = np.array(distinct) if classes is None else classes
    if len(classes) < 2:
        raise ValueError(f"`{name}` must hold at least two classes, not {classes.tolist()}.")
    code_of = {label: code for code, label in enumerate(classes.tolist())}
    if unknown := [label for label in distinct if label not in code_of]:
        raise ValueError(f"`{name}` has labels that training did not: {unknown}.")
    codes = np.array([code_of[label] for label in listed])
    return classes, (codes[:, None] == np.arange(len(classes))).astype(np.float64)


def _check_kind(name: str, labels: Any, listed: list[Any], allows_fractions: bool) -> None:
    # Building the array from a list infers a numeric dtype even if the labels were objects.
    if np.array(listed).dtype.kind in "fiub":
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
