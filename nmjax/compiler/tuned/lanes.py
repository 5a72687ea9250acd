"""A `vmap` that keeps the lanes on the same axis of every intermediate array.

On a CPU, a tiny network is fastest with one trial in each SIMD lane. `jax.vmap(in_axes=-1)` does
not achieve that, because it moves the mapped axis to the front at each broadcast, and XLA then has
to transpose. So this interpreter maps a program one primitive at a time. The primitives in `RULES`
have a rule of their own, and `jax.vmap` maps all the others.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from nmjax.compiler import jaxprs
from nmjax.compiler.fingerprint import fingerprint
from nmjax.compiler.layout import Layout
from nmjax.compiler.staging import Program
from nmjax.compiler.tuned import kernels, products
from nmjax.compiler.tuned.value import Value
from nmjax.core.space import PyTree

Rule = Callable[[Layout, Any, list[Value]], list[Value]]
"""A rule takes an equation for one trial and its operands, and returns its results in all lanes."""

# The results so far, by primitive and operands. XLA cannot find common subexpressions for us,
# because it does not look through barriers.
_Computed = dict[Hashable, list[Value]]

_ARITHMETIC = {"add", "add_any", "sub", "mul", "div"}
_ELEMENTWISE = {
    *_ARITHMETIC,
    *("rem", "pow", "max", "min", "atan2", "clamp"),
    *("and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge", "select_n"),
}
_UNARY = {"abs", "neg", "not", "is_finite", "sqrt", "integer_pow", "square", "convert_element_type"}
_TRANSCENDENTAL = {"logistic", "tanh", "exp", "log", "log1p", "expm1", "erf"}
_VIEWS = {"broadcast_in_dim", "reshape", "squeeze", "transpose"}
# About how many operations a primitive adds to a kernel that XLA fuses it into.
_FUSED_OPERATIONS = {
    **dict.fromkeys(_UNARY | _ELEMENTWISE | _VIEWS, 1),
    **dict.fromkeys(_TRANSCENDENTAL, 20),
}
_FEW_ROWS = 32
_FEW_LANES = 4


def map_lanes(layout: Layout, program: Program, *args: PyTree) -> PyTree:
    """Compute `jax.vmap(program, in_axes=layout.axis, out_axes=layout.axis)(*args)`."""
    jaxpr = program.code.jaxpr
    inputs = _unbatched(program.data) + _materialised(jax.tree.leaves(args))
    outputs = _map_jaxpr(layout, jaxpr, inputs, {})
    return program.code.output_structure.unflatten([output.batched(layout) for output in outputs])


def run_unbatched(layout: Layout, jaxpr: core.Jaxpr, arrays: Sequence[Any]) -> list[Any]:
    """Evaluate a jaxpr whose inputs are the same for every lane."""
    return [value.array for value in _map_jaxpr(layout, jaxpr, _unbatched(arrays), {})]


def _map_jaxpr(
    layout: Layout, jaxpr: core.Jaxpr, inputs: Sequence[Value], computed: _Computed
) -> list[Value]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atom: Any) -> Value:
        if not isinstance(atom, core.Literal):
            return values[atom]
        # Equal literals share a value, so that the operations on them are seen to be repeats.
        key = atom.aval, np.asarray(atom.val).tobytes()
        return computed.setdefault(key, _unbatched([atom.val]))[0]

    factors = _factors_of_products(jaxpr) if layout.is_cpu else set()
    for eqn in jaxpr.eqns:
        outputs = _map_or_reuse(layout, eqn, [read(atom) for atom in eqn.invars], computed)
        for var, output in zip(eqn.outvars, outputs, strict=True):
            values[var] = output
            if var in factors and eqn.primitive.name in _ARITHMETIC:
                output.array = kernels.avoid_tiling(output.array)
    return [read(atom) for atom in jaxpr.outvars]


def _map_or_reuse(
    layout: Layout, eqn: Any, inputs: list[Value], computed: _Computed
) -> list[Value]:
    if eqn.primitive.name in jaxprs.CALLS:
        return _map_call(layout, eqn.params[jaxprs.CALLS[eqn.primitive.name]], inputs, computed)
    if not _is_reusable(eqn):
        return _map_equation(layout, eqn, inputs)
    key = eqn.primitive, fingerprint(list(eqn.params.items())), *inputs
    if key not in computed:
        computed[key] = _map_equation(layout, eqn, inputs)
    return computed[key]


def _is_reusable(eqn: Any) -> bool:
    return not eqn.effects


def _map_call(layout: Layout, called: Any, inputs: list[Value], computed: _Computed) -> list[Value]:
    return _map_jaxpr(layout, called.jaxpr, _unbatched(called.consts) + inputs, computed)


def _map_equation(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    name = eqn.primitive.name
    rule = RULES.get(name, _vmap)
    # A long sum needs its rule to be accurate, even if it is the same in every lane.
    if rule is not _reduce and not any(value.is_batched for value in inputs):
        return _unbatched(_bind(eqn, *(value.array for value in inputs)))
    if name in _ELEMENTWISE or name == "broadcast_in_dim":
        _materialise_before_broadcast(eqn, inputs)
    outputs = rule(layout, eqn, inputs)
    if name in _FUSED_OPERATIONS:
        inherited = sum(value.fused_operations for value in inputs)
        outputs[0].fused_operations = _FUSED_OPERATIONS[name] + inherited
    return outputs


def _factors_of_products(jaxpr: core.Jaxpr) -> set[core.Var]:
    """Find the operands of matrix products. Each is computed by a kernel of its own."""
    dots = (eqn for eqn in jaxpr.eqns if eqn.primitive.name == "dot_general")
    return {var for eqn in dots for var in jaxprs.variables(eqn.invars)}


def _materialise_before_broadcast(eqn: Any, inputs: list[Value]) -> None:
    """Keep XLA from repeating the arithmetic behind a small array for each copy of an element."""
    for value in inputs:
        if value.is_batched and value.array.ndim <= eqn.outvars[0].aval.ndim:
            value.materialise()


def _bind(eqn: Any, *arrays: Any) -> list[Any]:
    outputs = jaxprs.bind(eqn, *arrays)
    return outputs if eqn.primitive.multiple_results else [outputs]


def _unbatched(arrays: Sequence[Any]) -> list[Value]:
    return [Value(array, is_batched=False) for array in arrays]


def _batched(*arrays: jax.Array) -> list[Value]:
    return [Value(array, is_batched=True) for array in arrays]


def _materialised(arrays: Sequence[Any]) -> list[Value]:
    return [Value(array, is_batched=True, is_materialised=True) for array in arrays]


def _vmap(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    """Map a primitive with JAX's own batching rule."""
    in_axes = [layout.axis if value.is_batched else None for value in inputs]
    mapped = jax.vmap(functools.partial(_bind, eqn), in_axes, layout.axis)
    return _batched(*mapped(*(value.array for value in inputs)))


def _elementwise(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    shape = eqn.outvars[0].aval.shape
    operands = [layout.broadcast(value.batched(layout), shape) for value in inputs]
    return _batched(jaxprs.bind(eqn, *operands))


def _broadcast(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    shape, axes = eqn.params["shape"], eqn.params["broadcast_dimensions"]
    return _batched(layout.broadcast(inputs[0].array, shape, axes))


def _reshape(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    if eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None:
        return _vmap(layout, eqn, inputs)
    return _batched(lax.reshape(inputs[0].array, layout.shape(eqn.outvars[0].aval.shape)))


def _concatenate(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    (axis,) = layout.axes([eqn.params["dimension"]])
    return _batched(lax.concatenate([value.batched(layout) for value in inputs], axis))


def _reduce(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    (terms,), axes = inputs, tuple(eqn.params["axes"])
    if layout.is_last:
        kernels.materialise_if_expensive(layout, terms)
    if terms.is_batched:
        axes = layout.axes(axes)
    total = kernels.reduce(layout, jnp.asarray(terms.array), axes, eqn.primitive.name)
    return [Value(total, terms.is_batched)]


def _dot(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    dtype = eqn.outvars[0].aval.dtype
    if not jnp.issubdtype(dtype, jnp.inexact):
        return _vmap(layout, eqn, inputs)
    return _batched(products.dot(layout, inputs[0], inputs[1], eqn.params, dtype))


def _update_slice(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    """Write one row of a short buffer, such as the memory of L-BFGS, without a general scatter."""
    shape, update_shape = (atom.aval.shape for atom in eqn.invars[:2])
    is_one_of_few_rows = update_shape == (1, *shape[1:]) and shape[0] <= _FEW_ROWS
    is_scatter_slow = layout.is_last or layout.lanes <= _FEW_LANES
    if not (is_one_of_few_rows and is_scatter_slow):
        return _vmap(layout, eqn, inputs)
    rows, row, index = (value.batched(layout) for value in inputs[:3])
    return _batched(kernels.write_row(layout, rows, row, index))


def _cond(layout: Layout, eqn: Any, inputs: list[Value]) -> list[Value]:
    """Run both branches and select, as `vmap` does, but skip the true one if no lane takes it."""
    predicate, *operands = inputs
    if not (layout.is_cpu and predicate.is_batched and _is_pure_if(eqn)):
        return _vmap(layout, eqn, inputs)
    false_branch, true_branch = eqn.params["branches"]
    is_taken = predicate.array != 0

    def run(branch: Any) -> list[jax.Array]:
        # Materialising changes a value in place, which would leak a tracer out of the branch.
        copies = [dataclasses.replace(value) for value in operands]
        return [value.batched(layout) for value in _map_call(layout, branch, copies, {})]

    if_false = run(false_branch)

    def select() -> list[jax.Array]:
        pairs = zip(run(true_branch), if_false, strict=True)
        return [layout.select(is_taken, *pair) for pair in pairs]

    return _materialised(lax.cond(jnp.any(is_taken), select, lambda: if_false))


def _is_pure_if(eqn: Any) -> bool:
    is_by_platform = eqn.params.get("branches_platforms") is not None
    return len(eqn.params["branches"]) == 2 and not eqn.effects and not is_by_platform


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(kernels.REDUCTIONS, _reduce),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "concatenate": _concatenate,
    "dot_general": _dot,
    "dynamic_update_slice": _update_slice,
    "cond": _cond,
}
