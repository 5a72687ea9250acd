"""Walk and rewrite jaxprs, JAX's traces of functions."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend import core

CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""The operations that only call a jaxpr, and the param that holds it."""

# Each number that these return is one of their operands', give or take its sign or its dtype.
_COPYING = frozenset(
    {
        *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "tile", "copy"),
        *("concatenate", "pad", "stack", "unstack", "split", "stop_gradient"),
        *("slice", "dynamic_slice", "dynamic_update_slice", "gather", "scatter"),
        *("neg", "abs", "convert_element_type", "select_n", "clamp", "sort", "top_k"),
        *("max", "reduce_max", "cummax", "reduce_window_max"),
        *("min", "reduce_min", "cummin", "reduce_window_min"),
    }
)


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every operation in a jaxpr, nested ones included."""
    yield from jaxpr.eqns
    for inner in core.subjaxprs(jaxpr):
        yield from equations(inner)


def is_nesting(eqn: core.JaxprEqn) -> bool:
    """Whether an operation holds a jaxpr, as a call or a loop does."""
    return any(True for _ in core.jaxprs_in_params(eqn.params))


def may_copy(eqn: core.JaxprEqn) -> bool:
    """Whether an operation may hand on its operands' numbers, with no arithmetic done on them."""
    return eqn.primitive.name in _COPYING or is_nesting(eqn)


def variables(atoms: Any) -> list[core.Var]:
    """Those of an operation's operands that are not literals."""
    return [atom for atom in atoms if isinstance(atom, core.Var)]


def shapes_of(atoms: Any) -> list[jax.ShapeDtypeStruct]:
    """Stand-ins for a jaxpr's variables, with which to trace."""
    return [
        jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype, weak_type=atom.aval.weak_type)
        for atom in atoms
    ]


def bind(eqn: core.JaxprEqn, *operands: Any) -> Any:
    """Apply an operation to other operands."""
    return eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))


def without_consts(closed: Any) -> tuple[core.Jaxpr, list[Any]]:
    """A closed jaxpr as one that takes its constants as its first arguments, and the constants."""
    jaxpr = closed.jaxpr
    if closed.consts:
        jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
    return jaxpr, list(closed.consts)


def expanded(jaxpr: core.Jaxpr) -> core.Jaxpr:
    """With JAX's high-level operations written out, as they will be compiled.

    Such an operation, like `custom_root` from JAX 0.12.2, is a Python object that shows nothing of
    what it computes. Writing it out loses its derivative, so differentiate the original.
    """
    if not jaxpr.is_high:
        return jaxpr
    evaluate = functools.partial(jax.core.eval_jaxpr, jaxpr, [])
    closed = jax.jit(evaluate).trace(*shapes_of(jaxpr.invars)).lojax.jaxpr
    # As a call, so that any constants stay inside.
    return jax.make_jaxpr(jax.jit(core.jaxpr_as_fun(closed)))(*shapes_of(jaxpr.invars)).jaxpr


def with_inner_jaxprs(
    eqn: core.JaxprEqn, change: Callable[[core.Jaxpr], core.Jaxpr]
) -> core.JaxprEqn:
    """An operation whose jaxprs have been through `change`. It is the same object if they are."""

    def changed(param: Any) -> Any:
        if isinstance(param, core.Jaxpr):
            return change(param)
        if isinstance(param, core.ClosedJaxpr):
            jaxpr = change(param.jaxpr)
            return param if jaxpr is param.jaxpr else param.replace(jaxpr=jaxpr)
        if isinstance(param, tuple):
            parts = [changed(part) for part in param]
            if any(new is not old for new, old in zip(parts, param, strict=True)):
                return getattr(param, "_make", tuple)(parts)
        return param

    params = {name: changed(param) for name, param in eqn.params.items()}
    is_same = all(params[name] is param for name, param in eqn.params.items())
    return eqn if is_same else eqn.replace(params=params)


def equation_of(function: Callable[..., Any], invars: Any, outvars: Any) -> core.JaxprEqn:
    """One operation that computes `outvars` as `function(*invars)`."""
    (eqn,) = jax.make_jaxpr(jax.jit(function))(*shapes_of(invars)).eqns
    return eqn.replace(invars=list(invars), outvars=list(outvars))
