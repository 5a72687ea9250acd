"""An intermediate array of a program that is being mapped over the lanes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from nmjax.compiler.layout import Layout


@dataclasses.dataclass(eq=False)
class Value:
    """An array, with what the rules need to know about it. Values are compared by identity."""

    array: Any
    is_batched: bool
    """Whether it has a lane axis. An array that is the same for every trial has none."""
    is_materialised: bool = False
    """Whether XLA must store it in memory, and so cannot fuse it into the kernels that read it."""
    fused_operations: int = 0
    """How many operations XLA may fuse into a kernel that reads it."""

    def materialise(self) -> None:
        """Put the array behind a barrier, so that all later readers share one stored copy."""
        if self.is_batched and not self.is_materialised:
            self.array = lax.optimization_barrier(self.array)
            self.is_materialised, self.fused_operations = True, 0

    def batched(self, layout: Layout) -> jax.Array:
        """Return the array with a lane axis, broadcasting it if it has none."""
        if self.is_batched:
            return self.array
        shape = jnp.shape(self.array)
        return lax.broadcast_in_dim(self.array, layout.shape(shape), layout.axes(range(len(shape))))
