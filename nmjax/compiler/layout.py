"""Where the lanes lie in an array that holds one trial in each."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax


class Layout(NamedTuple):
    """How many lanes there are, and on which axis."""

    lanes: int
    is_last: bool
    """Last, for SIMD across trials, or first, for SIMD along each trial's own arrays."""
    is_cpu: bool
    is_plain: bool = False
    """Whether `jax.vmap` maps each whole program, with none of the tuned rules."""

    @property
    def axis(self) -> int:
        return -1 if self.is_last else 0

    def shape(self, of_one: Sequence[int]) -> tuple[int, ...]:
        """One trial's shape, with the lanes added."""
        return (*of_one, self.lanes) if self.is_last else (self.lanes, *of_one)

    def of_one(self, array: jax.Array) -> tuple[int, ...]:
        """An array's shape, with the lanes taken away."""
        return array.shape[:-1] if self.is_last else array.shape[1:]

    def axes(self, of_one: Iterable[int]) -> tuple[int, ...]:
        """Where one trial's axes lie."""
        return tuple(axis + (not self.is_last) for axis in of_one)

    def transpose(self, array: jax.Array, order: Sequence[int]) -> jax.Array:
        """`lax.transpose` in each lane."""
        return lax.transpose(array, self._with_lanes(order, len(order)))

    def broadcast(
        self, array: jax.Array, of_one: Sequence[int], axes: Iterable[int] | None = None
    ) -> jax.Array:
        """`lax.broadcast_in_dim` in each lane. The array's axes come first, unless given."""
        places = self._with_lanes(range(array.ndim - 1) if axes is None else axes, len(of_one))
        return lax.broadcast_in_dim(array, self.shape(of_one), places)

    def select(self, flags: jax.Array, if_true: jax.Array, if_false: jax.Array) -> jax.Array:
        """Choose by one flag for each lane."""
        return lax.select(self.broadcast(flags, self.of_one(if_true)), if_true, if_false)

    def _with_lanes(self, axes: Iterable[int], ndim: int) -> tuple[int, ...]:
        return (*axes, ndim) if self.is_last else (0, *self.axes(axes))


@dataclasses.dataclass(eq=False)
class Value:
    """An intermediate array, which has no lane axis if it is the same for every trial."""

    array: Any
    has_lanes: bool
    is_settled: bool = False
    depth: int = 0
    """How many operations XLA may fuse into a kernel that reads it."""

    def settle(self) -> None:
        """Have it computed once and stored.

        XLA would copy all the arithmetic behind a small array into each kernel that broadcasts it.
        """
        if self.has_lanes and not self.is_settled:
            self.array, self.is_settled, self.depth = lax.optimization_barrier(self.array), True, 0

    def spread(self, layout: Layout) -> jax.Array:
        """The array with a lane axis, whether or not its lanes differ."""
        if self.has_lanes:
            return self.array
        shape = jnp.shape(self.array)
        return lax.broadcast_in_dim(self.array, layout.shape(shape), layout.axes(range(len(shape))))
