"""Operations on all the lanes, written in forms that XLA's CPU compiler vectorises.

XLA vectorises only the innermost loop of a kernel. That loop must therefore be long and run along
contiguous memory, and any loop inside it must be short enough to be unrolled.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from nmjax.compiler.layout import Layout
from nmjax.compiler.tuned.value import Value

REDUCTIONS = {
    "reduce_sum": (lax.reduce_sum, lax.add),
    "reduce_max": (lax.reduce_max, lax.max),
    "reduce_min": (lax.reduce_min, lax.min),
}
"""For each primitive, the function that reduces axes and the one that combines two results."""

_VECTOR_LENGTH = 16  # A 512-bit register holds this many float32s.
_MAX_UNROLLED_TERMS = 8
_MAX_FUSED_OPERATIONS = 12
_MAX_CONTIGUOUS_TERMS = 2048
_STRIDED_GROUP_SIZES = range(_MAX_UNROLLED_TERMS, 4, -1)
_CONTIGUOUS_GROUP_SIZES = range(512, 255, -_VECTOR_LENGTH)


def materialise_if_expensive(layout: Layout, terms: Value) -> None:
    """Store the terms of a sum if their arithmetic would make its loop too long to unroll."""
    if layout.is_cpu and terms.fused_operations > _MAX_FUSED_OPERATIONS:
        terms.materialise()


def reduce(
    layout: Layout, array: jax.Array, axes: tuple[int, ...], primitive: str = "reduce_sum"
) -> jax.Array:
    """Reduce over `axes` as a tree: first within groups of terms, and then over the groups.

    Along a strided axis the groups are small, so that the loop over each is unrolled. Along the
    contiguous axis they are large, and serve only to keep the rounding error of a long sum small.
    """
    reduce_axes, combine = REDUCTIONS[primitive]
    count = math.prod(array.shape[axis] for axis in axes)
    if not layout.is_cpu or count <= _MAX_UNROLLED_TERMS:
        return reduce_axes(array, axes)
    if jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4:
        # A partial sum could overflow in half precision.
        return reduce(layout, array.astype(jnp.float32), axes, primitive).astype(array.dtype)
    minor = max(axis for axis, size in enumerate(array.shape) if size > 1)
    is_contiguous = minor in axes and array.shape[minor] >= _VECTOR_LENGTH
    if is_contiguous and count <= _MAX_CONTIGUOUS_TERMS:
        return reduce_axes(array, axes)

    axis = minor if is_contiguous else max(axes, key=array.shape.__getitem__)
    sizes = _CONTIGUOUS_GROUP_SIZES if is_contiguous else _STRIDED_GROUP_SIZES
    parts = lax.optimization_barrier(_reduce_groups(reduce_axes, array, axis, sizes))
    return functools.reduce(combine, [reduce(layout, part, axes, primitive) for part in parts])


def _reduce_groups(
    reduce_axes: Callable[..., jax.Array], array: jax.Array, axis: int, sizes: range
) -> list[jax.Array]:
    """Reduce equal groups along an axis. Any terms that are left over give a second array."""
    length = array.shape[axis]
    size = length if length <= max(sizes) else min(sizes, key=lambda size: length % size)
    end = length - length % size
    shape = (*array.shape[:axis], length // size, size, *array.shape[axis + 1 :])
    groups = reduce_axes(lax.slice_in_dim(array, 0, end, axis=axis).reshape(shape), (axis + 1,))
    if end == length:
        return [groups]
    rest = reduce_axes(lax.slice_in_dim(array, end, length, axis=axis), (axis,))
    return [groups, jnp.expand_dims(rest, axis)]


def avoid_tiling(array: jax.Array) -> jax.Array:
    """Add a comparison that changes no number to the kernel that computes an array.

    XLA gives a kernel of pure arithmetic to its tiled emitter, whose code is 4 to 14 times slower.
    """
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array
    return lax.select(array == array, array, lax.full_like(array, jnp.nan))


def write_row(layout: Layout, rows: jax.Array, row: jax.Array, index: jax.Array) -> jax.Array:
    """Apply `lax.dynamic_update_slice` to one row in each lane. The lanes must be last, or few."""
    index = jnp.clip(index.astype(jnp.int32), 0, layout.trial_shape(rows)[0] - 1)
    if layout.is_last:
        return _write_by_select(layout, rows, row, index)
    return _write_lane_by_lane(layout, rows, row, index)


def _write_by_select(
    layout: Layout, rows: jax.Array, row: jax.Array, index: jax.Array
) -> jax.Array:
    """With the lanes last a row is not contiguous, so a scatter would move one number at a time."""
    shape = layout.trial_shape(rows)
    is_target = jnp.arange(shape[0], dtype=jnp.int32)[:, None] == index[None]
    return lax.select(layout.broadcast(is_target, shape), layout.broadcast(row, shape), rows)


def _write_lane_by_lane(
    layout: Layout, rows: jax.Array, row: jax.Array, index: jax.Array
) -> jax.Array:
    """A pool has few lanes when its rows are long, and XLA scatters long rows slowly."""
    for lane in range(layout.lanes):
        corner = [jnp.int32(lane), index[lane], *[jnp.int32(0)] * (rows.ndim - 2)]
        rows = lax.dynamic_update_slice(rows, row[lane : lane + 1], corner)
    return rows
