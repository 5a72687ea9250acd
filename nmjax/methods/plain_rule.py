"""A rule with no search, made of Optax's own pieces."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import optax

from nmjax.core.space import PyTree, Space
from nmjax.methods.protocol import Evaluation, Reply, State
from nmjax.methods.traits import declares


@declares(needs=("grad",))
class PlainRule(NamedTuple):
    """Apply the updates of `build(*settings)`, a transform that treats each weight alike.

    A finished transform hides its numbers in a closure. These stay in view, so that methods compare
    by value, and new numbers compile nothing.
    """

    build: Callable[..., optax.GradientTransformation]
    settings: tuple[float, ...]
    added_to_loss: Callable[[PyTree], jax.Array] | None = None
    """A function of the params, whose gradient is added to that of the loss."""

    def as_optax(self) -> optax.GradientTransformation:
        if self.added_to_loss is None:
            return self.build(*self.settings)
        return optax.chain(optax.stateless(self._penalized), self.build(*self.settings))

    def _penalized(self, grad: PyTree, params: PyTree) -> PyTree:
        if params is None:
            raise TypeError("`update` is missing `params`, which weight decay needs.")
        assert self.added_to_loss is not None
        return optax.tree.add(grad, jax.grad(self.added_to_loss)(params))

    def init(self, weights: jax.Array, space: Space) -> State:
        return self.as_optax().init(weights)

    def step(self, state: State, evaluation: Evaluation) -> tuple[State, Reply]:
        step, state = self.as_optax().update(evaluation.grad, state, evaluation.weights)
        return state, Reply(evaluation.weights + step)
