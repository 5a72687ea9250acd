"""How well networks do on a table: their loss, and the share of patterns that they misclassify."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.mlp.data import Scaling, as_float64
from nmjax.mlp.losses import SquaredError
from nmjax.mlp.network import Params, forward
from nmjax.staging import run_staged

_NUMBERS_PER_BATCH = 2**20  # bounds the memory that scoring many networks takes


class Scores(NamedTuple):
    """What `MlpProblem.score` returns. For many networks, each field has a trial axis."""

    loss: Any
    """In the user's units."""
    error_rate: Any
    """The fraction of the patterns that are misclassified, or None if `y` holds no classes."""


class Coding(NamedTuple):
    """How targets from `low` to `high` stand for classes."""

    is_exclusive: bool
    """Whether the largest output names the class. Otherwise each output is a yes or a no."""
    low: float
    high: float

    def count_errors(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        """The patterns with a wrong answer, or with outputs that are not numbers."""
        if self.is_exclusive:
            # As with `argmax`, the first of equals wins. `argmax` itself is a slow kernel.
            columns = jnp.arange(y.shape[1])[None]
            label = jnp.argmax(y, axis=1, keepdims=True)
            own = jnp.sum(jnp.where(columns == label, outputs, 0), axis=1, keepdims=True)
            is_right = jnp.where(columns < label, outputs < own, outputs <= own)
        else:
            middle = jnp.asarray((self.low + self.high) / 2, outputs.dtype)
            is_right = jnp.where(y > middle, outputs > middle, outputs <= middle)
        return jnp.sum(~jnp.all(is_right, axis=1))

    def check(self, name: str, y: Any) -> None:
        """Insist that further targets are coded as those of training were."""
        if isinstance(y, jax.core.Tracer):
            return
        if y.min() < self.low or y.max() > self.high:
            raise ValueError(
                f"`{name}` must code its classes from {self.low:g} to {self.high:g}, as in "
                f"training, not from {y.min():g} to {y.max():g}."
            )
        if self.is_exclusive and (np.ptp(y, axis=1) == 0).any():
            raise ValueError(f"Each row of `{name}` must mark one class, as in training.")


def coding_of(y: np.ndarray, are_probabilities: bool, is_linear: bool) -> Coding | None:
    """Read the classes off the training targets, or return None for a regression."""
    if are_probabilities:
        return Coding(is_linear and y.shape[1] > 1, 0.0, 1.0)
    low, high = float(y.min()), float(y.max())
    if low == high or not np.all((y == low) | (y == high)):
        return None
    return Coding(bool(np.all(np.sum(y == high, axis=1) == 1)), low, high)


class ErrorRate(NamedTuple):
    """The fraction of the patterns that a network misclassifies, as `goal_on(params, x, y)`."""

    loss: Any
    targets: Scaling
    coding: Coding

    @property
    def in_words(self) -> str:
        return "an error rate"

    def __call__(self, params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
        dtype = params[0][0].dtype
        errors = self.errors(params, x, self.targets.undo(y))
        # A shade low, so that 36 errors in 1,200 meet a goal of 0.03 however each is rounded.
        return errors.astype(dtype) * ((1 - 4 * float(jnp.finfo(dtype).eps)) / len(y))

    def errors(self, params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
        """The number of errors, for targets in the user's units."""
        outputs = forward(params, x, self.loss.activation, self.loss.output)
        targets = jax.tree.map(lambda part: jnp.asarray(part, outputs.dtype), self.targets)
        return self.coding.count_errors(targets.undo(outputs), jnp.asarray(y, outputs.dtype))


def score_networks(
    loss: Any, targets: Scaling, coding: Coding | None, params: Params, x: Any, y: Any
) -> Scores:
    """Score one network or many, on scaled inputs and on targets in the user's units."""
    rate = None if coding is None else ErrorRate(loss, targets, coding)
    losses, errors = run_staged(_score_all, (loss, rate), params, x, targets.apply(y), y)
    losses = as_float64(losses)
    if isinstance(loss, SquaredError):
        # Scaling hides a target that was constant in training, though here it may not be.
        missed = ((y - targets.centre[None]) ** 2 * (targets.scale == 0)[None]).sum()
        losses = losses + (missed / y.size if loss.is_mean else missed)
    return Scores(losses[()], None if errors is None else as_float64(errors) / len(y))


def _score_all(
    loss: Any, rate: ErrorRate | None, params: Params, x: Any, scaled_y: Any, y: Any
) -> tuple[jax.Array, jax.Array | None]:
    if params[0][0].ndim == 2:
        return loss(params, x, scaled_y), None if rate is None else rate.errors(params, x, y)
    widest = max(bias.shape[-1] for _, bias in params)
    return jax.lax.map(
        lambda network: _score_all(loss, rate, network, x, scaled_y, y),
        params,
        batch_size=max(1, _NUMBERS_PER_BATCH // (widest * len(x))),
    )
