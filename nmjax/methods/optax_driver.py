"""The Optax driver: directions and searches as gradient transformations.

One `update` runs a whole line search, in the loop of `_backtrack`. The `update` itself checks its
arguments and stages the user's loss, so that it compiles once even outside `jax.jit`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from nmjax.compiler import derivatives
from nmjax.compiler.staging import Program, run_staged, stage
from nmjax.core import checks
from nmjax.core.space import PyTree, Space, space_of
from nmjax.methods.optax_adapter import SearchInfo, keywords_for, leaf_shapes, search_info
from nmjax.methods.protocol import (
    Direction,
    Evaluation,
    Line,
    Search,
    Secant,
    State,
    Verdict,
    choose,
    nan_unless_finite,
)
from nmjax.methods.searches.lines import MAX_TRIES
from nmjax.methods.states import rarely, with_dtype
from nmjax.methods.traits import traits_of

_USAGE = """Call it like this:

    value, grad = jax.value_and_grad(loss)(params)
    updates, state = opt.update(grad, state, params, value=value, grad=grad, value_fn=loss)"""


class Previous(NamedTuple):
    """Where the last update was made. The caller may not have taken the step that it returned."""

    weights: jax.Array
    gradient: jax.Array  # not `grad`: `optax.value_and_grad_from_state` looks that name up
    exists: jax.Array

    @classmethod
    def none(cls, weights: jax.Array) -> "Previous":
        return cls(jnp.zeros_like(weights), jnp.zeros_like(weights), jnp.bool_(False))

    def secant_to(self, weights: jax.Array, grad: jax.Array) -> Secant:
        step = jnp.where(self.exists, weights - self.weights, 0)
        return Secant.finite(step, grad - self.gradient)


class ScaleByDirectionState(NamedTuple):
    previous: Previous
    direction: State


def scale_by_direction(direction: Direction) -> optax.GradientTransformation:
    """Make a `Direction` into a transform of gradients.

    Like Optax's `scale_by_*`, it points uphill: follow it with `optax.scale(-1)`.
    """

    def init(params: PyTree) -> ScaleByDirectionState:
        space = space_of(params)
        weights = space.ravel(params)
        return ScaleByDirectionState(
            Previous.none(weights), with_dtype(direction, space.dtype).init(weights, space)
        )

    def update(
        updates: PyTree, state: Any, params: PyTree = None, *, value: Any = None, **_: Any
    ) -> tuple[PyTree, Any]:
        _require(params=params)
        return run_staged(_propose, (direction,), updates, state, params, value)

    return optax.GradientTransformationExtraArgs(init, update)


def _propose(
    direction: Direction, updates: PyTree, state: ScaleByDirectionState, params: PyTree, value: Any
) -> tuple[PyTree, ScaleByDirectionState]:
    space = space_of(params)
    weights, grad = space.ravel(params), space.ravel(updates)
    here = Evaluation(
        weights, None if value is None else jnp.asarray(value, space.dtype), grad, space
    )
    last = state.previous.secant_to(weights, grad)
    inner, step = with_dtype(direction, space.dtype).propose(state.direction, here, last)
    previous = Previous(weights, grad, jnp.bool_(True))
    return space.unravel(-step), ScaleByDirectionState(previous, inner)


class ScaleBySearchState(NamedTuple):
    step_size: jax.Array
    value: jax.Array  # the loss at the updated params
    grad: PyTree  # the gradient there, or None without `store_grad`
    info: SearchInfo
    previous: Previous
    search: State


def scale_by_search(
    search: Search, *, store_grad: bool = False
) -> optax.GradientTransformationExtraArgs:
    """Make a `Search` into a transform that scales updates until the search accepts them.

    With `store_grad`, the state serves `optax.value_and_grad_from_state`.
    """

    def init(params: PyTree) -> ScaleBySearchState:
        space = space_of(params)
        weights = space.ravel(params)
        return ScaleBySearchState(
            step_size=jnp.ones((), space.dtype),
            value=jnp.full((), jnp.inf, space.dtype),
            grad=space.unravel(jnp.zeros_like(weights)) if store_grad else None,
            info=search_info(search, jnp.int32(0), jnp.bool_(True)),
            previous=Previous.none(weights),
            search=with_dtype(search, space.dtype).init(weights),
        )

    def update(
        updates: PyTree,
        state: Any,
        params: PyTree = None,
        *,
        value: Any = None,
        grad: PyTree = None,
        value_fn: Any = None,
        **extra_args: Any,
    ) -> tuple[PyTree, Any]:
        _require(params=params, value=value, grad=grad, value_fn=value_fn)
        checks.function("value_fn", value_fn, "of the params")
        _check_shapes(params, value, grad)
        space = space_of(params)
        loss = (value_fn, keywords_for(value_fn, extra_args), space)
        needs_grad = "grad" in traits_of(search).needs
        evaluate = stage(_evaluate, (*loss, needs_grad), space.weights)
        # A search on values alone needs one more evaluation to have a gradient to store.
        evaluate_end = None
        if store_grad and not needs_grad:
            evaluate_end = stage(_evaluate, (*loss, True), space.weights)
        return run_staged(
            _run_search, (search, evaluate, evaluate_end), updates, state, params, value, grad
        )

    return optax.GradientTransformationExtraArgs(init, update)


class _Loop(NamedTuple):
    """The carry of `_backtrack`."""

    search: State
    line: Line
    value: jax.Array  # at the last point tried
    grad: jax.Array | None  # likewise, if it is to be stored
    tries: jax.Array
    accepted: jax.Array
    gave_up: jax.Array


def _backtrack(
    search: Search,
    evaluate: Program,
    space: Space,
    origin: jax.Array,
    first: _Loop,
    is_finite: jax.Array,
) -> _Loop:
    """Try one point after another, until the search accepts one or gives up.

    Unless the origin `is_finite`, the search is overruled, and the first finite point is taken.
    """

    def try_step(loop: _Loop) -> _Loop:
        point = origin + loop.line.step
        value, grad = evaluate(point)
        evaluation = Evaluation(point, nan_unless_finite(value, grad), grad, space)
        search_state, verdict = search.judge(loop.search, loop.line, evaluation)
        verdict = choose(is_finite, verdict, _first_finite(loop, evaluation))
        line = choose(verdict.accepted, loop.line, verdict.retry)
        # Rounding can make `value_fn` exceed `value` even at the origin. No shorter step can help.
        is_shrinking = ~(line.step_size > loop.line.step_size)
        gave_up = verdict.gave_up | (is_shrinking & jnp.all(point == origin))
        grad = None if loop.grad is None else grad
        return _Loop(
            search_state, line, evaluation.value, grad, loop.tries + 1, verdict.accepted, gave_up
        )

    return jax.lax.while_loop(lambda loop: ~loop.accepted & ~loop.gave_up, try_step, first)


def _first_finite(loop: _Loop, evaluation: Evaluation) -> Verdict:
    halved = loop.line._replace(step_size=loop.line.step_size / 2)
    return Verdict(~jnp.isnan(evaluation.value), loop.tries >= MAX_TRIES, halved)


def _run_search(
    search: Search,
    evaluate: Program,
    evaluate_end: Program | None,
    updates: PyTree,
    state: ScaleBySearchState,
    params: PyTree,
    value: jax.Array,
    grad: PyTree,
) -> tuple[PyTree, ScaleBySearchState]:
    space = space_of(params)
    search = with_dtype(search, space.dtype)
    weights, grad, value = space.ravel(params), space.ravel(grad), jnp.asarray(value, space.dtype)
    line = Line(weights, value, grad, space.ravel(updates), jnp.ones_like(value))

    # A search on values alone may have accepted a point whose gradient is not finite. That shows
    # only now, so in place of a search, this update goes half of the way back.
    is_finite = ~jnp.isnan(nan_unless_finite(value, grad))
    last = state.previous.secant_to(weights, grad)
    way_back = line._replace(direction=-last.step / 2)
    search_state, line = search.begin(state.search, line, last)
    line = choose(is_finite, line, way_back)

    no, keeps_grad = jnp.bool_(False), state.grad is not None and evaluate_end is None
    first = _Loop(search_state, line, value, grad if keeps_grad else None, jnp.int32(0), no, no)
    end = _backtrack(search, evaluate, space, weights, first, is_finite)
    step = jnp.where(end.accepted, end.line.step, 0)

    # After a failed search, what is stored is evaluated again. `value` may have come from the state
    # while the loss has since changed, and then no step would ever pass.
    new_value, new_grad = jnp.where(end.accepted, end.value, value), None
    if keeps_grad:
        found = new_value, end.grad
        new_value, new_grad = rarely(~end.accepted, lambda: evaluate(weights), found)
    elif evaluate_end is not None:
        new_value, new_grad = evaluate_end(weights + step)
    return space.unravel(step), ScaleBySearchState(
        step_size=jnp.where(end.accepted, end.line.step_size, 0),
        value=new_value,
        grad=None if new_grad is None else space.unravel(new_grad),
        info=search_info(search, end.tries, end.accepted),
        previous=choose(is_finite, Previous(weights, grad, jnp.bool_(True)), state.previous),
        search=choose(is_finite, end.search, state.search),
    )


def _evaluate(
    value_fn: Callable[..., Any],
    kwargs: dict[str, Any],
    space: Space,
    with_grad: bool,
    weights: jax.Array,
) -> tuple[jax.Array, jax.Array | None]:
    def loss(params: PyTree) -> jax.Array:
        return checks.scalar_loss("value_fn", value_fn(params, **kwargs)).astype(space.dtype)

    if not with_grad:
        return loss(space.unravel(weights)), None
    value, grad = derivatives.value_and_grad(loss, space.unravel(weights))
    return value, space.ravel(grad)


def needing_the_loss(
    chain: optax.GradientTransformationExtraArgs,
) -> optax.GradientTransformationExtraArgs:
    """Check the arguments of a chain's search first, since an earlier link may read them too."""

    def update(updates: PyTree, state: Any, params: PyTree = None, **extra: Any) -> Any:
        _require(params=params, **{k: extra.get(k) for k in ("value", "grad", "value_fn")})
        return chain.update(updates, state, params, **extra)

    return optax.GradientTransformationExtraArgs(chain.init, update)


def _require(**arguments: Any) -> None:
    if missing := [f"`{name}`" for name, argument in arguments.items() if argument is None]:
        raise TypeError(f"`update` is missing {', '.join(missing)}. {_USAGE}")


def _check_shapes(params: PyTree, value: Any, grad: PyTree) -> None:
    if len(jax.tree.leaves(grad)) != len(jax.tree.leaves(params)):
        raise ValueError(
            "`grad` and `params` differ in structure. A line search evaluates the loss, so it must "
            "see all the params, and `optax.masked` and `optax.partition` hide some. To freeze "
            "leaves, use `optax.chain(optax.freeze(mask), opt)`, or leave them out of the params."
        )
    shapes, expected = leaf_shapes(grad), leaf_shapes(params)
    if shapes != expected:
        raise ValueError(f"`grad` has shapes {shapes}, but `params` has {expected}.")
    if jnp.ndim(value) != 0:
        raise ValueError(f"`value` must be a scalar, not an array of shape {jnp.shape(value)}.")
