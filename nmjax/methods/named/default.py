"""The method to use when you have no reason to choose another."""

from typing import NamedTuple

import jax
import optax

from nmjax.core.space import Space
from nmjax.methods.directions.bfgs import Bfgs
from nmjax.methods.directions.lbfgs import Lbfgs
from nmjax.methods.line_rule import LineRule
from nmjax.methods.method import Method, rule_of
from nmjax.methods.named.quasi_newton import quasi_newton
from nmjax.methods.named.safeguards import MAX_STEP
from nmjax.methods.protocol import Direction, Evaluation, Rule, Secant, State
from nmjax.methods.traits import declares
from nmjax.methods.wrappers.restarts import Restarts

# With more weights, the dense update costs more time than it saves in evaluations.
_MOST_DENSE_WEIGHTS = 128
_MEMORY = 5  # more pairs help precise fits, but slow every evaluation


def default(*, store_grad: bool = False) -> Method:
    """A capped, damped quasi-Newton method that starts again when it is stuck above its goal.

    It is `with_restarts` of `bfgs(phi=0.5)` up to 128 weights, and of `lbfgs(memory=5)` beyond. It
    needs values and gradients alone, has nothing to tune, and does not depend on the units of the
    loss. An Optax loop has no goal, so there it never restarts. It may change between releases.

    Args:
        store_grad: see `nonmonotone`.

    Example:
        >>> import nmjax
        >>> trials = nmjax.run_trials(nmjax.problems.parity(), nmjax.default(), trials=1000)
        >>> print(trials.success.all())
        True
    """
    local = quasi_newton(BySize(Bfgs(phi=0.5), Lbfgs(_MEMORY)), MAX_STEP, store_grad)
    return Method.of(Default(local.rule))


def rule_or_default(method: optax.GradientTransformation | None) -> Rule:
    """Read the `method` argument of the drivers."""
    return rule_of(default() if method is None else method)


@declares(knows_curvature=True)
class BySize(NamedTuple):
    """One quasi-Newton direction for few weights, and another for many."""

    few: Direction
    many: Direction

    def _for(self, weights: jax.Array) -> Direction:
        return self.few if len(weights) <= _MOST_DENSE_WEIGHTS else self.many

    def init(self, weights: jax.Array, space: Space) -> State:
        return self._for(weights).init(weights, space)

    def propose(self, state: State, here: Evaluation, last: Secant) -> tuple[State, jax.Array]:
        return self._for(here.weights).propose(state, here, last)


class Default(Restarts):
    """Unlike `with_restarts`, the default works in an Optax loop, as its local method alone."""

    __slots__ = ()

    def as_optax(self) -> optax.GradientTransformationExtraArgs:
        assert isinstance(self.local, LineRule)
        return self.local.as_optax()
