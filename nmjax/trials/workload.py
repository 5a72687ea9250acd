"""How much one trial holds and computes, read from its traced programs."""

import functools
import math
from typing import Any, NamedTuple

import jax

from nmjax.staging import Code, equations

_RESHAPES = {"broadcast_in_dim", "reshape", "slice", "squeeze", "transpose", "jit"}
_SHORT_ROW = 24


class Workload(NamedTuple):
    """Counts of float32s, with a float64 as two."""

    weights: int
    state: int
    """What a run keeps from one evaluation to the next."""
    largest: int
    """The largest array that an evaluation makes."""
    work: int
    """All the arrays that it computes."""
    narrow_work: int
    """Those whose rows are too short for SIMD instructions to run along."""


@functools.lru_cache(maxsize=64)
def workload_of(start: Code, evaluate: Code) -> Workload:
    """`start` returns a run, and `evaluate` is its loss."""
    run = start.abstract().output
    arrays = [
        var.aval
        for eqn in equations(evaluate.jaxpr)
        for var in eqn.outvars
        if eqn.primitive.name not in _RESHAPES and hasattr(var.aval, "shape")
    ]
    return Workload(
        weights=_size(run.request),
        state=sum(map(_size, jax.tree.leaves(run))),
        largest=max(map(_size, [run.request, *arrays])),
        work=sum(map(_size, arrays)),
        narrow_work=sum(_size(array) for array in arrays if _row_length(array) < _SHORT_ROW),
    )


def _size(array: Any) -> int:
    return math.prod(array.shape) * max(array.dtype.itemsize // 4, 1)


def _row_length(array: Any) -> int:
    return next((length for length in reversed(array.shape) if length > 1), 1)
