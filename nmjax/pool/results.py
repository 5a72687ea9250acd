"""Turn the outcomes in a pool into users' results, with a row for each trial."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from nmjax.compiler.staging import Program, jitted
from nmjax.core.space import PyTree
from nmjax.core.trial_args import TrialArgs
from nmjax.pool.config import PoolConfig
from nmjax.solve.history import History
from nmjax.solve.result import Result, result_of
from nmjax.solve.state import Outcome, Run, Solver


class Finished(NamedTuple):
    """Some trials that have ended, in NumPy arrays with a row for each."""

    numbers: np.ndarray
    outcome: Outcome
    trial_args: TrialArgs
    history: History | None


def results_function(
    solver: Solver, program: Program, run: Run, config: PoolConfig
) -> Callable[[Finished], Result]:
    """`result_of` for many trials. `program` is its trace, and `run` holds one trial's shapes."""
    if solver.objective.coordinates.bounds is None and solver.aux is None:
        return lambda finished: result_of(solver, finished.outcome, ())  # NumPy can do it all.

    # It takes as many trials at once as a pool does, since that many are known to fit. On a CPU it
    # computes `aux` one trial at a time. A batched product rounds by position, and trials finish in
    # any order, so the results would otherwise vary from call to call.
    width, is_in_turn = config.lanes, solver.aux is not None and config.layout.is_cpu
    shapes = jax.tree.map(
        lambda row: jax.ShapeDtypeStruct((width, *row.shape), row.dtype),
        (run.outcome, run.trial_args),
    )
    mapped = jitted(program.code, _in_turn if is_in_turn else Program.mapped)
    compiled = mapped.lower(program.data, *shapes).compile()

    def results(finished: Finished) -> Result:
        size = len(finished.numbers)
        pad = functools.partial(padded, width * math.ceil(size / width))
        rows = jax.tree.map(pad, (finished.outcome, finished.trial_args))
        chunks = [
            compiled(program.data, *jax.tree.map(lambda leaf, i=i: leaf[i : i + width], rows))
            for i in range(0, size, width)
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:size], *chunks)

    return results


def padded(length: int, rows: np.ndarray) -> np.ndarray:
    """The rows, and then copies of the first, which a loss can safely be given."""
    table = np.empty((length, *rows.shape[1:]), rows.dtype)
    table[: len(rows)], table[len(rows) :] = rows, rows[0]
    return table


def _in_turn(program: Program, *rows: PyTree) -> PyTree:
    return jax.lax.map(lambda row: program(*row), rows)
