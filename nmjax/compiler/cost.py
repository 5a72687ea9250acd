"""Estimate how much one trial holds and computes, from the trace of its loss."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core

from nmjax.compiler.jaxprs import CALLS, equations
from nmjax.compiler.staging import Code
from nmjax.core.space import PyTree

_RESHAPES = {"broadcast_in_dim", "reshape", "slice", "squeeze", "transpose", "jit"}
_SHORT_ROW = 24  # SIMD instructions gain little along a row shorter than this.
_FEW_TERMS = 128  # A sum of more terms loses digits if they are added one by one.
_WHILE_TURNS = 100  # A guess, since a trace does not show it.


class CostEstimate(NamedTuple):
    """Sizes are counted in float32s, with a float64 as two."""

    weights: int
    """The weights, with the trial's own arguments."""
    state: int
    """What a run keeps from one evaluation to the next."""
    largest: int
    """The largest array that an evaluation makes."""
    work: int
    """All the arrays that an evaluation computes."""
    narrow_work: int
    """Those among them that have short rows."""
    largest_kept: int = 1
    """The largest array in the state."""
    hides_long_sum: bool = False
    """Whether a loop or a branch holds a long sum, which the tuned back end leaves to XLA."""


def estimate_cost(measure: Code, state: PyTree) -> CostEstimate:
    """`measure` takes the weights and the trial's own arguments. `state` holds shapes."""
    sizes = [_size(leaf) for leaf in jax.tree.leaves(state)]
    return _of_evaluation(measure)._replace(state=sum(sizes), largest_kept=max(sizes))


@functools.lru_cache(maxsize=64)
def _of_evaluation(measure: Code) -> CostEstimate:
    inputs = [var.aval for var in measure.jaxpr.invars[measure.num_data :]]
    arrays = list(_arrays(measure.jaxpr))
    return CostEstimate(
        weights=sum(map(_size, inputs)),
        state=0,
        largest=max(_size(array) for array, _ in [(inputs[0], 1), *arrays]),
        work=1 + sum(times * _size(array) for array, times in arrays),
        narrow_work=sum(times * _size(array) for array, times in arrays if _is_narrow(array)),
        hides_long_sum=any(
            _is_long_sum(hidden)
            for eqn in equations(measure.jaxpr)
            if eqn.primitive.name not in CALLS
            for inner in core.jaxprs_in_params(eqn.params)
            for hidden in equations(inner)
        ),
    )


def _arrays(jaxpr: core.Jaxpr, times: int = 1) -> Iterator[tuple[Any, int]]:
    """Each array that is computed, and about how often."""
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        turns = eqn.params["length"] if name == "scan" else _WHILE_TURNS if name == "while" else 1
        for inner in core.jaxprs_in_params(eqn.params):
            yield from _arrays(inner, times * turns)
        if name not in _RESHAPES:
            yield from ((var.aval, times) for var in eqn.outvars if hasattr(var.aval, "shape"))


def _is_long_sum(eqn: Any) -> bool:
    if eqn.primitive.name != "reduce_sum":
        return False
    return math.prod(eqn.invars[0].aval.shape[axis] for axis in eqn.params["axes"]) > _FEW_TERMS


def _size(array: Any) -> int:
    return math.prod(array.shape) * max(array.dtype.itemsize // 4, 1)


def _is_narrow(array: Any) -> bool:
    return next((length for length in reversed(array.shape) if length > 1), 1) < _SHORT_ROW
