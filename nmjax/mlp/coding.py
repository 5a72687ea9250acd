"""How a table of targets stands for classes, and when an answer is wrong."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Coding(NamedTuple):
    """Targets of `low` for no and `high` for yes."""

    low: float
    high: float
    is_exclusive: bool
    """Whether the largest output names the class. Otherwise each output is its own question."""
    is_soft: bool = False
    """Whether targets may lie between the two, as probabilities do."""

    def votes(self, table: Any) -> Any:
        """The table with no as 0 and yes as 1."""
        return (table - self.low) / (self.high - self.low)

    def fits(self, y: np.ndarray) -> bool:
        """Whether these targets are coded so."""
        votes = self.votes(y)
        nearest = np.clip(votes if self.is_soft else np.round(votes), 0, 1)
        is_known = abs(votes - nearest) < 1e-6  # one table may have been through float32
        has_one_class = np.allclose(votes.sum(axis=1), 1, atol=1e-3)
        return bool(is_known.all()) and (has_one_class or not self.is_exclusive)

    def __str__(self) -> str:
        values = f"{self.low:.15g} {'to' if self.is_soft else 'and'} {self.high:.15g}"
        return values + ", with one of its classes in each row" * self.is_exclusive


def two_valued_coding(y: np.ndarray) -> Coding | None:
    """Read the classes off targets for a squared loss, or return None for a regression."""
    if len(values := np.unique(y).tolist()) != 2:
        return None
    exclusive = Coding(values[0], values[1], is_exclusive=True)
    return exclusive._replace(is_exclusive=exclusive.fits(y))


def are_wrong(votes: jax.Array, true_votes: jax.Array, is_exclusive: bool) -> jax.Array:
    """Which patterns have a wrong answer, or votes that are not numbers."""
    if is_exclusive:
        # As with `argmax`, the first of equals wins. That is a slow kernel to run on every trial.
        columns = jnp.arange(votes.shape[1])[None]
        label = jnp.argmax(true_votes, axis=1, keepdims=True)
        own = jnp.sum(jnp.where(columns == label, votes, 0), axis=1, keepdims=True)
        is_right = jnp.where(columns < label, votes < own, votes <= own)
    else:
        is_right = jnp.where(true_votes > 0.5, votes > 0.5, votes <= 0.5)
    return ~jnp.all(is_right, axis=1)
