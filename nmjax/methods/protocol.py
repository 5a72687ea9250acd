"""What a method is: a pure state machine for one trial, fed one evaluation at a time.

A `Rule` is told the loss at the point that it asked for, and asks for the next point. Most rules
are a `Direction` joined to a `Search`. Each of the three is a NamedTuple of its settings, with pure
functions as its methods. Float settings reach compiled code as data, so changing them compiles
nothing. All three work on one flat vector of weights, and know nothing of networks or budgets.
What they may offer beyond this is listed in `Traits`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from nmjax.core.space import PyTree, Space
from nmjax.core.status import Status
from nmjax.methods.numerics import zero_unless_finite

T = TypeVar("T")
State = Any


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class ResidualSpace(Space):
    """The `space` of a rule that needs residuals, so that its `init` can make room for them."""

    num_residuals: int


class Evaluation(NamedTuple):
    """What a method is told about one point. A derivative not in its `needs` may be None.

    Attributes:
        weights: the point, as a flat vector.
        value: the loss divided by `unit`. It is NaN if the loss or any derivative is not finite,
            so that the point fails every comparison.
        grad: the gradient, as a flat vector.
        space: converts between flat weights and the user's pytree, with `ravel` and `unravel`.
        value_fn: the loss as a function of that pytree, for Optax transforms that evaluate it.
        hessian: the matrix of second derivatives.
        residuals: the vector whose sum of squares is the loss.
        jacobian: the derivative of the residuals, with a row for each residual.
        unit: `value` times this is the loss as the user sees it. It is 1 unless the loss is that
            of an MLP with standardised targets.
        goal: the run's goal in the units of `value`. It is None if the run has no goal on the
            loss, and in an Optax loop.
        gtol: the run's tolerance for convergence. A rule that `stops_itself` is always told it.
        can_restart: whether the rule `draws_starts` and the run has a way to draw them.
        has_goal: whether the run has a goal, on the loss or on anything else.
    """

    weights: jax.Array
    value: Any
    grad: Any
    space: Space
    value_fn: Callable[[PyTree], jax.Array] | None = None
    hessian: Any = None
    residuals: Any = None
    jacobian: Any = None
    unit: ArrayLike = 1.0
    goal: Any = None
    gtol: Any = None
    can_restart: bool = False
    has_goal: bool = False


class Reply(NamedTuple):
    """A rule's answer to an evaluation.

    Attributes:
        weights: the point to evaluate next.
        is_iterate: whether the rule accepted the point just evaluated. Only an iterate can be the
            result of a run.
        num_grads: how many gradients the rule needed to reach and judge that point.
        cost: the evaluations to charge for the next point. It is above 1 if the rule called
            `value_fn`.
        status: any `Status` but RUNNING ends the run.
        restart: whether to evaluate a new random start next, in place of `weights`. A rule may ask
            for that only if the evaluation's `can_restart` is true.
        num_jacobians: like `num_grads`. It is ignored unless the rule `needs` the Jacobian.
        knows_curvature: whether `weights` is the minimum of a model of the loss. While that
            minimum is far away, the run has not converged.
        num_hessians: like `num_grads`. It is ignored unless the rule `needs` the Hessian.
    """

    weights: jax.Array
    is_iterate: ArrayLike = True
    num_grads: ArrayLike = 1
    cost: ArrayLike = 1
    status: ArrayLike = int(Status.RUNNING)
    restart: ArrayLike = False
    num_jacobians: ArrayLike = 1
    knows_curvature: ArrayLike = False
    num_hessians: ArrayLike = 1


class Rule(Protocol):
    """Decides where to evaluate next. It also has `needs`, and may have other `Traits`."""

    def init(self, weights: jax.Array, space: Space) -> State:
        """The state before the start has been evaluated."""

    def step(self, state: State, evaluation: Evaluation) -> tuple[State, Reply]:
        """Take the evaluation of the start, or of the point last asked for."""


class Secant(NamedTuple):
    """The last step that was really taken, and the change in the gradient along it.

    Attributes:
        step: s, the current iterate minus the one before. It is zero at the start, and after a
            search that could not move.
        grad_change: y, the current gradient minus the one before.
    """

    step: jax.Array
    grad_change: jax.Array

    @classmethod
    def finite(cls, step: jax.Array, grad_change: jax.Array) -> "Secant":
        """With zero for any entry that is not finite."""
        return cls(*(zero_unless_finite(part) for part in (step, grad_change)))


class Direction(Protocol):
    """Proposes the next step from an iterate.

    It is told the gradient. If it `needs` more than that, it cannot run as an Optax transform.
    """

    def init(self, weights: jax.Array, space: Space) -> State:
        """The state before the first step."""

    def propose(self, state: State, here: Evaluation, last: Secant) -> tuple[State, jax.Array]:
        """Return the step to try first, with its sign and length. It need not point downhill."""


class Line(NamedTuple):
    """An iterate, a direction from it, and how far along that direction to try.

    Attributes:
        origin: the iterate.
        origin_value: the loss there.
        origin_grad: the gradient there.
        direction: the step that was proposed.
        step_size: the multiple of `direction` to try.
    """

    origin: jax.Array
    origin_value: jax.Array
    origin_grad: jax.Array
    direction: jax.Array
    step_size: jax.Array

    @property
    def step(self) -> jax.Array:
        """From the origin to the point to try."""
        return self.step_size * self.direction


class Verdict(NamedTuple):
    """A search's judgement of one point.

    Attributes:
        accepted: whether the point becomes the next iterate.
        gave_up: whether the search has failed, so that the run has stalled.
        retry: the `Line` to try next, if the point was rejected.
    """

    accepted: jax.Array
    gave_up: jax.Array
    retry: Line


class Search(Protocol):
    """Accepts a step, or says which one to try instead.

    It also has `needs`, which is `("grad",)` if it judges points by their gradients, or else `()`.
    """

    def init(self, weights: jax.Array) -> State:
        """The state before the first line."""

    def begin(self, state: State, line: Line, last: Secant) -> tuple[State, Line]:
        """Start on a new line, which arrives with a step size of 1."""

    def judge(self, state: State, line: Line, evaluation: Evaluation) -> tuple[State, Verdict]:
        """Take the evaluation of `line.origin + line.step`."""


class Gauges(NamedTuple):
    """What a history records of a nonmonotone test.

    Attributes:
        reference: the loss that the next point must get under.
        horizon: how many iterates the test looks back on.
    """

    reference: Any = None
    horizon: Any = None


def nan_unless_finite(value: jax.Array, *derivatives: jax.Array | None) -> jax.Array:
    """The `value` of an `Evaluation`."""
    # A sum is finite only if its terms are, and takes fewer kernels than `all(isfinite(...))`.
    total = value + sum(jnp.sum(jnp.abs(part)) for part in derivatives if part is not None)
    return jnp.where(jnp.isfinite(total), value, jnp.nan)


def choose(condition: ArrayLike, if_true: T, if_false: T) -> T:
    """`jnp.where` over pytrees. Unlike a branch, it costs every trial in a batch the same."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
