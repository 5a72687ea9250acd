"""`vmap` that keeps the lanes on one axis of every intermediate array.

On a CPU, a tiny network is fastest with one trial in each SIMD lane. `jax.vmap(in_axes=-1)` does
not give that: it moves the mapped axis to the front at each broadcast, and XLA then transposes. So
a program is mapped here one operation at a time. The operations that would move the axis, or would
compile badly, have rules below, and `jax.vmap` does all the others. Methods and losses stay plain
code for one trial.
"""

import dataclasses
import functools
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from nmjax.compiler import jaxprs
from nmjax.compiler.fingerprint import fingerprint
from nmjax.compiler.jaxprs import CALLS
from nmjax.compiler.layout import Layout, Value
from nmjax.compiler.staging import Program
from nmjax.compiler.tuned import kernels
from nmjax.compiler.tuned.products import dot
from nmjax.core.space import PyTree

_ARITHMETIC = {"add", "add_any", "sub", "mul", "div"}
_ELEMENTWISE = {
    *_ARITHMETIC,
    *("rem", "pow", "max", "min", "atan2", "clamp"),
    *("and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge", "select_n"),
}
_UNARY = {"abs", "neg", "not", "is_finite", "sqrt", "integer_pow", "square", "convert_element_type"}
_COSTLY = {"logistic", "tanh", "exp", "log", "log1p", "expm1", "erf"}
_VIEWS = {"broadcast_in_dim", "reshape", "squeeze", "transpose"}
_REDUCTIONS = {
    "reduce_sum": (lax.reduce_sum, lax.add),
    "reduce_max": (lax.reduce_max, lax.max),
    "reduce_min": (lax.reduce_min, lax.min),
}
_FEW_ROWS = 32

# What has been computed, by operation and operands. XLA finds no repeats across our barriers.
_Done = dict[Hashable, list[Value]]


def map_lanes(layout: Layout, program: Program, *args: PyTree) -> PyTree:
    """The same as `jax.vmap(program, in_axes=layout.axis, out_axes=layout.axis)(*args)`."""
    jaxpr = program.code.jaxpr
    if layout.is_plain:
        return jax.vmap(program, layout.axis, layout.axis)(*args)
    inputs = _shared(program.data) + _stored(jax.tree.leaves(args))
    # What reads a new state should not compute it again from the old, which is then overwritten.
    stored = {var for var in jaxpr.outvars if isinstance(var, core.Var) and var.aval.ndim}  # type: ignore[attr-defined]
    outputs = _map_jaxpr(layout, jaxpr, inputs, {}, stored)
    return program.code.output_structure.unflatten([output.spread(layout) for output in outputs])


def run_once(layout: Layout, jaxpr: core.Jaxpr, arrays: Sequence[Any]) -> list[Any]:
    """Evaluate what all the lanes share."""
    return [value.array for value in _map_jaxpr(layout, jaxpr, _shared(arrays), {})]


def _shared(arrays: Sequence[Any]) -> list[Value]:
    return [Value(array, has_lanes=False) for array in arrays]


def _stored(arrays: Sequence[Any]) -> list[Value]:
    return [Value(array, has_lanes=True, is_settled=True) for array in arrays]


def _map_jaxpr(
    layout: Layout,
    jaxpr: core.Jaxpr,
    inputs: Sequence[Value],
    done: _Done,
    stored: Collection[core.Var] = (),
) -> list[Value]:
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atom: Any) -> Value:
        if not isinstance(atom, core.Literal):
            return known[atom]
        key = atom.aval, np.asarray(atom.val).tobytes()
        return done.setdefault(key, _shared([atom.val]))[0]

    # The arithmetic that ends in a factor of a product has a kernel to itself.
    products = [eqn for eqn in jaxpr.eqns if eqn.primitive.name == "dot_general" and layout.is_cpu]
    factors = {id(atom) for eqn in products for atom in eqn.invars}
    for eqn in jaxpr.eqns:
        operands = [read(atom) for atom in eqn.invars]
        if eqn.primitive.name in CALLS:
            outputs = _map_call(layout, eqn.params[CALLS[eqn.primitive.name]], operands, done)
        elif eqn.effects:
            outputs = _map_eqn(layout, eqn, operands)
        else:
            key = eqn.primitive, fingerprint(list(eqn.params.items())), *operands
            if key not in done:
                done[key] = _map_eqn(layout, eqn, operands)
            outputs = done[key]
        for var, output in zip(eqn.outvars, outputs, strict=True):
            known[var] = output
            if id(var) in factors and eqn.primitive.name in _ARITHMETIC:
                output.array = kernels.untiled(output.array)
            if var in stored:
                output.settle()
    return [read(atom) for atom in jaxpr.outvars]


def _map_call(layout: Layout, called: Any, inputs: Sequence[Value], done: _Done) -> list[Value]:
    return _map_jaxpr(layout, called.jaxpr, [*_shared(called.consts), *inputs], done)


def _map_eqn(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    name, params = eqn.primitive.name, eqn.params
    bind = functools.partial(jaxprs.bind, eqn)

    def as_list(outputs: Any) -> list[Any]:
        return outputs if eqn.primitive.multiple_results else [outputs]

    if name in _REDUCTIONS:
        (value,) = inputs
        if layout.is_last:
            kernels.lighten(layout, value)
        axes = layout.axes(params["axes"]) if value.has_lanes else tuple(params["axes"])
        return [
            Value(
                kernels.reduce(layout, jnp.asarray(value.array), axes, *_REDUCTIONS[name]),
                value.has_lanes,
            )
        ]
    if not any(value.has_lanes for value in inputs):
        return _shared(as_list(bind(*(value.array for value in inputs))))
    if name == "optimization_barrier":
        for value in inputs:
            value.settle()
        return inputs
    if name == "cond" and layout.is_cpu and inputs[0].has_lanes and _is_plain_if(eqn):
        return _map_if(layout, inputs[0].array != 0, params["branches"], inputs[1:])

    result = eqn.outvars[0].aval if eqn.outvars else None
    shape = getattr(result, "shape", ())
    if name in _ELEMENTWISE or name == "broadcast_in_dim":
        for value in inputs:
            if value.has_lanes and value.array.ndim <= len(shape):
                value.settle()

    first = inputs[0].array
    if name in _UNARY:
        output = bind(first)
    elif name in _COSTLY:
        output = kernels.costly(layout, bind, first)
    elif name in _ELEMENTWISE:
        output = bind(*(layout.broadcast(value.spread(layout), shape) for value in inputs))
    elif name == "broadcast_in_dim":
        output = layout.broadcast(first, shape, params["broadcast_dimensions"])
    elif name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        output = lax.reshape(first, layout.shape(shape))
    elif name == "concatenate":
        (axis,) = layout.axes([params["dimension"]])
        output = lax.concatenate([value.spread(layout) for value in inputs], axis)
    elif name == "dot_general" and jnp.issubdtype(eqn.outvars[0].aval.dtype, jnp.inexact):
        output = dot(layout, inputs[0], inputs[1], params, eqn.outvars[0].aval.dtype)
    elif name == "dynamic_update_slice" and _writes_one_of_few_rows(eqn):
        output = kernels.write_row(layout, *(value.spread(layout) for value in inputs[:3]))
    else:
        in_axes = [layout.axis if value.has_lanes else None for value in inputs]
        output = jax.vmap(bind, in_axes, layout.axis)(*(value.array for value in inputs))
    is_fused = any(name in names for names in (_UNARY, _ELEMENTWISE, _COSTLY, _VIEWS))
    own = kernels.COSTLY_DEPTH if name in _COSTLY else 1
    depth = own + sum(value.depth for value in inputs) if is_fused else 0
    return [Value(array, has_lanes=True, depth=depth) for array in as_list(output)]


def _writes_one_of_few_rows(eqn: Any) -> bool:
    rows, row = (atom.aval.shape for atom in eqn.invars[:2])
    return row == (1, *rows[1:]) and rows[0] <= _FEW_ROWS


def _is_plain_if(eqn: Any) -> bool:
    is_by_platform = eqn.params.get("branches_platforms") is not None
    return len(eqn.params["branches"]) == 2 and not eqn.effects and not is_by_platform


def _map_if(layout: Layout, holds: jax.Array, branches: Any, inputs: list[Value]) -> list[Value]:
    """As `vmap` does, run both branches and choose. But skip the true one if no lane takes it."""

    def run(branch: Any) -> list[jax.Array]:
        copies = [dataclasses.replace(value) for value in inputs]  # `settle` must not leak tracers
        return [value.spread(layout) for value in _map_call(layout, branch, copies, {})]

    def mixed() -> list[jax.Array]:
        return [
            layout.select(holds, *pair) for pair in zip(run(branches[1]), otherwise, strict=True)
        ]

    otherwise = run(branches[0])
    outputs = lax.cond(jnp.any(holds), mixed, lambda: otherwise)
    return _stored(outputs)
