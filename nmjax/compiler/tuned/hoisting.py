"""Take the work that depends on the data alone out of the pool's loop, where XLA would leave it."""

from typing import Any

from jax.extend import core

from nmjax.compiler.jaxprs import variables
from nmjax.compiler.layout import Layout
from nmjax.compiler.staging import Code, Program
from nmjax.compiler.tuned.lanes import run_once


def hoisted(layout: Layout, program: Program) -> Program:
    """The same program, with that work done now. What makes a larger array is left, to be fused."""
    code, jaxpr = program.code, program.code.jaxpr
    data, arguments = jaxpr.invars[: code.num_data], jaxpr.invars[code.num_data :]
    known, early, late = dict.fromkeys(data), [], []
    for eqn in jaxpr.eqns:
        inputs = variables(eqn.invars)
        is_ready = all(var in known for var in inputs) and not eqn.effects
        if is_ready and _largest(eqn.outvars) <= _largest(inputs):
            early.append(eqn)
            known.update(dict.fromkeys(eqn.outvars))
        else:
            late.append(eqn)
    names = jaxpr.debug_info.with_unknown_names()
    first = core.Jaxpr([], data, list(known), early, debug_info=names)
    then = core.Jaxpr([], [*known, *arguments], jaxpr.outvars, late, jaxpr.effects, names)
    rest = Code(then, ("hoisted", code.fingerprint), code.output_structure, len(known))
    return Program(rest, run_once(layout, first, program.data))


def _largest(arrays: Any) -> int:
    return max((getattr(var.aval, "size", 0) for var in arrays), default=0)
