"""Levenberg-Marquardt: Gauss-Newton steps, with a damping that acts as a trust region.

With the residuals r and their Jacobian J, each step s solves (J'J + damping D) s = -J'r. The gain
ratio, which is the actual decrease over the predicted one, accepts the step and adapts the damping.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nmjax.core.space import Space
from nmjax.core.status import Status
from nmjax.methods.linear import damped_least_squares
from nmjax.methods.numerics import least_sizes, rounding
from nmjax.methods.protocol import Evaluation, Reply, ResidualSpace, choose
from nmjax.methods.traits import declares

# These four were chosen on eight networks and nine fits together. None of them is critical.
_INITIAL_DAMPING = 0.05
_MIN_DAMPING_FACTOR = 1 / 3  # after an accepted step
_INITIAL_INCREASE = 4.0  # of the damping after a rejected step; it doubles with each further one
_MAX_FLOOR = 3.0  # times the largest effect of a weight, or a start far too small would barely move

_FLOOR_DECREASE = 0.1
_MIN_GAIN_RATIO = 1e-4
_PATIENCE = 5  # steps without progress before a run has stalled


class Model(NamedTuple):
    """A point, and the linear model of the residuals about it."""

    weights: jax.Array
    value: jax.Array
    grad: jax.Array
    residuals: jax.Array
    columns: jax.Array  # J transposed, so that SIMD instructions run along the residuals


class Scaling(NamedTuple):
    """The diagonal D = column_norms² + (floor / sizes)².

    The first term is Moré's, and allows for the units of each weight. The second resists large
    relative changes, without which the weights of saturated units run away.
    """

    least_sizes: jax.Array
    column_norms: jax.Array  # the greatest that each column of J has had
    floor: jax.Array  # infinite until the start has been evaluated

    def sizes(self, weights: jax.Array) -> jax.Array:
        return jnp.maximum(jnp.abs(weights), self.least_sizes)


class Trial(NamedTuple):
    """The step that is being tried."""

    damping: jax.Array
    increase: jax.Array  # the factor for the damping if the step is rejected
    predicted: jax.Array  # decrease in the loss
    curvature: jax.Array  # of the damped model along the step


class Progress(NamedTuple):
    lowest: jax.Array
    flattest: jax.Array  # the smallest norm of the gradient since the loss last fell
    idle: jax.Array  # steps within rounding error since either of those fell


class LevenbergMarquardtState(NamedTuple):
    model: Model  # at the latest iterate
    scaling: Scaling
    trial: Trial
    progress: Progress


@declares(needs=("residuals", "jacobian"))
class LevenbergMarquardt(NamedTuple):
    """Judge the step just tried, adapt the damping, and solve for the next step."""

    def init(self, weights: jax.Array, space: Space) -> LevenbergMarquardtState:
        assert isinstance(space, ResidualSpace)
        zero, zeros = jnp.zeros((), weights.dtype), jnp.zeros_like(weights)
        inf, columns = zero + jnp.inf, jnp.zeros((len(weights), space.num_residuals), zero.dtype)
        return LevenbergMarquardtState(
            Model(weights, inf, zeros, columns[0], columns),
            Scaling(least_sizes(weights), zeros, inf),
            Trial(zero + _INITIAL_DAMPING, zero + _INITIAL_INCREASE, inf, zero),
            Progress(inf, inf, jnp.int32(0)),
        )

    def step(
        self, state: LevenbergMarquardtState, evaluation: Evaluation
    ) -> tuple[LevenbergMarquardtState, Reply]:
        here = Model(
            evaluation.weights,
            evaluation.value,
            evaluation.grad,
            evaluation.residuals,
            evaluation.jacobian.T,
        )
        is_start = jnp.isinf(state.model.value)
        decrease, is_flat = _measure_decrease(state, here)
        gain_ratio = decrease / state.trial.predicted
        accepted = is_start | (gain_ratio > _MIN_GAIN_RATIO)
        model = choose(accepted, here, state.model)

        is_tiny = is_flat | (state.trial.predicted < rounding(state.model.value))
        scaling, lowered_floor = _update_scaling(state.scaling, model, is_tiny)
        progress = _update_progress(state.progress, model, scaling, is_tiny & ~lowered_floor)
        damping = _update_damping(state.trial, accepted, gain_ratio, here.value / state.model.value)
        increase = jnp.where(accepted, _INITIAL_INCREASE, 2 * state.trial.increase)
        damping = jnp.where(is_start, _INITIAL_DAMPING, damping)
        step, trial = _solve_for_step(model, scaling, damping, increase)

        is_finite = jnp.isfinite(jnp.sum(step))
        weights = jnp.where(is_finite, model.weights + step, model.weights)
        cannot_move = ~accepted & ~lowered_floor & jnp.all(weights == model.weights)
        has_stalled = cannot_move | ~is_finite | (progress.idle >= _PATIENCE)
        return LevenbergMarquardtState(model, scaling, trial, progress), Reply(
            weights,
            is_iterate=accepted,
            num_grads=0,
            num_jacobians=accepted | is_flat,
            status=jnp.where(has_stalled, int(Status.STALLED), int(Status.RUNNING)),
        )


def _measure_decrease(state: LevenbergMarquardtState, here: Model) -> tuple[jax.Array, jax.Array]:
    """How far the loss fell, and whether it is within rounding error of the lowest so far.

    If so, the trapezoid rule measures the decrease from the gradients, which are still accurate.
    """
    before, lowest = state.model, state.progress.lowest
    is_flat = jnp.abs(here.value - lowest) < rounding(lowest)
    by_grads = jnp.sum((before.grad + here.grad) * (before.weights - here.weights)) / 2
    return jnp.where(is_flat, by_grads, before.value - here.value), is_flat


def _update_damping(
    trial: Trial, accepted: jax.Array, gain_ratio: jax.Array, loss_ratio: jax.Array
) -> jax.Array:
    """Nielsen's (1999) update. After an accepted step, the damping also shrinks with |r|."""
    factor = jnp.maximum(1 - (2 * gain_ratio - 1) ** 3, _MIN_DAMPING_FACTOR) * jnp.sqrt(loss_ratio)
    # A damping far below the curvature would give much the same step again.
    raised = jnp.maximum(trial.increase * trial.damping, trial.curvature)
    damping = jnp.where(accepted, factor * trial.damping, raised)
    # Keep well clear of underflow, since no factor could raise a damping of zero.
    return jnp.maximum(damping, float(jnp.finfo(damping.dtype).tiny) ** 0.75)


def _update_scaling(
    scaling: Scaling, model: Model, is_tiny: jax.Array
) -> tuple[Scaling, jax.Array]:
    """Update D from the latest Jacobian, and say whether the floor was lowered."""
    sizes = scaling.sizes(model.weights)
    # A weight's effect is how far the residuals move if it changes by its own size. The sizes go in
    # before squaring, which in raw units could overflow.
    effects = jnp.sqrt(jnp.sum(jnp.square(model.columns * sizes[:, None]), axis=1))
    effects = jnp.maximum(effects, scaling.column_norms * sizes)
    initial = jnp.minimum(jnp.sqrt(model.value), _MAX_FLOOR * jnp.max(effects))
    floor = jnp.where(jnp.isinf(scaling.floor), initial, scaling.floor)
    # The floor holds back a weight that must grow by orders of magnitude. Lower it if the steps
    # have become tiny, while moving such a weight alone would still clearly lower the loss.
    possible_decrease = jnp.square(model.grad * sizes / (2 * effects))
    is_held_back = (effects < floor) & (possible_decrease > 10 * rounding(model.value))
    lowers_floor = is_tiny & jnp.any(is_held_back)
    floor = jnp.where(lowers_floor, _FLOOR_DECREASE * floor, floor)
    return Scaling(scaling.least_sizes, effects / sizes, floor), lowers_floor


def _update_progress(
    before: Progress, model: Model, scaling: Scaling, is_idle: jax.Array
) -> Progress:
    """Progress is a new lowest loss, or a gradient that is a tenth smaller."""
    grad_norm = jnp.sum(jnp.abs(model.grad) * scaling.sizes(model.weights))
    has_progressed = (model.value < before.lowest) | (grad_norm < 0.9 * before.flattest)
    return Progress(
        jnp.minimum(model.value, before.lowest),
        jnp.where(has_progressed, grad_norm, before.flattest),
        jnp.where(has_progressed, 0, before.idle + is_idle.astype(jnp.int32)),
    )


def _solve_for_step(
    model: Model, scaling: Scaling, damping: jax.Array, increase: jax.Array
) -> tuple[jax.Array, Trial]:
    """Solve in units of 1 / sqrt(D), in which no column of the Jacobian is longer than 1."""
    sizes = scaling.sizes(model.weights)
    units = sizes / jnp.hypot(scaling.column_norms * sizes, scaling.floor)
    downhill = -units * model.grad / 2
    step = damped_least_squares(model.columns * units[:, None], -model.residuals, damping)
    # If rounding defeats the solve, raise the damping, and take a gradient step meanwhile. That is
    # safe, because no eigenvalue of J'J exceeds the number of weights in these units.
    is_solved, eps = jnp.isfinite(jnp.sum(step)), float(jnp.finfo(step.dtype).eps)
    step = jnp.where(is_solved, step, downhill / (damping + len(step)))
    slope, length_squared = jnp.abs(jnp.sum(downhill * step)), jnp.sum(step * step)
    return units * step, Trial(
        damping=jnp.where(is_solved, damping, 100 * jnp.maximum(damping, eps)),
        increase=increase,
        predicted=slope + damping * length_squared,
        curvature=jnp.where(length_squared > 0, slope / length_squared, 0),
    )
