"""A network's loss on the full batch, as `loss(params, x, y)` or `loss(params, x, y, weight)`."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from nmjax.compiler.staging import parametric
from nmjax.mlp.network import Activation, Params, forward, mixes_patterns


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
    weight_decay: float | None = None
    """In units of `nmjax_unit`."""
    nmjax_by_columns: ClassVar[bool] = True

    def __call__(self, params: Params, x: jax.Array, y: jax.Array, weight: Any = None) -> jax.Array:
        squares = jnp.square(self._errors(params, x, y))
        if weight is not None:
            squares = squares * self._relative(weight, squares.dtype)[None]
        total = jnp.sum(squares) / y.size if self.is_mean else jnp.sum(squares)
        return _with_decay(total, self.weight_decay, params, self.nmjax_unit)

    def residuals(
        self, params: Params, x: jax.Array, y: jax.Array, weight: Any = None
    ) -> jax.Array:
        """The terms whose sum of squares is the loss."""
        errors = self._errors(params, x, y).T
        errors = errors * self._factors(y, weight, errors.dtype)[:, None]
        if self.weight_decay is None:
            return errors
        return jnp.concatenate([errors.ravel(), self._decay_residuals(params)])

    def nmjax_jacobian(self, params: Params, x: Any, y: Any, weight: Any = None) -> Params | None:
        """The derivatives of `residuals`, along a new last axis of each leaf.

        Taken pattern by pattern, they cost one gradient for each output, not for each residual.
        That would be wrong if an activation mixes the patterns, and the result is then None.
        """
        activations = [self.activation] * (len(params) - 1) + [self.output]
        for activation, (_, bias) in zip(activations, params, strict=True):
            if mixes_patterns(activation, (len(x), len(bias)), bias.dtype):
                return None

        def of_pattern(params: Params, inputs: jax.Array, targets: jax.Array, factor: Any) -> Any:
            return factor * self._errors(params, inputs[None], targets[None])[:, 0]

        factors = self._factors(y, weight, params[0][0].dtype)
        rows = jax.vmap(jax.jacrev(of_pattern), (None, 0, 0, 0))(params, x, y, factors)
        rows = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), rows)
        if self.weight_decay is not None:
            more = jax.jacrev(self._decay_residuals)(params)
            rows = jax.tree.map(lambda *parts: jnp.concatenate(parts), rows, more)
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), rows)

    def _relative(self, weight: Any, dtype: Any) -> jax.Array:
        return relative(weight, dtype) if self.is_mean else jnp.asarray(weight, dtype)

    def _factors(self, y: Any, weight: Any, dtype: Any) -> jax.Array:
        weight = jnp.ones(len(y), dtype) if weight is None else self._relative(weight, dtype)
        return jnp.sqrt(weight / y.size if self.is_mean else weight)

    def _decay_residuals(self, params: Params) -> jax.Array:
        assert self.weight_decay is not None
        flat = jnp.concatenate([weights.ravel() for weights, _ in params])
        return (self.weight_decay * self.nmjax_unit) ** 0.5 * flat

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
    weight_decay: float | None = None
    nmjax_by_columns: ClassVar[bool] = True

    def __call__(self, params: Params, x: jax.Array, y: jax.Array, weight: Any = None) -> jax.Array:
        logits = forward(params, x, self.activation)
        rows = logits.T, _targets_for(logits, y).T
        if self.is_softmax:
            terms = optax.losses.softmax_cross_entropy(*rows, axis=0)
        else:
            terms = optax.losses.sigmoid_binary_cross_entropy(*rows)
        if weight is not None:
            terms = terms * jnp.broadcast_to(relative(weight, terms.dtype), terms.shape)
        return _with_decay(jnp.mean(terms), self.weight_decay, params)

    @property
    def output(self) -> Activation:
        """What turns the last layer's logits into probabilities."""
        return jax.nn.softmax if self.is_softmax else "logistic"


@parametric
class HeldOut:
    """A loss on rows of its own, as a problem's `validation`."""

    loss: Any
    rows: tuple[Any, ...]

    def __call__(self, params: Params, *training_rows: Any) -> jax.Array:
        return self.loss(params, *self.rows)


def relative(weight: Any, dtype: Any) -> jax.Array:
    """The patterns' weights, with a mean of 1."""
    weight = jnp.asarray(weight, dtype)
    return weight / jnp.mean(weight)


def _with_decay(loss: jax.Array, rate: float | None, params: Params, unit: float = 1) -> jax.Array:
    if rate is None:
        return loss
    # Transposed, as the engine stores them.
    return loss + rate * unit * sum(jnp.sum(jnp.square(weights.T)) for weights, _ in params)


def _targets_for(outputs: jax.Array, y: jax.Array) -> jax.Array:
    if y.shape != outputs.shape:  # they might broadcast, and give a wrong loss
        raise ValueError(
            f"`y` has shape {y.shape}, but the network's outputs have {outputs.shape}."
        )
    return jnp.asarray(y, outputs.dtype)
