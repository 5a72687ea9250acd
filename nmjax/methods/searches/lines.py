"""What the searches share."""

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import rounding
from nmjax.methods.protocol import Line, rarely

MAX_TRIES = 64
MAX_GROWTH = 10  # of a step, from one try to the next
MARGIN = 0.1  # keeps tries off the ends of a bracket, so that it must shrink


def downhill(line: Line) -> tuple[jax.Array, jax.Array]:
    """-grad at the length of the line's direction, and whether that direction is not finite."""
    # Weights that the direction leaves alone may be frozen, so they stay put.
    grad = jnp.where(line.direction == 0, 0, line.origin_grad)
    length, grad_length = jnp.sum(jnp.abs(line.direction)), jnp.sum(jnp.abs(grad))
    is_broken = ~jnp.isfinite(length)
    scale = jnp.where(is_broken, 1, length) / jnp.where(grad_length > 0, grad_length, 1)
    return -scale * grad, is_broken


def descending(line: Line) -> tuple[Line, jax.Array]:
    """The line, turned downhill if it was not, and its slope at the origin."""

    def turned() -> tuple[jax.Array, jax.Array]:
        direction, _ = downhill(line)
        return direction, jnp.sum(line.origin_grad * direction)

    slope = jnp.sum(line.origin_grad * line.direction)
    descends = (slope < 0) & jnp.isfinite(slope)
    direction, slope = rarely(~descends, turned, (line.direction, slope))
    return line._replace(direction=direction), slope


def fall_along(line: Line, value: jax.Array, mean_slope: jax.Array) -> jax.Array:
    """How far the loss fell over the step, given the mean of the slopes at its two ends.

    Near a minimum, rounding hides that from the values long before it hides it from the slopes
    (Hager and Zhang, 2005).
    """
    by_values, by_slopes = line.origin_value - value, -line.step_size * mean_slope
    is_hidden = jnp.maximum(jnp.abs(by_values), jnp.abs(by_slopes)) <= rounding(line.origin_value)
    return jnp.where(is_hidden | (by_values == 0), by_slopes, by_values)


def resolution(line: Line) -> jax.Array:
    """The least change that the loss can show, given its last bit and those of the weights."""
    size = jnp.abs(line.origin_value) + jnp.sum(jnp.abs(line.origin * line.origin_grad))
    return jnp.finfo(size.dtype).eps * size


def is_too_short_to_tell(line: Line, fall: jax.Array, predicted: jax.Array) -> jax.Array:
    """Whether neither the predicted fall nor any rise stands clear of rounding."""
    return jnp.maximum(predicted, -fall) <= 4 * resolution(line)
