"""Random starts for a network, as `init(key)`."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from nmjax.compiler.staging import parametric
from nmjax.mlp.network import Activation, Params
from nmjax.mlp.scaling import varies


@parametric
class Uniform:
    """Every weight and bias from U(-1, 1)."""

    sizes: tuple[int, ...]

    def __call__(self, key: jax.Array) -> Params:
        shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in itertools.pairwise(self.sizes)]
        ends = list(itertools.accumulate(rows * columns for rows, columns in shapes))
        # The whole network takes one draw, since each draw is slow to compile.
        draws = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-1, maxval=1), ends[:-1])
        layers = [draw.reshape(shape) for draw, shape in zip(draws, shapes, strict=True)]
        return [(layer[:-1], layer[-1]) for layer in layers]


@parametric
class NguyenWidrow:
    """Spread the steep parts of each hidden layer's units over the range of its inputs.

    Each unit's weights are drawn from U(-1, 1) and scaled to the length K = 0.7 H^(1/I), for H
    units and I inputs. Its bias is K U(-1, 1). Logistic units are a quarter as steep as tanh, so
    their K is four times as large, and other activations are treated as tanh. The layer is then
    mapped from [-1, 1] to the range of each input. Linear layers and the output layer are U(-1, 1).

    Eqs. 18 and 19 of Plagianakos et al. (2002) scale the whole layer at once and ignore the range
    of the inputs, but it is the version here that reproduces their tables.

    Reference: D. Nguyen and B. Widrow, "Improving the learning speed of 2-layer neural networks by
    choosing initial values of the adaptive weights", IJCNN 1990.
    """

    sizes: tuple[int, ...]
    activation: Activation
    input_centre: ArrayLike
    input_radius: ArrayLike

    @classmethod
    def over(cls, x: np.ndarray, sizes: tuple[int, ...], activation: Activation) -> "NguyenWidrow":
        """The starts for a network whose inputs are the rows of `x`."""
        centre, radius = (x.max(axis=0) + x.min(axis=0)) / 2, np.ptp(x, axis=0) / 2
        return cls(sizes, activation, centre, np.where(varies(x), radius, 1))

    def __call__(self, key: jax.Array) -> Params:
        params = Uniform(self.sizes)(key)
        if self.activation == "linear":
            return params
        is_logistic = self.activation == "logistic"
        gain = 2.8 if is_logistic else 0.7
        centre, radius = self.input_centre, self.input_radius
        for i, (weights, bias) in enumerate(params[:-1]):
            params[i] = _spread(weights, bias, gain, centre, radius)
            centre, radius = (0.5, 0.5) if is_logistic else (0.0, 1.0)
        return params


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
