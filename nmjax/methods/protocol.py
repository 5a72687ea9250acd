"""What a method is: a pure state machine for one trial, fed one evaluation at a time.

A `Rule` is told the loss at the point it asked for, and asks for the next. Most rules are a
`Direction` joined to a `Search`. Each of the three is written as a NamedTuple of its settings with
pure functions attached. The float settings reach compiled code as data, so changing them compiles
nothing. All of them work on one flat vector of weights, and know nothing of networks, batches or
budgets.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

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
    """What is known about one point. A part that the method does not `need` may be None.

    If any part is not finite, `value` is NaN, which fails every comparison.
    """

    weights: jax.Array
    value: Any
    grad: Any
    space: Space
    """Turns weights into the user's pytree and back."""
    value_fn: Callable[[PyTree], jax.Array] | None = None
    """The loss of a pytree, for Optax transforms that run searches of their own."""
    hessian: Any = None
    residuals: Any = None
    """The vector whose sum of squares is the loss."""
    jacobian: Any = None
    """Of the residuals: one row for each."""
    unit: ArrayLike = 1.0
    """`value` times this is the loss as the user sees it. A standardised MLP sets it."""
    goal: Any = None
    """The run's goal, if it has one on the loss, in the units of `value`."""
    gtol: Any = None
    """The run's tolerance for convergence. A rule that `stops_itself` is always told it."""
    can_restart: bool = False
    """Whether the run has a way to draw starts. Only a rule that `draws_starts` is told so."""
    has_goal: bool = False
    """Whether the run has a goal, on the loss or on anything else."""


class Reply(NamedTuple):
    """A rule's answer to an evaluation."""

    weights: jax.Array
    """The point to evaluate next."""
    is_iterate: ArrayLike = True
    """Whether the run moved to the point just seen. Only iterates can be its result."""
    num_grads: ArrayLike = 1
    """How many gradients it took to reach and judge the point just seen."""
    cost: ArrayLike = 1
    """The evaluations to charge for the next point: more than 1 if `value_fn` was called."""
    status: ArrayLike = int(Status.RUNNING)
    """Any other status ends the run."""
    restart: ArrayLike = False
    """Evaluate a newly drawn start next, in place of `weights`. It needs `can_restart`."""
    num_jacobians: ArrayLike = 1
    """As `num_grads`, for Jacobians. It is ignored unless the rule `needs` them."""
    knows_curvature: ArrayLike = False
    """Whether `weights` is the minimum of a model. While that is far, the run has not converged."""
    num_hessians: ArrayLike = 1
    """As `num_jacobians`, for Hessians."""


class Rule(Protocol):
    """Decides where to evaluate next.

    It may also have:

    - `info(state)`, whose arrays become `Result.info`;
    - `gauges(state)`, the `Gauges` for a history, as a search may too;
    - `as_optax()`, which returns the Optax transform that takes the same steps;
    - `stops_itself = True`, if it goes on past stationary and non-finite points, as a global method
      does. Only its own status, the goal or the budget then ends the run;
    - `draws_starts = True`, if its replies may ask for a `restart`;
    - `restarted(state, weights, space)`, the state with which to meet a newly drawn start;
    - `forgets = True`, if that reads nothing that `step` changes, which spares holding it still;
    - `without_restarts`, a rule to run in its place if there is no goal, or no way to draw starts;
    - `added_to_loss(weights)`, if it minimises the loss plus that. Its best point is then where
      the sum is lowest, and it converges where the gradient of the sum vanishes.
    """

    @property
    def needs(self) -> tuple[str, ...]:
        """Which of "grad", "hessian", "residuals" and "jacobian" it must be told."""

    def init(self, weights: jax.Array, space: Space) -> State:
        """The state before the start has been evaluated."""

    def step(self, state: State, evaluation: Evaluation) -> tuple[State, Reply]:
        """Take the evaluation of the start, or of the point last asked for."""


class Secant(NamedTuple):
    """The last step really taken, and the change in the gradient along it.

    The step is zero at the start, and whenever a search could not move.
    """

    step: jax.Array
    grad_change: jax.Array

    @classmethod
    def finite(cls, step: jax.Array, grad_change: jax.Array) -> "Secant":
        """With zero for any entry that is not finite."""
        return cls(*(zero_unless_finite(part) for part in (step, grad_change)))


class Direction(Protocol):
    """Proposes the next step from an iterate.

    It is told the gradient. If it also has `needs`, like a rule, it has no Optax driver. It may
    have `knows_curvature`, as a `Reply` does.
    """

    def init(self, weights: jax.Array, space: Space) -> State:
        """The state before the first step."""

    def propose(self, state: State, here: Evaluation, last: Secant) -> tuple[State, jax.Array]:
        """Return the step to try first, with its sign and length. It need not point downhill."""


class Line(NamedTuple):
    """An iterate, a direction from it, and how far along that to try."""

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
    """A search's judgement of one point."""

    accepted: jax.Array
    gave_up: jax.Array
    retry: Line
    """What to try next, if the point was rejected."""


class Search(Protocol):
    """Accepts a step, or says which one to try instead."""

    @property
    def needs(self) -> tuple[str, ...]:
        """`("grad",)` if it judges points by their gradients, `()` if values are enough."""

    def init(self, weights: jax.Array) -> State:
        """The state before the first line."""

    def begin(self, state: State, line: Line, last: Secant) -> tuple[State, Line]:
        """Start on a new line, which arrives with a step size of 1."""

    def judge(self, state: State, line: Line, evaluation: Evaluation) -> tuple[State, Verdict]:
        """Take the evaluation of `line.origin + line.step`."""


class Gauges(NamedTuple):
    """How a nonmonotone test will judge the next point."""

    reference: Any = None
    horizon: Any = None


def gauges_of(part: Rule | Search, state: State) -> Gauges:
    """What a rule or a search shows of its test."""
    return part.gauges(state) if hasattr(part, "gauges") else Gauges()


def info_of(rule: Rule, state: State) -> PyTree:
    """What a rule reports beyond the usual result."""
    return rule.info(state) if hasattr(rule, "info") else None


def stops_itself(rule: Rule) -> bool:
    """Whether the rule, and not the driver, says when a run has converged or failed."""
    return getattr(rule, "stops_itself", False)


def draws_starts(rule: Rule) -> bool:
    """Whether the rule may ask for new starts."""
    return getattr(rule, "draws_starts", False)


def forgets(rule: Rule) -> bool:
    """Whether the rule's state may run on while it waits for a new start."""
    return getattr(rule, "forgets", False)


def without_restarts(rule: Rule) -> Rule:
    """The local rule within one that restarts it, or else the rule itself."""
    return getattr(rule, "without_restarts", rule)


def penalty_of(rule: Rule) -> Callable[[jax.Array], jax.Array] | None:
    """What the rule adds to the loss, if anything."""
    return getattr(rule, "added_to_loss", None)


def nan_unless_finite(value: jax.Array, *derivatives: jax.Array | None) -> jax.Array:
    """The `value` of an `Evaluation`."""
    # A sum is finite only if its terms are, and takes fewer kernels than `all(isfinite(...))`.
    total = value + sum(jnp.sum(jnp.abs(part)) for part in derivatives if part is not None)
    return jnp.where(jnp.isfinite(total), value, jnp.nan)


def choose(condition: ArrayLike, if_true: T, if_false: T) -> T:
    """`jnp.where` over pytrees. It takes the place of branches, so all lanes do the same work."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def rarely(condition: ArrayLike, compute: Callable[[], T], otherwise: T) -> T:
    """`choose(condition, compute(), otherwise)`, without the work if no lane needs it."""
    return jax.lax.cond(condition, compute, lambda: otherwise)


class Scratch(NamedTuple):
    """A large, finite part of a state, which `keep_if` need not copy.

    The rest of the state must say which of it counts, so that a fresh state may hold any old
    contents, and a step may be discarded with its writes left in place.
    """

    array: jax.Array


def keep_if(condition: ArrayLike, latest: T, other: T, where: Callable[..., Any] = jnp.where) -> T:
    """`choose` between the latest state and the one before it, or a fresh one.

    Either way, a `Scratch` comes from the latest.
    """

    def kept(a: Any, b: Any) -> Any:
        return a if isinstance(a, Scratch) or a is b else where(condition, a, b)

    return jax.tree.map(kept, latest, other, is_leaf=lambda part: isinstance(part, Scratch))


def with_dtype(settings: T, dtype: DTypeLike) -> T:
    """Cast the floats among a method's settings, so that they never promote the weights."""

    def cast(leaf: Any) -> Any:
        is_float = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)
        return leaf.astype(dtype) if is_float else leaf

    return jax.tree.map(cast, settings)
