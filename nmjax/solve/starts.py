"""Random starts. Each depends only on a key and its own numbers, whatever else is drawn."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.compiler.staging import Program, stage
from nmjax.core import checks, inputs
from nmjax.core.space import PyTree, space_of
from nmjax.solve.bounds import Coordinates

Init = Callable[[jax.Array], PyTree]

# An offset, so that the key of a restart never equals one that `init` splits from its own key.
_FIRST_RESTART = 2**31


def check_key(key: Any) -> Any:
    """Return a key of either of JAX's kinds, or a seed as a uint32."""
    if not isinstance(key, jax.Array | np.ndarray):
        return np.uint32(checks.seed("key", key))
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if key.shape == () and not is_typed and jnp.issubdtype(key.dtype, jnp.integer):
        return key.astype(np.uint32)
    if key.shape != (() if is_typed else (2,)) or not (is_typed or key.dtype == np.uint32):
        raise TypeError(f"`key` must be one `jax.random.key`, or a seed, not {key!r}.")
    return key


def trace_init(init: Init, key: Any) -> Program:
    """Trace a user's `init`, for keys of the kind that `key` gives. It has passed `check_key`."""
    return stage(checked_init, (init,), stage(_typed, (), key).output)


def checked_init(init: Init, key: jax.Array) -> PyTree:
    """Call a user's `init`."""
    params = inputs.read_start("init(key)", init(key))
    space_of(params, "init(key)")
    return params


def draw_start(
    init: Init, key: Any, coordinates: Coordinates, trial: Any, restart: Any = None
) -> jax.Array:
    """The flat weights from which a trial starts, or from which it restarts."""
    key = jax.random.fold_in(_typed(key), trial)
    if restart is not None:
        key = jax.random.fold_in(key, restart + np.uint32(_FIRST_RESTART))
    params = init(key)
    drawn, space = space_of(params), coordinates.space
    if (drawn.structure, drawn.shapes) != (space.structure, space.shapes):
        raise ValueError(
            f"`init` must return params like the start, {space.structure} with shapes "
            f"{list(space.shapes)}, not {drawn.structure} with shapes {list(drawn.shapes)}."
        )
    return coordinates.weights(params)


def _typed(key: Any) -> jax.Array:
    if key.dtype != np.uint32:
        return key
    return jax.random.wrap_key_data(key) if key.ndim else jax.random.key(key)
