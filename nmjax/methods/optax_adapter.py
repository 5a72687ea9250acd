"""Any Optax transform as a rule or as a direction. It is given one trial's params as a pytree.

Three optimisers need more than a plain loop: `MultiSteps`, `lookahead` and `contrib.sophia`.
Chains and wrappers hide what a transform is made of, so these are recognised by their states.
"""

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
from nmjax.methods.traits import declares, traits_of


class SearchInfo(NamedTuple):
    """The outcome of the last nmjax search, as it appears in an Optax state."""

    num_linesearch_steps: jax.Array
    accepted: jax.Array  # false if the search gave up, and so returned updates of zero


class GradientSearchInfo(SearchInfo):
    """The same, for a search that takes a gradient at each point."""

    __slots__ = ()


def search_info(search: Search, tries: jax.Array, accepted: jax.Array) -> SearchInfo:
    """A `SearchInfo` whose type tells `OptaxRule` whether to count the tries as gradients too."""
    return (GradientSearchInfo if "grad" in traits_of(search).needs else SearchInfo)(
        tries, accepted
    )


class OptaxState(NamedTuple):
    """The transform's state. The other fields are None unless the transform needs them."""

    inner: optax.OptState
    slow: PyTree | None  # the slow params of `optax.lookahead`; the run follows the fast ones
    num_updates: jax.Array | None  # the mini-steps of `optax.MultiSteps` in the last step
    num_products: jax.Array | None  # Sophia's Hessian-vector products in the last update


class OptaxDirection(NamedTuple):
    """The transform's update, as the step to try first."""

    transform: optax.GradientTransformation

    def init(self, weights: jax.Array, space: Space) -> OptaxState:
        params, zero = space.unravel(weights), jnp.int32(0)
        with _without_lookahead_warning():
            inner = self.transform.init(params)
        inner = jax.tree.map(_typed_like, inner, inner)
        return OptaxState(
            inner,
            slow=params if find_all(inner, optax.LookaheadState) else None,
            num_updates=zero if find_all(inner, optax.MultiStepsState) else None,
            num_products=zero if find_all(inner, optax.contrib.HutchinsonState) else None,
        )

    def propose(
        self, state: OptaxState, here: Evaluation, last: Secant | None
    ) -> tuple[OptaxState, jax.Array]:
        if state.num_updates is None:
            return self._update(state, here)

        # While gradients accumulate, the updates are zero, which would look like a stall. The
        # params and so the gradient stay the same, so repeat the update until it moves.
        def accumulate(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            _, before, _, count = carry
            after, step = self._update(before, here)
            is_accumulating = _has_accumulated(before, after) & (jnp.sum(jnp.abs(step)) == 0)
            return is_accumulating, after, step, count + 1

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
            updates, inner = update(grad, state.inner, given, **keywords_for(update, extras))
            if leaf_shapes(updates) != leaf_shapes(given):
                raise ValueError(
                    f"The updates have the shapes {leaf_shapes(updates)}, and the params "
                    f"{leaf_shapes(given)}."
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
        # Some transforms change the dtypes of their state, which the carry of a loop must not.
        after = jax.tree.map(_typed_like, after, state)
        return after, here.space.ravel(updates)


@declares(needs=("grad",))
class OptaxRule(NamedTuple):
    """Apply each of the transform's updates as it comes."""

    direction: OptaxDirection

    def init(self, weights: jax.Array, space: Space) -> OptaxState:
        return self.direction.init(weights, space)

    def step(self, state: OptaxState, evaluation: Evaluation) -> tuple[OptaxState, Reply]:
        gradient_searches = find_all(state, optax.ZoomLinesearchInfo | GradientSearchInfo)
        num_grads = _cost(state, gradient_searches)
        state, step = self.direction.propose(state, evaluation, None)
        cost = _cost(state, state.inner)
        return state, Reply(evaluation.weights + step, num_grads=num_grads, cost=cost)


def inner_evaluations(state: State) -> list[jax.Array]:
    """The evaluations that an Optax transform made for itself in its last update.

    They are the points that each line search tried, and any Hessian-vector products.
    """
    found = optax.tree.get_all_with_path(state, "num_linesearch_steps")
    counts = [count for _, count in found] + [s.num_products for s in find_all(state, OptaxState)]
    return [jnp.asarray(count, jnp.int32) for count in counts if count is not None]


def _cost(state: OptaxState, searches: State) -> jax.Array:
    """What the last step would cost in a plain Optax loop, counting the tries of `searches`."""
    # A search counts the point that it accepts, so that point is not added again.
    cost = jnp.maximum(1, sum(inner_evaluations(searches)))
    if state.num_products is not None:
        cost += state.num_products
    return cost if state.num_updates is None else cost * jnp.maximum(1, state.num_updates)


def find_all(tree: PyTree, kind: Any) -> list[Any]:
    """Every node of a pytree that is a NamedTuple of this kind, even within another."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    found = [node for node in nodes if isinstance(node, kind)]
    return found + [inner for node in found for inner in find_all(tuple(node), kind)]
    return found + [inner for node in found for inner in find_all(tuple(node), kind)]


def _has_accumulated(before: OptaxState, after: OptaxState) -> jax.Array:
    """Whether an update added to a sum of gradients, and neither used it nor was skipped."""
    old, new = (find_all(state, optax.MultiStepsState) for state in (before, after))
    return sum(b.mini_step > a.mini_step for a, b in zip(old, new, strict=True)) > jnp.int32(0)


def _products_between(before: OptaxState, after: OptaxState) -> jax.Array:
    """Count Hessian-vector products by the random key, which each of them advances."""
    old, new = (find_all(state, optax.contrib.HutchinsonState) for state in (before, after))
    return sum((jnp.any(a.key != b.key) for a, b in zip(old, new, strict=True)), jnp.int32(0))


def keywords_for(function: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Those of the keywords that the function takes."""
    if not keywords:  # some callables have no signature to inspect
        return {}
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in keywords.items() if takes_any or name in parameters}


def leaf_shapes(tree: PyTree) -> list[tuple[int, ...]]:
    return [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]


@contextlib.contextmanager
def _without_lookahead_warning() -> Iterator[None]:
    """`optax.lookahead` warns if `init` gets plain params, but it is recognised only afterwards."""

    def is_about_something_else(record: logging.LogRecord) -> bool:
        return record.module != "lookahead"

    logger = logging.getLogger("absl")
    logger.addFilter(is_about_something_else)
    try:
        yield
    finally:
        logger.removeFilter(is_about_something_else)


def _typed_like(leaf: jax.typing.ArrayLike, model: jax.typing.ArrayLike) -> jax.Array:
    """Cast a leaf to the model's dtype, which also drops a weak type. Keys cannot be cast."""
    array, dtype = jnp.asarray(leaf), jnp.asarray(model).dtype
    return array if jnp.issubdtype(dtype, jax.dtypes.prng_key) else array.astype(dtype)
