"""Refuse data that a loss's own trace shows to be ruined by a cast to 32 bits.

The arguments are checked as they come. Two more things show only in the trace: which arrays from a
function's surroundings reach JAX, and which whole numbers it turns into floats.
"""

import contextlib
import functools
import inspect
import itertools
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
_MOST_PARTS = 200  # of one container: a longer one is a record, not a handful of arrays


def check_casts(problem: Problem, evaluate: Program) -> None:
    """`evaluate` takes its data, the weights and then the `per_trial` arguments."""
    jaxpr, (_, own) = evaluate.code.jaxpr, split(tuple(problem.args))
    data = list(zip(jaxpr.invars, evaluate.data, strict=False))
    data += zip(reversed(jaxpr.invars), reversed(own), strict=False)

    def readers_of(array: np.ndarray) -> set[core.Var]:
        return {var for var, datum in data if _is_cast_of(datum, array)}

    functions = {name: getattr(problem, name) for name in ("loss", "goal_on", "validation")}
    seen: set[int] = set()
    surroundings = [pair for item in functions.items() for pair in _surroundings(*item, seen)]
    for name, array in surroundings:
        if array.ndim and readers_of(array):
            inputs.check_data(name, array)
    for name, array in [*inputs.arrays_in("args", with_rows(problem.args)), *surroundings]:
        if array.dtype.kind not in "iu" or np.abs(array).max(initial=0) <= _EXACT_IN_FLOAT32:
            continue
        if array.ndim and _becomes_float32(jaxpr, readers_of(array)):
            inputs.refuse(name, inputs.harm_of_float32(array.astype(np.float64)))


def _is_cast_of(datum: Any, array: np.ndarray) -> bool:
    """Whether a program's datum holds this array's numbers, before or after JAX's cast."""
    if isinstance(datum, jax.core.Tracer) or np.shape(datum) != array.shape:
        return False
    is_same_kind = getattr(datum.dtype, "kind", None) == array.dtype.kind  # a key has none
    with np.errstate(over="ignore"):
        return is_same_kind and np.array_equal(datum, np.asarray(array, datum.dtype), True)


def _surroundings(name: str, thing: Any, seen: set[int]) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays that a function holds or names, and those of the functions of its own module."""
    if id(thing) in seen:
        return
    seen.add(id(thing))
    if isinstance(thing, np.ndarray) or type(thing).__name__ in ("Series", "DataFrame"):
        if (array := np.asanyarray(thing)).dtype.kind in "iufc":
            yield name, array
        return
    for place, part in itertools.islice(_parts(name, thing), _MOST_PARTS):
        yield from _surroundings(place, part, seen)


def _parts(name: str, thing: Any) -> Iterator[tuple[str, Any]]:
    """Only by reading containers and fields, since a user's other objects may do work if asked."""
    if isinstance(thing, dict | list | tuple):
        items = thing.items() if isinstance(thing, dict) else enumerate(thing)
        yield from ((f"{name}[{key!r}]", part) for key, part in items)
    elif isinstance(thing, functools.partial):
        yield from ((f"{name}.{key}", getattr(thing, key)) for key in ("func", "args", "keywords"))
    elif inspect.ismethod(thing):
        yield from [(name, thing.__func__), *_fields("self", thing.__self__)]
    elif inspect.isfunction(thing):
        for variable, value in _variables(thing).items():
            if not inspect.isfunction(value) or value.__globals__ is thing.__globals__:
                yield variable, value
    elif callable(thing) and not isinstance(thing, type) and not is_sealed(thing):
        yield from _fields(name, thing)


def _fields(name: str, thing: Any) -> list[tuple[str, Any]]:
    return [(f"{name}.{key}", part) for key, part in getattr(thing, "__dict__", {}).items()]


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
