"""All that a run holds between one evaluation and the next."""

from typing import NamedTuple

import jax

from nmjax.core.space import PyTree
from nmjax.core.status import Status
from nmjax.core.trial_args import TrialArgs
from nmjax.methods import convergence
from nmjax.methods.protocol import State
from nmjax.solve.history import History


class Outcome(NamedTuple):
    """What a run has to show so far."""

    weights: jax.Array
    value: jax.Array
    status: jax.Array
    num_evals: jax.Array
    num_grads: jax.Array
    num_jacobians: jax.Array | None
    """None, which costs nothing, unless the rule needs them."""
    num_hessians: jax.Array | None
    num_steps: jax.Array
    info: PyTree
    start_value: jax.Array | None
    """None, likewise, if a goal alone judges the run."""
    sensitivity: jax.Array | None
    validation: jax.Array | None

    @property
    def is_running(self) -> jax.Array:
        return self.status == int(Status.RUNNING)


class Draws(NamedTuple):
    """The starts that a run has drawn for itself."""

    number: jax.Array
    is_waiting: jax.Array
    """Whether the run stands still until `supply_start` gives it the next."""
    is_next: jax.Array
    """Whether the point to evaluate is one of them, and so not a step."""


class Checkpoint(NamedTuple):
    """The iterate with the lowest validation loss so far."""

    weights: jax.Array
    value: jax.Array
    validation: jax.Array
    num_evals: jax.Array
    """When it was reached."""


class Recorder(NamedTuple):
    """The history's latest entry, and the iterate from which the next step is measured."""

    entry: History
    origin: jax.Array


class Run(NamedTuple):
    """The whole state of one trial."""

    request: jax.Array
    """The point to evaluate next."""
    cost: jax.Array
    method: State
    watch: convergence.StoppingState | None
    draws: Draws | None
    outcome: Outcome
    own: TrialArgs
    converged_at: jax.Array | None
    """Within bounds: the loss at which the run last seemed to have converged."""
    checkpoint: Checkpoint | None
    recorder: Recorder | None

    @property
    def is_at_a_start(self) -> jax.Array:
        """Whether the point requested is the first, or a newly drawn one, and so not a step."""
        is_first = self.outcome.num_evals == 0
        return is_first if self.draws is None else is_first | self.draws.is_next
