"""Matrix products on every lane: by the matrix library if they are large, and else as sums."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nmjax.compiler.layout import Layout, Value
from nmjax.compiler.tuned.kernels import lighten, reduce

# Measured: the library gains nothing on a product with a side this short, or this few terms in all.
_THIN = 4
_SMALL = 2**12


class _Factor(NamedTuple):
    """One side of a product. Its axes are counted without the lanes."""

    value: Value
    shape: tuple[int, ...]
    summed: tuple[int, ...]
    batch: tuple[int, ...]

    @property
    def free(self) -> tuple[int, ...]:
        return tuple(a for a in range(len(self.shape)) if a not in self.summed + self.batch)

    @property
    def is_summed_last(self) -> bool:
        return len(self.shape) - 1 in self.summed

    def size(self, axes: Iterable[int] | None = None) -> int:
        return math.prod(self.shape if axes is None else (self.shape[axis] for axis in axes))


def dot(layout: Layout, left: Value, right: Value, params: dict[str, Any], dtype: Any) -> jax.Array:
    """`lax.dot_general` in each lane."""

    def factor(value: Value, summed: Iterable[int], batch: Iterable[int]) -> _Factor:
        shape = layout.of_one(value.array) if value.has_lanes else jnp.shape(value.array)
        return _Factor(value, shape, tuple(summed), tuple(batch))

    a, b = map(factor, (left, right), *params["dimension_numbers"])
    if _suits_sums(layout, a, b):
        multiply = functools.partial(_by_sums, layout, dtype=dtype)
        # The longer rows should end up along memory.
        is_longer = not a.is_summed_last and a.size(a.free) > b.size(b.free)
        is_swapped = is_longer and not layout.is_last
    else:
        multiply = functools.partial(
            _by_library, layout, precision=params["precision"], dtype=dtype
        )
        if left.has_lanes != right.has_lanes:
            # Data times every lane's weights is one large product, with the lanes on their side.
            is_swapped = left.has_lanes == layout.is_last
        else:
            is_swapped = not a.is_summed_last and (b.is_summed_last or b.size() < a.size())
    if not is_swapped:
        return multiply(a, b)
    swapped = multiply(b, a)
    first, middle = len(a.batch), len(a.batch) + len(b.free)
    order = (*range(first), *range(middle, swapped.ndim - 1), *range(first, middle))
    return layout.transpose(swapped, order)


def _suits_sums(layout: Layout, a: _Factor, b: _Factor) -> bool:
    terms = a.size(a.summed)
    if a.value.has_lanes != b.value.has_lanes and not a.batch:
        data = b if a.value.has_lanes else a
        return min(terms, data.size(data.free)) <= _THIN or data.size() <= 100
    sides = terms, a.size(a.free), b.size(b.free)
    is_slight = min(sides) <= _THIN or math.prod(sides) <= _SMALL
    return layout.is_last or (layout.is_cpu and is_slight)


def _by_library(layout: Layout, a: _Factor, b: _Factor, precision: Any, dtype: Any) -> jax.Array:
    first, summed, batch = a.value.array, a.summed, a.batch
    if layout.is_cpu and not a.is_summed_last:
        # YNNPACK, much the faster library, takes no other form. XLA would undo the transpose.
        order = (*a.batch, *a.free, *a.summed)
        transpose = layout.transpose if a.value.has_lanes else lax.transpose
        first = lax.optimization_barrier(transpose(first, order))
        summed, batch = (tuple(map(order.index, axes)) for axes in (summed, batch))

    def product(x: jax.Array, y: jax.Array) -> jax.Array:
        return lax.dot_general(x, y, ((summed, b.summed), (batch, b.batch)), precision, dtype)

    in_axes = [layout.axis if factor.value.has_lanes else None for factor in (a, b)]
    return jax.vmap(product, in_axes, layout.axis)(first, b.value.array)


def _by_sums(layout: Layout, a: _Factor, b: _Factor, dtype: Any) -> jax.Array:
    """The terms are laid out as the result is, with the summed axes where the larger has them."""
    larger = a if a.size() >= b.size() else b
    num_kept = len(a.batch) + len(a.free) + len(b.free)
    if larger.is_summed_last and not layout.is_last:
        start = num_kept
    else:
        start = len(a.batch) + (len(a.free) if larger is b else 0)
        start += sum(axis < min(larger.summed, default=0) for axis in larger.free)
    summed = range(start, start + len(a.summed))
    kept = [axis for axis in range(num_kept + len(summed)) if axis not in summed]
    batch, free = kept[: len(a.batch)], kept[len(a.batch) :]

    def axes_by_place(factor: _Factor, own: list[int]) -> dict[int, int]:
        axes = (*factor.batch, *factor.summed, *factor.free)
        return dict(sorted(zip((*batch, *summed, *own), axes, strict=True)))

    sides = [(a, axes_by_place(a, free[: len(a.free)])), (b, axes_by_place(b, free[len(a.free) :]))]
    sizes = {place: factor.shape[axis] for factor, axes in sides for place, axis in axes.items()}
    shape = [sizes[place] for place in sorted(sizes)]

    wide = jnp.float32 if jnp.dtype(dtype).itemsize < 4 else dtype  # as the library computes

    def spread(factor: _Factor, axes: dict[int, int]) -> jax.Array:
        if factor.size() < math.prod(shape):
            factor.value.settle()
        lighten(layout, factor.value)
        array = layout.transpose(factor.value.spread(layout).astype(wide), list(axes.values()))
        return layout.broadcast(array, shape, axes)

    return reduce(layout, spread(*sides[0]) * spread(*sides[1]), layout.axes(summed)).astype(dtype)
