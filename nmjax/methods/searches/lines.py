"""What the searches share: descent directions, rounding error and cubic interpolation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.methods.numerics import rounding
from nmjax.methods.protocol import Evaluation, Line
from nmjax.methods.states import rarely

MAX_TRIES = 64  # on one line
MAX_GROWTH = 10  # of the step size, from one point tried to the next
MARGIN = 0.1  # trials keep this fraction away from the ends of a bracket, so that it must shrink
PARABOLA_RTOL = 1e-4  # a cubic term this small beside the quadratic one counts as zero


def steepest_descent(line: Line) -> tuple[jax.Array, jax.Array]:
    """-g, scaled to the 1-norm of the line's direction, and whether that norm is not finite.

    If it is not, -g gets a norm of 1.
    """
    # A weight that the direction leaves alone may be frozen, so it must not move.
    grad = jnp.where(line.direction == 0, 0, line.origin_grad)
    length, grad_length = jnp.sum(jnp.abs(line.direction)), jnp.sum(jnp.abs(grad))
    is_non_finite = ~jnp.isfinite(length)
    scale = jnp.where(is_non_finite, 1, length) / jnp.where(grad_length > 0, grad_length, 1)
    return -scale * grad, is_non_finite


def ensure_descent(line: Line) -> tuple[Line, jax.Array]:
    """Replace a direction that is not downhill by -g. Also return the slope at the origin."""

    def fall_back() -> tuple[jax.Array, jax.Array]:
        direction, _ = steepest_descent(line)
        return direction, jnp.sum(line.origin_grad * direction)

    slope = jnp.sum(line.origin_grad * line.direction)
    descends = (slope < 0) & jnp.isfinite(slope)
    direction, slope = rarely(~descends, fall_back, (line.direction, slope))
    return line._replace(direction=direction), slope


def measure_decrease(line: Line, value: jax.Array, mean_slope: jax.Array) -> jax.Array:
    """How far the loss fell over the step, given the mean of the slopes at its two ends.

    Near a minimum, the difference of two values is lost in rounding while the slopes are still
    accurate. The trapezoid rule then takes its place (Hager and Zhang, 2005).
    """
    by_values, by_slopes = line.origin_value - value, -line.step_size * mean_slope
    is_tiny = jnp.maximum(jnp.abs(by_values), jnp.abs(by_slopes)) <= rounding(line.origin_value)
    return jnp.where(is_tiny | (by_values == 0), by_slopes, by_values)


def resolution(line: Line) -> jax.Array:
    """The smallest change that the loss can show, given its own precision and the weights'."""
    size = jnp.abs(line.origin_value) + jnp.sum(jnp.abs(line.origin * line.origin_grad))
    return jnp.finfo(size.dtype).eps * size


def is_within_rounding(line: Line, decrease: jax.Array, predicted: jax.Array) -> jax.Array:
    """Whether a step is too short to judge: any rise, and the predicted decrease, are a few ulp."""
    return jnp.maximum(predicted, -decrease) <= 4 * resolution(line)


class Sample(NamedTuple):
    """The loss and its slope at the step size t."""

    # `optax.tree.get` searches a state for `step_size` and `value`, so those names are taken.
    t: jax.Array
    height: jax.Array
    slope: jax.Array

    @classmethod
    def of(cls, line: Line, evaluation: Evaluation) -> "Sample":
        return cls(line.step_size, evaluation.value, jnp.sum(evaluation.grad * line.direction))


def cubic_minimum(near: Sample, far: Sample) -> tuple[jax.Array, jax.Array]:
    """The minimiser of the cubic through two samples, and whether that cubic is a parabola.

    `near` must slope down. The minimiser is a fraction u of the way to `far`, or NaN if there is
    none.
    """
    width = far.t - near.t
    # The trapezoid rule is exact for a parabola, so its error gives the cubic term.
    error = far.height - near.height - width * (near.slope + far.slope) / 2
    is_noise = (jnp.abs(error) <= rounding(near.height)) | (far.height == near.height)
    error = jnp.where(is_noise, 0, error)
    # In units of |near.slope|, the slope at u is -1 + quadratic u + cubic u (1 - u).
    quadratic, cubic = 1 - far.slope / near.slope, -6 * error / (width * near.slope)
    denominator = quadratic + cubic + jnp.sqrt((quadratic + cubic) ** 2 - 4 * cubic)
    minimiser = jnp.where(denominator > 0, 2 / denominator, jnp.nan)
    return minimiser, jnp.abs(cubic) < PARABOLA_RTOL * quadratic
