"""The forward pass. Params are a list of `(W[in, out], b[out])`, one pair for each layer."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.core import checks

Params = list[tuple[jax.Array, jax.Array]]
Activation = str | Callable[[jax.Array], jax.Array]

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": jnp.tanh,
    "logistic": jax.lax.logistic,
    "relu": jax.nn.relu,
    "linear": lambda z: z,
}


def check_activation(name: str, activation: Any) -> None:
    if not callable(activation):
        checks.choice(
            name, activation, ACTIVATIONS, " It may also be a function, such as `jax.nn.gelu`."
        )


def forward(
    params: Params, x: jax.Array, activation: Activation = "tanh", output: Activation = "linear"
) -> jax.Array:
    """The outputs `[patterns, out]` of one network for the inputs `x[patterns, in]`."""
    if jnp.shape(x)[1:] != params[0][0].shape[:-1]:
        raise ValueError(
            f"`x` has shape {jnp.shape(x)}, but the first weights in `params` have "
            f"{params[0][0].shape}. They must be (patterns, inputs) and (inputs, units)."
        )
    # Patterns lie along the last axis, so that SIMD instructions are filled even in narrow layers.
    units = jnp.asarray(x, params[0][0].dtype).T
    for weights, bias in params[:-1]:
        units = _activate(activation, _affine(weights, bias, units))
    return _activate(output, _affine(*params[-1], units)).T


def mixes_patterns(activation: Activation, shape: tuple[int, int], dtype: Any) -> bool:
    """Whether a pattern's result may depend on the others, as under batch normalisation.

    `shape` is `(patterns, units)`. A user's function is tried on random numbers.
    """
    if not callable(activation):
        return False
    with jax.ensure_compile_time_eval():
        inputs = jnp.asarray(np.random.default_rng(0).normal(size=shape), dtype)
        together, alone = activation(inputs)[-1:], activation(inputs[-1:])
    if isinstance(alone, jax.core.Tracer) or alone.shape != together.shape:
        return True
    return not np.allclose(alone, together, atol=1e-6, equal_nan=True)


def _affine(weights: jax.Array, bias: jax.Array, units: jax.Array) -> jax.Array:
    # By default GPUs and TPUs drop bits from float32 products, which ruins curvature estimates.
    return jnp.matmul(weights.T, units, precision="highest") + bias[:, None]


def _activate(activation: Activation, units: jax.Array) -> jax.Array:
    if callable(activation):  # A function such as softmax expects the units on the last axis.
        return activation(units.T).T
    return ACTIVATIONS[activation](units)
