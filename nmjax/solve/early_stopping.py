"""Stop when a validation loss has stopped falling, and go back to where it was lowest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.protocol import choose


class Checkpoint(NamedTuple):
    """The iterate with the lowest validation loss so far."""

    weights: jax.Array
    value: jax.Array
    validation: jax.Array
    num_evals: jax.Array
    """When it was reached."""


def updated(
    kept: Checkpoint, here: Checkpoint, is_candidate: jax.Array, start_value: jax.Array
) -> Checkpoint:
    """Take in a point. One that fits worse than the start has validated well by chance alone."""
    is_lower = here.validation < jnp.where(jnp.isnan(kept.validation), jnp.inf, kept.validation)
    is_better = is_candidate & is_lower & (here.value <= start_value)
    return choose((kept.num_evals == 0) | is_better, here, kept)
