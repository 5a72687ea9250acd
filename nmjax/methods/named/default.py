"""The method to use when you have no reason to choose another, and restarts for any method."""

from typing import NamedTuple

import jax
import optax

from nmjax import checks
from nmjax.methods.bfgs import Bfgs
from nmjax.methods.lbfgs import Lbfgs
from nmjax.methods.line_rule import LineRule
from nmjax.methods.method import Method, rule_of
from nmjax.methods.named.quasi_newton import MAX_STEP, quasi_newton
from nmjax.methods.protocol import Direction, Evaluation, Secant, State, stops_itself
from nmjax.methods.restarts import Restarts
from nmjax.space import Space

# Beyond this, the dense update costs more time than its fewer evaluations save.
_MOST_DENSE_WEIGHTS = 256


def default(*, store_grad: bool = False) -> Method:
    """A capped, damped quasi-Newton method that starts again when it is stuck above its goal.

    It is `with_restarts` of `bfgs(phi=0.5)` up to 256 weights, and of `lbfgs()` beyond. It needs
    values and gradients alone, has nothing to tune, and does not feel the units of the loss. In an
    Optax loop, which has no goal, it is the local method. It may change between releases.

    Args:
        store_grad: see `nonmonotone`.

    Example:
        >>> import nmjax
        >>> print(nmjax.run_trials(nmjax.problems.parity(), nmjax.default(), trials=1000))
        Trials(1,000 goal_met)
    """
    local = quasi_newton(BySize(Bfgs(phi=0.5), Lbfgs()), MAX_STEP, store_grad)
    return Method.of(Default(local.rule))


def with_restarts(method: optax.GradientTransformation, *, patience: float = 1.0) -> Method:
    """Start again from a new draw when a run is stuck above its goal, within the same budget.

    A descent is stuck if its method halts, or if it has not closed 5% of the gap to the goal in
    5 + sqrt(weights) evaluations and 5% of its age. Each restart asks for less and waits longer.
    The result is the best point of all the descents.

    It needs a goal and a way to draw starts: a problem's `init`, or the `init` and `key` of
    `minimize`. Without them it is `method` itself. With them, `gtol` plays no part.

    Args:
        method: a local method of ours, or any Optax optimiser.
        patience: multiplies the wait. Methods that are slower than `bfgs` may do better with more.

    Example:
        >>> import nmjax, optax
        >>> methods = {"once": nmjax.scg(), "restarted": nmjax.with_restarts(nmjax.scg())}
        >>> nmjax.compare(nmjax.problems.xor(), methods, trials=500).winner
        'restarted'
    """
    rule = rule_of(method)
    local = getattr(rule, "without_restarts", rule)
    if stops_itself(local):
        raise ValueError("`method` must be a local one. A global method explores by itself.")
    return Method.of(Restarts(local, checks.real_number("patience", patience, above=0)))


class BySize(NamedTuple):
    """One direction for few weights, and another for many."""

    few: Direction
    many: Direction

    def _for(self, weights: jax.Array) -> Direction:
        return self.few if len(weights) <= _MOST_DENSE_WEIGHTS else self.many

    def init(self, weights: jax.Array, space: Space) -> State:
        return self._for(weights).init(weights, space)

    def propose(self, state: State, here: Evaluation, last: Secant) -> tuple[State, jax.Array]:
        return self._for(here.weights).propose(state, here, last)


class Default(Restarts):
    """Restarts that an Optax loop may leave out, since its user asked for none by name."""

    __slots__ = ()

    def as_optax(self) -> optax.GradientTransformationExtraArgs:
        assert isinstance(self.local, LineRule)
        return self.local.as_optax()
