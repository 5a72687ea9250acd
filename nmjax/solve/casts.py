"""Refuse data that a loss's own trace shows to be ruined by a cast to 32 bits.

The arguments are checked as they come. Two more things show only in the trace: which arrays from a
function's surroundings reach JAX, and which whole numbers it turns into floats.
"""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from nmjax import inputs, jaxprs
from nmjax.arguments import split, with_rows
from nmjax.problem import Problem
from nmjax.staging import Program, is_sealed

_EXACT_IN_FLOAT32 = 2**24


def check_casts(problem: Problem, evaluate: Program) -> None:
    """`evaluate` takes its data, the weights and then the `per_trial` arguments."""
    jaxpr, (_, own) = evaluate.code.jaxpr, split(tuple(problem.args))
    data = list(zip(jaxpr.invars, evaluate.data, strict=False))
    data += zip(reversed(jaxpr.invars), reversed(own), strict=False)

    def readers_of(array: np.ndarray) -> set[core.Var]:
        with np.errstate(over="ignore"):
            return {
                var
                for var, datum in data
                if not isinstance(datum, jax.core.Tracer)
                and np.shape(datum) == array.shape
                and isinstance(var.aval.dtype, np.dtype)  # type: ignore[attr-defined]
                and var.aval.dtype == jax.dtypes.canonicalize_dtype(array.dtype)  # type: ignore[attr-defined]
                and np.array_equal(datum, array.astype(datum.dtype), equal_nan=True)
            }

    functions = {name: getattr(problem, name) for name in ("loss", "goal_on", "validation")}
    seen: set[int] = set()
    surroundings = [pair for item in functions.items() for pair in _surroundings(*item, seen)]
    for name, array in surroundings:
        if array.ndim and readers_of(array):
            inputs.refuse(name, inputs.harm_of_cast(array))
    for name, array in [*inputs.arrays_in("args", with_rows(problem.args)), *surroundings]:
        if array.dtype.kind not in "iu" or np.abs(array).max(initial=0) <= _EXACT_IN_FLOAT32:
            continue
        if array.ndim and _becomes_float32(jaxpr, readers_of(array)):
            inputs.refuse(name, inputs.harm_of_float32(array.astype(np.float64)))


def _surroundings(name: str, thing: Any, seen: set[int]) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays that a function holds or names, and those of the functions of its own module."""
    for path, leaf in jax.tree.leaves_with_path(thing):
        place = name + jax.tree_util.keystr(path)
        if id(leaf) in seen or isinstance(leaf, jax.Array | float):
            continue
        seen.add(id(leaf))
        if inputs.is_data(leaf):
            if (array := np.asarray(leaf)).dtype.kind in "iufc":
                yield place, array
        elif isinstance(leaf, functools.partial):
            for part in "func", "args", "keywords":
                yield from _surroundings(f"{place}.{part}", getattr(leaf, part), seen)
        elif inspect.isfunction(leaf) and not is_sealed(leaf):
            for variable, value in _variables(leaf).items():
                is_foreign = inspect.isfunction(value) and value.__globals__ is not leaf.__globals__
                if callable(value) != is_foreign or inputs.is_data(value):
                    yield from _surroundings(variable, value, seen)


def _variables(function: Any) -> dict[str, Any]:
    """The globals, the variables of enclosing functions and the defaults that it may read."""
    code = function.__code__
    found = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    names = code.co_varnames[: code.co_argcount]
    return found | dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))


def _becomes_float32(jaxpr: core.Jaxpr, holders: set[core.Var]) -> bool:
    """Whether the numbers in these variables are cast as they are, with nothing subtracted."""
    holders = set(holders)
    for eqn in jaxpr.eqns:
        is_held = [isinstance(atom, core.Var) and atom in holders for atom in eqn.invars]
        if not any(is_held):
            continue
        if eqn.params.get("new_dtype") == np.float32:
            return True
        for inner in core.jaxprs_in_params(eqn.params):
            pairs = zip(inner.invars[::-1], is_held[::-1], strict=False)
            if _becomes_float32(inner, {var for var, holds in pairs if holds}):
                return True
        if jaxprs.may_copy(eqn) and not jaxprs.is_nesting(eqn):
            holders.update(var for var in eqn.outvars if is_held[0])
    return False
