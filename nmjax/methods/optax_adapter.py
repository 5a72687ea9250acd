"""Any Optax transform as a rule or as a direction. It sees one trial's own pytree."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from nmjax.core.space import PyTree, Space
from nmjax.methods.protocol import Evaluation, Reply, Search, Secant, State


class SearchInfo(NamedTuple):
    """How the last of our searches went, in an Optax state."""

    num_linesearch_steps: jax.Array
    """The points tried."""
    accepted: jax.Array
    """False if it ran out of tries, and so returned updates of zero."""


class GradientSearchInfo(SearchInfo):
    """The same, for a search that takes a gradient at each point."""

    __slots__ = ()


def search_info(search: Search, tries: jax.Array, accepted: jax.Array) -> SearchInfo:
    """The kind of record from which `OptaxRule` can count this search's gradients."""
    return (GradientSearchInfo if "grad" in search.needs else SearchInfo)(tries, accepted)


class OptaxState(NamedTuple):
    """The transform's state, and what a training loop would keep beside it, if anything."""

    inner: optax.OptState
    slow: PyTree | None
    """The slow params of `optax.lookahead`. The run follows the fast ones."""
    num_updates: jax.Array | None
    """How many updates `optax.MultiSteps` took to make the last step."""
    num_products: jax.Array | None
    """The Hessian-vector products that the last update took."""


class OptaxDirection(NamedTuple):
    """The transform's update, as the step to try first.

    Wrappers and chains hide what a transform is made of, so what it needs is read off its state.
    """

    transform: optax.GradientTransformation

    def init(self, weights: jax.Array, space: Space) -> OptaxState:
        params, zero = space.unravel(weights), jnp.int32(0)
        with _without_lookahead_warning():
            inner = self.transform.init(params)
        inner = jax.tree.map(_typed_like, inner, inner)
        return OptaxState(
            inner,
            slow=params if _parts(inner, optax.LookaheadState) else None,
            num_updates=zero if _parts(inner, optax.MultiStepsState) else None,
            num_products=zero if _parts(inner, optax.contrib.HutchinsonState) else None,
        )

    def propose(
        self, state: OptaxState, here: Evaluation, last: Secant | None
    ) -> tuple[OptaxState, jax.Array]:
        if state.num_updates is None:
            return self._update(state, here)

        # While gradients accumulate, the updates are zero, which would look like a halt. The next
        # gradient is then the one at hand, so go straight on to the update that moves.
        def accumulate(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            _, before, _, count = carry
            after, step = self._update(before, here)
            goes_on = _has_accumulated(before, after) & (jnp.sum(jnp.abs(step)) == 0)
            return goes_on, after, step, count + 1

        first = jnp.bool_(True), state, jnp.zeros_like(here.weights), jnp.int32(0)
        _, state, step, count = jax.lax.while_loop(lambda carry: carry[0], accumulate, first)
        return state._replace(num_updates=count), step

    def _update(self, state: OptaxState, here: Evaluation) -> tuple[OptaxState, jax.Array]:
        params, grad = here.space.unravel(here.weights), here.space.unravel(here.grad)
        extras = {"value": here.value, "grad": grad, "value_fn": here.value_fn}
        if state.num_products is not None:
            extras["obj_fn"] = here.value_fn
        given = params if state.slow is None else optax.LookaheadParams(params, state.slow)
        try:
            update = optax.with_extra_args_support(self.transform).update
            updates, inner = update(grad, state.inner, given, **_accepted_by(update, extras))
            if _shapes(updates) != _shapes(given):
                raise ValueError(
                    f"The updates have the shapes {_shapes(updates)}, and the params "
                    f"{_shapes(given)}."
                )
        except Exception as error:
            error.add_note(
                "nmjax calls an Optax `update` with one gradient of the whole loss, its state, the "
                f"params and the keywords {', '.join(extras)}. An optimiser that needs more, or "
                "that does not hand these on to one within it, needs a training loop of its own."
            )
            raise
        after = state._replace(inner=inner)
        if state.slow is not None:
            after = after._replace(slow=optax.apply_updates(state.slow, updates.slow))
            updates = updates.fast
        if state.num_products is not None:
            after = after._replace(num_products=_products_between(state, after))
        # A loop's carry keeps its dtypes, and not every transform's state does.
        after = jax.tree.map(_typed_like, after, state)
        return after, here.space.ravel(updates)


class OptaxRule(NamedTuple):
    """Apply each of the transform's updates as it comes."""

    direction: OptaxDirection

    @property
    def needs(self) -> tuple[str, ...]:
        return ("grad",)

    def init(self, weights: jax.Array, space: Space) -> OptaxState:
        return self.direction.init(weights, space)

    def step(self, state: OptaxState, evaluation: Evaluation) -> tuple[OptaxState, Reply]:
        searches = _parts(state, optax.ZoomLinesearchInfo | GradientSearchInfo)
        num_grads = _charge(state, searches)
        state, step = self.direction.propose(state, evaluation, None)
        cost = _charge(state, state.inner)
        return state, Reply(evaluation.weights + step, num_grads=num_grads, cost=cost)


def searched_points(state: State) -> list[jax.Array]:
    """The evaluations that an Optax transform made for itself in its last update.

    They are the points that each line search tried, and any Hessian-vector products.
    """
    found = optax.tree.get_all_with_path(state, "num_linesearch_steps")
    counts = [count for _, count in found] + [s.num_products for s in _parts(state, OptaxState)]
    return [jnp.asarray(count, jnp.int32) for count in counts if count is not None]


def _charge(state: OptaxState, searches: State) -> jax.Array:
    """What the last step would cost in a plain Optax loop, with the points of these searches."""
    # The point that a search ends on is among those that it counted.
    charge = jnp.maximum(1, sum(searched_points(searches)))
    if state.num_products is not None:
        charge += state.num_products
    return charge if state.num_updates is None else charge * jnp.maximum(1, state.num_updates)


def _parts(state: State, kind: Any) -> list[Any]:
    """Every part of a state that is of this kind, however deep it lies."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    found = [node for node in nodes if isinstance(node, kind)]
    return found + [inner for node in found for inner in _parts(tuple(node), kind)]


def _has_accumulated(before: OptaxState, after: OptaxState) -> jax.Array:
    """Whether an update added to a sum of gradients, and neither used it nor was skipped."""
    old, new = (_parts(state, optax.MultiStepsState) for state in (before, after))
    return sum(b.mini_step > a.mini_step for a, b in zip(old, new, strict=True)) > jnp.int32(0)


def _products_between(before: OptaxState, after: OptaxState) -> jax.Array:
    """Hutchinson's estimator moves its random key on with each product that it takes."""
    old, new = (_parts(state, optax.contrib.HutchinsonState) for state in (before, after))
    return sum((jnp.any(a.key != b.key) for a, b in zip(old, new, strict=True)), jnp.int32(0))


def _accepted_by(update: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """An `update` should ignore the keywords that it has no use for, but not all do."""
    parameters = inspect.signature(update).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in keywords.items() if takes_any or name in parameters}


def _shapes(tree: PyTree) -> list[tuple[int, ...]]:
    return [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]


@contextlib.contextmanager
def _without_lookahead_warning() -> Iterator[None]:
    """`optax.lookahead` warns of plain params, but only its state shows that it wants a pair."""

    def is_about_something_else(record: logging.LogRecord) -> bool:
        return record.module != "lookahead"

    logger = logging.getLogger("absl")
    logger.addFilter(is_about_something_else)
    try:
        yield
    finally:
        logger.removeFilter(is_about_something_else)


def _typed_like(leaf: jax.typing.ArrayLike, model: jax.typing.ArrayLike) -> jax.Array:
    """With the model's dtype, and never weakly typed. A random key has no other type."""
    array, dtype = jnp.asarray(leaf), jnp.asarray(model).dtype
    return array if jnp.issubdtype(dtype, jax.dtypes.prng_key) else array.astype(dtype)
