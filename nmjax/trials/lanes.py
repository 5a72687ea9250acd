"""`vmap` that keeps the lanes on the last axis of every intermediate array.

On a CPU, a tiny network is fastest with one trial in each SIMD lane. `jax.vmap(in_axes=-1)` does
not give that: it moves the mapped axis to the front at each broadcast, and XLA then transposes. So
a program is mapped here one operation at a time. The few operations that would move the axis have
rules below, and `jax.vmap` does all the others. Methods and losses stay plain code for one trial.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from nmjax.space import PyTree
from nmjax.staging import Program, equations

_ELEMENTWISE = {
    *("add", "add_any", "sub", "mul", "div", "rem", "pow", "max", "min", "atan2", "clamp"),
    *("and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge", "select_n"),
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}

# XLA fuses a sum of this many terms with what makes them. A longer one goes through memory.
_FUSED_TERMS = 32


@dataclasses.dataclass
class _Value:
    array: Any
    has_lanes: bool
    is_settled: bool = False

    def settle(self) -> None:
        """Have it computed once and stored.

        XLA would copy all the arithmetic behind a small array into each kernel that broadcasts it.
        """
        if self.has_lanes and not self.is_settled:
            self.array, self.is_settled = lax.optimization_barrier(self.array), True


def _shared(arrays: Sequence[Any]) -> list[_Value]:
    return [_Value(array, False) for array in arrays]


@functools.partial(jax.jit, inline=True)
def vmap_lanes_last(program: Program, *args: PyTree) -> PyTree:
    """The same as `jax.vmap(program, in_axes=-1, out_axes=-1)(*args)`."""
    leaves = jax.tree.leaves(args)
    lanes = leaves[0].shape[-1]
    inputs = _shared(program.data) + [_Value(leaf, True) for leaf in leaves]
    outputs = _map_jaxpr(program.code.jaxpr, inputs, lanes)
    return program.code.output_structure.unflatten([_spread(output, lanes) for output in outputs])


def largest_lane(program: Program, *examples: PyTree) -> int:
    """How many numbers one lane has in the largest array that `vmap_lanes_last` would make."""
    lanes = 64  # the usual width, so that the engine can reuse this trace
    inputs = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((*leaf.shape, lanes), leaf.dtype), examples
    )
    eqns = equations(vmap_lanes_last.trace(program, *inputs).jaxpr.jaxpr)
    return max(getattr(var.aval, "size", 0) for eqn in eqns for var in eqn.outvars) // lanes


def _map_jaxpr(jaxpr: core.Jaxpr, inputs: Sequence[_Value], lanes: int) -> list[_Value]:
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atom: Any) -> _Value:
        return _Value(atom.val, False) if isinstance(atom, core.Literal) else known[atom]

    for eqn in jaxpr.eqns:
        outputs = _map_eqn(eqn, [read(atom) for atom in eqn.invars], lanes)
        known.update(zip(eqn.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _map_eqn(eqn: Any, inputs: list[_Value], lanes: int) -> list[_Value]:
    name, params = eqn.primitive.name, eqn.params
    if name in _CALLS:
        called = params[_CALLS[name]]
        return _map_jaxpr(called.jaxpr, _shared(called.consts) + inputs, lanes)

    def bind(*arrays: Any) -> list[Any]:
        outputs = eqn.primitive.bind(*arrays, **eqn.primitive.get_bind_params(params))
        return outputs if eqn.primitive.multiple_results else [outputs]

    if not any(value.has_lanes for value in inputs):
        return _shared(bind(*(value.array for value in inputs)))

    shape = (*eqn.outvars[0].aval.shape, lanes) if eqn.outvars else ()
    if name in _ELEMENTWISE or name == "broadcast_in_dim":
        for value in inputs:
            if value.has_lanes and value.array.ndim < len(shape):
                value.settle()

    arrays = [value.array for value in inputs]
    if name in _ELEMENTWISE:
        outputs = bind(*(_broadcast(_spread(value, lanes), shape) for value in inputs))
    elif name == "broadcast_in_dim":
        axes = (*params["broadcast_dimensions"], len(shape) - 1)
        outputs = [lax.broadcast_in_dim(arrays[0], shape, axes)]
    elif name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        outputs = [lax.reshape(arrays[0], shape)]
    elif name == "concatenate":
        outputs = bind(*(_spread(value, lanes) for value in inputs))
    elif name == "dot_general" and jnp.issubdtype(eqn.outvars[0].aval.dtype, jnp.inexact):
        outputs = [_dot(inputs[0], inputs[1], params, eqn.outvars[0].aval.dtype, lanes)]
    else:
        in_axes = [-1 if value.has_lanes else None for value in inputs]
        outputs = jax.vmap(bind, in_axes, out_axes=-1)(*arrays)
    return [_Value(output, True) for output in outputs]


def _spread(value: _Value, lanes: int) -> jax.Array:
    """The array with a lane axis, whether or not its lanes differ."""
    if value.has_lanes:
        return value.array
    shape = jnp.shape(value.array)
    return lax.broadcast_in_dim(value.array, (*shape, lanes), range(len(shape)))


def _broadcast(array: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Broadcast to `shape`, with the lanes staying last."""
    return lax.broadcast_in_dim(array, shape, (*range(array.ndim - 1), len(shape) - 1))


def _dot(left: _Value, right: _Value, params: dict[str, Any], dtype: Any, lanes: int) -> jax.Array:
    summed, batch = params["dimension_numbers"]
    if left.has_lanes and right.has_lanes and len(summed[0]) == 1 and not batch[0]:
        for vector, other, (axis,) in (left, right, summed[1]), (right, left, summed[0]):
            if vector.array.ndim == 2:
                vector.settle()
                return _vector_dot(vector.array.astype(dtype), other.array.astype(dtype), axis)

    terms = math.prod(left.array.shape[axis] for axis in summed[0])
    data = right.array if left.has_lanes else left.array
    # Measured: below these sizes, calling the matrix library costs more than it saves.
    is_small = terms <= 4 or (terms <= 32 and data.size <= 100)
    if is_small or batch[0] or (left.has_lanes and right.has_lanes):
        return _broadcast_dot(
            _spread(left, lanes).astype(dtype), _spread(right, lanes).astype(dtype), (summed, batch)
        )

    # Shared data times every lane's weights is a single large matrix product. With the data on the
    # left, the lanes come out last.
    dot = functools.partial(
        lax.dot_general, precision=params["precision"], preferred_element_type=dtype
    )
    if right.has_lanes:
        return dot(left.array, right.array, (summed, batch))
    swapped = dot(right.array, left.array, (summed[::-1], batch))
    shared, last = right.array.ndim - len(summed[1]), swapped.ndim - 1
    return lax.transpose(swapped, (*range(shared, last), *range(shared), last))


def _vector_dot(vector: jax.Array, other: jax.Array, axis: int) -> jax.Array:
    """Sum `other` times `vector` along an axis, without transposing or copying `other`."""

    def over(start: int, stop: int) -> jax.Array:
        part = lax.slice_in_dim(other, start, stop, axis=axis)
        factors = lax.broadcast_in_dim(vector[start:stop], part.shape, (axis, part.ndim - 1))
        return jnp.sum(part * factors, axis)

    pieces = math.ceil(len(vector) / _FUSED_TERMS)
    if not 1 < pieces <= 4:
        return over(0, len(vector))
    ends = [len(vector) * piece // pieces for piece in range(pieces + 1)]
    # Fused into one kernel, the pieces would not be vectorised.
    sums = lax.optimization_barrier([over(*bounds) for bounds in itertools.pairwise(ends)])
    return functools.reduce(lax.add, sums)


def _broadcast_dot(left: jax.Array, right: jax.Array, dimension_numbers: Any) -> jax.Array:
    """A matrix product as a broadcast sum, which vectorises across the lanes."""
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers

    def arranged(array: jax.Array, summed: Sequence[int], batch: Sequence[int]) -> jax.Array:
        free = [axis for axis in range(array.ndim - 1) if axis not in (*summed, *batch)]
        return lax.transpose(array, (*summed, *batch, *free, array.ndim - 1))

    left = arranged(left, left_summed, left_batch)
    right = arranged(right, right_summed, right_batch)
    shared = len(left_summed) + len(left_batch)
    shape = (*left.shape[:-1], *right.shape[shared:])
    right = lax.broadcast_in_dim(right, shape, (*range(shared), *range(left.ndim - 1, len(shape))))
    return jnp.sum(_broadcast(left, shape) * right, axis=tuple(range(len(left_summed))))
