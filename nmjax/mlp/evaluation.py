"""The outputs, losses and error rates of one trained network or of many."""

import contextlib
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.compiler.staging import parametric, run_staged
from nmjax.mlp.classes import Coding
from nmjax.mlp.losses import SquaredError, relative
from nmjax.mlp.network import Activation, Params, forward
from nmjax.mlp.scaling import Scaling

_NUMBERS_PER_BATCH = 2**20  # bounds the memory that scoring many networks takes


class Scores(NamedTuple):
    """What `MlpProblem.score` returns. For many networks, each field has a trial axis."""

    loss: Any
    """In the user's units, with no weight decay, and with every pattern weighted alike."""
    error_rate: Any
    """The fraction of the patterns that are misclassified, or None if `y` holds no classes."""


@parametric
class ErrorRate:
    """The fraction of the patterns that a network misclassifies, as `goal_on(params, x, y)`."""

    loss: Any
    scaling: Scaling
    """Its `undo` takes outputs and scaled targets to indicators: 0 for no, and 1 for yes."""
    is_exclusive: bool
    in_words: ClassVar[str] = "an error rate"

    @classmethod
    def of(cls, loss: Any, targets: Scaling, coding: Coding) -> "ErrorRate":
        # The two maps are composed in float64, so that codes such as dates stay apart in float32.
        centre, scale = (
            coding.indicators(targets.centre),
            targets.scale / (coding.high - coding.low),
        )
        return cls(loss, Scaling(centre, scale), coding.is_exclusive)

    def __call__(self, params: Params, x: jax.Array, y: jax.Array, weight: Any = None) -> jax.Array:
        dtype = params[0][0].dtype
        wrong = self.misclassified(params, x, self._indicators(jnp.asarray(y, dtype)))
        errors = jnp.sum(wrong if weight is None else jnp.where(wrong, relative(weight, dtype), 0))
        # The rate is rounded down, so that 36 errors in 1,200 always meet a goal of 0.03.
        return errors.astype(dtype) * ((1 - 4 * float(jnp.finfo(dtype).eps)) / len(y))

    def misclassified(self, params: Params, x: jax.Array, truth: jax.Array) -> jax.Array:
        """Which patterns the network gets wrong. An output of NaN is always wrong."""
        outputs = self._indicators(forward(params, x, self.loss.activation, self.loss.output))
        if self.is_exclusive:
            # This avoids a slow `argmax` of each trial's outputs. As there, ties go to the first.
            columns = jnp.arange(outputs.shape[1])[None]
            label = jnp.argmax(truth, axis=1, keepdims=True)
            at_label = jnp.sum(jnp.where(columns == label, outputs, 0), axis=1, keepdims=True)
            is_right = jnp.where(columns < label, outputs < at_label, outputs <= at_label)
        else:
            is_right = jnp.where(truth > 0.5, outputs > 0.5, outputs <= 0.5)
        return ~jnp.all(is_right, axis=1)

    def _indicators(self, table: jax.Array) -> jax.Array:
        return jax.tree.map(lambda part: jnp.asarray(part, table.dtype), self.scaling).undo(table)


def network_outputs(activation: Activation, output: Activation, params: Params, x: Any) -> Any:
    """`forward`, compiled, for params with any number of leading axes."""
    with _precision_of(params, x):
        return _as_float64(run_staged(_forward_all, (activation, output), params, x))


def network_scores(
    loss: Any, targets: Scaling, coding: Coding | None, params: Params, x: Any, y: Any
) -> Scores:
    """Score one network or many, on scaled inputs and on targets in the user's units."""
    rate = None if coding is None else ErrorRate.of(loss, targets, coding)
    truth = None if coding is None else coding.indicators(y)
    loss = dataclasses.replace(loss, weight_decay=None)
    with _precision_of(params, x, y):
        losses, errors = run_staged(_score_all, (loss, rate), params, x, targets.apply(y), truth)
    losses = _as_float64(losses)
    if isinstance(loss, SquaredError):
        # A target that was constant in training is scaled to 0, which hides its errors here.
        hidden = ((y - targets.centre[None]) ** 2 * (targets.scale == 0)[None]).sum()
        losses = losses + (hidden / y.size if loss.is_mean else hidden)
    return Scores(losses[()], None if errors is None else _as_float64(errors) / len(y))


def _forward_all(activation: Activation, output: Activation, params: Params, x: Any) -> jax.Array:
    if params[0][0].ndim == 2:
        return forward(params, x, activation, output)
    return jax.vmap(lambda network: _forward_all(activation, output, network, x))(params)


def _score_all(
    loss: Any, rate: ErrorRate | None, params: Params, x: Any, y: Any, truth: Any
) -> tuple[jax.Array, jax.Array | None]:
    if params[0][0].ndim == 2:
        value = loss(params, x, y)
        return value, None if rate is None else rate.misclassified(params, x, truth).sum()
    widest = max(bias.shape[-1] for _, bias in params)
    return jax.lax.map(
        lambda network: _score_all(loss, rate, network, x, y, truth),
        params,
        batch_size=max(1, _NUMBERS_PER_BATCH // (widest * len(x))),
    )


def _precision_of(params: Params, *tables: Any) -> contextlib.AbstractContextManager[Any]:
    """Turn on 64-bit mode for float64 params, unless the call is being traced."""
    leaves = jax.tree.leaves((params, tables))
    is_float64 = getattr(leaves[0], "dtype", None) == np.float64
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    return jax.enable_x64() if is_float64 and not is_traced else contextlib.nullcontext()


def _as_float64(array: Any) -> Any:
    return array if isinstance(array, jax.core.Tracer) else np.asarray(array, np.float64)
