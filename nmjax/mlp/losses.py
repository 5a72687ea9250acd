"""A network's loss on the full batch, as `loss(params, x, y)`."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from nmjax.mlp.network import Activation, Params, forward
from nmjax.staging import parametric


@parametric
class SquaredError:
    """The sum of squared errors, or their mean over patterns and outputs."""

    activation: Activation
    output: Activation
    is_mean: bool
    target_scale: ArrayLike | None = None
    """For standardised targets: takes each output's error back into the user's units."""
    nmjax_unit: float = 1.0
    """`minimize` and `run_trials` show methods the loss divided by this."""
    nmjax_by_columns: ClassVar[bool] = True

    def __call__(self, params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
        total = jnp.sum(jnp.square(self._errors(params, x, y)))
        return total / y.size if self.is_mean else total

    def residuals(self, params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
        """The terms whose sum of squares is the loss."""
        return self._weighted(self._errors(params, x, y).T, y.size)

    def nmjax_jacobian(self, params: Params, x: jax.Array, y: jax.Array) -> Params:
        """The derivatives of `residuals`: each leaf gains the last axes `[patterns, outputs]`.

        Taken pattern by pattern, they cost one gradient for each output, not for each residual.
        """

        def of_pattern(params: Params, inputs: jax.Array, targets: jax.Array) -> jax.Array:
            return self._weighted(self._errors(params, inputs[None], targets[None])[:, 0], y.size)

        leaves = jax.vmap(jax.jacrev(of_pattern), (None, 0, 0))(params, x, y)
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, (0, 1), (-2, -1)), leaves)

    def _weighted(self, errors: jax.Array, count: int) -> jax.Array:
        return errors / count**0.5 if self.is_mean else errors

    def _errors(self, params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
        """One row for each output."""
        outputs = forward(params, x, self.activation, self.output)
        errors = outputs.T - _targets_for(outputs, y).T
        return (
            errors
            if self.target_scale is None
            else errors * jnp.asarray(self.target_scale, errors.dtype)[:, None]
        )


@parametric
class CrossEntropy:
    """The mean cross-entropy of each pattern's softmax, or of each independent logistic output."""

    activation: Activation
    is_softmax: bool
    nmjax_by_columns: ClassVar[bool] = True

    def __call__(self, params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
        logits = forward(params, x, self.activation)
        rows = logits.T, _targets_for(logits, y).T
        if self.is_softmax:
            return jnp.mean(optax.losses.softmax_cross_entropy(*rows, axis=0))
        return jnp.mean(optax.losses.sigmoid_binary_cross_entropy(*rows))

    @property
    def output(self) -> Activation:
        """What turns the last layer's logits into probabilities."""
        return jax.nn.softmax if self.is_softmax else "logistic"


def _targets_for(outputs: jax.Array, y: jax.Array) -> jax.Array:
    if y.shape != outputs.shape:  # they might broadcast, and give a wrong loss
        raise ValueError(
            f"`y` has shape {y.shape}, but the network's outputs have {outputs.shape}."
        )
    return jnp.asarray(y, outputs.dtype)
