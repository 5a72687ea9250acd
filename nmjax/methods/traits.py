"""What a part of a method may declare beyond its functions. `traits_of` alone reads that."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import optax

from nmjax.core.space import PyTree, Space
from nmjax.methods.protocol import Evaluation, Gauges, Rule, State

T = TypeVar("T")


class Traits(NamedTuple):
    """What a rule, a direction or a search may offer, by having an attribute of that name.

    A direction may have `needs` and `knows_curvature`, and a search `needs` and `gauges`. The rest
    are for a rule, which may also have `needs` and `gauges`.

    Attributes:
        needs: which of "grad", "hessian", "residuals" and "jacobian" it must be told. A rule and a
            direction are always told the gradient. A search that needs only values has `()`.
        knows_curvature: for a direction, whether it proposes the minimum of a model of the loss.
        as_optax: returns the Optax transform that takes the same steps.
        info: `info(state)` returns the arrays that become `Result.info`.
        gauges: `gauges(state)` returns the `Gauges` that a history records.
        added_to_loss: `added_to_loss(weights)` is a penalty that the rule minimises along with the
            loss. The best point and convergence are then judged on their sum.
        stops_itself: whether the rule goes on past stationary and non-finite points, as a global
            method does. Only its own status, the goal or the budget then ends the run.
        draws_starts: whether the rule may ask for a new random start, with `Reply.restart`.
        restarted: `restarted(state, weights, space)` is the state in which to meet that start. By
            default the state is kept.
        forgets: whether `restarted` reads nothing that `step` changes. The state then need not be
            held fixed while the run waits for its start, which saves a copy at every step.
        without_restarts: a rule to run in place of this one if there is no goal, or no way to draw
            starts.
    """

    needs: tuple[str, ...] = ()
    knows_curvature: bool = False
    as_optax: Callable[[], optax.GradientTransformation] | None = None
    info: Callable[[State], PyTree] = lambda state: None
    gauges: Callable[[State], Gauges] = lambda state: Gauges()
    added_to_loss: Callable[[jax.Array], jax.Array] | None = None
    stops_itself: bool = False
    draws_starts: bool = False
    restarted: Callable[[State, jax.Array, Space], State] = lambda state, weights, space: state
    forgets: bool = False
    without_restarts: Any = None


# What a wrapper inherits, by the name of the field that holds its inner search or rule.
_INHERITED = {
    "search": ("needs", "gauges"),
    "local": ("needs", "gauges", "info", "added_to_loss", "draws_starts", "restarted"),
}


def traits_of(part: Any) -> Traits:
    """Read what a rule, a direction or a search offers."""
    traits = Traits._make(_read(part, name) for name in Traits._fields)
    return traits._replace(without_restarts=part) if traits.without_restarts is None else traits


def _read(part: Any, name: str) -> Any:
    offered = getattr(part, name, None)
    return Traits._field_defaults[name] if offered is None else offered


def declares(*, wraps: str | None = None, **traits: Any) -> Callable[[type[T]], type[T]]:
    """Give a class constant traits, which type checkers do not allow in a NamedTuple's body.

    `wraps` names the field that holds an inner part, both in the class and in its state. The class
    then inherits each of that part's traits in `_INHERITED`, unless it has its own.
    """
    Traits(**traits)  # This refuses a misspelt name.

    def decorate(cls: type[T]) -> type[T]:
        inherited = {}
        if wraps is not None:
            inherited = {n: _inherited(n, wraps) for n in _INHERITED[wraps] if not hasattr(cls, n)}
        for name, trait in (inherited | traits).items():
            setattr(cls, name, trait)
        return cls

    return decorate


def _inherited(name: str, field: str) -> property:
    def read(wrapper: Any) -> Any:
        inner = _read(getattr(wrapper, field), name)
        if name == "restarted":
            return lambda state, *at: state._replace(**{field: inner(getattr(state, field), *at)})
        if name in ("info", "gauges"):
            return lambda state: inner(getattr(state, field))
        return inner

    return property(read)


def with_penalty(rule: Rule, evaluation: Evaluation) -> Evaluation:
    """The evaluation of what the rule really minimises: the loss plus its `added_to_loss`."""
    if (penalty := traits_of(rule).added_to_loss) is None:
        return evaluation
    value, grad = jax.value_and_grad(penalty)(evaluation.weights)
    return evaluation._replace(value=evaluation.value + value, grad=evaluation.grad + grad)
