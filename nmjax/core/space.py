"""Convert between a user's pytree of params and the flat weights that methods work on."""

import dataclasses
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

PyTree = Any


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Space:
    """The structure, shapes and dtypes of one trial's params. Compared by value."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype, ...]
    by_columns: bool = dataclasses.field(default=False, kw_only=True)
    """Whether matrices are stored column by column, for a loss that would transpose them."""

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(map(math.prod, self.shapes))

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the flat weights: the widest among the leaves."""
        return np.result_type(*self.dtypes)

    @property
    def weights(self) -> jax.ShapeDtypeStruct:
        """The shape and dtype of the flat weights."""
        return jax.ShapeDtypeStruct((self.size,), self.dtype)

    @property
    def params(self) -> PyTree:
        """The shapes and dtypes of the params."""
        return self.structure.unflatten(map(jax.ShapeDtypeStruct, self.shapes, self.dtypes))

    def ravel(self, params: PyTree) -> jax.Array:
        """Join the leaves into one vector."""
        leaves = self.structure.flatten_up_to(params)
        return self.join([jnp.asarray(leaf, self.dtype) for leaf in leaves], jnp)

    def join(self, leaves: Sequence[Any], xp: ModuleType) -> Any:
        """Join NumPy or JAX leaves along a last axis. Any leading axes stay."""
        rows = []
        for leaf, shape in zip(leaves, self.shapes, strict=True):
            stored = leaf.mT if self._is_transposed(shape) else leaf
            rows.append(stored.reshape(*leaf.shape[: leaf.ndim - len(shape)], math.prod(shape)))
        return xp.concatenate(rows, axis=-1)

    def unravel(self, weights: Any) -> PyTree:
        """Split the last axis of a JAX or NumPy array into leaves of their own dtypes."""
        leaves, start = [], 0
        for shape, dtype in zip(self.shapes, self.dtypes, strict=True):
            stop = start + math.prod(shape)
            order = -1 if self._is_transposed(shape) else 1
            stored = weights[..., start:stop].reshape(weights.shape[:-1] + shape[::order])
            leaves.append((stored.mT if order < 0 else stored).astype(dtype))
            start = stop
        return self.structure.unflatten(leaves)

    def _is_transposed(self, shape: tuple[int, ...]) -> bool:
        return self.by_columns and len(shape) == 2


def space_of(params: PyTree, name: str = "params") -> Space:
    """Describe `params`, whose leaves must be float32 or float64. `name` is for errors."""
    leaves, structure = jax.tree.flatten_with_path(params)
    shapes, dtypes = [], []
    for path, leaf in leaves:
        is_numeric = isinstance(leaf, float | int | complex) or hasattr(leaf, "dtype")
        kind = jnp.result_type(leaf) if is_numeric else type(leaf).__name__
        if not is_numeric or kind not in (np.float32, np.float64):
            raise TypeError(
                f"`{name}{jax.tree_util.keystr(path)}` is {kind}, but every leaf to train must be "
                "float32 or float64. Cast it, or keep it out of the params (in Equinox, with "
                "`eqx.partition`)."
            )
        shapes.append(getattr(leaf, "shape", ()))
        dtypes.append(np.dtype(kind))
    space = Space(structure, tuple(shapes), tuple(dtypes))
    if space.size == 0:
        raise ValueError(f"`{name}` holds no weights to train.")
    return space
