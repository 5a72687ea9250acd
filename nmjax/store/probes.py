"""Short runs of a few trials, which show what no trace can."""

from typing import Any

import jax
import numpy as np

from nmjax.core.columns import Columns
from nmjax.pool.batch import Batch
from nmjax.pool.table import NUMBER
from nmjax.store.folder import Json

_PROBED_TRIALS, _PROBED_EVALS = 3, 5
_TRIALS_TO_SHOW_ROUNDING, _EVALS_TO_SHOW_ROUNDING = 2, 20


def probe(batch: Batch, as_among: int) -> Json:
    """The first trials at their starts and after a few steps, with room for another's rounding."""
    first = np.arange(min(_PROBED_TRIALS, batch.starts.count, as_among))
    at_start, later = (_run(batch, first, evals, as_among) for evals in (1, _PROBED_EVALS))

    def sizes(*fields: str) -> np.ndarray:
        names = jax.tree.leaves([batch.names[field] for field in fields])
        return np.array(
            [np.abs(at_start[name] * 1.0).reshape(len(first), -1).sum(1) for name in names]
        ).T

    def within(numbers: np.ndarray, rtol: float, least: Any = 0) -> Json:
        parts = {"numbers": numbers, "tolerances": rtol * (np.abs(numbers) + least)}
        return {key: [*map(str, part.ravel())] for key, part in parts.items()}  # JSON has no NaN.

    return {
        "starts": within(sizes("params").sum(axis=1), 1e-5),
        "loss": within(sizes("value", "validation", "aux"), 1e-4),
        "method": within(later["value"], 1e-2, 1e-3 * np.abs(at_start["value"])),
    }


def agree(old: Json, new: Json) -> bool:
    """Whether two entries of a `probe` are the same, within the tolerances of the old one."""
    triples = zip(old["numbers"], new["numbers"], old["tolerances"], strict=False)
    return all(a == b or abs(float(a) - float(b)) <= float(within) for a, b, within in triples)


def depends_on_lane(batch: Batch) -> bool:
    """Whether a trial's bits depend on the lane that runs it, so that resuming would change them.

    That is rare, but a matrix library may round the edges of a product in its own way.
    """
    count = batch.starts.count
    for number in range(min(count, _TRIALS_TO_SHOW_ROUNDING)):
        copies = _run(batch, np.full(batch.config.lanes, number), _EVALS_TO_SHOW_ROUNDING, count)
        if any(rows[1:].tobytes() != rows[:-1].tobytes() for rows in copies.values()):
            return True
    return False


def _run(batch: Batch, numbers: np.ndarray, max_evals: int, as_among: int) -> Columns:
    parts: list[Columns] = []
    batch.run(batch.compile(len(numbers), max_evals, as_among), numbers, parts.append)
    parts = [part for part in parts if len(part[NUMBER])]
    order = np.argsort(np.concatenate([part[NUMBER] for part in parts]))
    names = jax.tree.leaves(batch.names | {"history": None})
    return {name: np.concatenate([part[name] for part in parts])[order] for name in names}
