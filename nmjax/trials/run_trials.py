"""Train one problem from many starts."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from nmjax.problem import Problem
from nmjax.solve.result import Result
from nmjax.solve.run import make_task
from nmjax.space import PyTree
from nmjax.status import Status
from nmjax.trials.host import run_pools
from nmjax.trials.starts import Starts, prepare_starts


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trials(Result):
    """A `Result` whose fields are NumPy arrays with a leading trial axis.

    `trials[i]` is one trial, and `trials[trials.success]` the successful ones.
    """

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: Any) -> Result:
        fields = jax.tree.map(lambda rows: rows[index], vars(self))
        return (Trials if np.ndim(fields["value"]) else Result)(**fields)

    @property
    def best(self) -> Result:
        """The trial with the lowest loss, among those that met the goal if any did."""
        if not len(self):
            raise ValueError("There is no best trial: no trials were selected.")
        never_began = (self.status_code == Status.NON_FINITE) & (self.num_steps == 0)
        never_began |= ~np.isfinite(self.value)
        if never_began.all():
            raise ValueError(
                "There is no best trial: the loss or its gradient was not finite at any start."
            )
        met_goal = self.status_code == Status.GOAL_MET
        is_candidate = met_goal if met_goal.any() else ~never_began
        return self[np.argmin(np.where(is_candidate, self.value, np.inf))]

    def __repr__(self) -> str:
        codes = self.status_code
        if not isinstance(codes, np.ndarray) or codes.ndim != 1:  # after `jax.tree.map`
            return super().__repr__()
        counts = collections.Counter(codes.tolist()).most_common()
        return f"Trials({', '.join(f'{count:,} {Status(code)}' for code, count in counts)})"


def run_trials(
    problem: Problem,
    method: optax.GradientTransformation | None = None,
    *,
    trials: int | None = None,
    seed: int = 0,
    starts: PyTree = None,
) -> Trials:
    """Train from many starts at once, on every core. Call it outside `jax.jit`.

    Args:
        problem: from `nmjax.problems`, `nmjax.mlp_problem` or `nmjax.Problem`.
        method: one of ours, or any Optax optimiser. If not given, `default()`.
        trials: how many starts to draw; 100 if not given.
        seed: start number i depends on this and i alone, so every method gets the same starts.
        starts: params with a leading trial axis, to use in place of drawn ones.

    Example:
        >>> import nmjax
        >>> trials = nmjax.run_trials(nmjax.problems.parity(), nmjax.nmbbp(), trials=1000)
        >>> trials.value.shape, trials.best.status
        ((1000,), goal_met)
    """
    return prepare_trials(problem, method, prepare_starts(problem, trials, seed, starts))()


def prepare_trials(problem: Problem, method: Any, starts: Starts) -> Callable[[], Trials]:
    """Check the method and trace the loss. The function returned compiles and runs the trials."""
    task = make_task(
        method,
        problem.loss,
        problem.args,
        starts.space,
        problem.goal,
        problem.goal_on,
        problem.gtol,
        problem.max_evals,
        problem.init,
        np.uint32(starts.seed),
    )
    return lambda: Trials.of(
        run_pools(task, starts.weights()), starts.space, problem.goal is not None
    )
