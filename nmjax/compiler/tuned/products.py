"""Matrix products in all the lanes.

A large product goes to XLA's matrix library. A small one is written as a broadcast, a
multiplication and a sum, which XLA can fuse with its neighbours and vectorise across the lanes.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nmjax.compiler.layout import Layout
from nmjax.compiler.tuned import kernels
from nmjax.compiler.tuned.value import Value

# The library was measured to gain nothing on a product that is within any of these limits.
_SHORT_SIDE = 4
_FEW_MULTIPLICATIONS = 2**12
_SMALL_DATA = 100


class _Factor(NamedTuple):
    """One operand of a product. Its shape and axes are those of a single trial."""

    value: Value
    shape: tuple[int, ...]
    contracted: tuple[int, ...]
    batch: tuple[int, ...]

    @property
    def free(self) -> tuple[int, ...]:
        return tuple(a for a in range(len(self.shape)) if a not in self.contracted + self.batch)

    @property
    def contracts_last_axis(self) -> bool:
        return len(self.shape) - 1 in self.contracted

    def size(self, axes: Iterable[int] | None = None) -> int:
        return math.prod(self.shape if axes is None else (self.shape[axis] for axis in axes))


def dot(layout: Layout, left: Value, right: Value, params: dict[str, Any], dtype: Any) -> jax.Array:
    """Apply `lax.dot_general` in each lane."""

    def factor(value: Value, contracted: Iterable[int], batch: Iterable[int]) -> _Factor:
        shape = layout.trial_shape(value.array) if value.is_batched else jnp.shape(value.array)
        return _Factor(value, shape, tuple(contracted), tuple(batch))

    a, b = map(factor, (left, right), *params["dimension_numbers"])
    if _suits_sums(layout, a, b):
        multiply, should_swap = _by_sums, _should_swap_for_sums
    else:
        multiply = functools.partial(_by_library, precision=params["precision"])
        should_swap = _should_swap_for_library
    if not should_swap(layout, a, b):
        return multiply(layout, a, b, dtype)
    swapped = multiply(layout, b, a, dtype)
    first, middle = len(a.batch), len(a.batch) + len(b.free)
    order = (*range(first), *range(middle, swapped.ndim - 1), *range(first, middle))
    return layout.transpose(swapped, order)


def _suits_sums(layout: Layout, a: _Factor, b: _Factor) -> bool:
    terms = a.size(a.contracted)
    if a.value.is_batched != b.value.is_batched and not a.batch:
        data = b if a.value.is_batched else a
        return min(terms, data.size(data.free)) <= _SHORT_SIDE or data.size() <= _SMALL_DATA
    sides = terms, a.size(a.free), b.size(b.free)
    is_small = min(sides) <= _SHORT_SIDE or math.prod(sides) <= _FEW_MULTIPLICATIONS
    return layout.is_last or (layout.is_cpu and is_small)


def _should_swap_for_sums(layout: Layout, a: _Factor, b: _Factor) -> bool:
    """With the lanes first, the longer free axis should come last, where it is vectorised."""
    return not layout.is_last and not a.contracts_last_axis and a.size(a.free) > b.size(b.free)


def _should_swap_for_library(layout: Layout, a: _Factor, b: _Factor) -> bool:
    """Choose the order of the factors that leaves the least to transpose."""
    if a.value.is_batched != b.value.is_batched:
        # This is one large product, and its result has the lanes on the batched factor's side.
        return a.value.is_batched == layout.is_last
    return not a.contracts_last_axis and (b.contracts_last_axis or b.size() < a.size())


def _by_library(layout: Layout, a: _Factor, b: _Factor, dtype: Any, precision: Any) -> jax.Array:
    dimensions = (a.contracted, b.contracted), (a.batch, b.batch)

    def product(x: jax.Array, y: jax.Array) -> jax.Array:
        return lax.dot_general(x, y, dimensions, precision, dtype)

    in_axes = [layout.axis if factor.value.is_batched else None for factor in (a, b)]
    return jax.vmap(product, in_axes, layout.axis)(a.value.array, b.value.array)


def _by_sums(layout: Layout, a: _Factor, b: _Factor, dtype: Any) -> jax.Array:
    """Broadcast both factors to one array of terms, multiply them, and sum the contracted axes."""
    start = _first_contracted_position(layout, a, b)
    contracted = range(start, start + len(a.contracted))
    ndim = len(a.shape) + len(b.free)
    kept = [position for position in range(ndim) if position not in contracted]
    batch, free = kept[: len(a.batch)], kept[len(a.batch) :]

    def axes_by_position(factor: _Factor, own_free: list[int]) -> dict[int, int]:
        axes = (*factor.batch, *factor.contracted, *factor.free)
        return dict(sorted(zip((*batch, *contracted, *own_free), axes, strict=True)))

    a_axes = axes_by_position(a, free[: len(a.free)])
    b_axes = axes_by_position(b, free[len(a.free) :])
    shape = [a.shape[a_axes[i]] if i in a_axes else b.shape[b_axes[i]] for i in range(ndim)]
    # The library also computes a product of half-precision factors in single precision.
    working_dtype = jnp.float32 if jnp.dtype(dtype).itemsize < 4 else dtype

    def broadcast(factor: _Factor, axes: dict[int, int]) -> jax.Array:
        _materialise_if_repeated(factor, shape)
        kernels.materialise_if_expensive(layout, factor.value)
        array = factor.value.batched(layout).astype(working_dtype)
        return layout.broadcast(layout.transpose(array, list(axes.values())), shape, axes)

    terms = broadcast(a, a_axes) * broadcast(b, b_axes)
    return kernels.reduce(layout, terms, layout.axes(contracted)).astype(dtype)


def _first_contracted_position(layout: Layout, a: _Factor, b: _Factor) -> int:
    """Place the contracted axes among the result's, so that the larger factor is read in order."""
    larger = a if a.size() >= b.size() else b
    if larger.contracts_last_axis and not layout.is_last:
        return len(a.batch) + len(a.free) + len(b.free)
    first_free = len(a.batch) + (len(a.free) if larger is b else 0)
    return first_free + sum(axis < min(larger.contracted, default=0) for axis in larger.free)


def _materialise_if_repeated(factor: _Factor, shape: list[int]) -> None:
    """Keep XLA from computing an element of a factor again for each term that it appears in."""
    if factor.size() < math.prod(shape):
        factor.value.materialise()
