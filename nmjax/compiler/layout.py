"""The position of the lane axis in a pool's arrays. Each lane holds one trial."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
from jax import lax


class Layout(NamedTuple):
    """How many lanes there are, and on which axis.

    The methods take the shapes and axes of a single trial, and add the lane axis to them.
    """

    lanes: int
    is_last: bool
    """If the lanes are last, SIMD runs across trials. If first, it runs along a trial's arrays."""
    is_cpu: bool

    @property
    def axis(self) -> int:
        return -1 if self.is_last else 0

    def shape(self, trial_shape: Sequence[int]) -> tuple[int, ...]:
        """Add the lane axis to one trial's shape."""
        return (*trial_shape, self.lanes) if self.is_last else (self.lanes, *trial_shape)

    def trial_shape(self, array: jax.Array) -> tuple[int, ...]:
        """Return a batched array's shape without the lane axis."""
        return array.shape[:-1] if self.is_last else array.shape[1:]

    def axes(self, trial_axes: Iterable[int]) -> tuple[int, ...]:
        """Return the positions of one trial's axes in a batched array."""
        return tuple(axis + (not self.is_last) for axis in trial_axes)

    def transpose(self, array: jax.Array, order: Sequence[int]) -> jax.Array:
        """Apply `lax.transpose` in each lane."""
        return lax.transpose(array, self._with_lane_axis(order, len(order)))

    def broadcast(
        self, array: jax.Array, trial_shape: Sequence[int], axes: Iterable[int] | None = None
    ) -> jax.Array:
        """Apply `lax.broadcast_in_dim` in each lane. By default the new axes follow the old."""
        axes = range(array.ndim - 1) if axes is None else axes
        positions = self._with_lane_axis(axes, len(trial_shape))
        return lax.broadcast_in_dim(array, self.shape(trial_shape), positions)

    def select(self, flags: jax.Array, if_true: jax.Array, if_false: jax.Array) -> jax.Array:
        """Choose between two batched arrays, by one flag for each lane."""
        return lax.select(self.broadcast(flags, self.trial_shape(if_true)), if_true, if_false)

    def _with_lane_axis(self, axes: Iterable[int], ndim: int) -> tuple[int, ...]:
        return (*axes, ndim) if self.is_last else (0, *self.axes(axes))
