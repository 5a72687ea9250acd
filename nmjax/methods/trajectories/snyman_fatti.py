"""Snyman and Fatti's method: trajectories from random starts, until the best is credible."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from nmjax.core import checks
from nmjax.core.space import Space
from nmjax.core.status import Status, first_that_holds
from nmjax.methods.method import Method
from nmjax.methods.protocol import Evaluation, Reply, choose
from nmjax.methods.states import restart_if
from nmjax.methods.traits import declares
from nmjax.methods.trajectories.leapfrog import LeapfrogState, at_rest, leapfrog_step
from nmjax.methods.trajectories.local import make_descent
from nmjax.methods.wrappers.descent import Descent, DescentState, Point


class Confidence(NamedTuple):
    """The `info` of `snyman_fatti`."""

    confidence: jax.Array
    """A lower bound on the probability that the result is the global minimum."""
    num_starts: jax.Array
    """The starts that were followed to a minimum."""
    num_hits: jax.Array
    """How many of them reached the value of the result."""


class Tally(NamedTuple):
    """The minima reached so far."""

    best: Point
    error: jax.Array
    """How far the best value may be off."""
    status: jax.Array
    """How the descents to it ended: CONVERGED, if any did."""
    num_starts: jax.Array
    num_hits: jax.Array
    doubt: jax.Array
    """(n + 1)! (2n - r)! / ((2n + 1)! (n - r)!), for n starts and r hits."""


class SnymanFattiState(NamedTuple):
    """State of `SnymanFatti`."""

    leapfrog: LeapfrogState
    start_value: jax.Array
    is_descending: jax.Array
    descent: DescentState
    tally: Tally
    lowest_value: jax.Array
    """At any iterate, from any start."""


@declares(stops_itself=True, draws_starts=True)
class SnymanFatti(NamedTuple):
    """From each start: follow the particle, descend from its lowest point, and count the result."""

    confidence: float
    descent: Descent

    @property
    def needs(self) -> tuple[str, ...]:
        return self.descent.needs

    def init(self, weights: jax.Array, space: Space) -> SnymanFattiState:
        best, zero = Point.unseen(weights), jnp.zeros((), weights.dtype)
        tally = Tally(best, zero, jnp.int32(Status.RUNNING), jnp.int32(0), jnp.int32(0), zero + 1)
        descent = self.descent.init(weights, space)
        no = jnp.bool_(False)
        return SnymanFattiState(at_rest(weights), zero, no, descent, tally, best.value)

    def step(
        self, state: SnymanFattiState, evaluation: Evaluation
    ) -> tuple[SnymanFattiState, Reply]:
        leapfrog, has_stopped = leapfrog_step(state.leapfrog, evaluation)
        descent, descending = self.descent.step(state.descent, evaluation)
        lowest = leapfrog.lowest.weights
        request = jnp.where(has_stopped, lowest, leapfrog.request)
        coasting = Reply(request, num_jacobians=0, num_hessians=0)
        reply = choose(state.is_descending, descending, coasting)

        has_ended = reply.status != int(Status.RUNNING)
        is_minimum = has_ended & (reply.status != int(Status.NON_FINITE))
        start_value = jnp.where(
            jnp.isinf(state.leapfrog.lowest.value), evaluation.value, state.start_value
        )
        counted = _count(
            state.tally, descent, start_value, evaluation.gtol, jnp.asarray(reply.status)
        )
        tally = choose(is_minimum, counted, state.tally)
        is_bad_start = ~state.is_descending & jnp.isinf(leapfrog.lowest.value)
        lowest_value = jnp.fmin(
            state.lowest_value, jnp.where(reply.is_iterate, evaluation.value, jnp.inf)
        )
        is_confident = _confidence(tally, lowest_value).confidence >= self.confidence
        status = first_that_holds(
            (jnp.isinf(lowest_value), Status.NON_FINITE),
            (not evaluation.can_restart, reply.status),
            (is_confident & (not evaluation.has_goal), tally.status),
        )

        restart = has_ended | is_bad_start
        after = SnymanFattiState(
            leapfrog=leapfrog,
            start_value=start_value,
            is_descending=state.is_descending | has_stopped,
            descent=restart_if(
                ~state.is_descending, self.descent, descent, lowest, evaluation.space
            ),
            tally=tally,
            lowest_value=lowest_value,
        )
        cost = jnp.where(restart, 1, reply.cost)
        return after, reply._replace(status=status, restart=restart, cost=cost)

    def restarted(
        self, state: SnymanFattiState, weights: jax.Array, space: Space
    ) -> SnymanFattiState:
        leapfrog = at_rest(state.leapfrog.lowest.weights)
        return state._replace(leapfrog=leapfrog, is_descending=jnp.bool_(False))

    def info(self, state: SnymanFattiState) -> Confidence:
        return _confidence(state.tally, state.lowest_value)


def _confidence(tally: Tally, lowest_value: jax.Array) -> Confidence:
    # The run may have seen a lower point, on its way to a minimum about which nothing is known.
    is_beaten = lowest_value < tally.best.value - tally.error
    confidence = jnp.where(is_beaten, 0, 1 - tally.doubt)
    return Confidence(confidence, tally.num_starts, jnp.where(is_beaten, 0, tally.num_hits))


def _count(
    tally: Tally, descent: DescentState, start_value: jax.Array, gtol: jax.Array, status: jax.Array
) -> Tally:
    """Add the minimum at which a descent ended."""
    found, sizes = descent.best, descent.test.sizes(descent.best.weights)
    # Estimate how far above the minimum the descent stopped, from its last gradient and its fall.
    scale = jnp.fmin(jnp.sum(jnp.abs(descent.test.last.grad) * sizes), start_value - found.value)
    error = jnp.sqrt(gtol) * scale + 8 * jnp.finfo(gtol.dtype).eps * jnp.abs(found.value)
    is_same_point = jnp.all(jnp.abs(found.weights - tally.best.weights) <= 10 * gtol * sizes)
    is_same_value = jnp.abs(found.value - tally.best.value) <= error + tally.error
    is_hit = (tally.num_starts > 0) & (is_same_point | is_same_value)
    is_lower = found.value < tally.best.value
    is_new = is_lower & ~is_hit

    # The factorials overflow, so update their ratio: for one more start, and then for one more hit.
    n, r = (tally.num_starts + 1).astype(error.dtype), tally.num_hits.astype(error.dtype)
    doubt = tally.doubt * (n + 1) / (n - r) * (2 * n - r) / (2 * n) * (2 * n - r - 1) / (2 * n + 1)
    doubt *= jnp.where(is_hit, (n - r) / (2 * n - r), 1)
    return Tally(
        best=tally.best.or_lower(found),
        error=jnp.where(is_lower, error, tally.error),
        status=jnp.where(
            is_new | (is_hit & (status == int(Status.CONVERGED))), status, tally.status
        ),
        num_starts=tally.num_starts + 1,
        num_hits=jnp.where(is_new, 1, tally.num_hits + is_hit.astype(jnp.int32)),
        doubt=jnp.where(is_new, (n + 1) / (4 * n + 2), doubt),
    )


def snyman_fatti(
    confidence: float = 0.99, *, local: optax.GradientTransformation | None = None
) -> Method:
    """Seek the global minimum with particles that coast over ridges, from start after start.

    From each start, a particle follows x'' = -g from rest, and a local method finishes from the
    lowest point that it passed. It converges when r of n starts have reached the best value, and

        1 - (n + 1)! (2n - r)! / ((2n + 1)! (n - r)!) >= confidence.

    That figure is `result.info.confidence`, beside `num_starts` and `num_hits`. It assumes that no
    value is reached more often than the global minimum. A run with a goal goes on until it meets
    that, whatever the confidence.

    Further starts come from the problem's `init`, or from `init` and `key` in `minimize`. With no
    way to draw them, it stops after its first.

    Args:
        confidence: 0.99 takes 4 hits in 4 starts, or up to 6 in many.
        local: the method that finishes. The default is `conjugate_gradient()`.

    Example:
        >>> import jax, jax.numpy as jnp, nmjax
        >>> wells = lambda w: jnp.sum((w**2 - 1) ** 2 + 0.3 * w)
        >>> init = lambda key: jax.random.uniform(key, (2,), minval=-2, maxval=2)
        >>> result = nmjax.minimize(wells, jnp.ones(2), nmjax.snyman_fatti(), init=init, key=0)
        >>> print(result.params.round(1), result.info.confidence >= 0.99)
        [-1. -1.] True

    Reference:
        Snyman and Fatti (1987), as given by Petalas and Vrahatis, eqs. 3 and 4.
    """
    confidence = checks.real_number("confidence", confidence, above=0, below=1)
    return Method.of(SnymanFatti(confidence, make_descent(local)))
