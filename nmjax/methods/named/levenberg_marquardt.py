"""Levenberg-Marquardt: Gauss-Newton steps, damped as far as the linear model is not trusted."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.core.status import Status
from nmjax.methods.linear import damped_least_squares
from nmjax.methods.method import Method
from nmjax.methods.numerics import least_sizes, rounding
from nmjax.methods.protocol import Evaluation, Reply, ResidualSpace, choose

# The first four were chosen on eight networks and nine fits together. None of them is critical.
_FIRST_DAMPING = 0.05
_FASTEST_FALL = 1 / 3
_FIRST_RISE = 4.0
_HIGHEST_FLOOR = 3.0  # times the largest effect, or a start far too small would barely move
_RELEASE = 0.1  # the factor for a floor that holds a weight back
_LEAST_GAIN = 1e-4
_PATIENCE = 5  # idle steps before a run has stalled


class Origin(NamedTuple):
    """The latest iterate, and the linear model of the residuals about it."""

    weights: jax.Array
    value: jax.Array
    grad: jax.Array
    residuals: jax.Array
    columns: jax.Array
    """The Jacobian, transposed so that SIMD instructions run along the residuals."""


class Scaling(NamedTuple):
    """How the damping is shared among the weights."""

    least_sizes: jax.Array
    slopes: jax.Array
    """The greatest length that each column of the Jacobian has had."""
    floor: jax.Array
    """Each weight is damped as if changing it by 100% moved the residuals at least this far."""

    def sizes(self, weights: jax.Array) -> jax.Array:
        """What a change of 100% is, for each weight."""
        return jnp.maximum(jnp.abs(weights), self.least_sizes)


class Trial(NamedTuple):
    """The step that is being tried."""

    damping: jax.Array
    rise: jax.Array
    """The factor for the damping, should the step fail."""
    promise: jax.Array
    """The fall in the loss that the model predicts."""
    curvature: jax.Array
    """Of the damped model along the step. Much less damping than this would not shorten it."""


class Progress(NamedTuple):
    """What tells a run that gains from one that is lost in rounding."""

    lowest: jax.Array
    flattest: jax.Array
    """The least gradient since the loss last fell."""
    idle: jax.Array
    """The steps too small to show in the loss, since either of those fell."""


class LevenbergMarquardtState(NamedTuple):
    """State of `LevenbergMarquardt`."""

    origin: Origin
    scaling: Scaling
    trial: Trial
    progress: Progress


class LevenbergMarquardt(NamedTuple):
    """Judge the step just tried, adjust the damping, and solve for the next."""

    @property
    def needs(self) -> tuple[str, ...]:
        return ("residuals", "jacobian")

    def init(self, weights: jax.Array, space: Space) -> LevenbergMarquardtState:
        assert isinstance(space, ResidualSpace)
        zero, zeros = jnp.zeros((), weights.dtype), jnp.zeros_like(weights)
        inf, columns = zero + jnp.inf, jnp.zeros((len(weights), space.num_residuals), zero.dtype)
        return LevenbergMarquardtState(
            Origin(weights, inf, zeros, columns[0], columns),
            Scaling(least_sizes(weights), zeros, inf),
            Trial(zero + _FIRST_DAMPING, zero + _FIRST_RISE, inf, zero),
            Progress(inf, inf, jnp.int32(0)),
        )

    def step(
        self, state: LevenbergMarquardtState, evaluation: Evaluation
    ) -> tuple[LevenbergMarquardtState, Reply]:
        here = Origin(
            evaluation.weights,
            evaluation.value,
            evaluation.grad,
            evaluation.residuals,
            evaluation.jacobian.T,
        )
        is_start = jnp.isinf(state.origin.value)
        fall, is_flat = _fall(state, here)
        gain = fall / state.trial.promise
        accepted = is_start | (gain > _LEAST_GAIN)
        origin = choose(accepted, here, state.origin)

        is_faint = is_flat | (state.trial.promise < rounding(state.origin.value))
        scaling, is_released = _rescaled(state.scaling, origin, is_faint)
        progress = _progress(state.progress, origin, scaling, is_faint & ~is_released)
        damping = _damping(state.trial, accepted, gain, here.value / state.origin.value)
        rise = jnp.where(accepted, _FIRST_RISE, 2 * state.trial.rise)
        step, trial = _propose(origin, scaling, jnp.where(is_start, _FIRST_DAMPING, damping), rise)

        is_finite = jnp.isfinite(jnp.sum(step))
        request = jnp.where(is_finite, origin.weights + step, origin.weights)
        is_spent = ~accepted & ~is_released & jnp.all(request == origin.weights)
        has_stalled = is_spent | ~is_finite | (progress.idle >= _PATIENCE)
        return LevenbergMarquardtState(origin, scaling, trial, progress), Reply(
            request,
            is_iterate=accepted,
            num_grads=0,
            num_jacobians=accepted | is_flat,
            status=jnp.where(has_stalled, int(Status.STALLED), int(Status.RUNNING)),
        )


def _fall(state: LevenbergMarquardtState, here: Origin) -> tuple[jax.Array, jax.Array]:
    """How far the loss fell, and whether that was too little for its values to show.

    The trapezoid rule then measures it from the gradients, which keep their digits for longer.
    """
    origin, lowest = state.origin, state.progress.lowest
    is_flat = jnp.abs(here.value - lowest) < rounding(lowest)
    by_grads = jnp.sum((origin.grad + here.grad) * (origin.weights - here.weights)) / 2
    return jnp.where(is_flat, by_grads, origin.value - here.value), is_flat


def _damping(trial: Trial, accepted: jax.Array, gain: jax.Array, ratio: jax.Array) -> jax.Array:
    """Nielsen's update, times the change in the length of the residuals."""
    factor = jnp.maximum(1 - (2 * gain - 1) ** 3, _FASTEST_FALL) * jnp.sqrt(ratio)
    raised = jnp.maximum(trial.rise * trial.damping, trial.curvature)
    damping = jnp.where(accepted, factor * trial.damping, raised)
    return jnp.maximum(damping, float(jnp.finfo(damping.dtype).tiny) ** 0.75)


def _rescaled(scaling: Scaling, origin: Origin, is_faint: jax.Array) -> tuple[Scaling, jax.Array]:
    """Take in the origin's Jacobian. The flag says that the floor was lowered to free a weight."""
    sizes = scaling.sizes(origin.weights)
    # Sizes go in before squaring, which in raw units could overflow.
    effects = jnp.sqrt(jnp.sum(jnp.square(origin.columns * sizes[:, None]), axis=1))
    effects = jnp.maximum(effects, scaling.slopes * sizes)
    first = jnp.minimum(jnp.sqrt(origin.value), _HIGHEST_FLOOR * jnp.max(effects))
    floor = jnp.where(jnp.isinf(scaling.floor), first, scaling.floor)
    # A weight that must grow by orders of magnitude is held back by the floor, with much to gain.
    to_gain = jnp.square(origin.grad * sizes / (2 * effects))
    is_released = is_faint & jnp.any((effects < floor) & (to_gain > 10 * rounding(origin.value)))
    floor = jnp.where(is_released, _RELEASE * floor, floor)
    return Scaling(scaling.least_sizes, effects / sizes, floor), is_released


def _progress(before: Progress, origin: Origin, scaling: Scaling, is_idle: jax.Array) -> Progress:
    steepness = jnp.sum(jnp.abs(origin.grad) * scaling.sizes(origin.weights))
    has_gained = (origin.value < before.lowest) | (steepness < 0.9 * before.flattest)
    return Progress(
        jnp.minimum(origin.value, before.lowest),
        jnp.where(has_gained, steepness, before.flattest),
        jnp.where(has_gained, 0, before.idle + is_idle.astype(jnp.int32)),
    )


def _propose(
    origin: Origin, scaling: Scaling, damping: jax.Array, rise: jax.Array
) -> tuple[jax.Array, Trial]:
    """Solve for the step, in units that give no column of the Jacobian a length above 1."""
    sizes = scaling.sizes(origin.weights)
    units = sizes / jnp.hypot(scaling.slopes * sizes, scaling.floor)
    downhill = -units * origin.grad / 2
    step = damped_least_squares(origin.columns * units[:, None], -origin.residuals, damping)
    # Should rounding defeat the solve, damp more, and meanwhile take a safe step down the gradient.
    is_solved, eps = jnp.isfinite(jnp.sum(step)), float(jnp.finfo(step.dtype).eps)
    step = jnp.where(is_solved, step, downhill / (damping + len(step)))
    slope, length = jnp.abs(jnp.sum(downhill * step)), jnp.sum(step * step)
    return units * step, Trial(
        damping=jnp.where(is_solved, damping, 100 * jnp.maximum(damping, eps)),
        rise=rise,
        promise=slope + damping * length,
        curvature=jnp.where(length > 0, slope / length, 0),
    )


def levenberg_marquardt() -> Method:
    """Levenberg-Marquardt, for a `SumOfSquares` or an MLP with a squared loss. Nothing to tune.

    With the residuals r and their Jacobian J, each step s solves (J'J + mu D) s = -J'r, and is kept
    if the loss falls. The damping mu follows |r|, and how well the fall was predicted. D is
    diagonal. It holds the greatest squared length that each column of J has had, so that params
    may be in any units, plus a term against large relative changes, which keeps the weights of
    saturated units from running away.

    An evaluation takes a whole Jacobian and a dense solve, so it suits up to some hundreds of
    weights. Its Jacobians are counted in `num_jacobians`, and `num_grads` is 0. It has no Optax
    `update`: run it with `minimize`, `run_trials` or `compare`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> t = jnp.linspace(0, 800, 20)
        >>> y = 240 * (1 - jnp.exp(-5e-4 * t))
        >>> loss = nmjax.SumOfSquares(lambda p: p[0] * (1 - jnp.exp(-p[1] * t)) - y)
        >>> result = nmjax.minimize(loss, jnp.array([500, 1e-4]), nmjax.levenberg_marquardt())
        >>> print(result.status, f"{result.params[0]:.0f} {result.params[1]:.1e}")
        converged 240 5.0e-04

    Reference:
        Levenberg (1944) and Marquardt (1963), with the scaling of Moré (1978) and the damping
        update of Nielsen (1999).
    """
    return Method.of(LevenbergMarquardt())
