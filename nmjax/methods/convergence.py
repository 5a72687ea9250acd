"""The convergence test.

A run has converged when changing the weights by the fraction `gtol` could account for every entry
of the gradient that is left. How fast each entry responds to the weights is estimated from pairs of
nearby iterates. The test thus compares gradients with gradients, so it does not depend on the units
of the loss, on a constant added to it, or on how far away the start was. It is made entry by entry
because, in a norm, one stiff weight would hide all the others.

Over a very short step, a jump in the gradient at a kink looks like enormous curvature. So the
gradient as a whole must also be small beside its change over a longer step. If the rule has taken
no such step, or has halted, the test evaluates one point of its own, which is called the probe.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from nmjax.core.status import Status, first_that_holds
from nmjax.methods.numerics import least_sizes, rounding
from nmjax.methods.protocol import Evaluation, Reply, choose
from nmjax.methods.sizes import relative_length
from nmjax.methods.wrappers.descent import Decision, Point, local_status

_NEARBY = 1e-2  # A longer step, as a fraction of the weights, says nothing of the local curvature.
_SHORT = 1e-3  # A rule that proposes a longer step than this is not finished.
_MEMORY = 0.7  # One step may leave an entry of the gradient unchanged by chance, so a few are kept.
_LENIENCE = 10  # Rounding can halt a rule at a minimum, but just short of the tolerance.
_IDLE_STEPS_TO_HALT = 8


def default_gtol(dtype: DTypeLike) -> float:
    """A few rounding errors in float32, and a tolerance that float64 reaches in reasonable time."""
    return 1e-6 if dtype == jnp.float32 else 1e-10


class Curvature(NamedTuple):
    """The change in the gradient for a change of 100% in the weights."""

    by_entry: jax.Array
    overall: jax.Array
    """Summed over the entries, each times its weight's size, and with short steps discounted."""


class Iterate(NamedTuple):
    """What the test knows at the latest iterate."""

    weights: jax.Array
    value: jax.Array
    grad: jax.Array
    curvature: Curvature
    lowest_value: jax.Array
    highest_value: jax.Array
    least_grad_norm: jax.Array
    """The least 1-norm of the gradient since the loss last changed by more than rounding."""
    idle_steps: jax.Array
    """The steps since the loss or that norm last fell."""


class Request(NamedTuple):
    """The part of a `Reply` that says what comes next."""

    weights: jax.Array
    cost: jax.Array
    status: jax.Array
    knows_curvature: jax.Array


class StoppingState(NamedTuple):
    """State of `ConvergenceTest`."""

    least_sizes: jax.Array
    last: Iterate
    is_probe: jax.Array
    deferred: Request
    """The rule's own request, which waits while the probe is evaluated."""

    def sizes(self, weights: jax.Array) -> jax.Array:
        """What a change of 100% is, for each weight."""
        return jnp.maximum(jnp.abs(weights), self.least_sizes)


class ConvergenceTest(NamedTuple):
    """A `StoppingTest` that ends a descent as CONVERGED, STALLED or NON_FINITE."""

    def init(self, weights: jax.Array) -> StoppingState:
        zeros, inf = jnp.zeros_like(weights), jnp.full((), jnp.inf, weights.dtype)
        zero, no, flat = jnp.int32(0), jnp.bool_(False), Curvature(zeros, jnp.zeros_like(inf))
        last = Iterate(weights, inf, zeros, flat, inf, -inf, inf, zero)
        return StoppingState(least_sizes(weights), last, no, Request(weights, zero, zero, no))

    def check(
        self, state: StoppingState, evaluation: Evaluation, reply: Reply, best: Point
    ) -> tuple[StoppingState, Decision]:
        reply = _after_any_probe(state, evaluation, reply)
        is_iterate, eps = jnp.asarray(reply.is_iterate), float(jnp.finfo(best.value.dtype).eps)
        reach = jnp.clip(10 * _LENIENCE * evaluation.gtol, 100 * eps, _NEARBY)  # of the probe
        state = state._replace(last=_learn(state, evaluation, is_iterate, reach))
        last, has_stalled = state.last, jnp.asarray(reply.status) == int(Status.STALLED)

        is_level = _is_level(state, evaluation, reply, has_stalled)
        has_converged = is_level & _is_not_a_false_kink(state, evaluation, reach)
        # A nonmonotone rule can leave its best point for good and settle higher up. The best point
        # is what the run returns, so the rule must start afresh there and finish.
        is_higher = last.value > last.lowest_value + rounding(last.lowest_value)
        has_settled_higher = is_higher & (is_level | (has_stalled & is_iterate))
        has_halted = has_stalled | (is_iterate & (last.idle_steps == _IDLE_STEPS_TO_HALT))
        probes = (is_level | has_halted) & ~(has_converged | has_settled_higher | state.is_probe)

        status = first_that_holds(
            (has_converged, Status.CONVERGED),
            (is_level & state.is_probe, Status.STALLED),
            (True, reply.status),
        )
        cost, knows_curvature = jnp.asarray(reply.cost), reply.knows_curvature
        request = Request(reply.weights, cost, status, jnp.asarray(knows_curvature))
        # The probe goes downhill, since a wall on the other side says nothing of the minimum.
        point = last.weights - reach * jnp.sign(last.grad) * state.sizes(last.weights)
        probe = request._replace(weights=point, cost=jnp.int32(1), status=jnp.int32(Status.RUNNING))
        reply = reply._replace(**choose(probes, probe, request)._asdict())
        is_best = is_iterate & (evaluation.value <= best.value)
        reply = reply._replace(status=local_status(evaluation, reply, is_best))

        sensitivity = last.curvature.overall * evaluation.unit
        decision = Decision(reply, probes, sensitivity, has_settled_higher, best.weights)
        return state._replace(is_probe=probes, deferred=request), decision


def _after_any_probe(state: StoppingState, evaluation: Evaluation, reply: Reply) -> Reply:
    """The rule's reply. If this point is the probe, the request that the probe displaced."""
    jacobians = int(evaluation.jacobian is not None)  # The probe's gradient then comes from one.
    resumed = Reply(**state.deferred._asdict())._replace(
        is_iterate=False, num_grads=1 - jacobians, num_jacobians=jacobians, num_hessians=0
    )
    return choose(state.is_probe, resumed, reply)


def _learn(
    state: StoppingState, evaluation: Evaluation, is_iterate: jax.Array, reach: jax.Array
) -> Iterate:
    """Update the curvature from an iterate or the probe. Steps under `reach` are discounted."""
    before, sizes = state.last, state.sizes(evaluation.weights)
    weights, value, grad = evaluation.weights, evaluation.value, evaluation.grad
    distance = jnp.max(jnp.abs(weights - before.weights) / sizes)
    changes, eps = jnp.abs(grad - before.grad), jnp.finfo(distance.dtype).eps
    shown = Curvature(
        changes / jnp.maximum(distance, eps),  # Over a shorter step, the change is only noise.
        jnp.sum(changes * sizes) / jnp.maximum(distance, reach),
    )
    # A short step may move only some of the weights, so it replaces little of what is known.
    memory = 1 - (1 - _MEMORY) * jnp.where(is_iterate, jnp.minimum(distance / reach, 1), 0)
    merged = jax.tree.map(lambda new, old: jnp.maximum(new, memory * old), shown, before.curvature)
    is_informative = (distance > 0) & (is_iterate | state.is_probe) & ~jnp.isnan(value)
    curvature = choose(is_informative, merged, before.curvature)

    grad_norm, least = jnp.sum(jnp.abs(grad)), before.least_grad_norm
    rise = value - before.lowest_value
    is_idle = (rise >= 0) & ((rise <= rounding(before.lowest_value)) | (distance <= 100 * eps))
    moved = Iterate(
        weights=weights,
        value=value,
        grad=grad,
        curvature=jax.tree.map(lambda part: jnp.where(distance <= _NEARBY, part, 0), curvature),
        lowest_value=jnp.minimum(value, before.lowest_value),
        highest_value=jnp.maximum(value, before.highest_value),
        least_grad_norm=jnp.where(is_idle, jnp.minimum(grad_norm, least), grad_norm),
        idle_steps=jnp.where(is_idle & (grad_norm >= least), before.idle_steps + 1, 0),
    )
    return choose(is_iterate, moved, before._replace(curvature=curvature))


def _is_level(
    state: StoppingState, evaluation: Evaluation, reply: Reply, has_stalled: jax.Array
) -> jax.Array:
    """Whether each entry of the gradient is within the tolerance, and the rule has finished."""
    last, sizes = state.last, state.sizes(state.last.weights)
    has_halted = has_stalled | (last.idle_steps >= _IDLE_STEPS_TO_HALT)
    gtol = evaluation.gtol * jnp.where(has_halted, _LENIENCE, 1)
    gtol *= jnp.where(reply.knows_curvature, _tightening(last, reply, sizes, gtol), 1)
    is_small = jnp.max(jnp.abs(last.grad) - gtol * last.curvature.by_entry) <= 0
    is_finished = reply.is_iterate & _proposes_little(evaluation, reply, sizes)
    return is_small & (has_halted | state.is_probe | is_finished)


def _tightening(last: Iterate, reply: Reply, sizes: jax.Array, gtol: jax.Array) -> jax.Array:
    """A factor for `gtol` that measures stiff weights against their values, not their sizes.

    A stiff weight that began at 1 and is now 1e-6 would hide the gradient of every other weight,
    and a rule that learns the curvature can still reduce those. But a weight whose true value is
    zero has no scale of its own. So the factor is 1 if the loss tends to zero, or can barely fall.
    """
    stiffness = last.curvature.by_entry
    share = jnp.sum(stiffness * jnp.abs(last.weights)) / jnp.sum(stiffness * sizes)
    predicted = jnp.sum(last.grad * (last.weights - reply.weights)) / last.value
    tends_to_zero = reply.is_iterate & (last.idle_steps == 0) & (predicted > 0.1) & (predicted < 10)
    tends_to_zero &= last.value < 1e-6 * last.highest_value
    is_zero = jnp.abs(last.value) <= gtol * jnp.sum(jnp.abs(last.grad * last.weights))
    can_barely_fall = jnp.sum(jnp.abs(last.grad) * sizes) < 0.01 * jnp.abs(last.value)
    return jnp.where(tends_to_zero | is_zero | can_barely_fall, 1, jnp.fmin(share, 1))


def _proposes_little(evaluation: Evaluation, reply: Reply, sizes: jax.Array) -> jax.Array:
    """Whether the rule's next step is too small to matter.

    A rule that knows the curvature makes progress along valleys where the gradient is tiny.
    """
    step, tolerance = reply.weights - evaluation.weights, _LENIENCE * evaluation.gtol
    length = relative_length(step, sizes)
    if evaluation.jacobian is None:
        is_futile = jnp.abs(jnp.sum(evaluation.grad * step)) <= rounding(evaluation.value)
        return ~((length > jnp.maximum(_SHORT, tolerance)) & reply.knows_curvature) | is_futile
    # One Gauss-Newton step can shrink the curvature by orders of magnitude, which makes the
    # estimate stale. So a Gauss-Newton step in any one weight must be within the tolerance too.
    curvatures = 2 * jnp.sum(jnp.square(evaluation.jacobian * sizes[None]), axis=0)
    alone = jnp.where(curvatures > 0, jnp.abs(evaluation.grad) * sizes / curvatures, 0)
    return jnp.maximum(jnp.max(alone), length) <= tolerance


def _is_not_a_false_kink(
    state: StoppingState, evaluation: Evaluation, reach: jax.Array
) -> jax.Array:
    """Whether the loss is smooth at the last iterate, or has a kink there that is a minimum."""
    last, sizes = state.last, state.sizes(state.last.weights)
    slope, tolerance = jnp.sum(jnp.abs(last.grad) * sizes), _LENIENCE * evaluation.gtol
    is_smooth = slope <= tolerance * last.curvature.overall
    reaches_zero = (last.value > 0) & (last.value <= tolerance * slope)  # as a norm does
    here, beyond = last.grad * sizes, evaluation.grad * sizes
    mismatch = jnp.abs(here / jnp.sum(jnp.abs(here)) + beyond / jnp.sum(jnp.abs(beyond)))
    reverses = state.is_probe & (jnp.sum(mismatch) <= reach)  # as on the two sides of |x|
    return is_smooth | reaches_zero | reverses
