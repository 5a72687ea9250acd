"""Further starts within one run, for the methods that ask for them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.compiler.staging import Program, stage
from nmjax.core import checks, inputs
from nmjax.core.space import PyTree, Space, space_of
from nmjax.solve.bounds import Bounds

Init = Callable[[jax.Array], PyTree]

# Small numbers would give the keys that `init` gets by splitting the trial's own.
_FIRST_FOLD = 2**31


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


def stage_draw(init: Init, key: Any, space: Space, bounds: Bounds | None) -> Program | None:
    """Trace `draw(trial, number)`, which returns flat weights. `key` has passed `check_key`.

    Return None if `init` ignores its key: one start, again and again, would pass for many.
    """
    number = jax.ShapeDtypeStruct((), np.uint32)
    draw = stage(_draw, (init, key, space, bounds), number, number)
    return draw if is_random(draw) else None


def is_random(draw: Program) -> bool:
    """Whether a program's output depends on its last argument, the number of the start."""
    jaxpr = draw.code.jaxpr
    varying = {id(jaxpr.invars[-1])}
    for eqn in jaxpr.eqns:
        if not varying.isdisjoint(map(id, eqn.invars)):
            varying.update(map(id, eqn.outvars))
    return not varying.isdisjoint(map(id, jaxpr.outvars))


def _draw(
    init: Init,
    key: jax.Array,
    space: Space,
    bounds: Bounds | None,
    trial: jax.Array,
    number: jax.Array,
) -> Any:
    if key.dtype == np.uint32:
        key = jax.random.wrap_key_data(key) if key.ndim else jax.random.key(key)
    key = jax.random.fold_in(jax.random.fold_in(key, trial), number + np.uint32(_FIRST_FOLD))
    params = inputs.read_start("init(key)", init(key))
    drawn = space_of(params, "init(key)")
    if (drawn.structure, drawn.shapes) != (space.structure, space.shapes):
        raise ValueError(
            f"`init` must return params like the start, {space.structure} with shapes "
            f"{list(space.shapes)}, not {drawn.structure} with shapes {list(drawn.shapes)}."
        )
    return space.ravel(params if bounds is None else bounds.free(params))
