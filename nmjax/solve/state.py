"""What stays fixed during a run, and what a run carries from one evaluation to the next."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from nmjax.core.space import PyTree
from nmjax.core.status import Status
from nmjax.core.trial_args import TrialArgs
from nmjax.methods.protocol import Rule, State
from nmjax.solve.history import Recorder
from nmjax.solve.objective import Objective


class Limits(NamedTuple):
    """When to stop, as in a `Problem`. A limit that is None is left out of the compiled code."""

    max_evals: Any = 1000
    goal: Any = None
    gtol: Any = None
    patience: Any = None


class Solver(NamedTuple):
    """An objective and a rule: everything that is the same for every start."""

    objective: Objective
    rule: Rule
    limits: Limits
    draw: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    """`draw(trial, number)` gives a new start. None unless the rule draws starts, and can."""
    aux: Callable[[PyTree, TrialArgs], tuple[Any, PyTree]] | None = None
    """The loss and its `aux`, at the final params."""
    history: str | None = None
    """What to record: "values" or "params"."""


class Outcome(NamedTuple):
    """A run's result so far, in flat weights. The fields are those of a `Result`."""

    weights: jax.Array
    value: jax.Array
    validation: jax.Array | None
    status: jax.Array
    num_evals: jax.Array
    num_steps: jax.Array
    num_derivatives: dict[str, jax.Array]
    """The count of gradients, and of Jacobians and Hessians if the rule needs them."""
    info: PyTree
    start_value: jax.Array | None
    sensitivity: jax.Array | None

    @property
    def is_running(self) -> jax.Array:
        return self.status == int(Status.RUNNING)


class Draws(NamedTuple):
    """The new starts that a run has asked for."""

    number: jax.Array
    is_waiting: jax.Array
    """Whether the run is paused until `supply_start` gives it the next one."""
    is_at_new_start: jax.Array
    """Whether the point to evaluate next is one of them."""


class Checkpoint(NamedTuple):
    """The iterate with the lowest validation loss so far, and when it was reached."""

    weights: jax.Array
    value: jax.Array
    validation: jax.Array
    num_evals: jax.Array


class Run(NamedTuple):
    """The whole state of one trial."""

    request: jax.Array
    """The point to evaluate next."""
    cost: jax.Array
    """The evaluations to charge for it."""
    rule_state: State
    outcome: Outcome
    trial_args: TrialArgs
    draws: Draws | None
    checkpoint: Checkpoint | None
    recorder: Recorder | None

    @property
    def is_first(self) -> jax.Array:
        """Whether the point requested is the run's own start."""
        return self.outcome.num_evals == 0

    @property
    def is_at_a_start(self) -> jax.Array:
        """Whether the point requested is the first start or a new one, and so is not a step."""
        return self.is_first if self.draws is None else self.is_first | self.draws.is_at_new_start

    @property
    def is_active(self) -> jax.Array:
        """Whether the run has neither ended nor paused for a new start."""
        is_running = self.outcome.is_running
        return is_running if self.draws is None else is_running & ~self.draws.is_waiting
