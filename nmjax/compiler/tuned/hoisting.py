"""Move the work that depends only on the data out of the pool's loop. XLA would leave it there."""

from collections.abc import Collection
from typing import Any

from jax.extend import core

from nmjax.compiler.jaxprs import variables
from nmjax.compiler.layout import Layout
from nmjax.compiler.staging import Code, Program
from nmjax.compiler.tuned.lanes import run_unbatched


def hoisted(layout: Layout, program: Program) -> Program:
    """Do a program's loop-invariant work now, and return the rest with the results as its data."""
    code, jaxpr = program.code, program.code.jaxpr
    data, arguments = jaxpr.invars[: code.num_data], jaxpr.invars[code.num_data :]
    invariant, early, late = dict.fromkeys(data), [], []
    for eqn in jaxpr.eqns:
        if _should_hoist(eqn, invariant):
            early.append(eqn)
            invariant.update(dict.fromkeys(eqn.outvars))
        else:
            late.append(eqn)
    names = jaxpr.debug_info.with_unknown_names()
    before = core.Jaxpr([], data, list(invariant), early, debug_info=names)
    inside = core.Jaxpr([], [*invariant, *arguments], jaxpr.outvars, late, jaxpr.effects, names)
    rest = Code(inside, ("hoisted", code.fingerprint), code.output_structure, len(invariant))
    return Program(rest, run_unbatched(layout, before, program.data))


def _should_hoist(eqn: core.JaxprEqn, invariant: Collection[core.Var]) -> bool:
    """An operation that enlarges an array stays in the loop, where XLA can fuse it."""
    inputs = variables(eqn.invars)
    is_invariant = all(var in invariant for var in inputs) and not eqn.effects
    return is_invariant and _largest_size(eqn.outvars) <= _largest_size(inputs)


def _largest_size(arrays: Any) -> int:
    return max((getattr(var.aval, "size", 0) for var in arrays), default=0)
