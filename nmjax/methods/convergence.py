"""Has a run converged?

It has when changing the weights by the fraction `gtol` could account for every entry of the
gradient that is left. How fast each entry responds to the weights is read off pairs of nearby
iterates. The test thus compares gradients with gradients, and feels neither the units of the loss,
nor a constant added to it, nor how far away the start was. It is made entry by entry because, in a
norm, one stiff weight would hide all the others.

Over a very short step, a jump in the gradient at a kink looks like enormous curvature. So the
gradient as a whole must also be small beside its change over a longer step. If the method has taken
none, or has halted, one more point is evaluated without its knowledge: the probe.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from nmjax.core.status import Status, first_that_holds
from nmjax.methods.numerics import least_sizes, rounding
from nmjax.methods.protocol import Evaluation, Reply, choose
from nmjax.methods.sizes import relative_length

_NEARBY = 1e-2  # as a fraction of the weights
_SHORT = 1e-3  # likewise
_MEMORY = 0.7  # one step may leave an entry of the gradient unchanged by chance, so a few are kept
_LENIENCE = 10  # rounding can halt a method just short of the tolerance, at a minimum all the same
_DITHERS_TO_HALT = 8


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
    lowest: jax.Array
    """The lowest loss so far."""
    highest: jax.Array
    flattest: jax.Array
    """The least 1-norm of the gradient since the loss last changed by more than rounding."""
    dithers: jax.Array
    """The steps since either of those fell."""


class Request(NamedTuple):
    """The part of a `Reply` that says what comes next."""

    weights: jax.Array
    cost: jax.Array
    status: jax.Array
    knows_curvature: jax.Array


class StoppingState(NamedTuple):
    """What the test remembers."""

    least_sizes: jax.Array
    last: Iterate
    is_probing: jax.Array
    """Whether the next point is the probe, of which the method must not be told."""
    deferred: Request
    """What the probe displaced."""

    def sizes(self, weights: jax.Array) -> jax.Array:
        """What a change of 100% is, for each weight."""
        return jnp.maximum(jnp.abs(weights), self.least_sizes)


def start_watch(weights: jax.Array) -> StoppingState:
    """The state before the start has been evaluated."""
    zeros, inf, zero = jnp.zeros_like(weights), jnp.full((), jnp.inf, weights.dtype), jnp.int32(0)
    last = Iterate(weights, inf, zeros, Curvature(zeros, jnp.zeros_like(inf)), inf, -inf, inf, zero)
    no = jnp.bool_(False)
    return StoppingState(least_sizes(weights), last, no, Request(weights, zero, zero, no))


def observe(
    watch: StoppingState, evaluation: Evaluation, reply: Reply
) -> tuple[StoppingState, Reply, jax.Array]:
    """Take in a point and the method's reply to it, which is ignored if the point is the probe.

    The reply that comes back may ask for the probe, or have the status CONVERGED or STALLED. The
    flag says that the run has strayed: it has settled, but higher up than it has been.
    """
    reply = reply._replace(
        num_grads=jnp.asarray(reply.num_grads, jnp.int32),
        num_jacobians=jnp.asarray(reply.num_jacobians, jnp.int32),
        num_hessians=jnp.asarray(reply.num_hessians, jnp.int32),
    )
    jacobians = int(evaluation.jacobian is not None)  # the probe's gradient then comes from one
    resumed = Reply(
        is_iterate=False,
        num_grads=1 - jacobians,
        num_jacobians=jacobians,
        num_hessians=0,
        **watch.deferred._asdict(),
    )
    reply = choose(watch.is_probing, resumed, reply)
    eps = float(jnp.finfo(evaluation.value.dtype).eps)
    reach = jnp.clip(10 * _LENIENCE * evaluation.gtol, 100 * eps, _NEARBY)
    is_iterate = jnp.asarray(reply.is_iterate)
    last = _learn(watch, evaluation, is_iterate, reach)

    has_stalled = jnp.asarray(reply.status) == int(Status.STALLED)
    is_spent = has_stalled | (last.dithers >= _DITHERS_TO_HALT)
    gtol = evaluation.gtol * jnp.where(is_spent, _LENIENCE, 1)
    sizes, slopes = watch.sizes(last.weights), jnp.abs(last.grad)
    gtol *= jnp.where(reply.knows_curvature, _tightening(last, reply, sizes, gtol), 1)
    is_level = jnp.max(slopes - gtol * last.curvature.by_entry) <= 0
    is_level &= is_spent | watch.is_probing | (is_iterate & _is_settled(evaluation, reply, sizes))
    incline, widest = jnp.sum(slopes * sizes), _LENIENCE * evaluation.gtol
    is_smooth = incline <= widest * last.curvature.overall
    # A kink is a minimum if the loss runs out there, as a norm does, or the gradient turns round.
    is_sharp_minimum = ((last.value > 0) & (last.value <= widest * incline)) | (
        watch.is_probing & _are_opposed(last.grad * sizes, evaluation.grad * sizes, reach)
    )
    has_converged = is_level & (is_smooth | is_sharp_minimum)
    is_higher = last.value > last.lowest + rounding(last.lowest)
    has_strayed = is_higher & (is_level | (has_stalled & is_iterate))

    has_halted = has_stalled | (is_iterate & (last.dithers == _DITHERS_TO_HALT))
    probes = (is_level | has_halted) & ~(has_converged | has_strayed | watch.is_probing)
    status = first_that_holds(
        (has_converged, Status.CONVERGED),
        (is_level & watch.is_probing, Status.STALLED),
        (True, reply.status),
    )
    request = Request(
        reply.weights,
        jnp.asarray(reply.cost, jnp.int32),
        status,
        jnp.asarray(reply.knows_curvature),
    )
    # Downhill, since a wall on the other side says nothing of where the minimum is.
    probe = last.weights - reach * jnp.sign(last.grad) * sizes
    chosen = choose(
        probes,
        request._replace(weights=probe, cost=jnp.int32(1), status=jnp.int32(Status.RUNNING)),
        request,
    )
    watch = StoppingState(watch.least_sizes, last, probes, request)
    return watch, reply._replace(**chosen._asdict()), has_strayed


def _learn(
    watch: StoppingState, evaluation: Evaluation, is_iterate: jax.Array, reach: jax.Array
) -> Iterate:
    """Take in the next iterate or the probe. Steps shorter than `reach` are discounted."""
    before, sizes = watch.last, watch.sizes(evaluation.weights)
    distance = jnp.max(jnp.abs(evaluation.weights - before.weights) / sizes)
    changes, eps = jnp.abs(evaluation.grad - before.grad), jnp.finfo(distance.dtype).eps
    shown = Curvature(
        changes / jnp.maximum(distance, eps),  # over less than that, the change is noise
        jnp.sum(changes * sizes) / jnp.maximum(distance, reach),
    )
    # A short step may move only some of the weights, and outdates little.
    memory = 1 - (1 - _MEMORY) * jnp.where(is_iterate, jnp.minimum(distance / reach, 1), 0)
    merged = jax.tree.map(lambda new, old: jnp.maximum(new, memory * old), shown, before.curvature)
    is_informative = (distance > 0) & (is_iterate | watch.is_probing) & ~jnp.isnan(evaluation.value)
    curvature = choose(is_informative, merged, before.curvature)

    steepness, rise = jnp.sum(jnp.abs(evaluation.grad)), evaluation.value - before.lowest
    is_idle = (rise >= 0) & ((rise <= rounding(before.lowest)) | (distance <= 100 * eps))
    moved = Iterate(
        weights=evaluation.weights,
        value=evaluation.value,
        grad=evaluation.grad,
        curvature=jax.tree.map(lambda part: jnp.where(distance <= _NEARBY, part, 0), curvature),
        lowest=jnp.minimum(evaluation.value, before.lowest),
        highest=jnp.maximum(evaluation.value, before.highest),
        flattest=jnp.where(is_idle, jnp.minimum(steepness, before.flattest), steepness),
        dithers=jnp.where(is_idle & (steepness >= before.flattest), before.dithers + 1, 0),
    )
    return choose(is_iterate, moved, before._replace(curvature=curvature))


def _tightening(last: Iterate, reply: Reply, sizes: jax.Array, gtol: jax.Array) -> jax.Array:
    """A factor for `gtol` that measures the stiff weights against themselves, not their sizes.

    A slope of 1e-6 that began at 1 hides the gradient of every other weight. A method that learns
    the curvature will find those out, given time. But a weight on its way to zero has no size of
    its own, so the factor is 1 if the loss is running out, or has next to nothing left to gain.
    """
    stiffness = last.curvature.by_entry
    share = jnp.sum(stiffness * jnp.abs(last.weights)) / jnp.sum(stiffness * sizes)
    promise = jnp.sum(last.grad * (last.weights - reply.weights)) / last.value
    is_running_out = reply.is_iterate & (last.dithers == 0) & (promise > 0.1) & (promise < 10)
    is_running_out &= last.value < 1e-6 * last.highest
    has_run_out = jnp.abs(last.value) <= gtol * jnp.sum(jnp.abs(last.grad * last.weights))
    has_little_left = jnp.sum(jnp.abs(last.grad) * sizes) < 0.01 * jnp.abs(last.value)
    return jnp.where(is_running_out | has_run_out | has_little_left, 1, jnp.fmin(share, 1))


def _is_settled(evaluation: Evaluation, reply: Reply, sizes: jax.Array) -> jax.Array:
    """Whether the method has little more in mind.

    One that knows the curvature gains along valleys where the gradient is next to nothing.
    """
    step = reply.weights - evaluation.weights
    length = relative_length(step, sizes)
    if evaluation.jacobian is None:
        is_futile = jnp.abs(jnp.sum(evaluation.grad * step)) <= rounding(evaluation.value)
        is_long = length > jnp.maximum(_SHORT, _LENIENCE * evaluation.gtol)
        return ~(is_long & reply.knows_curvature) | is_futile
    # One Gauss-Newton step can shrink the curvature by orders of magnitude, which outdates what was
    # learnt. So such a step in any one weight must be within the tolerance too.
    curvatures = 2 * jnp.sum(jnp.square(evaluation.jacobian * sizes[None]), axis=0)
    alone = jnp.where(curvatures > 0, jnp.abs(evaluation.grad) * sizes / curvatures, 0)
    return jnp.maximum(jnp.max(alone), length) <= _LENIENCE * evaluation.gtol


def _are_opposed(a: jax.Array, b: jax.Array, tolerance: jax.Array) -> jax.Array:
    """Whether two gradients point in opposite directions, as on the two sides of |x|."""
    return jnp.sum(jnp.abs(a / jnp.sum(jnp.abs(a)) + b / jnp.sum(jnp.abs(b)))) <= tolerance
