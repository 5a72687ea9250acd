"""Histories in a pool. The device keeps a short log of every lane, and the host sorts it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.compiler.layout import Layout
from nmjax.pool.config import PoolConfig
from nmjax.solve.history import History, blank
from nmjax.solve.state import Run

_LOG_SIZE = 2**18  # numbers
_MOST_TICKS = 512


class Log(NamedTuple):
    """A line for each tick and a column for each lane. A lane that is not active repeats itself."""

    length: jax.Array
    row: jax.Array
    """Of the block, which the lane was running."""
    num_evals: jax.Array
    entries: History

    @classmethod
    def empty(cls, config: PoolConfig, row: jax.Array, runs: Run) -> "Log | None":
        """None if the runs record no history."""
        if runs.recorder is None:
            return None
        line = _line(config.layout, row, runs)
        size = sum(leaf.size for leaf in jax.tree.leaves(line))
        ticks = np.clip(_LOG_SIZE // size, 2 * config.ticks, _MOST_TICKS)
        rows = jax.tree.map(lambda leaf: jnp.zeros((ticks, *leaf.shape), leaf.dtype), line)
        return cls(jnp.int32(0), *rows)

    def with_tick(self, layout: Layout, row: jax.Array, runs: Run) -> "Log":
        rows = jax.tree.map(
            lambda rows, line: jax.lax.dynamic_update_index_in_dim(rows, line, self.length, 0),
            tuple(self[1:]),
            _line(layout, row, runs),
        )
        return Log(self.length + 1, *rows)


def _line(layout: Layout, row: jax.Array, runs: Run) -> tuple[jax.Array, jax.Array, History]:
    assert runs.recorder is not None
    entry = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, layout.axis, 0), runs.recorder.entry)
    return row, runs.outcome.num_evals, entry


class HistoryBuffer:
    """The histories of one block's trials."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._history: History | None = None

    def write(self, log: Log) -> None:
        length, row, num_evals, entries = jax.device_get(log)
        is_written = (np.arange(len(row))[:, None] < length) & (row < self._size)
        places = row[is_written], num_evals[is_written] - 1
        if self._history is None:
            self._history = jax.tree.map(
                lambda rows: np.empty((self._size, 0, *rows.shape[2:]), rows.dtype), entries
            )

        def written(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
            table = widened(table, int(places[1].max()) + 1)
            table[places] = rows[is_written]
            return table

        self._history = jax.tree.map(written, self._history, entries)

    def read(self, rows: np.ndarray, length: int) -> History | None:
        return jax.tree.map(lambda table: table[rows, :length], self._history)


def widened(table: np.ndarray, length: int) -> np.ndarray:
    """With room for `length` evaluations. It grows by half at least, to keep the cost linear."""
    if length <= table.shape[1]:
        return table
    shape = len(table), max(length, 3 * table.shape[1] // 2), *table.shape[2:]
    wider = np.full(shape, blank(table.dtype), table.dtype)
    wider[:, : table.shape[1]] = table
    return wider
