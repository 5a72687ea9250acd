"""From the outcomes in a pool to users' results, a row for each trial."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np

from nmjax.compiler.staging import Program, jitted
from nmjax.core.space import PyTree
from nmjax.pool.compiled import Design
from nmjax.pool.scheduler import Finished, padded
from nmjax.solve.result import Result, result_of
from nmjax.solve.task import Task


def presenter(task: Task, design: Design, program: Program) -> Callable[[Finished], Result]:
    """`program` is `result_of`, staged. NumPy can do its work unless there are bounds or `aux`."""
    if task.bounds is None and task.aux is None:
        return lambda finished: result_of(task, finished.outcome, ())
    # As wide as a pool, which is known to fit. A product's rounding can depend on the row, and
    # which row a trial gets here depends on timing, so a CPU takes the loss one trial at a time.
    width, run = design.plan.lanes, design.programs.start.output
    is_in_turn = task.aux is not None and design.plan.layout.is_cpu
    shapes = jax.tree.map(
        lambda row: jax.ShapeDtypeStruct((width, *row.shape), row.dtype), (run.outcome, run.own)
    )
    mapped = jitted(program.code, _in_turn if is_in_turn else Program.mapped)
    compiled = mapped.lower(program.data, *shapes).compile()

    def present(finished: Finished) -> Result:
        size = len(finished.numbers)
        length = width * math.ceil(size / width)
        rows = jax.tree.map(functools.partial(padded, length), (finished.outcome, finished.own))
        chunks = [
            compiled(program.data, *jax.tree.map(lambda leaf, i=i: leaf[i : i + width], rows))
            for i in range(0, size, width)
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:size], *chunks)

    return present


def _in_turn(program: Program, *rows: PyTree) -> PyTree:
    return jax.lax.map(lambda row: program(*row), rows)
