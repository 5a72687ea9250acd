"""Operations on every lane, in the forms that XLA's CPU compiler vectorises.

It vectorises only a kernel's innermost loop. So that loop must run along memory and be long, and
any loop inside it must be short enough to unroll.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from nmjax.compiler.layout import Layout, Value

_VECTOR = 16  # float32s
_MOST_UNROLLED = 8
_GROUP_SIZES = range(_MOST_UNROLLED, 4, -1)
_ROW_GROUP_SIZES = range(512, 255, -_VECTOR)
_MOST_FUSED = 12  # operations
COSTLY_DEPTH = 20  # about how many a function such as tanh takes
_LONG_SUM = 2048  # terms


def lighten(layout: Layout, terms: Value) -> None:
    """Store the terms of a sum, if their arithmetic would make its loop too long to unroll."""
    if layout.is_cpu and terms.depth > _MOST_FUSED:
        terms.settle()


def reduce(
    layout: Layout,
    array: jax.Array,
    axes: tuple[int, ...],
    over: Callable[..., jax.Array] = lax.reduce_sum,
    join: Callable[..., jax.Array] = lax.add,
) -> jax.Array:
    """`over(array, axes)`, in groups: of a few terms, unless it runs along memory.

    Groups also keep the rounding error of a long sum small.
    """
    count = math.prod(array.shape[axis] for axis in axes)
    if not layout.is_cpu or count <= _MOST_UNROLLED:
        return over(array, axes)
    if jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4:
        return reduce(layout, array.astype(jnp.float32), axes, over, join).astype(array.dtype)
    minor = max(axis for axis, size in enumerate(array.shape) if size > 1)
    is_along_memory = minor in axes and array.shape[minor] >= _VECTOR
    if is_along_memory and count <= _LONG_SUM:
        return over(array, axes)

    axis = minor if is_along_memory else max(axes, key=array.shape.__getitem__)
    length = array.shape[axis]
    sizes = _ROW_GROUP_SIZES if is_along_memory else _GROUP_SIZES
    terms = length if length <= sizes[0] else min(sizes, key=lambda size: length % size)
    whole = length - length % terms
    groups = (*array.shape[:axis], length // terms, terms, *array.shape[axis + 1 :])
    parts = [over(lax.slice_in_dim(array, 0, whole, axis=axis).reshape(groups), (axis + 1,))]
    if whole < length:
        rest = over(lax.slice_in_dim(array, whole, length, axis=axis), (axis,))
        parts.append(jnp.expand_dims(rest, axis))
    totals = [reduce(layout, part, axes, over, join) for part in lax.optimization_barrier(parts)]
    return join(*totals) if whole < length else totals[0]


def costly(
    layout: Layout, function: Callable[[jax.Array], jax.Array], array: jax.Array
) -> jax.Array:
    """A function such as tanh of each element, in one long loop if the rows are short."""
    if not layout.is_cpu:
        return function(array)
    if array.ndim < 2 or array.shape[-1] >= 2 * _VECTOR:
        return untiled(function(array))
    flat = untiled(function(lax.optimization_barrier(array).ravel()))
    return lax.optimization_barrier(flat).reshape(array.shape)


def untiled(array: jax.Array) -> jax.Array:
    """The same numbers, from a kernel that has a comparison in it.

    XLA gives a kernel of plain arithmetic to its tiled emitter, whose code is 4 to 14 times slower.
    """
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array
    return lax.select(array == array, array, lax.full_like(array, jnp.nan))


def write_row(layout: Layout, rows: jax.Array, row: jax.Array, index: jax.Array) -> jax.Array:
    """`lax.dynamic_update_slice` of one whole row in each lane."""
    shape = layout.of_one(rows)
    index = jnp.clip(index.astype(jnp.int32), 0, shape[0] - 1)
    if layout.is_last:  # a scatter would go one number at a time
        is_hit = jnp.arange(shape[0], dtype=jnp.int32)[:, None] == index[None]
        return lax.select(layout.broadcast(is_hit, shape), layout.broadcast(row, shape), rows)
    if layout.lanes <= 4:  # the rows are then long, and a scatter of those is slow
        for lane in range(layout.lanes):
            corner = [jnp.int32(lane), index[lane], *[jnp.int32(0)] * (len(shape) - 1)]
            rows = lax.dynamic_update_slice(rows, row[lane : lane + 1], corner)
        return rows
    # Unlike the scatter that `vmap` makes, this one does not copy the row first.
    width = math.prod(shape[1:])
    written = lax.scatter(
        rows.reshape(layout.lanes * shape[0], width),
        (jnp.arange(layout.lanes, dtype=jnp.int32) * shape[0] + index)[:, None],
        row.reshape(layout.lanes, 1, width),
        lax.ScatterDimensionNumbers((1, 2), (), (0,)),
        unique_indices=True,
        mode="promise_in_bounds",
    )
    return written.reshape(rows.shape)
