"""Random starts for a network, as `init(key)`."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from nmjax.compiler.staging import parametric
from nmjax.mlp.data import varies
from nmjax.mlp.network import Activation, Params


@parametric
class Uniform:
    """Every weight and bias from U(-1, 1)."""

    sizes: tuple[int, ...]

    def __call__(self, key: jax.Array) -> Params:
        shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in itertools.pairwise(self.sizes)]
        ends = list(itertools.accumulate(rows * columns for rows, columns in shapes))
        # One draw for the whole network, since each draw is slow to compile.
        draws = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-1, maxval=1), ends[:-1])
        layers = [draw.reshape(shape) for draw, shape in zip(draws, shapes, strict=True)]
        return [(layer[:-1], layer[-1]) for layer in layers]


@parametric
class NguyenWidrow:
    """Spread the steep parts of each hidden layer's units over the range of its inputs.

    Each unit's weights are drawn from U(-1, 1) and scaled to the length K = 0.7 H^(1/I), for H
    units and I inputs. Its bias is K U(-1, 1). Logistic units are a quarter as steep as tanh, so
    their K is four times as large. The output layer, and linear layers, are U(-1, 1).

    Reference: D. Nguyen and B. Widrow, "Improving the learning speed of 2-layer neural networks by
    choosing initial values of the adaptive weights", IJCNN 1990.
    """

    sizes: tuple[int, ...]
    activation: Activation
    input_centre: ArrayLike
    input_radius: ArrayLike

    def __call__(self, key: jax.Array) -> Params:
        params = Uniform(self.sizes)(key)
        if self.activation == "linear":
            return params
        gain, hidden_range = (
            (2.8, (0.5, 0.5)) if self.activation == "logistic" else (0.7, (0.0, 1.0))
        )
        input_range = self.input_centre, self.input_radius
        hidden = [
            _spread(*layer, gain, *(hidden_range if depth else input_range))
            for depth, layer in enumerate(params[:-1])
        ]
        return [*hidden, params[-1]]


def _spread(
    weights: jax.Array, bias: jax.Array, gain: float, centre: ArrayLike, radius: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    fan_in, fan_out = weights.shape
    length = gain * fan_out ** (1 / fan_in)
    norms = jnp.linalg.norm(weights, axis=0, keepdims=True)
    weights = length * weights / jnp.where(norms > 0, norms, 1)
    centre, radius = (
        jnp.asarray(bound, weights.dtype).reshape(-1, 1) for bound in (centre, radius)
    )
    weights = weights / radius
    return weights, length * bias - jnp.sum(weights * centre, axis=0)


@parametric
class ScaledOutputLayer:
    """The starts of `init`, with the last layer's weights and biases multiplied by `scale`."""

    init: Any
    scale: float

    def __call__(self, key: jax.Array) -> Params:
        *hidden, (weights, bias) = self.init(key)
        return [*hidden, (self.scale * weights, self.scale * bias)]


def _nguyen_widrow(sizes: tuple[int, ...], activation: Activation, x: np.ndarray) -> NguyenWidrow:
    centre, radius = (x.max(axis=0) + x.min(axis=0)) / 2, np.ptp(x, axis=0) / 2
    return NguyenWidrow(sizes, activation, centre, np.where(varies(x), radius, 1))


# Each makes an `init` from the layer sizes, the hidden activation and the inputs.
INITS: dict[str, Callable[[tuple[int, ...], Activation, np.ndarray], Any]] = {
    "nguyen_widrow": _nguyen_widrow,
    "uniform": lambda sizes, activation, x: Uniform(sizes),
}
