"""The Optax driver: directions and searches as gradient transformations."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from nmjax.compiler import derivatives
from nmjax.compiler.staging import Program, run_staged, stage
from nmjax.core import checks
from nmjax.core.space import PyTree, Space, space_of
from nmjax.methods.optax_adapter import SearchInfo, search_info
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
    rarely,
    with_dtype,
)
from nmjax.methods.searches.lines import MAX_TRIES

_RIGHT_CALL = """Call it like this:

    value, grad = jax.value_and_grad(loss)(params)
    updates, state = opt.update(grad, state, params, value=value, grad=grad, value_fn=loss)"""


class Previous(NamedTuple):
    """Where the last update was made, so that the next can see the step really taken."""

    weights: jax.Array
    gradient: jax.Array  # not `grad`: `optax.value_and_grad_from_state` looks that name up
    exists: jax.Array

    def secant_to(self, weights: jax.Array, grad: jax.Array) -> Secant:
        step = jnp.where(self.exists, weights - self.weights, 0)
        return Secant.finite(step, grad - self.gradient)


def _no_previous(weights: jax.Array) -> Previous:
    return Previous(jnp.zeros_like(weights), jnp.zeros_like(weights), jnp.bool_(False))


class ScaleByDirectionState(NamedTuple):
    """State of `scale_by_direction`."""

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
            _no_previous(weights), with_dtype(direction, space.dtype).init(weights, space)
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
    return space.unravel(-step), ScaleByDirectionState(
        Previous(weights, grad, jnp.bool_(True)), inner
    )


class ScaleBySearchState(NamedTuple):
    """State of `scale_by_search`."""

    step_size: jax.Array
    value: jax.Array
    """The loss at the updated params."""
    grad: PyTree
    """The gradient there, given `store_grad=True`."""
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
            previous=_no_previous(weights),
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
        _check_grad(params, grad)
        if jnp.ndim(value) != 0:
            raise ValueError(f"`value` must be a scalar, not an array of shape {jnp.shape(value)}.")
        space = space_of(params)
        bound = (value_fn, _accepted_by(value_fn, extra_args), space)
        has_grads = "grad" in search.needs
        evaluate = stage(_evaluate, (*bound, has_grads), space.weights)
        finish = None
        if store_grad and not has_grads:
            finish = stage(_evaluate, (*bound, True), space.weights)
        return run_staged(
            _run_search, (search, evaluate, finish), updates, state, params, value, grad
        )

    return optax.GradientTransformationExtraArgs(init, update)


class _Attempt(NamedTuple):
    search: State
    line: Line
    seen_value: jax.Array
    seen_grad: jax.Array | None
    """None unless the search takes gradients and the state keeps them."""
    tries: jax.Array
    accepted: jax.Array
    gave_up: jax.Array


def _run_search(
    search: Search,
    evaluate: Program,
    finish: Program | None,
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
    # Values alone cannot show that a point has no gradient. If the last step ended on such a point,
    # backtrack now: go half of the way back.
    is_sound = ~jnp.isnan(nan_unless_finite(value, grad))
    last_move = state.previous.secant_to(weights, grad)
    retreat = line._replace(direction=-last_move.step / 2)
    begun, searched = search.begin(state.search, line, last_move)
    line = choose(is_sound, searched, retreat)

    def try_step(attempt: _Attempt) -> _Attempt:
        point = weights + attempt.line.step
        new_value, new_grad = evaluate(point)
        evaluation = Evaluation(point, nan_unless_finite(new_value, new_grad), new_grad, space)
        judged, verdict = search.judge(attempt.search, attempt.line, evaluation)
        halved = attempt.line._replace(step_size=attempt.line.step_size / 2)
        retreating = Verdict(~jnp.isnan(evaluation.value), attempt.tries >= MAX_TRIES, halved)
        verdict = choose(is_sound, verdict, retreating)
        line = choose(verdict.accepted, attempt.line, verdict.retry)
        # Rounding can make `value_fn` exceed `value` even at the origin. No shorter step can help.
        is_shrinking = ~(line.step_size > attempt.line.step_size)
        gave_up = verdict.gave_up | (is_shrinking & jnp.all(point == weights))
        kept = None if attempt.seen_grad is None else new_grad
        tries = attempt.tries + 1
        return _Attempt(judged, line, evaluation.value, kept, tries, verdict.accepted, gave_up)

    no, keeps_grad = jnp.bool_(False), state.grad is not None and finish is None
    last = jax.lax.while_loop(
        lambda attempt: ~attempt.accepted & ~attempt.gave_up,
        try_step,
        _Attempt(begun, line, value, grad if keeps_grad else None, jnp.int32(0), no, no),
    )
    step = jnp.where(last.accepted, last.line.step, 0)
    # What is stored is evaluated afresh if the search failed. The cause may be that `value` came
    # from the state and the loss has since changed, and then no step would ever pass.
    new_value, new_grad = jnp.where(last.accepted, last.seen_value, value), None
    if keeps_grad:
        found = new_value, last.seen_grad
        new_value, new_grad = rarely(~last.accepted, lambda: evaluate(weights), found)
    elif finish is not None:
        new_value, new_grad = finish(weights + step)
    return space.unravel(step), ScaleBySearchState(
        step_size=jnp.where(last.accepted, last.line.step_size, 0),
        value=new_value,
        grad=None if new_grad is None else space.unravel(new_grad),
        info=search_info(search, last.tries, last.accepted),
        previous=choose(is_sound, Previous(weights, grad, jnp.bool_(True)), state.previous),
        search=choose(is_sound, last.search, state.search),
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


def _accepted_by(value_fn: Callable[..., Any], extra_args: dict[str, Any]) -> dict[str, Any]:
    """The extra arguments that `value_fn` takes. The rest are for other transforms in the chain."""
    if not extra_args:
        return {}
    parameters = inspect.signature(value_fn).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return {name: arg for name, arg in extra_args.items() if takes_any or name in parameters}


def _require(**arguments: Any) -> None:
    if missing := [f"`{name}`" for name, argument in arguments.items() if argument is None]:
        raise TypeError(f"`update` is missing {', '.join(missing)}. {_RIGHT_CALL}")


def _check_grad(params: PyTree, grad: PyTree) -> None:
    if len(jax.tree.leaves(grad)) != len(jax.tree.leaves(params)):
        raise ValueError(
            "`grad` and `params` differ in structure. A line search evaluates the loss, so it must "
            "see all the params, and `optax.masked` and `optax.partition` hide some. To freeze "
            "leaves, use `optax.chain(optax.freeze(mask), opt)`, or leave them out of the params."
        )
    shapes, expected = ([jnp.shape(leaf) for leaf in jax.tree.leaves(t)] for t in (grad, params))
    if shapes != expected:
        raise ValueError(f"`grad` has shapes {shapes}, but `params` has {expected}.")
