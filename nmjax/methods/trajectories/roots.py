"""A list of distinct roots, of fixed length so that compiled code can fill it."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.core.space import PyTree


class DistinctRoots(NamedTuple):
    """What `Roots.distinct` returns, from the lowest loss up."""

    roots: PyTree  # params with a leading axis
    values: np.ndarray
    num_hits: np.ndarray  # how many runs found each root


class Roots(NamedTuple):
    """The `info` of `branin`: the roots that a run found, in that order, and then NaN."""

    roots: PyTree  # params with a leading axis
    values: Any  # the loss at each root
    errors: Any  # per root and flat weight: how near a point must be to count as that root
    num_roots: Any

    def map_params(self, function: Any) -> "Roots":
        """Apply a function to each root, such as the map from free variables to bounded params."""
        return self._replace(roots=jax.vmap(function)(self.roots))

    @property
    def is_full(self) -> Any:
        """Whether the list has no more room, so that the run may have left roots unvisited."""
        return self.num_roots == self.values.shape[-1]

    def distinct(self) -> DistinctRoots:
        """The roots of one run, or of all trials together, each listed once. Not under `jit`."""
        values = np.asarray(self.values)
        is_found = ~np.isnan(values)
        order = np.argsort(values[is_found], kind="stable")
        roots, values, errors = jax.tree.map(
            lambda leaf: np.asarray(leaf)[is_found][order], (self.roots, self.values, self.errors)
        )
        leaves = jax.tree.leaves(roots)
        rows = np.hstack([leaf.reshape(len(leaf), math.prod(leaf.shape[1:])) for leaf in leaves])
        # Keep the lowest root that is left, and drop all that are within the error of it.
        kept, hits, left = [], [], np.arange(len(rows))
        while len(left):
            distances = np.abs(rows[left] - rows[left[0]])
            is_same = (distances <= np.maximum(errors[left], errors[left[0]])).all(axis=1)
            kept.append(left[0])
            hits.append(is_same.sum())
            left = left[~is_same]
        roots = jax.tree.map(lambda leaf: leaf[kept], roots)
        return DistinctRoots(roots, values[kept], np.array(hits, int))


def no_roots(room: int, weights: jax.Array) -> Roots:
    """An empty list with room for this many roots, as flat weights."""
    blank = jnp.full((room, len(weights)), jnp.nan, weights.dtype)
    return Roots(blank, blank[:, 0], blank, jnp.int32(0))


def add_root(
    listed: Roots, is_root: jax.Array, weights: jax.Array, value: jax.Array, error: jax.Array
) -> Roots:
    """Append a point, if it is a root, is not listed yet, and there is room."""
    distances = jnp.abs(listed.roots - weights[None])
    is_same = jnp.all(distances <= jnp.maximum(listed.errors, error[None]), axis=1)
    is_new = is_root & ~listed.is_full & ~jnp.any(is_same)
    slot = is_new & (jnp.arange(len(distances), dtype=jnp.int32) == listed.num_roots)
    return Roots(
        jnp.where(slot[:, None], weights[None], listed.roots),
        jnp.where(slot, value, listed.values),
        jnp.where(slot[:, None], error[None], listed.errors),
        listed.num_roots + is_new.astype(jnp.int32),
    )
