"""Between a user's pytree of params and the flat vector of weights that methods work on."""

import dataclasses
import math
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

    def ravel(self, params: PyTree) -> jax.Array:
        """Join the leaves into one vector."""
        leaves = self.structure.flatten_up_to(params)
        return jnp.concatenate([jnp.asarray(leaf, self.dtype).ravel() for leaf in leaves])

    def unravel(self, weights: Any) -> PyTree:
        """Split the last axis of a JAX or NumPy array into leaves of their own dtypes."""
        leaves, start = [], 0
        for shape, dtype in zip(self.shapes, self.dtypes, strict=True):
            stop = start + math.prod(shape)
            leaves.append(
                weights[..., start:stop].reshape(weights.shape[:-1] + shape).astype(dtype)
            )
            start = stop
        return self.structure.unflatten(leaves)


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
