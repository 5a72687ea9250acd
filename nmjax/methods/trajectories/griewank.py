"""Griewank's generalised descent: a path that bends downhill harder as the loss nears a target."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from nmjax.core import checks
from nmjax.core.space import Space
from nmjax.core.status import Status
from nmjax.methods.method import Method
from nmjax.methods.numerics import norm
from nmjax.methods.protocol import Evaluation, Reply, choose
from nmjax.methods.states import restart_if
from nmjax.methods.traits import declares
from nmjax.methods.trajectories.local import make_descent
from nmjax.methods.wrappers.descent import Descent, DescentState, Point

# A stretch of the path (a leg), or a descent, ends when it has gone this many evaluations without
# closing this fraction of the gap to the target.
_PATIENCE, _PROGRESS = 15, 0.01
_GOLDEN = 0.6180339887  # its multiples spread evenly over [0, 1), however many are taken


class Path(NamedTuple):
    """The last point on the path, and the step from it."""

    weights: jax.Array
    heading: jax.Array
    length: jax.Array
    """Zero before the first step."""
    radius: jax.Array
    turns: jax.Array
    """How often it has been turned back."""


class GriewankState(NamedTuple):
    """State of `Griewank`. Its points hold the gap E - target in place of the loss."""

    path: Path
    best: Point
    lowest_on_leg: Point
    gap_to_beat: jax.Array
    idle: jax.Array
    """The evaluations since that was last beaten."""
    phase: jax.Array
    """In [0, 1). It sets this leg's bending."""
    is_descending: jax.Array
    descent: DescentState


@declares(stops_itself=True)
class Griewank(NamedTuple):
    """Follow the path in legs, and try a local descent from the lowest point of each."""

    target: float | None
    bending: float
    spread: float
    radius: float | None
    descent: Descent

    @property
    def needs(self) -> tuple[str, ...]:
        return self.descent.needs

    def init(self, weights: jax.Array, space: Space) -> GriewankState:
        zero, zeros = jnp.zeros((), weights.dtype), jnp.zeros_like(weights)
        radius = jnp.maximum(norm(weights), 1) if self.radius is None else zero + self.radius
        path = Path(weights, zeros, zero, radius, jnp.uint32(0))
        unseen = Point.unseen(weights)
        descent = self.descent.init(weights, space)
        return GriewankState(
            path, unseen, unseen, unseen.value, jnp.int32(0), zero + 0.5, jnp.bool_(False), descent
        )

    def step(self, state: GriewankState, evaluation: Evaluation) -> tuple[GriewankState, Reply]:
        descent, descending = self.descent.step(state.descent, evaluation)
        is_iterate = ~state.is_descending | descending.is_iterate
        here = Point(
            evaluation.weights,
            jnp.where(is_iterate, evaluation.value - self._target(evaluation), jnp.inf),
        )
        best, lowest_on_leg = state.best.or_lower(here), state.lowest_on_leg.or_lower(here)
        has_progressed = here.value < state.gap_to_beat
        idle = jnp.where(has_progressed, 0, state.idle + 1)

        bending = self.bending * self.spread ** (2 * state.phase - 1)
        path = _advance(state.path, here, evaluation.grad, bending, best.weights)
        path = choose(state.is_descending, state.path, path)

        # Once the target is reached, the next descent is the last, and it runs until it ends.
        is_on_target, is_idle = best.value <= 0, idle > _PATIENCE
        has_ended = descending.status != int(Status.RUNNING)
        descends = ~state.is_descending & (is_on_target | is_idle)
        resumes = state.is_descending & ~is_on_target & (has_ended | is_idle)
        gap_to_beat = jnp.where(has_progressed, (1 - _PROGRESS) * here.value, state.gap_to_beat)
        after = GriewankState(
            path=path,
            best=best,
            lowest_on_leg=choose(resumes, Point.unseen(path.weights), lowest_on_leg),
            gap_to_beat=jnp.where(descends | resumes, jnp.inf, gap_to_beat),
            idle=jnp.where(descends | resumes, 0, idle),
            phase=jnp.where(resumes, (state.phase + _GOLDEN) % 1, state.phase),
            is_descending=(state.is_descending | descends) & ~resumes,
            descent=restart_if(
                descends, self.descent, descent, lowest_on_leg.weights, evaluation.space
            ),
        )
        onward = Reply(
            jnp.where(descends, lowest_on_leg.weights, path.weights + path.heading * path.length),
            is_iterate=is_iterate,
            num_grads=jnp.where(state.is_descending, descending.num_grads, 1),
            num_jacobians=jnp.where(state.is_descending, descending.num_jacobians, 0),
            num_hessians=jnp.where(state.is_descending, descending.num_hessians, 0),
            status=jnp.where(jnp.isinf(best.value), int(Status.NON_FINITE), int(Status.RUNNING)),
        )
        return after, choose(state.is_descending & ~resumes, descending, onward)

    def _target(self, evaluation: Evaluation) -> jax.Array:
        if self.target is not None:
            return self.target / jnp.asarray(evaluation.unit)
        if evaluation.goal is None:
            raise ValueError("`griewank` needs a `target`, or a run with a `goal` on the loss.")
        return evaluation.goal


def _advance(path: Path, here: Point, grad: jax.Array, bending: jax.Array, best: jax.Array) -> Path:
    """Arrive at `here`, turn as the equation says, and choose the next step."""
    gap, steepness, is_first = here.value, norm(grad), path.length == 0
    aside = _pseudorandom_unit(path.turns, grad)
    downhill = _unit(-grad, aside)
    # A straight slope would meet the target after gap / steepness, so steps shorten with the gap.
    longest = jnp.where(is_first, path.radius / 100, jnp.minimum(2 * path.length, path.radius / 2))
    length = jnp.minimum(gap / (steepness * jnp.sqrt(bending)), longest)

    # Under a constant pull, the tangent of half the angle to downhill decays exponentially. Solving
    # that exactly keeps the speed at 1, and is stable however hard the path bends.
    decay = jnp.exp(-bending * steepness / gap * (path.length + length) / 2)
    cosine = jnp.sum(path.heading * downhill)
    turned = 2 * decay * path.heading + (1 - decay) * (1 + decay + cosine * (1 - decay)) * downhill
    heading = _unit(turned, downhill)

    # Where the loss levels off, the path would never return. Send it back by another route.
    away = here.weights - best
    is_escaping = (norm(away) > path.radius) & (jnp.sum(heading * away) > 0)
    heading = jnp.where(is_escaping, _unit(aside / 2 - _unit(away, aside), aside), heading)
    radius = jnp.where(is_escaping, 1.01, 1) * path.radius
    arrived = Path(
        here.weights, heading, length, radius, path.turns + is_escaping.astype(jnp.uint32)
    )
    bounced = path._replace(heading=-path.heading, length=path.length / 2)
    return choose(jnp.isnan(gap), bounced, arrived)


def _unit(vector: jax.Array, fallback: jax.Array) -> jax.Array:
    length = norm(vector)
    return jnp.where(length > 0, vector / length, fallback)


def _pseudorandom_unit(count: jax.Array, like: jax.Array) -> jax.Array:
    """A unit vector that looks random. `jax.random` would cost more than a small loss does."""
    bits = count * len(like) + jnp.arange(1, len(like) + 1, dtype=jnp.uint32)
    for _ in range(2):
        bits = bits * jnp.uint32(int(_GOLDEN * 2**32) | 1)
        bits = bits ^ (bits >> 15)
    vector = (bits >> 16).astype(like.dtype) - (2**15 - 0.5)
    return vector / norm(vector)


def griewank(
    target: float | None = None,
    *,
    bending: float = 1.0,
    spread: float = 4.0,
    radius: float | None = None,
    local: optax.GradientTransformation | None = None,
) -> Method:
    """Seek a loss at or below `target` along the unit-speed path x'' = -e (I - x'x'^T) g / (E - c).

    Far above the target c, the path ignores small dips; it cannot come to rest in a minimum above
    c. Once at the target, a local method finishes. If the target is out of reach, the run spends
    its budget and returns the lowest point found.

    Whenever the path stops closing in, a local descent is tried from the lowest point of that leg,
    and the path then goes on with another e.

    Args:
        target: c, a little above the lowest loss that you expect. The default is the run's goal.
        bending: e. The higher it is, the more the path is like steepest descent.
        spread: e varies from leg to leg by up to this factor, either way. 1 keeps it fixed.
        radius: the path is turned back this far from the best point, and the radius then grows by
            1%. The default is the length of the start, and at least 1.
        local: the method that finishes. The default is `conjugate_gradient()`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> ripples = lambda w: jnp.sum(w**2 / 20 + 1 - jnp.cos(2 * (w - 1)))
        >>> start = jnp.array([9.0, -7.0])
        >>> print(nmjax.minimize(ripples, start, nmjax.griewank(target=0.2)).params.round(1))
        [1. 1.]

    Reference:
        Griewank (1981), as given by Petalas and Vrahatis, eq. 2.
    """
    return Method.of(
        Griewank(
            None if target is None else checks.real_number("target", target),
            checks.real_number("bending", bending, above=0),
            checks.real_number("spread", spread, at_least=1),
            None if radius is None else checks.real_number("radius", radius, above=0),
            make_descent(local),
        )
    )
