"""How well networks do on a table: their loss, and the share of patterns that they misclassify."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nmjax.compiler.staging import parametric, run_staged
from nmjax.mlp.coding import Coding, are_wrong
from nmjax.mlp.data import Scaling, as_float64, precision_of
from nmjax.mlp.losses import SquaredError, relative
from nmjax.mlp.network import Params, forward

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
    votes: Scaling
    """Its `undo` takes outputs and scaled targets to votes: 0 for no, and 1 for yes."""
    is_exclusive: bool

    @classmethod
    def of(cls, loss: Any, targets: Scaling, coding: Coding) -> "ErrorRate":
        # Joined in float64, so that codes such as dates stay apart in float32.
        votes = Scaling(coding.votes(targets.centre), targets.scale / (coding.high - coding.low))
        return cls(loss, votes, coding.is_exclusive)

    @property
    def in_words(self) -> str:
        return "an error rate"

    def __call__(self, params: Params, x: jax.Array, y: jax.Array, weight: Any = None) -> jax.Array:
        dtype = params[0][0].dtype
        wrong = self.wrong(params, x, self._as_votes(jnp.asarray(y, dtype)))
        errors = jnp.sum(wrong if weight is None else jnp.where(wrong, relative(weight, dtype), 0))
        # A shade low, so that 36 errors in 1,200 meet a goal of 0.03 however each is rounded.
        return errors.astype(dtype) * ((1 - 4 * float(jnp.finfo(dtype).eps)) / len(y))

    def wrong(self, params: Params, x: jax.Array, true_votes: jax.Array) -> jax.Array:
        outputs = forward(params, x, self.loss.activation, self.loss.output)
        return are_wrong(self._as_votes(outputs), true_votes, self.is_exclusive)

    def _as_votes(self, table: jax.Array) -> jax.Array:
        return jax.tree.map(lambda part: jnp.asarray(part, table.dtype), self.votes).undo(table)


def score_networks(
    loss: Any, targets: Scaling, coding: Coding | None, params: Params, x: Any, y: Any
) -> Scores:
    """Score one network or many, on scaled inputs and on targets in the user's units."""
    rate, votes = (
        (None, None) if coding is None else (ErrorRate.of(loss, targets, coding), coding.votes(y))
    )
    loss = dataclasses.replace(loss, weight_decay=None)
    with precision_of(params, x, y):
        losses, errors = run_staged(_score_all, (loss, rate), params, x, targets.apply(y), votes)
    losses = as_float64(losses)
    if isinstance(loss, SquaredError):
        # Scaling hides a target that was constant in training, though here it may not be.
        missed = ((y - targets.centre[None]) ** 2 * (targets.scale == 0)[None]).sum()
        losses = losses + (missed / y.size if loss.is_mean else missed)
    return Scores(losses[()], None if errors is None else as_float64(errors) / len(y))


def _score_all(
    loss: Any, rate: ErrorRate | None, params: Params, x: Any, y: Any, votes: Any
) -> tuple[jax.Array, jax.Array | None]:
    if params[0][0].ndim == 2:
        return loss(params, x, y), None if rate is None else rate.wrong(params, x, votes).sum()
    widest = max(bias.shape[-1] for _, bias in params)
    return jax.lax.map(
        lambda network: _score_all(loss, rate, network, x, y, votes),
        params,
        batch_size=max(1, _NUMBERS_PER_BATCH // (widest * len(x))),
    )
