"""Branin's method: visit every root on the Newton trajectory through the start."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax

from nmjax.core import checks
from nmjax.core.space import Space
from nmjax.core.status import Status
from nmjax.methods.method import Method
from nmjax.methods.numerics import least_sizes, norm
from nmjax.methods.protocol import Evaluation, Reply, choose
from nmjax.methods.states import restart_if
from nmjax.methods.traits import declares
from nmjax.methods.trajectories import newton_curve as curve
from nmjax.methods.trajectories.local import make_descent
from nmjax.methods.trajectories.roots import Roots, add_root, no_roots
from nmjax.methods.wrappers.descent import Descent, DescentState, Point

MAX_WEIGHTS = 2000  # each evaluation solves a dense system of this size
_PATIENCE = 200  # evaluations with no new root, after which a direction is given up

_STARTING, _OUTWARD, _BACKWARD, _FINISHED = range(4)


class Tour(NamedTuple):
    """The walks along the curve, one each way from the start."""

    stage: jax.Array
    start: jax.Array
    walk: curve.Walk
    way_back: curve.Walk
    """The second walk, as it will set out."""
    has_turned: jax.Array
    """Whether the first has faced back, as it must to close a loop."""
    idle: jax.Array
    """The evaluations since the last new root."""


class BraninState(NamedTuple):
    """State of `Branin`."""

    space: Space
    bearing: jax.Array
    """The direction of F at the start."""
    tour: Tour
    roots: Roots
    lowest: Point
    descent: DescentState


@declares(stops_itself=True)
class Branin(NamedTuple):
    """Walk the curve one way and then the other, and descend from the lowest point passed."""

    of_residuals: bool
    max_roots: int
    radius: float | None
    descent: Descent

    @property
    def needs(self) -> tuple[str, ...]:
        own = ("residuals", "jacobian") if self.of_residuals else ("hessian",)
        return tuple(sorted({*own, *self.descent.needs}))

    def init(self, weights: jax.Array, space: Space) -> BraninState:
        if len(weights) > MAX_WEIGHTS:
            raise ValueError(
                f"`branin` solves a dense system at each step, and takes at most {MAX_WEIGHTS:,} "
                f"weights, not {len(weights):,}. Try `snyman_fatti` or `griewank`."
            )
        zero, zeros, no = jnp.zeros((), weights.dtype), jnp.zeros_like(weights), jnp.bool_(False)
        walk = curve.start_walk(curve.CurvePoint(weights, zeros, zero, zero), zero, no)
        tour = Tour(jnp.int32(_STARTING), weights, walk, walk, no, jnp.int32(0))
        roots, descent = no_roots(self.max_roots, weights), self.descent.init(weights, space)
        return BraninState(space, zeros, tour, roots, Point.unseen(weights), descent)

    def step(self, state: BraninState, evaluation: Evaluation) -> tuple[BraninState, Reply]:
        tour = state.tour
        is_start, is_descending = tour.stage == _STARTING, tour.stage == _FINISHED
        f, jacobian = self._system(evaluation)
        bearing = jnp.where(is_start, _direction_of(f), state.bearing)
        # With no tangent to follow, head towards a smaller F, as Newton's flow does.
        downward = -_direction_of(jnp.sum(bearing[:, None] * jacobian, axis=0))
        heading = jnp.where(is_start | is_descending, downward, tour.walk.at.tangent)
        reached = curve.project(evaluation.weights, f, jacobian, bearing, heading)

        sizes = jnp.maximum(jnp.abs(evaluation.weights), least_sizes(tour.start))
        # These can be loose, since one more Newton step follows and squares the error.
        tolerances, radius = evaluation.gtol**0.75 * sizes, self._radius(tour.start)
        walk, is_root, is_stuck = curve.advance(tour.walk, reached, tolerances, radius / 10)

        descent, descending = self.descent.step(state.descent, evaluation)
        to_root = jnp.abs(reached.root - evaluation.weights)
        has_converged = descending.status == int(Status.CONVERGED)
        is_root = jnp.where(is_start, jnp.all(to_root == 0), is_root)
        is_root = jnp.where(
            is_descending, has_converged & jnp.all(to_root <= 10 * tolerances), is_root
        )
        error = tolerances + 4 * to_root  # Newton's step falls short of a multiple root
        roots = add_root(
            state.roots, is_root, reached.root, evaluation.value * evaluation.unit, error
        )

        first = curve.start_walk(reached, jnp.max(sizes) / 100, is_root)
        begun = tour._replace(
            stage=jnp.int32(_OUTWARD), walk=first, way_back=first._replace(at=reached.reversed())
        )
        tour = tour._replace(
            idle=jnp.where(roots.num_roots > state.roots.num_roots, 0, tour.idle + 1)
        )
        tour = choose(is_start, begun, _go_on(tour, walk, is_stuck, radius))
        # A start where the Jacobian is singular may have no tangent.
        is_over = roots.is_full | jnp.isnan(jnp.sum(tour.walk.request))
        tour = tour._replace(stage=jnp.where(is_over, _FINISHED, tour.stage))

        lowest = state.lowest.or_lower(Point(evaluation.weights, evaluation.value))
        walking = Reply(
            jnp.where(tour.stage == _FINISHED, lowest.weights, tour.walk.request),
            status=jnp.where(jnp.isinf(lowest.value), int(Status.NON_FINITE), int(Status.RUNNING)),
            num_jacobians=int(self.of_residuals),
            num_hessians=int(not self.of_residuals),
        )
        # The derivative of F tells whether the descent has ended at a root.
        count = "num_jacobians" if self.of_residuals else "num_hessians"
        taken = jnp.maximum(getattr(descending, count), jnp.int32(has_converged))
        descending = descending._replace(**{count: taken})
        tour, reply = choose(is_descending, (state.tour, descending), (tour, walking))
        descent = restart_if(
            ~is_descending, self.descent, descent, lowest.weights, evaluation.space
        )
        return BraninState(state.space, bearing, tour, roots, lowest, descent), reply

    def info(self, state: BraninState) -> Roots:
        return state.roots._replace(roots=state.space.unravel(state.roots.roots))

    def _radius(self, start: jax.Array) -> jax.Array:
        return 10 * jnp.maximum(norm(start), 1) if self.radius is None else jnp.asarray(self.radius)

    def _system(self, evaluation: Evaluation) -> tuple[jax.Array, jax.Array]:
        """F and its Jacobian."""
        if not self.of_residuals:
            return evaluation.grad, evaluation.hessian
        if len(evaluation.residuals) != len(evaluation.weights):
            raise ValueError(
                f'`roots_of="residuals"` needs as many residuals as weights, but there are '
                f"{len(evaluation.residuals)} and {len(evaluation.weights)}."
            )
        return evaluation.residuals, evaluation.jacobian


def _direction_of(vector: jax.Array) -> jax.Array:
    """At a root, F has no direction, and any will do."""
    largest = jnp.max(jnp.abs(vector))
    vector = jnp.where(largest > 0, vector / largest, 1)
    return vector / norm(vector)


def _go_on(tour: Tour, walk: curve.Walk, is_stuck: jax.Array, radius: jax.Array) -> Tour:
    """Follow the walk, unless it has led nowhere or has come round to the start again."""
    beyond = walk.at.weights - tour.start
    alignment = -jnp.sum(walk.at.tangent * tour.way_back.at.tangent)
    has_closed = (
        (tour.stage == _OUTWARD)
        & tour.has_turned
        & (alignment > 0.5)
        & (jnp.sum(beyond * walk.at.tangent) > 0)
        & (norm(beyond) < 1.5 * tour.walk.stride)
        & (walk.side * walk.at.level >= 0)  # no root is left just behind
    )
    gives_up = is_stuck | (norm(beyond) > radius) | (tour.idle > _PATIENCE)
    return tour._replace(
        stage=jnp.where(has_closed, _FINISHED, tour.stage + gives_up.astype(jnp.int32)),
        walk=choose(gives_up, tour.way_back, walk),
        has_turned=tour.has_turned | (alignment < 0),
        idle=jnp.where(gives_up, 0, tour.idle),
    )


def branin(
    roots_of: Literal["grad", "residuals"] = "grad",
    *,
    max_roots: int = 64,
    radius: float | None = None,
    local: optax.GradientTransformation | None = None,
) -> Method:
    """List the roots of F on the curve x' = -J^-1 F through the start, and return the lowest loss.

    The curve is followed on through each root, and through each singular Jacobian J by turning the
    sign, both ways, until it closes or leaves. A local method then descends from the lowest point
    passed. One curve need not hold every root, so use several starts.

    `result.info.distinct()` lists the roots, and `trials.info.distinct()` merges those of all the
    trials. `success` is about the descent alone, and says nothing of roots. A goal would end the
    walk early, so give none if you want them all. With `bounds`, the bounds are listed too.

    Args:
        roots_of: "grad" finds the stationary points of the loss, with a Hessian at each evaluation.
            "residuals" solves the square system of a `SumOfSquares`, with its Jacobian.
        max_roots: a run stops walking when it has found this many, and sets `info.is_full`.
        radius: how far from the start to follow the curve. The default is 10 times the length of
            the start, and at least 10.
        local: the method that finishes. The default is `conjugate_gradient()`.

    Example:
        >>> import jax.numpy as jnp, nmjax
        >>> result = nmjax.minimize(lambda x: x**4 - 2 * x**2 + 0.5 * x, 2.0, nmjax.branin())
        >>> print(result.info.distinct().roots.round(2), f"{result.params:.2f}")
        [-1.06  0.93  0.13] -1.06

    Reference:
        Branin (1972), as given by Petalas and Vrahatis, eq. 6.
    """
    return Method.of(
        Branin(
            checks.choice("roots_of", roots_of, {"grad": False, "residuals": True}),
            checks.whole_number("max_roots", max_roots, 1, 100_000),
            None if radius is None else checks.real_number("radius", radius, above=0),
            make_descent(local),
        )
    )
