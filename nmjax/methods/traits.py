"""The optional parts of the protocol. They are declared here, and read nowhere else."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax

from nmjax.core.space import PyTree, Space
from nmjax.methods.protocol import Evaluation, Gauges, Rule, State


class Traits(NamedTuple):
    """What a rule, a direction or a search may offer, by having an attribute of the same name.

    A wrapper has the attribute `wrapped_field`, which names the field that holds the inner part,
    both in the wrapper and in its state. It then inherits the inner part's `info`, `gauges`,
    `added_to_loss`, `draws_starts` and `restarted`, unless it has its own.

    Attributes:
        needs: for a direction, what it must be told beyond the gradient, as for a `Rule`.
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


def traits_of(part: Any) -> Traits:
    """Read what a rule, a direction or a search offers."""
    field = getattr(part, "wrapped_field", None)
    defaults = Traits() if field is None else _inherited(traits_of(getattr(part, field)), field)
    offered = {name: getattr(part, name) for name in Traits._fields if hasattr(part, name)}
    return defaults._replace(**{"without_restarts": part} | offered)


def _inherited(inner: Traits, field: str) -> Traits:
    def restarted(state: State, weights: jax.Array, space: Space) -> State:
        return state._replace(**{field: inner.restarted(getattr(state, field), weights, space)})

    return Traits(
        info=lambda state: inner.info(getattr(state, field)),
        gauges=lambda state: inner.gauges(getattr(state, field)),
        added_to_loss=inner.added_to_loss,
        draws_starts=inner.draws_starts,
        restarted=restarted,
    )


def with_penalty(rule: Rule, evaluation: Evaluation) -> Evaluation:
    """The evaluation of what the rule really minimises: the loss plus its `added_to_loss`."""
    if (penalty := traits_of(rule).added_to_loss) is None:
        return evaluation
    value, grad = jax.value_and_grad(penalty)(evaluation.weights)
    return evaluation._replace(value=evaluation.value + value, grad=evaluation.grad + grad)
