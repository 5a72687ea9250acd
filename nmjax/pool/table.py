"""Collects trials, which end in any order, into a column for each array of their results."""

import numpy as np

from nmjax.core.columns import Columns
from nmjax.pool.history_buffer import widened
from nmjax.solve import ranking

NUMBER = "trial"
NUMBER_OF_PARAMS = "trial_of_params"


class Table:
    """Columns are named as by `names_of`, and the column `NUMBER` holds each row's trial number.

    Without `keep_params`, a trial's params are kept only if it beats every trial numbered before
    it. These leaders are few, and they include the best of the first n trials for every n.
    """

    def __init__(self, count: int, keep_params: bool) -> None:
        self.is_done = np.zeros(count, bool)
        self._keep_params = keep_params
        self._columns: Columns = {}
        self._leaders: Columns = {}

    def add(self, part: Columns) -> None:
        """Take in the rows that are new and wanted."""
        part = dict(part)
        numbers = part.pop(NUMBER)
        if not len(numbers):
            return
        leaders = {}
        if not self._keep_params:
            leaders = {name: part.pop(name) for name in list(part) if _is_of(name, "params")}
            leaders[NUMBER_OF_PARAMS] = part.pop(NUMBER_OF_PARAMS, numbers)
        is_new = self._are_new(numbers)
        if not is_new.all():
            numbers, part = numbers[is_new], _rows(part, is_new)
        for name, rows in part.items():
            self._write(name, numbers, rows)
        if leaders:
            self._add_leaders(_rows(leaders, self._are_new(leaders[NUMBER_OF_PARAMS])))
        self.is_done[numbers] = True  # last, so that Ctrl-C leaves no row half written

    def part(self, numbers: np.ndarray) -> Columns:
        """What `add` takes, for these trials."""
        part = _rows(self._columns, numbers) | {NUMBER: numbers}
        if self._leaders:
            part |= _rows(self._leaders, np.isin(self._leaders[NUMBER_OF_PARAMS], numbers))
        return _trimmed(part)

    def first(self, count: int) -> tuple[Columns, Columns]:
        """Views of the first trials' columns and, without `keep_params`, the best one's params."""
        columns, best = _rows(self._columns, slice(count)), {}
        if self._leaders:
            # The best is a leader, unless a better trial was lost from a store and reran worse.
            (rows,) = np.nonzero(
                self._leaders[NUMBER_OF_PARAMS] == ranking.from_best_to_worst(columns)[0]
            )
            best = _rows(self._leaders, rows[0]) if len(rows) else {}
        return _trimmed(columns), best

    def _are_new(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers < len(self.is_done)) & ~self.is_done.take(numbers, mode="clip")

    def _write(self, name: str, numbers: np.ndarray, rows: np.ndarray) -> None:
        count, columns = len(self.is_done), self._columns
        if _is_of(name, "history"):
            empty = np.empty((count, 0, *rows.shape[2:]), rows.dtype)
            columns[name] = widened(columns.get(name, empty), rows.shape[1])
            columns[name][numbers, : rows.shape[1]] = rows
        else:
            if name not in columns:
                columns[name] = np.empty((count, *rows.shape[1:]), rows.dtype)
            columns[name][numbers] = rows

    def _add_leaders(self, new: Columns) -> None:
        if self._leaders:
            new = {name: np.concatenate([self._leaders[name], new[name]]) for name in new}
        numbers, in_order = np.unique(new[NUMBER_OF_PARAMS], return_index=True)
        fields = {
            name: self._columns[name][numbers] for name in ranking.FIELDS if name in self._columns
        }
        ranks = np.argsort(ranking.from_best_to_worst(fields))
        self._leaders = _rows(new, in_order[ranks == np.minimum.accumulate(ranks)])


def _is_of(name: str, field: str) -> bool:
    return name.partition(".")[0] == field


def _rows(columns: Columns, index: object) -> Columns:
    return {name: column[index] for name, column in columns.items()}  # type: ignore[call-overload]


def _trimmed(columns: Columns) -> Columns:
    """With histories no longer than the longest run."""
    histories = [name for name in columns if _is_of(name, "history")]
    length = columns["num_evals"].max(initial=0) if histories else 0
    return columns | {name: columns[name][:, :length] for name in histories}
