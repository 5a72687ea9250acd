"""Work on a method's state without branching, so that every trial in a batch does the same."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from nmjax.core.space import PyTree, Space
from nmjax.methods.protocol import Evaluation, Rule, State

T = TypeVar("T")


def rarely(condition: ArrayLike, compute: Callable[[], T], otherwise: T) -> T:
    """`choose(condition, compute(), otherwise)`, skipped if no trial in a batch needs it."""
    return jax.lax.cond(condition, compute, lambda: otherwise)


class Scratch(NamedTuple):
    """A large buffer in a state, which `keep_if` never copies. Its numbers must be finite.

    The rest of the state must say which of its rows are in use. A fresh state may then hold any old
    contents, and a step can be discarded without undoing its writes.
    """

    array: jax.Array


def keep_if(condition: ArrayLike, latest: T, other: T, where: Callable[..., Any] = jnp.where) -> T:
    """`choose` between the latest state and the one before it, or a fresh one.

    Either way, a `Scratch` comes from the latest.
    """

    def kept(a: Any, b: Any) -> Any:
        return a if isinstance(a, Scratch) or a is b else where(condition, a, b)

    return jax.tree.map(kept, latest, other, is_leaf=lambda part: isinstance(part, Scratch))


def checked_step(rule: Rule, state: State, evaluation: Evaluation) -> tuple[State, Any]:
    """A rule's next state and `Reply`, with arrays of fixed dtypes in place of Python numbers."""
    after, reply = as_arrays(rule.step(state, evaluation))
    chex.assert_trees_all_equal_shapes_and_dtypes(after, state)
    counts = "num_grads", "num_jacobians", "num_hessians", "cost", "status"
    return after, reply._replace(**{k: getattr(reply, k).astype(jnp.int32) for k in counts})


def restart_if(
    condition: ArrayLike, rule: Rule, state: State, weights: jax.Array, space: Space
) -> State:
    """Where the condition holds, discard a rule's state so that it starts afresh at `weights`."""
    return keep_if(jnp.logical_not(condition), state, as_arrays(rule.init(weights, space)))


def as_arrays(tree: PyTree) -> PyTree:
    """A rule may return Python numbers, but a loop must carry arrays."""
    return jax.tree.map(jnp.asarray, tree)


def with_dtype(settings: T, dtype: DTypeLike) -> T:
    """Cast the floats among a method's settings, so that they never promote the weights."""

    def cast(leaf: Any) -> Any:
        is_float = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)
        return leaf.astype(dtype) if is_float else leaf

    return jax.tree.map(cast, settings)
