"""Refuse data that a loss's own trace shows to be ruined by a cast to 32 bits.

The arguments are checked as they come. Two more things show only in the trace: which arrays from a
function's surroundings reach JAX, and which whole numbers it turns into floats.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from nmjax.compiler import jaxprs
from nmjax.compiler.staging import Program
from nmjax.compiler.surroundings import arrays_around
from nmjax.core import inputs
from nmjax.core.problem import Problem
from nmjax.core.trial_args import TrialArgs, with_rows

_EXACT_IN_FLOAT32 = 2**24


def check_casts(problem: Problem, trial_args: TrialArgs, evaluate: Program) -> None:
    """`evaluate` takes its data, the weights and then the `per_trial` arguments."""
    jaxpr = evaluate.code.jaxpr
    data = list(zip(jaxpr.invars, evaluate.data, strict=False))
    data += zip(reversed(jaxpr.invars), reversed(trial_args), strict=False)
    data += _nested_constants(jaxpr)
    data = [(var, datum) for var, datum in data if _is_known_array(datum)]
    named = {name: getattr(problem, name) for name in ("loss", "goal_on", "validation")}
    for name, function in named.items():
        inputs.check_unmasked(name, function)
    # Floats in the arguments have passed already.
    arrays = [
        pair for pair in arrays_around({"args": with_rows(problem.args)}) if _is_whole(pair[1])
    ]
    for name, array in [*arrays, *arrays_around(named)] if data else ():
        if not (inputs.harm_of_cast(array) or _harm_as_floats(array)):
            continue
        for var, datum in data:
            originals = _originals(datum, array)
            inputs.refuse(name, inputs.harm_of_cast(originals))
            if (harm := _harm_as_floats(originals)) and _follow(jaxpr, {var})[0]:
                inputs.refuse(name, harm)


def _nested_constants(jaxpr: core.Jaxpr) -> Iterator[tuple[core.Var, Any]]:
    """Those that a jitted function or a loop has kept for itself."""
    for eqn in jaxprs.equations(jaxpr):
        for param in eqn.params.values():
            if isinstance(param, core.ClosedJaxpr):
                yield from zip(param.jaxpr.constvars, param.consts, strict=False)


def _is_known_array(datum: Any) -> bool:
    if isinstance(datum, jax.core.Tracer) or not np.shape(datum):
        return False
    return getattr(datum.dtype, "kind", "?") in "iufc"  # a random key has no kind


def _is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu"


def _harm_as_floats(array: np.ndarray) -> str | None:
    """What float32 would do to whole numbers."""
    if not _is_whole(array) or np.abs(array).max(initial=0) <= _EXACT_IN_FLOAT32:
        return None
    return inputs.harm_of_float32(array.astype(np.float64))


def _originals(datum: Any, array: np.ndarray) -> np.ndarray:
    """The numbers of an array that a datum was cast from, if it is the array or a part of it."""
    datum = np.asarray(datum)
    if not np.can_cast(array.dtype, datum.dtype, "same_kind"):
        return np.empty(0)
    with np.errstate(over="ignore"):
        cast = array.astype(datum.dtype)
    is_part = np.all(np.isin(datum, cast) | np.isnan(datum))
    originals = array if datum.shape == array.shape else array[np.isin(cast, datum)]
    # Whole numbers that became floats at once are judged as floats.
    dtype = np.float64 if datum.dtype.kind == "f" else array.dtype
    return originals.astype(dtype) if is_part else np.empty(0)


def _follow(jaxpr: core.Jaxpr, holders: set[core.Var]) -> tuple[bool, set[core.Var]]:
    """Whether these large whole numbers become float32 while still large, and what holds them."""
    holders = set(holders)
    for eqn in jaxpr.eqns:
        is_held = [isinstance(atom, core.Var) and atom in holders for atom in eqn.invars]
        if any(is_held) and eqn.params.get("new_dtype") == np.float32:
            return True, holders
        for inner in core.jaxprs_in_params(eqn.params):
            passed = zip(inner.invars[::-1], is_held[::-1], strict=False)
            is_cast, within = _follow(inner, holders | {var for var, holds in passed if holds})
            if is_cast:
                return True, holders
            outputs = zip(eqn.outvars, inner.outvars, strict=False)
            holders |= {var for var, atom in outputs if within & {*jaxprs.variables([atom])}}
        if any(is_held) and _keeps_large(eqn):
            holders.update(eqn.outvars)
    return False, holders


def _keeps_large(eqn: Any) -> bool:
    if eqn.primitive.name in ("add", "sub"):
        literals = [atom.val for atom in eqn.invars if isinstance(atom, core.Literal)]
        return any(abs(number) < _EXACT_IN_FLOAT32 for number in literals)
    return jaxprs.may_copy(eqn) and not jaxprs.is_nesting(eqn)
