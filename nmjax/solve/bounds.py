"""Bounds on the params, by a change of variables, so that rules need not know of them.

Each param is a smooth function of a free variable, and turns back at a bound as a sine does at its
crest. A minimum on the bound is then an ordinary minimum of the free variable. A logistic map would
put it at the end of an endless plateau instead.

If the range contains zero, the param is h sin(x / h), where h is the distance from zero to the
bound on that side. If it lies above zero, the param is lower + (h sin(x / h))^2, where h^2 is the
width of the range, and a range below zero mirrors that. Both maps keep a param's precision, and
neither assumes a unit for it. But a param that ends far nearer to a bound than it began is found
only to within `gtol` of its start.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmjax.core.inputs import check_unmasked
from nmjax.core.space import PyTree, Space
from nmjax.core.status import Status
from nmjax.methods.convergence import ConvergenceTest, StoppingState
from nmjax.methods.numerics import rounding
from nmjax.methods.protocol import Evaluation, Reply
from nmjax.methods.wrappers.descent import Decision, Point


class Bounds(NamedTuple):
    """Two arrays for each leaf of the params."""

    lower: list[Any]
    upper: list[Any]

    def params(self, free: PyTree) -> PyTree:
        """The params for which free variables stand."""
        return self._map(_bounded, free)

    def free(self, params: PyTree) -> PyTree:
        """The inverse. A param exactly on a bound could never move, so it is put just inside."""
        return self._map(_freed, params)

    def chain_rule(
        self,
        space: Space,
        weights: jax.Array,
        residuals: jax.Array,
        columns: jax.Array,
        is_gauss_newton: bool,
    ) -> tuple[jax.Array, jax.Array]:
        """Turn the columns of a Jacobian in the params into those in the free variables.

        On a bound a column vanishes, and all the curvature there comes from the map. A Gauss-Newton
        rule would miss it, so it gets one more residual for each param, which is zero but has that
        curvature (after Coleman and Li, 1996).
        """

        def pulled_back(weights: jax.Array, grad: jax.Array) -> jax.Array:
            _, pull = jax.vjp(lambda x: space.ravel(self.params(space.unravel(x))), weights)
            return pull(grad.astype(space.dtype))[0]

        slopes = pulled_back(weights, jnp.ones_like(weights))[:, None]
        # The column of a param that is fixed by its bounds may be infinite.
        free_columns = jnp.where(slopes == 0, 0, slopes * columns)
        if not is_gauss_newton:
            return residuals, free_columns
        grad = 2 * (columns @ residuals)
        curvatures = jax.grad(lambda weights: jnp.sum(pulled_back(weights, grad)))(weights)
        more = jnp.diag(jnp.sqrt(jnp.maximum(curvatures, 0) / 2))
        zeros = jnp.zeros_like(weights)
        return jnp.concatenate([residuals, zeros]), jnp.hstack([free_columns, more])

    def moved_inside(self, weights: jax.Array, sizes: jax.Array, space: Space) -> jax.Array:
        """Flat free variables for nearly the same params: off any bound, and folded towards 0."""
        lower, upper = (space.join([x.astype(space.dtype) for x in side], jnp) for side in self)
        span, margin = _Range.of(lower, upper), _margin(weights)
        x = span.folded(weights)
        x = jnp.clip(x, span.trough * (np.pi / 2 - margin), span.crest * (np.pi / 2 - margin))
        least = margin * jnp.minimum(jnp.maximum(sizes, jnp.sqrt(jnp.abs(span.origin))), span.crest)
        x = jnp.where(span.is_squared & (jnp.abs(x) < least), least, x)
        return jnp.where(lower == upper, weights, x)

    def _map(self, function: Any, tree: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(tree)
        mapped = [function(*map(jnp.asarray, parts)) for parts in zip(leaves, *self, strict=True)]
        return jax.tree.unflatten(structure, mapped)


class Coordinates(NamedTuple):
    """How a rule's flat weights stand for the user's params, with bounds or without."""

    space: Space
    bounds: Bounds | None = None

    def params(self, weights: Any) -> PyTree:
        """The params for which these weights stand."""
        return self.bounded(self.space.unravel(weights))

    def weights(self, params: PyTree) -> jax.Array:
        """The inverse of `params`."""
        return self.space.ravel(params if self.bounds is None else self.bounds.free(params))

    def bounded(self, free: PyTree) -> PyTree:
        """The params, from weights that have been unravelled."""
        return free if self.bounds is None else self.bounds.params(free)

    def bounded_info(self, info: PyTree) -> PyTree:
        """A rule's `info`. If it holds points, it has a `map_params` with which to convert them."""
        has_points = self.bounds is not None and hasattr(info, "map_params")
        return info.map_params(self.bounded) if has_points else info

    def check_inside(self, name: str, params: PyTree) -> None:
        """Refuse a start that lies outside the bounds, unless it is traced."""
        if self.bounds is None:
            return
        leaves = jax.tree.leaves_with_path(params)
        for (path, leaf), lower, upper in zip(leaves, *self.bounds, strict=True):
            if any(isinstance(part, jax.core.Tracer) for part in (leaf, lower, upper)):
                continue
            leaf = np.asarray(leaf, lower.dtype)
            # The bounds were rounded inwards, but a start that was given on one was not.
            if np.any((np.nextafter(leaf, upper) < lower) | (np.nextafter(leaf, lower) > upper)):
                raise ValueError(f"`{name}{jax.tree_util.keystr(path)}` lies outside `bounds`.")


class ConfirmedOffBounds(NamedTuple):
    """A `StoppingTest` that does not trust convergence on a bound.

    The map makes a bound a stationary point even where the loss falls away from it. So a run that
    converges there is restarted from a nearby point, and stops only if that leads no lower.
    """

    test: ConvergenceTest
    bounds: Bounds

    def init(self, weights: jax.Array) -> tuple[StoppingState, jax.Array]:
        return self.test.init(weights), jnp.full((), jnp.inf, weights.dtype)

    def check(
        self, state: tuple[Any, jax.Array], evaluation: Evaluation, reply: Reply, best: Point
    ) -> tuple[tuple[StoppingState, jax.Array], Decision]:
        inner, value_at_restart = state
        inner, decision = self.test.check(inner, evaluation, reply, best)
        nearby = self.bounds.moved_inside(best.weights, inner.least_sizes, evaluation.space)
        has_converged = decision.reply.status == int(Status.CONVERGED)
        has_fallen = best.value + rounding(best.value) < value_at_restart
        restarts = has_converged & has_fallen & jnp.any(nearby != best.weights)
        state = inner, jnp.where(restarts, best.value, value_at_restart)
        restart_at = jnp.where(restarts, nearby, decision.restart_at)
        return state, decision._replace(restart=decision.restart | restarts, restart_at=restart_at)


def read_bounds(bounds: Any, space: Space) -> Bounds | None:
    """Check the argument of that name."""
    if bounds is None:
        return None
    is_pair = isinstance(bounds, tuple) and len(bounds) == 2
    if not is_pair or (space.shapes == ((2,),) and all(isinstance(b, tuple) for b in bounds)):
        raise TypeError(
            "`bounds` must be a tuple `(lower, upper)`, such as `([0, 0], [1, None])`, "
            "and not a pair for each param."
        )
    check_unmasked("bounds", bounds, "Write an infinity where there is no bound.")
    lower, upper = (_by_leaf(bounds[i], space.params, side) for i, side in enumerate((-1, 1)))
    for i, dtype in enumerate(space.dtypes):
        lower[i], upper[i] = _in_dtype(lower[i], upper[i], dtype)
    return Bounds(lower, upper)


def _by_leaf(bound: Any, params: PyTree, side: int) -> list[Any]:
    """A number or None stands for all the leaves below it, and a dict may leave out keys."""
    if isinstance(params, jax.ShapeDtypeStruct):
        return [_like_leaf(bound, params.shape, side)]
    if bound is None or np.isscalar(bound) or getattr(bound, "shape", None) == ():
        return [_like_leaf(bound, leaf.shape, side) for leaf in jax.tree.leaves(params)]
    if isinstance(bound, Mapping) and isinstance(params, dict) and bound.keys() <= params.keys():
        bound = {key: bound.get(key) for key in params}
    structure: Any
    children, structure = jax.tree.flatten(params, is_leaf=lambda node: node is not params)
    try:
        parts = structure.flatten_up_to(bound)
    except ValueError:
        raise ValueError(
            f"`bounds` must be numbers, None, or shaped as the params are: {structure}, "
            f"not {bound!r}."
        ) from None
    return [leaf for pair in zip(parts, children, strict=True) for leaf in _by_leaf(*pair, side)]


def _like_leaf(bound: Any, shape: tuple[int, ...], side: int) -> Any:
    if isinstance(bound, jax.core.Tracer):
        return jnp.broadcast_to(bound, shape)
    numbers = jax.tree.map(
        lambda end: side * np.inf if end is None else end, bound, is_leaf=lambda end: end is None
    )
    try:
        return np.broadcast_to(np.asarray(numbers, np.float64), shape)
    except (TypeError, ValueError):
        raise ValueError(f"`bounds` has {bound!r} for params of shape {shape}.") from None


def _in_dtype(lower: Any, upper: Any, dtype: np.dtype) -> tuple[Any, Any]:
    """Rounded inwards, so that the params keep to the bounds as they were given."""
    if isinstance(lower, jax.core.Tracer) or isinstance(upper, jax.core.Tracer):
        return jnp.asarray(lower, dtype), jnp.asarray(upper, dtype)
    if not np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)):
        raise ValueError("In `bounds`, each lower bound must be at or below its upper one.")
    with np.errstate(over="ignore"):
        low, high = lower.astype(dtype), upper.astype(dtype)
    inner_low = np.where(low < lower, np.nextafter(low, high), low)
    return inner_low, np.where(high > upper, np.nextafter(high, inner_low), high)


class _Range(NamedTuple):
    is_squared: jax.Array
    origin: jax.Array
    """The point nearest zero."""
    trough: jax.Array
    crest: jax.Array
    """The extremes of the sine."""

    @classmethod
    def of(cls, lower: jax.Array, upper: jax.Array) -> "_Range":
        is_squared, root = (lower >= 0) | (upper <= 0), jnp.sqrt(upper - lower)
        trough, crest = jnp.where(is_squared, -root, lower), jnp.where(is_squared, root, upper)
        return cls(is_squared, jnp.clip(0, lower, upper), trough, crest)

    def folded(self, free: jax.Array) -> jax.Array:
        """The point between the trough and the crest at which the sine is the same."""
        left, right = self.trough * (np.pi / 2), self.crest * (np.pi / 2)
        period = 2 * (right - left)
        turns = jnp.round((jax.lax.stop_gradient(free) - (left + right) / 2) / period)
        x = free - jnp.where(jnp.isfinite(period) & (period > 0), turns * period, 0)
        return jnp.where(x > right, 2 * right - x, jnp.where(x < left, 2 * left - x, x))

    def height(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The sine's height on the side of `x`, and whether it is as good as straight there."""
        height = jnp.where(x > 0, self.crest, -self.trough)
        is_straight = jnp.abs(x) <= float(jnp.finfo(x.dtype).eps) ** 0.5 * height
        return jnp.where(is_straight | (height == 0), 1, height), is_straight


def _margin(array: jax.Array) -> float:
    """An angle from a bound that barely moves the param, yet lets the loss show its slope."""
    return float(jnp.finfo(array.dtype).eps) ** 0.25 / 2


def _bounded(free: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
    span = _Range.of(lower, upper)
    x = span.folded(free)
    height, is_straight = span.height(x)
    wave = jnp.where(is_straight, x, height * jnp.sin(x / height))
    param = jnp.where(
        span.is_squared, span.origin + jnp.where(lower >= 0, wave, -wave) * wave, wave
    )
    # Rounding can overshoot. `jnp.clip` would mend that too, but halves the gradient on the bound.
    param = jnp.where(param < lower, lower, jnp.where(param > upper, upper, param))
    return jnp.where(lower == upper, lower, param)


def _freed(param: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
    span, margin = _Range.of(lower, upper), _margin(lower)
    param = jnp.clip(param.astype(lower.dtype), lower, upper)
    root, scale = jnp.sqrt(jnp.abs(param - span.origin)), jnp.sqrt(jnp.abs(span.origin))
    least = margin * jnp.minimum(span.crest, jnp.where((root == 0) & (scale == 0), 1, scale))
    wave = jnp.where(span.is_squared, jnp.maximum(root, least), param)
    height, is_straight = span.height(wave)
    angle = jnp.arcsin(jnp.clip(wave / height, -np.cos(margin).item(), np.cos(margin).item()))
    return jnp.where(is_straight, wave, height * angle)
